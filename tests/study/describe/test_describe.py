import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import stats

import skincaption as sc
from skincaption.data.tables import read_table
from skincaption.slides import PatchSettings
from skincaption.study.describe import readings
from skincaption.synthetic import SyntheticSection

MICRO = Path(__file__).parents[2] / "fixtures/format_1/run/model"
CONCEPTS = ["keratin_thickness", "parakeratosis", "dysplasia", "solar_damage", "inflammation"]
MARKUP = "=<img src=x onerror=alert(1)>&\"'<!--"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    return out, sc.demo(out)


@pytest.fixture(scope="module")
def micro():
    return sc.load(MICRO)


@pytest.fixture
def slide(tmp_path):
    return SyntheticSection(length_um=900, mpp=2).write(tmp_path / "a.tiff")


@pytest.fixture
def report(browse):
    return lambda folder, place="": browse((folder / "report.html").as_uri() + place)


def counted(table):
    return table["epidermis"].mask(table["unsure"].str.contains("epidermis"), "unsure")


def test_the_demo_runs_from_normal_skin_to_carcinoma_in_situ(demo):
    out, table = demo
    grades = table.sort_values("x")["epidermis"].map(list(sc.Vocabulary.load().layers[1].terms).index)
    assert (list(grades[:3]), list(grades[-3:])) == ([0] * 3, [4] * 3)
    assert stats.spearmanr(grades, range(len(grades)))[0] > 0.8
    slide = pd.read_csv(out / "slides.csv").loc[0]
    assert slide["epidermis_worst"] == "full-thickness dysplasia"
    (lesion,) = pd.read_csv(out / "lesions.csv").itertuples()
    assert lesion.length_mm == slide["high_grade_mm"] > 1 and lesion.after_mm < 0.3 < 1 < lesion.before_mm
    assert f"A lesion of {lesion.length_mm:.2f} mm, up to full-thickness dysplasia" in slide["description"]
    assert (table["flag"] == "").all()
    assert list(read_table(out / "manifest.csv")["caption"]) == list(table["caption"])
    scores = sc.load().concept_scores([out / image for image in table["image"]])
    np.testing.assert_allclose(table[CONCEPTS], scores, atol=2e-3)


@pytest.mark.slow
def test_a_new_process_cuts_while_tensorflow_loads_and_gives_the_same_table(slide, micro, tmp_path):
    command = [sys.executable, "-m", "skincaption", "describe", slide, "--model", MICRO, "--no-edits"]
    result = subprocess.run([*command, "--out", tmp_path / "new"], capture_output=True, text=True, check=True)
    assert result.stderr.count("patches; dropped") == 1
    here = sc.describe(slide, tmp_path / "here", model=micro, edits=False)
    there = read_table(tmp_path / "new/manifest.csv")
    assert there[["image", "caption"]].to_numpy().tolist() == here[["image", "caption"]].to_numpy().tolist()


def test_overlapping_patches_are_not_counted_twice(demo):
    out, table = demo
    summary = pd.read_csv(out / "summary.csv")
    assert list(summary.groupby("layer")["millimetres"].sum()) == pytest.approx([3.1] * 3, rel=0.1)
    lengths = summary.query("layer == 'epidermis'").set_index("finding")["millimetres"].drop("no patch")
    assert lengths.to_dict() == pytest.approx(
        (counted(table).value_counts() * 0.3215 / 3).to_dict(), abs=2e-3
    )


def test_the_geojson_has_each_patch_with_its_class_and_measurements(demo):
    out, table = demo
    features = json.loads((out / "patches.geojson").read_text())["features"]
    for feature, row in zip(features, table.assign(epidermis=counted(table)).to_dict("records"), strict=True):
        square, properties = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        assert square.is_valid and square.contains(shapely.Point(row["x"], row["y"]))
        assert square.area == pytest.approx((321.5 / 1.25) ** 2, rel=0.01)
        assert properties["classification"]["name"] == row["epidermis"]
        assert properties["measurements"]["dysplasia"] == row["dysplasia"]


def test_a_click_shows_the_patch_and_a_slider_edits_it(demo, report):
    (out, table), model = demo, sc.load()
    page = report(out)
    assert "checked by no pathologist" in page.inner_text("#notice")
    assert page.locator("#plot .concept").count() == 5
    page.locator(".tissue img").nth(3).click()
    page.click("#to-edits")
    at = list(table["image"]).index(pd.read_csv(out / "lesions.csv")["image"][0])
    assert (page.inner_text("#caption"), page.inner_text("#file")) == tuple(
        table.loc[at, ["caption", "image"]]
    )
    assert page.locator("#attention figure").count() == 3
    assert page.evaluate("[...document.images].every((image) => image.complete && image.naturalWidth)")

    pictures = set()
    for stop, amount in ((0, -3), (4, 3), (2, 0)):
        page.get_by_role("slider", name="Dysplasia").fill(str(stop))
        edit = model.edit(out / table["image"][at], "dysplasia", amount)
        assert page.inner_text("#edit-caption").strip() == edit.caption.text
        pictures.add(page.locator("#edited").screenshot())
    assert len(pictures) == 3
    page.get_by_role("slider", name="Dysplasia").fill("4")
    page.click("#reset")
    assert page.get_by_role("slider", name="Dysplasia").input_value() == "2"
    assert page.inner_text("#edit-caption").strip() == edit.caption.text
    page.select_option("#layer", "dermis")
    is_unsure = table["unsure"].str.contains(r"\bdermis")
    assert set(page.locator("#legend > span").all_inner_texts()) == set(
        table["dermis"].mask(is_unsure, table["dermis"] + "?")
    )


@pytest.mark.thorough
def test_500_patches_stay_under_25_mb(demo, tmp_path, monkeypatch, report):
    read = readings.read_patches

    def repeated(model, paths, measure):
        return (list(read(model, paths[:: len(paths) // 7][:8], measure)) * len(paths))[: len(paths)]

    monkeypatch.setattr("skincaption.study.describe.readings.read_patches", repeated)
    slide = SyntheticSection(length_um=3700, mpp=1.25).write(tmp_path / "long.tiff")
    table = sc.describe(slide, tmp_path, slide.with_suffix(".geojson"), settings=PatchSettings(step=0.02))
    assert len(table) >= 500
    assert (tmp_path / "report.html").stat().st_size < 25e6 - 0.55 * 20e6  # the rest is for edits
    assert f"of {len(table)}," in report(tmp_path).inner_text("#where")


def test_several_slides_with_one_damaged_and_one_named_in_markup(slide, micro, tmp_path, report):
    other = SyntheticSection(seed=2, length_um=900, mpp=2).write(tmp_path / f"{MARKUP}.tiff")
    (tmp_path / "cut.tiff").write_bytes(slide.read_bytes()[:300])
    model = sc.Model(replace(micro.bundle, notice="</script><b>Ours</b>"))
    with pytest.raises(sc.InputError, match=r"(?s)1 of 3 slides gave no patches.*cut\.tiff"):
        sc.describe([slide, tmp_path / "cut.tiff", other], tmp_path / "out", model=model)
    page = report(tmp_path / "out")
    page.select_option("#slide", index=1)
    assert (page.inner_text("#name"), page.inner_text("#notice")) == (MARKUP, model.notice)
    assert "\n\"'=<img" in (tmp_path / "out/summary.csv").read_text()
    assert (tmp_path / "out/a.patches.geojson").exists()


def test_a_model_with_only_the_arae_gets_a_shorter_page(slide, micro, tmp_path, report):
    stages = {name: micro.bundle.stages[name] for name in ("arae", "alignment")}
    table = sc.describe(slide, tmp_path, model=sc.Model(replace(micro.bundle, stages=stages)))
    page = report(tmp_path)
    assert page.inner_text("#caption") == table["caption"][0]
    assert not any(page.is_visible(part) for part in ("#along", "#editing", "#looking"))


def test_describing_again_replaces_the_patches_and_keeps_a_foreign_report(slide, micro, tmp_path, cli):
    (tmp_path / "report.html").write_text("Mine")
    first = sc.describe(slide, tmp_path, model=micro)
    second = sc.describe(slide, tmp_path, model=micro, settings=PatchSettings(step=1), prune=True)
    rows = read_table(tmp_path / "manifest.csv")
    assert len(first) > len(second) == len(list(tmp_path.glob("images/*"))) == len(rows)
    assert [path.read_text() for path in tmp_path.glob("*.earlier-*.html")] == ["Mine"]
    assert not cli("describe", tmp_path)[0]
    assert "--out" in cli("describe", slide)[0]
