"""`skincaption.demo`: the shipped model on a section that it drew, with no download."""

from pathlib import Path

import pandas as pd
from PIL import Image

from skincaption.core import files
from skincaption.core.files import PathLike
from skincaption.study.describe import describe

_SECTION = Path(__file__).with_name("generated_section.jpg")
_PIXELS_A_CM = 1e4 / 1.25


def demo(out: PathLike = "demo") -> pd.DataFrame:
    """Write a generated slide, from normal skin to carcinoma in situ, to `out`, and `describe` it there.

    Args:
        out: The folder for the slide, its report and its tables.

    Example:
        >>> sc.demo("demo")["caption"][0]
        'The upper layer ...'
    """
    slide = Path(out) / "synthetic.tiff"
    with files.replacing(slide) as scratch, Image.open(_SECTION) as section:
        section.save(scratch, "TIFF", resolution=_PIXELS_A_CM, resolution_unit=3)
    return describe(slide, out)
