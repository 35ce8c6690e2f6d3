"""Colour profiles. Scanners and cameras store colours in spaces of their own, and models learn from sRGB."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

from skincaption.core import progress


def to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    """An RGB or RGBA picture that was stored under the ICC `profile`, in the colours that a viewer shows."""
    transform = _transform(profile, picture.mode) if profile else None
    return picture if transform is None else transform.apply(picture)


@lru_cache(8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to change."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space != "RGB ":
            return None
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(source))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, mode, intent)
    except (OSError, ValueError, ImageCms.PyCMSError):
        progress.note("Warning: an image has a damaged colour profile, so its colours are taken as sRGB.")
        return None
    probes = Image.fromarray(np.array([list(product(range(45, 256, 42), repeat=3))], np.uint8)).convert(mode)
    change = np.abs(np.asarray(transform.apply(probes), int) - np.asarray(probes))
    return transform if change.max() > 1 else None
