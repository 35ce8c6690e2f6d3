"""The slide at its own resolution, in a browser."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageFilter
from playwright.sync_api import expect

import skincaption as sc
from skincaption.slides.reading.reader import fingerprint
from skincaption.study.folder import Scan
from skincaption.study.label.tissue import Tiles
from skincaption.synthetic import SyntheticSection

MICRO = Path(__file__).parents[2] / "fixtures/format_1/run/model"
# Down one wall of the pit, whose keratin faces right.
LINE = [[1480, 860], [1300, 1040], [1192, 1320], [1140, 1600], [1160, 1800]]


@pytest.fixture
def cut(tmp_path):
    slide = SyntheticSection(length_um=900, mpp=2).write(tmp_path / "a.tiff")
    sc.extract_patches(slide, tmp_path / "study", tmp_path)
    return tmp_path / "study"


def sharp(page):
    page.wait_for_function(
        "() => tissue.isPlaced && tissue.viewer.getFullyLoaded() && !tissue.viewer.world.needsDraw()"
    )
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.locator("#marks rect").bounding_box()


def green(picture):
    return np.asarray(picture.convert("RGB"), float)[..., 1]


def detail(picture):
    """The contrast at a scale of about a pixel."""
    return (green(picture) - green(picture.filter(ImageFilter.GaussianBlur(1.5)))).std()


def test_nuclei_are_legible_and_upright_on_a_real_slide(shared, serve, browse, tmp_path):
    line = {"type": "Feature", "geometry": {"type": "LineString", "coordinates": LINE}, "properties": {}}
    (drawn := tmp_path / "line.geojson").write_text(json.dumps(line))
    sc.extract_patches(shared / "data/slides/CMU-1-Small-Region.svs", tmp_path / "study", drawn)
    row = pd.read_csv(tmp_path / "study/manifest.csv").iloc[0]
    page = browse(serve(tmp_path / "study"))
    page.set_viewport_size({"width": 1366, "height": 650})
    sharp(page)
    page.get_by_label("Back to the whole patch").click()

    frame = sharp(page)
    shown, patch = (
        Image.open(io.BytesIO(page.screenshot(clip=frame))),
        Image.open(tmp_path / "study" / row["image"]),
    )
    assert abs(row["angle"]) > 30 and frame["width"] > 380
    assert np.corrcoef(*(green(one.resize((64, 64))).ravel() for one in (shown, patch)))[0, 1] > 0.9

    page.click("#zooming >> text=1:1")
    frame, (left, top, side) = sharp(page), (170, 300, 250)
    assert frame["width"] == pytest.approx(row["field_um"] / 0.499, rel=0.01)
    cells = page.screenshot(
        clip={"x": frame["x"] + left, "y": frame["y"] + top, "width": side, "height": side}
    )
    enlarged = patch.resize([round(frame["width"])] * 2, Image.Resampling.BICUBIC)
    assert detail(Image.open(io.BytesIO(cells))) > 1.2 * detail(
        enlarged.crop((left, top, left + side, top + side))
    )
    microns = float(page.text_content("#ruler text").split()[0])
    assert float(page.get_attribute("#ruler rect", "width")) == pytest.approx(microns / 0.499, rel=0.01)


def test_the_view_zooms_and_pans_and_keeps_its_zoom_and_the_keys(cut, serve, browse):
    page = browse(serve(cut))
    first, box = sharp(page), page.locator("#tissue").bounding_box()
    page.get_by_label("Zoom in on the tissue").click()
    page.wait_for_function(
        "(width) => marks.getBoundingClientRect().width > 1.98 * width", arg=first["width"]
    )
    page.mouse.move(x := box["x"] + 200, y := box["y"] + 300)
    page.mouse.down()
    page.mouse.move(x, y - 150, steps=3)
    page.wait_for_function("(top) => marks.getBoundingClientRect().top < top - 250", arg=first["y"])
    page.mouse.up()
    for key in ("a", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#counts [data-layer=epidermis]")).to_contain_text("normal")
    expect(page.locator("#where")).to_contain_text("Patch 2 ")
    assert sharp(page)["width"] == pytest.approx(2 * first["width"], rel=0.02)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_slide_that_has_moved_gives_the_patches_and_a_message(cut, serve, browse, is_replaced):
    (cut.parent / "archive").mkdir()
    moved = (slide := cut.parent / "a.tiff").rename(cut.parent / "archive/a.tiff")
    if is_replaced:
        Image.new("RGB", (600, 600), "green").save(slide)
    page = browse(address := serve(cut))
    expect(page.locator("#no-slide")).to_contain_text(
        "no longer the slide" if is_replaced else "no longer at"
    )
    assert page.is_visible("#image") and page.locator("#image").bounding_box()["width"] > 400
    image = pd.read_csv(cut / "manifest.csv")["image"][0]
    assert page.request.get(f"{address}tile/0/0/0?name={image}").status == 409

    sc.extract_patches(moved, cut, cut.parent / "a.geojson")
    page.reload()
    sharp(page)
    assert not page.is_visible("#no-slide")


def test_only_this_folders_slides_are_served(cut, serve, browse):
    page, image = browse(address := serve(cut)), pd.read_csv(cut / "manifest.csv")["image"][0]
    asked = [f"0/0/0?name={image}", f"0/99/0?name={image}", f"40/0/0?name={image}", "0/0/0?name=../a.tiff"]
    assert [page.request.get(f"{address}tile/{one}").status for one in asked] == [200, 404, 404, 404]


def test_a_slide_without_small_levels_is_not_read_whole_for_one_tile(tmp_path):
    tifffile.imwrite(path := tmp_path / "flat.tiff", np.zeros((600, 9000, 3), np.uint8), tile=(256, 256))
    tiles, scan = Tiles(), Scan(path, fingerprint(path), 0.5, (0, 0))
    assert tiles.about(scan)["scan"]["halvings"] == 2
    assert tiles.tile(scan, 3, 0, 0) is None and tiles.tile(scan, 2, 4, 0).size == (203, 150)
    tiles.close()


def test_sliders_edit_any_patch_while_suggestions_are_shown(manifest, serve, browse):
    page = browse(serve(manifest, model=MICRO) + "#slide=b&patch=2")
    page.check("#edit")
    with page.expect_response("**/edit") as answer:
        page.locator("#sliders input").first.fill("2")
    model = sc.load(MICRO)
    path = manifest.parent / pd.read_csv(manifest)["image"][9]
    assert answer.value.ok
    expect(page.locator("#edit-caption")).to_have_text(
        model.edit(path, model.concept_names[0], 2).caption.text
    )
    assert page.get_attribute("#editing .generated img", "src").startswith("data:image/png")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#editing .generated")).to_have_count(0)
    page.keyboard.press("h")
    expect(page.locator("#editing")).to_be_hidden()
