"""Measuring along a slide that is painted in flat colours, with a segmenter that knows those colours."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import skincaption as sc
from skincaption.settings.config import Settings
from skincaption.slides import PatchSettings
from skincaption.stages.segmenter import Segmenter
from skincaption.study.describe import readings
from skincaption.study.label.manifest import Change, LiveManifest
from skincaption.study.records import Pictures, Reading

MICRO = Path(__file__).parents[2] / "fixtures/format_1/run/model"
COLOURS = np.array([(245, 245, 245), (240, 120, 120), (110, 50, 150), (235, 170, 200)], np.uint8)
MPP, TOP = 2, 200


@pytest.fixture
def model(monkeypatch):
    def by_colour(self, pixels):
        return (
            np.abs(np.asarray(pixels, int)[..., None, :] - COLOURS)
            .sum(axis=-1)
            .argmin(axis=-1)
            .astype(np.uint8)
        )

    unread = Reading(text="Skin.", findings={}, probabilities={})
    monkeypatch.setattr(
        readings, "_readings", lambda batch: [(unread.model_copy(), Pictures()) for _ in batch.pixels]
    )
    monkeypatch.setattr(Segmenter, "masks", by_colour)
    bundle = sc.load(MICRO).bundle
    settings = bundle.settings.model_dump()
    settings["data"]["image_size"] = 128
    stages = {name: bundle.stages[name] for name in ("vqgan", "captioner")}
    stages["segmenter"] = replace(stages["vqgan"], details={}, trained_on=None)
    return sc.Model(replace(bundle, settings=Settings(**settings), stages=stages))


def painted(folder, epidermis_um, height=700):
    """Keratin of 40 µm over the epidermis, which faces left."""
    layers = np.digitize(np.arange(height), [TOP - 20, TOP, TOP + epidermis_um // MPP])
    Image.fromarray(np.repeat(COLOURS[layers][None], 500, axis=0)).save(folder / "flat.png")
    line = {"type": "LineString", "coordinates": [[TOP + 1, 480], [TOP + 1, 20]]}
    (folder / "flat.geojson").write_text(json.dumps({"type": "Feature", "geometry": line, "properties": {}}))
    settings = PatchSettings(anchor="line", min_focus=0)
    sc.extract_patches(folder / "flat.png", folder / "study", folder / "flat.geojson", MPP, settings)
    return folder / "study"


@pytest.fixture(autouse=True)
def trusted_line(monkeypatch):
    monkeypatch.setattr(
        "skincaption.slides.epidermis.locate._checked_for_epidermis", lambda *given: given[-1]
    )


def figures(study):
    return pd.read_csv(study / "slides.csv").iloc[0]


def layers(study):
    features = json.loads((study / "flat.layers.geojson").read_text())["features"]
    return {
        one["properties"]["classification"]["name"]: shapely.geometry.shape(one["geometry"])
        for one in features
    }


def test_a_thick_epidermis_is_followed_in_the_slide_once_that_is_at_hand(model, tmp_path):
    study = painted(tmp_path, 400)
    (tmp_path / "flat.png").rename(tmp_path / "away.png")
    assert sc.describe(study, model=model)["epidermis_um"].isna().all()
    assert (figures(study)["measured_mm"], figures(study)["unmeasured_mm"]) == (0, 0.643)
    assert "not at hand" in figures(study)["warnings"]

    (tmp_path / "away.png").rename(tmp_path / "flat.png")
    assert list(sc.describe(study, model=model)["epidermis_um"]) == pytest.approx([400] * 6, abs=4)
    row = figures(study)
    assert list(row[["epidermis_um", "keratin_um", "unmeasured_mm"]]) == pytest.approx([400, 40, 0], abs=4)
    assert pd.read_csv(study / "patients.csv")["epidermis_um"][0] == row["epidermis_um"]
    areas = layers(study)
    assert all(area.is_valid for area in areas.values()) and len(areas) == 3
    assert areas["Epidermis layer"].bounds[::2] == pytest.approx((TOP, TOP + 200), abs=3)


def test_the_edge_of_the_image_is_not_the_end_of_the_epidermis(model, tmp_path):
    assert sc.describe(painted(tmp_path, 400, height=TOP + 150), model=model)["epidermis_um"].isna().all()


def test_a_rejected_place_leaves_the_lengths_and_the_polygons(model, tmp_path):
    rows = sc.describe(study := painted(tmp_path, 80), model=model)
    before, live = layers(study)["Epidermis layer"].area, LiveManifest(study / "manifest.csv")
    live.apply([Change(rows["image"][0], "rejected", "", "a fold")])
    live.close()
    assert (figures(study)["measured_mm"], figures(study)["epidermis_um"]) == (
        0.536,
        pytest.approx(80, abs=3),
    )
    assert before - layers(study)["Epidermis layer"].area == pytest.approx(80 * 107 / MPP**2, rel=0.1)
