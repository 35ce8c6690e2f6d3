import json

import numpy as np
import pytest
from PIL import Image

from skincaption.slides import extract_patches
from skincaption.slides.epidermis.curves import distances, resample, ups
from skincaption.synthetic.sections import SyntheticSection


@pytest.fixture(scope="session")
def section():
    """Keratin up, at two microns per pixel."""
    return SyntheticSection(seed=9, length_um=1600, mpp=2)


@pytest.fixture(scope="session")
def slide(section, tmp_path_factory):
    return section.write(tmp_path_factory.mktemp("section") / "case.tiff")


@pytest.fixture(scope="session")
def picture(section):
    return Image.fromarray(section.paint(0, 0, *section.size))


@pytest.fixture(scope="session")
def line(section):
    return section.truth(50)[["x", "y"]].to_numpy()


@pytest.fixture(scope="session")
def outline(line):
    """A ring around the epidermis."""
    return np.vstack([line - [0, 12], np.add(line[::-1], [0, 12])])


@pytest.fixture
def geojson(tmp_path):
    def write(*shapes, name="drawn.geojson"):
        """Each shape is (type, coordinates) or (type, coordinates, class)."""
        features = [
            {
                "type": "Feature",
                "geometry": {"type": kind, "coordinates": coordinates},
                "properties": {"classification": {"name": label[0]}} if label else {},
            }
            for kind, coordinates, *label in shapes
        ]
        text = json.dumps({"type": "FeatureCollection", "features": features}, default=np.ndarray.tolist)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def extract(tmp_path):
    return lambda slides, *arguments, **options: extract_patches(
        slides, tmp_path / "out", *arguments, **options
    )


@pytest.fixture(scope="session")
def compare():
    def against(table, true_line, mpp):
        """Each patch's distance and angle from a line that runs left to right, and the share of it covered."""
        points = resample(np.asarray(true_line, float) * mpp)
        gaps = np.linalg.norm(table[["x", "y"]].to_numpy()[:, None] * mpp - points, axis=-1)
        nearest, along = gaps.argmin(axis=1), distances(points)
        up = ups(points, 80)[nearest]
        turn = table["angle"].to_numpy() - np.degrees(np.arctan2(-up[:, 0], -up[:, 1]))
        distance, error = gaps.min(axis=1), np.abs((turn + 180) % 360 - 180)
        fits = along[(along > 321.5 / 2) & (along < along[-1] - 321.5 / 2)]
        # A patch counts for the middle third of its width only, with a little slack.
        covered = np.abs(fits[:, None] - along[nearest[(distance < 80) & (error < 45)]]) < 65
        return distance, error, covered.any(axis=1).mean()

    return against
