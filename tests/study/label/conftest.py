import shutil

import pandas as pd
import pytest

from skincaption.study.label import label
from skincaption.study.label.suggestions import Suggester
from skincaption.synthetic import write_patches

SUGGESTED = "The upper layer shows keratosis. The epidermis shows mild dysplasia. The dermis appears normal."


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return write_patches(tmp_path_factory.mktemp("pictures"), 12, size=32).parent


@pytest.fixture
def manifest(pictures, tmp_path):
    """As from `patches`: eight patches of slide a and four of slide b."""
    images = pd.read_csv(shutil.copytree(pictures, tmp_path / "data") / "manifest.csv")["image"]
    rows = {"image": images, "slide": list("aaaaaaaabbbb"), "caption": "", "line": 1, "field_um": 300}
    rows |= {"position_um": 100 * images.index, "x": 100 * images.index, "y": 50}
    pd.DataFrame(rows).to_csv(path := tmp_path / "data/manifest.csv", index=False)
    return path


@pytest.fixture
def described(manifest):
    """As from `describe`. The model is least sure of the sixth patch."""
    rows = pd.read_csv(manifest).assign(caption=SUGGESTED, model_caption=SUGGESTED)
    rows = rows.assign(keratin="keratosis", epidermis="mild dysplasia", dermis="normal")
    rows.assign(epidermis_probability=[0.9] * 5 + [0.3] + [0.9] * 6).to_csv(manifest, index=False)
    return manifest


@pytest.fixture
def serve(monkeypatch):
    """Gives the address of a page whose suggestions are only those in the manifest."""
    monkeypatch.setattr(Suggester, "_keep_up", lambda self: None)
    pages = []

    def start(manifest, **options):
        pages.append(label(manifest, port=0, browser=False, **options))
        return pages[-1].address

    yield start
    for page in pages:
        page.close()
