"""Pixels: uint8 RGB at every public boundary, [-1, 1] inside the networks."""

import base64
import io
import os
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike

ImageLike = PathLike | Image.Image | np.ndarray
Images = ImageLike | Sequence[ImageLike]

MAX_PIXELS = 64_000_000
WHITE = (255, 255, 255)
_STAIN_SPREAD = 20


def to_network(pixels: Any) -> Any:
    """Map a float array or tensor of 0..255 to [-1, 1]."""
    return pixels / 127.5 - 1.0


def from_network(values: Any) -> np.ndarray:
    return np.clip(np.rint((np.asarray(values, np.float32) + 1.0) * 127.5), 0, 255).astype(np.uint8)


def to_rgb(
    image: Image.Image, background: tuple[int, int, int] = WHITE, profile: bytes | None = None
) -> Image.Image:
    """The picture as a viewer shows it: 16 bits scaled, `profile` applied, transparency laid over `background`."""
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, whose range is unknown")
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 65535:
            raise ValueError("its pixels have more than 16 bits")
        image = Image.fromarray(np.rint(values / np.float32(257)).astype(np.uint8))
    if not image.has_transparency_data:
        return to_srgb(image.convert("RGB"), profile)
    backdrop = Image.new("RGBA", image.size, background)
    return Image.alpha_composite(backdrop, to_srgb(image.convert("RGBA"), profile)).convert("RGB")


def read_image(source: ImageLike, size: int | None = None) -> np.ndarray:
    """One image as uint8 RGB. With `size`, its central square at that size: tissue is never stretched."""
    picture = _whiten_unscanned(_open(source))
    if size is not None and picture.size != (size, size):
        picture = ImageOps.fit(picture, (size, size), Image.Resampling.LANCZOS)
    return np.asarray(picture)


def as_sequence(images: Images) -> Sequence[ImageLike]:
    """One image, a batch array or any collection of images, as a list."""
    images = _from_tensor(images)
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        _refuse_channels_first(images)
        is_one = images.ndim < 3 or (images.ndim == 3 and images.shape[-1] <= 4)
        return [images] if is_one else list(images)
    if isinstance(images, str | os.PathLike | Image.Image):
        return [images]
    return list(images)


def read_batches(images: Images, size: int, batch_size: int) -> Iterator[np.ndarray]:
    sources = as_sequence(images)
    if not sources:
        raise InputError("No images were given.")
    for start in range(0, len(sources), batch_size):
        yield np.stack([read_image(source, size) for source in sources[start : start + batch_size]])


def tile(rows: Sequence[Sequence[np.ndarray] | np.ndarray]) -> Image.Image:
    """Rows of equally sized images as one picture, with white lines between."""
    padded = [[np.pad(cell, ((1, 1), (1, 1), (0, 0)), constant_values=255) for cell in row] for row in rows]
    return Image.fromarray(np.vstack([np.hstack(row) for row in padded]))


def data_url(picture: Image.Image, kind: str, **options: Any) -> str:
    picture.save(buffer := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _from_tensor(images: Any) -> Any:
    return np.asarray(images) if hasattr(images, "__array__") else images


def _open(source: ImageLike) -> Image.Image:
    source = _from_tensor(source)
    if isinstance(source, np.ndarray):
        return to_rgb(_from_array(source))
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise InputError(
            f"An image must be a path, a PIL image or a uint8 array, not {type(source).__name__}."
        )
    name = "the image" if isinstance(source, Image.Image) else os.fspath(source)
    try:
        if isinstance(source, Image.Image):
            return to_rgb(ImageOps.exif_transpose(source), profile=source.info.get("icc_profile"))
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(Path(source)) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return to_rgb(ImageOps.exif_transpose(image), profile=image.info.get("icc_profile"))
    except FileNotFoundError:
        raise InputError(f"{name} does not exist. Check the path.") from None
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} has over {MAX_PIXELS // 10**6} megapixels. Cut it up with `skincaption patches` first."
        ) from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(
            f"Cannot read {name}: {error}. Save it again as an 8-bit PNG, JPEG or TIFF."
        ) from error


def _refuse_channels_first(pixels: np.ndarray) -> None:
    if pixels.ndim in (3, 4) and pixels.shape[-3] == 3 and pixels.shape[-1] > 4:
        raise InputError(
            f"An array of shape {pixels.shape} has its channels first. Put them last, with "
            "np.moveaxis(images, -3, -1). If these are three grey images, pass them as a list."
        )


def _from_array(pixels: np.ndarray) -> Image.Image:
    _refuse_channels_first(pixels)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] in (3, 4))
    if pixels.dtype != np.uint8 or not is_picture or not pixels.size:
        raise InputError(
            f"An image array must be uint8 of shape (height, width, 3), not {pixels.dtype} {pixels.shape}."
        )
    return Image.fromarray(pixels)


def _whiten_unscanned(picture: Image.Image) -> Image.Image:
    """Turn the black borders of a stitched scan into glass. Grey pictures, such as CT, keep their black."""
    pixels = np.asarray(picture)
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    if is_black(rim).mean() < 0.02:
        return picture
    lit = pixels[~is_black(pixels)][::16]
    if (
        not lit.size
        or np.median(lit.max(axis=-1)) < 150
        or (np.ptp(lit, axis=-1) > _STAIN_SPREAD).mean() < 0.05
    ):
        return picture
    return Image.fromarray(np.where(unscanned(pixels)[..., None], np.uint8(255), pixels))


BLACK_LEVEL = 12


def is_black(pixels: np.ndarray, level: int = BLACK_LEVEL) -> np.ndarray:
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.maximum(np.maximum(red, green), blue) <= level


def unscanned(pixels: np.ndarray, widest_ink: int | None = None) -> np.ndarray:
    """A mask (height, width) of the black in uint8 RGB `pixels` that reaches the edge.

    With `widest_ink`, in pixels, also of black that holds a square of that width.
    """
    black = is_black(pixels)
    if not black.any():
        return black

    from scipy import ndimage

    seeds = np.zeros_like(black) if widest_ink is None else ndimage.minimum_filter(black, widest_ink)
    seeds[[0, -1]], seeds[:, [0, -1]] = black[[0, -1]], black[:, [0, -1]]
    return ndimage.binary_propagation(seeds, mask=black)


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
        progress.warn("an image has a damaged colour profile, so its colours are taken as sRGB.")
        return None
    probes = Image.fromarray(np.array([list(product(range(45, 256, 42), repeat=3))], np.uint8)).convert(mode)
    change = np.abs(np.asarray(transform.apply(probes), int) - np.asarray(probes))
    return transform if change.max() > 1 else None
