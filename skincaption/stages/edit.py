"""What `Model.edit` returns."""

from dataclasses import dataclass, field
from html import escape

import numpy as np
from PIL import Image

from skincaption.data.images import data_url
from skincaption.stages.captioning import Caption


@dataclass(frozen=True)
class Edit:
    """An edited image and its caption, from `Model.edit`.

    Args:
        image: The generated picture, uint8 (height, width, 3).
        caption: Of that picture, with the original's flag. None if the model has no transformer.
        baseline_image, baseline_caption: The same after an edit of 0. With the stage "prior" that is the patch
            itself; without, it shows what the networks lose, so that this is not mistaken for the edit.

    Example:
        >>> edit = sc.load().edit("patch.png", "inflammation")
        >>> edit.image.shape, list(edit.caption.findings)
        ((256, 256, 3), ['keratin', 'epidermis', 'dermis'])
    """

    image: np.ndarray = field(repr=False)
    caption: Caption | None
    baseline_image: np.ndarray = field(repr=False)
    baseline_caption: Caption | None

    def _repr_html_(self) -> str:
        pairs = (
            ("Baseline, edited by 0", self.baseline_image, self.baseline_caption),
            ("Edited (generated)", self.image, self.caption),
        )
        figures = "".join(
            f'<figure style="width: 256px; margin: 0"><img src="{data_url(Image.fromarray(image), "png")}" '
            f'width="256" alt="{name}"><figcaption><b>{name}.</b> {escape(str(caption or ""))}</figcaption></figure>'
            for name, image, caption in pairs
        )
        return f'<div style="display: flex; gap: 12px">{figures}</div>'
