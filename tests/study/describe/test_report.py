"""The page and the sums, on readings that are made up so that each kind of doubt occurs."""

import base64
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pypdf import PdfReader

import skincaption as sc
from skincaption.data.images import data_url
from skincaption.slides.patches.chart import chart
from skincaption.study.label.manifest import Change, LiveManifest
from skincaption.study.label.suggestions import Suggester
from skincaption.study.records import Pictures, Reading
from skincaption.study.viewer import finding_colours
from skincaption.synthetic import SyntheticSection

MICRO = Path(__file__).parents[2] / "fixtures/format_1/run/model"
VOCABULARY = sc.Vocabulary.load()
FINDINGS = {"keratin": "thin keratosis", "epidermis": "severe dysplasia", "dermis": "normal"}
RIVALS = {"epidermis": {"full-thickness dysplasia": 0.08}}
# Indices among the first slide's patches.
FLAGGED, UNSURE, DOUBTFUL = 1, 2, 3
STEP_MM = 0.1072
BAND = [(0, 300), (1000, 300), (1000, 550), (0, 550), (0, 300)]


def made_up(model, paths, measure):
    is_first = paths[0].name.startswith("a_")
    attention = [
        ("The dermis appears normal.", np.eye(4) * 20 + 1),
        ("The epidermis ...", np.eye(4) * 0.1 + 1),
    ]
    for index in range(len(paths)):
        reading = Reading(
            text=VOCABULARY.format(FINDINGS),
            findings=FINDINGS,
            probabilities={
                layer: {finding: 0.9} | RIVALS.get(layer, {}) for layer, finding in FINDINGS.items()
            },
            flag="blurred" if is_first and index == FLAGGED else "",
            unsure=("epidermis",) if is_first and index == UNSURE else (),
            scores={"inflammation": index / 10},
            measurements={"epidermis_um": None if index == UNSURE else 80 + index},
        )
        grids = [(sentence, grid.tolist()) for sentence, grid in attention]
        yield reading, Pictures(attention=grids, outlines={"epidermis": [BAND]})


def green_edits(model, path):
    return data_url(Image.new("RGB", (5 * 16, 16), (0, 200, 0)), "jpeg"), []


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    def with_doubt(survey, kept):
        drawn, is_first = chart(survey, kept), survey.slide.path.stem == "a"
        places = [
            replace(one, is_doubtful=is_first and at == DOUBTFUL) for at, one in enumerate(drawn.places)
        ]
        return replace(drawn, places=places)

    folder = tmp_path_factory.mktemp("report")
    slides = [
        SyntheticSection(seed, length_um=1200, mpp=mpp).write(folder / f"{name}.tiff")
        for seed, name, mpp in ((0, "a", 1.5), (2, "b", 2.5))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("skincaption.study.describe.readings.read_patches", made_up)
        patch.setattr("skincaption.study.describe.readings._edits", green_edits)
        patch.setattr("skincaption.slides.patches.job.chart", with_doubt)
        sc.describe(slides, folder / "out", folder, model=MICRO)
    return folder / "out"


@pytest.fixture
def page(out, browse):
    return browse((out / "report.html").as_uri() + "#slide=a&patch=1")


def epidermis_of_a(folder):
    summary = pd.read_csv(folder / "summary.csv").query("slide == 'a' and layer == 'epidermis'")
    return summary.set_index("finding")["millimetres"]


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(picture)).convert("RGB")).reshape(-1, 3).astype(int)


def test_flagged_unsure_and_doubtful_patches_are_counted_apart(out):
    table, lengths = pd.read_csv(out / "manifest.csv", keep_default_na=False), epidermis_of_a(out)
    assert list(table["flag"][:5]) == ["", "blurred", "", "may not be epidermis", ""]
    assert list(table["unsure"][:4]) == ["", "", "epidermis", ""]
    sure = (table["slide"] == "a").sum() - 3
    assert lengths.drop("no patch").to_dict() == pytest.approx(
        {"severe dysplasia": sure * STEP_MM, "unsure": STEP_MM, "flagged": STEP_MM, "doubtful": STEP_MM},
        abs=1e-3,
    )
    assert "unsure" not in set(pd.read_csv(out / "summary.csv").query("layer == 'dermis'")["finding"])
    features = json.loads((out / "patches.geojson").read_text())["features"]
    classes = [feature["properties"]["classification"]["name"] for feature in features]
    assert classes[:4] == ["severe dysplasia", "flagged", "unsure", "doubtful"]


def test_labelling_corrects_the_summary_and_keeps_rejected_patches_out(out, tmp_path):
    folder = shutil.copytree(out, tmp_path / "copy")
    manifest, before = LiveManifest(folder / "manifest.csv", VOCABULARY), epidermis_of_a(folder)
    images = list(manifest.snapshot().rows["image"])
    manifest.apply([Change(images[0], "note", "", "Nothing that counts")])
    assert epidermis_of_a(folder).to_dict() == before.to_dict()
    manifest.apply(
        [Change(images[0], "rejected", "", "ink"), Change(images[FLAGGED], "epidermis", "", "normal")]
    )
    after = epidermis_of_a(folder)
    assert after.sub(before, fill_value=0).round(2).loc[lambda change: change != 0].to_dict() == {
        "normal": 0.11, "rejected": 0.11, "flagged": -0.11, "severe dysplasia": -0.11
    }  # fmt: skip
    for name in ("slides.csv", "patients.csv"):
        row = pd.read_csv(folder / name).iloc[0]
        for finding in ("normal", "rejected", "severe dysplasia"):
            assert row[f"epidermis_{finding.replace(' ', '_')}_mm"] == pytest.approx(
                after[finding], abs=0.002
            )


def test_doubts_show_on_hover_and_in_a_list(page):
    page.locator(".tissue img").nth(FLAGGED).hover()
    assert "Flagged: blurred" in page.inner_text("#tip")
    assert page.locator("#flagged-list a").all_inner_texts() == ["Patch 2", "Patch 3", "Patch 4"]
    page.click("#flagged-list >> text=Patch 3")
    page.wait_for_selector("#unsure:has-text('epidermis: severe dysplasia, or full-thickness dysplasia')")
    page.keyboard.press("ArrowRight")
    assert "may not be epidermis" in page.inner_text("#flag")


@pytest.mark.parametrize("size", [(1280, 800), (820, 1180), (1024, 768)])
def test_the_caption_and_flag_stay_on_screen_and_the_patch_has_its_own_size(page, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.keyboard.press("ArrowRight")
    for part in ("#name", "#correcting"):
        page.locator(part).scroll_into_view_if_needed()
        for box in (page.locator(name).bounding_box() for name in ("#whose", "#caption", "#flag")):
            assert 0 <= box["y"] < size[1] - box["height"]
    assert page.locator("#image").bounding_box()["width"] >= 256
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


def test_the_map_zooms_pans_and_chooses_and_its_band_goes_off(page):
    frame = page.locator("#map .frame")
    page.keyboard.press("ArrowRight")
    second = frame.bounding_box()
    page.keyboard.press("ArrowLeft")
    page.mouse.click(x := second["x"] + second["width"] / 2, y := second["y"] + second["height"] / 2 - 8)
    assert page.inner_text("#where").startswith("Patch 2 ")
    page.click("#map >> text=+")
    assert (zoomed := frame.bounding_box())["width"] == pytest.approx(2 * second["width"], rel=0.1)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 40, y)
    page.mouse.up()
    assert frame.bounding_box()["x"] == pytest.approx(zoomed["x"] + 40, abs=1)
    assert page.locator("#map .detail image").count()
    page.get_by_label("Band").uncheck()
    assert not page.locator("#map .band").is_visible()


def test_back_and_a_reload_return_to_the_place(page):
    def place():
        names = {page.inner_text("#name"), page.inner_text("#measured"), page.input_value("#slide")}
        return *names, page.inner_text("#where").split()[1], page.input_value("#layer")

    page.keyboard.press("ArrowRight")
    page.select_option("#slide", "b")
    page.select_option("#layer", "dermis")
    worst = int(page.inner_text("#where").split()[1])
    page.click("#next")
    page.click("#next")
    page.reload()
    assert place() == ("b", str(worst + 2), "dermis")
    page.go_back()
    page.wait_for_selector("#name:text-is('a')")
    assert place() == ("a", "2", "epidermis")


def test_slides_are_compared_and_each_has_its_own_warnings(page, out):
    assert "enlarged" not in page.inner_text("#warnings")
    assert f"{epidermis_of_a(out)['severe dysplasia']:.2f}" in page.inner_text("#comparison tr.shown")
    page.click("#comparison a:text-is('b')")
    page.wait_for_selector("#warnings:has-text('of b.tiff are enlarged 2.0 times')")
    assert str(out.parent) not in page.content()


def test_a_patch_without_edits_leads_to_one_with_them_and_pictures_are_marked(page):
    page.keyboard.press("ArrowRight")
    assert not page.is_visible("#sliders")
    page.click("#to-edits")
    assert page.is_visible("#sliders") and page.evaluate("shown.patch.index === data.slides[0].worst")
    assert "Generated" in page.locator("#edited").evaluate(
        "(one) => getComputedStyle(one, '::after').content"
    )


def test_print_has_every_slide_with_its_colours(page):
    page.click("#to-edits")
    page.emulate_media(media="print")
    assert page.locator("#printed h1").all_inner_texts() == ["All slides", "a", "b"]
    for part in ("#printed .legend .swatch", "#printed .bar", "#printed .stack span"):
        assert page.locator(part).first.evaluate("(one) => getComputedStyle(one).printColorAdjust") == "exact"
    for drawing in page.locator("#printed .map").all():
        assert (np.abs(pixels(drawing.screenshot()) - [0xF5, 0x82, 0x20]).sum(axis=1) < 9).sum() > 100
    assert np.median(pixels(page.locator("#edited").screenshot()), axis=0) == pytest.approx(
        [0, 200, 0], abs=9
    )
    sheets = [sheet.extract_text() for sheet in PdfReader(io.BytesIO(page.pdf())).pages]
    assert [page.inner_text("#notice")[:20] in sheet for sheet in sheets] == [True] * 4


def test_the_paragraph_heads_the_report_which_opens_at_the_worst_place(out, browse):
    page, lesions = browse((out / "report.html").as_uri()), pd.read_csv(out / "lesions.csv")
    worst = lesions.loc[lesions["length_mm"].idxmax()]
    assert (worst["slide"], page.inner_text("#file")) == ("b", worst["image"]) and page.is_visible("#sliders")
    page.select_option("#slide", "a")
    assert page.inner_text("#description") == pd.read_csv(out / "slides.csv")["description"][0]
    page.click("#description a:has-text('flagged')")
    page.wait_for_selector("#flag:has-text('blurred')")


def test_thickness_is_plotted_where_it_was_measured(page):
    line = page.locator("#plot .thickness > path").last.get_attribute("d")
    assert (line.count("M"), line.count("L")) == (2, page.evaluate("data.slides[0].patches.length") - 3)
    assert page.inner_text("#measurements").split("\n") == ["Epidermis, µm", "80"]
    assert "(median thickness" in page.inner_text("#description")


def test_outlines_lie_on_the_patch_and_are_a_switch_on_both_pages(page, out, browse, monkeypatch):
    monkeypatch.setattr(Suggester, "_keep_up", lambda self: None)
    with sc.label(out, port=0, browser=False) as served:
        labelling = browse(served.address)
        labelling.wait_for_selector("#tissue.scanned")
        labelling.get_by_label("Outlines").check()
        for one, frame in ((page, "#image"), (labelling, "#marks rect")):
            boxes = "(all) => all.map((one) => one.getBoundingClientRect().toJSON())"
            patch, band = one.locator(f"{frame}, .outlines .epidermis").evaluate_all(boxes)
            shares = (band["top"] - patch["top"]) / patch["height"], band["height"] / patch["height"]
            assert shares == pytest.approx((0.3, 0.25), abs=0.03)
            one.get_by_label("Outlines").uncheck()
            assert not one.is_visible(".outlines .epidermis")


def test_the_tab_names_the_slide_and_a_missing_one_is_named(out, browse):
    page = browse((out / "report.html").as_uri() + "#slide=b&patch=2")
    assert page.title() == "b · skincaption" and not page.is_visible("#missing")
    page.evaluate("location.hash = 'slide=gone&patch=2'")
    page.wait_for_selector("#missing:has-text('no slide “gone”')")


def test_each_page_names_the_folder_to_label(out, browse):
    assert "the folder of this page" in browse((out / "report.html").as_uri()).inner_text("#correcting")
    assert "the folder above" in browse((out / "reports/a.html").as_uri()).inner_text("#correcting")


def test_the_legend_and_the_tables_agree_and_unsure_is_split_by_finding(page):
    shown = page.locator("#legend > span").all_inner_texts()
    bars = page.locator("#summary > :has(h3:text-is('Epidermis')) .bar").all_inner_texts()
    lengths = dict(bar.split("\n") for bar in bars)
    assert shown == ["severe dysplasia", "severe dysplasia?", "flagged", "doubtful"]
    assert (
        list(lengths) == page.locator("#comparison thead th").all_inner_texts()[2:-1] == [*shown, "no patch"]
    )
    assert lengths["severe dysplasia?"] == f"{STEP_MM:.2f}"
    assert page.inner_text("#slides h2").startswith("Epidermis in all slides")


def test_one_patch_shows_on_a_map_that_gives_it_less_than_a_pixel(page):
    page.evaluate("""
        const [slide] = data.slides;
        slide.patches.forEach((patch, at) => (patch.counted.epidermis = at == 4 ? 'severe dysplasia' : 'normal'));
        map.show({ ...slide, size: [200000, 100000] });
        map.frame.remove();
    """)
    assert (np.abs(pixels(page.locator("#map").screenshot()) - [0xF5, 0x82, 0x20]).sum(axis=1) < 9).sum() > 20


def test_attention_has_one_scale(page):
    glows = [image.get_attribute("src") for image in page.locator("#attention img[alt=Attention]").all()]
    strong, faint = (
        Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).getextrema()[3][1] for url in glows
    )
    assert strong > 100 and faint < 5


def test_no_name_on_a_track_is_cut(page):
    seen = set()
    for _ in range(3):
        for run in page.locator(".run").all():
            assert run.locator("span").bounding_box()["width"] <= run.bounding_box()["width"]
            seen.add(run.inner_text().replace("\n", " "))
        page.get_by_label("Shrink the strip").click()
    assert (
        {"", "thin keratosis"} <= seen <= {"", *FINDINGS.values(), "severe dysplasia?", "flagged", "doubtful"}
    )


def test_every_finding_of_a_layer_has_a_colour_of_its_own():
    for layer in VOCABULARY.layers:
        assert len(set(finding_colours(layer).values())) == len(layer.findings)
