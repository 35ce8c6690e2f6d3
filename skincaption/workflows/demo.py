"""`skincaption.demo`: the shipped model on a synthetic slide, with no download."""

from pathlib import Path

import pandas as pd

from skincaption.core.files import PathLike
from skincaption.synthetic import SyntheticSection
from skincaption.workflows.describe import describe

# This section goes from normal skin to full-thickness dysplasia.
_PROGRESSING_SEED = 321


def demo(out: PathLike = "demo") -> pd.DataFrame:
    """Draw a slide in `out`, and `describe` it there.

    Args:
        out: The folder for the slide, its report and its tables.

    Example:
        >>> sc.demo("demo")["caption"][0]
        'The upper layer ...'
    """
    slide = SyntheticSection(_PROGRESSING_SEED, angle=10, mpp=1.25).write(Path(out) / "synthetic.tiff")
    return describe(slide, out)
