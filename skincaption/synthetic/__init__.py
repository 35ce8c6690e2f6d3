"""Seeded, H&E-like skin whose findings are known: a truth to test against, not a model of disease."""

from skincaption.synthetic.patches import SyntheticPatch, draw_patch, write_patches
from skincaption.synthetic.sections import SyntheticSection

__all__ = ["SyntheticPatch", "SyntheticSection", "draw_patch", "write_patches"]
