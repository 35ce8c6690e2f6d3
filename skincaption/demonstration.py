"""`skincaption.demo`: the shipped model on a synthetic slide, with no download."""

from pathlib import Path

import pandas as pd

from skincaption.description import describe
from skincaption.files import PathLike
from skincaption.synthetic import SyntheticSection


def demo(out: PathLike = "demo") -> pd.DataFrame:
    """Draw a slide in `out`, and `describe` it there."""
    slide = SyntheticSection(seed=1, angle=10, mpp=1.25).write(Path(out) / "synthetic.tiff")
    return describe(slide, out)
