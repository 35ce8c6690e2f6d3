import json
from pathlib import Path

import numpy as np
import pytest

from skincaption.slides.epidermis.annotations import is_as_written, lines_geojson
from skincaption.slides.epidermis.curves import Line

LINE = Line(np.array([[20.0, 40], [220, 60]]), np.zeros(2), section=2, confidences=np.array([0.5, 1]))


def test_a_line_is_written_in_pixels_with_its_measurements():
    (feature,) = json.loads(lines_geojson([LINE], 2, np.array([5, 10])))["features"]
    assert feature["geometry"]["coordinates"] == [[5, 10], [105, 20]]
    assert feature["properties"]["measurements"] == {"Section": 2, "Confidence": 0.75}


@pytest.mark.parametrize("writer", ["traced", "synthetic", "example"])
def test_every_classification_has_the_colour_that_qupath_needs(writer, slide):
    content = json.loads(
        {
            "traced": lines_geojson([LINE], 2, np.zeros(2)),
            "synthetic": slide.with_suffix(".geojson").read_text(),
            "example": (Path(__file__).parents[3] / "data_specs/examples/epidermis.geojson").read_text(),
        }[writer]
    )
    features = content.get("features", [content])
    assert {len(feature["properties"]["classification"]["color"]) for feature in features} == {3}


def test_an_edit_is_noticed():
    text = lines_geojson([LINE], 2, np.zeros(2))
    assert is_as_written(text.encode())
    assert not is_as_written(text.replace("110", "111").encode())
    assert not is_as_written(b"[]")
