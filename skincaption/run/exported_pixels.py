"""What the library does to pixels with Pillow and NumPy, in TensorFlow's own operations, so that it can be exported.

Each function names its original, and tests/run/test_export.py holds the two to the same results.
"""

import numpy as np
import tensorflow as tf
from scipy import ndimage

from skincaption.metrics.pixels import BANDS, SCALES
from skincaption.slides.epidermis import judge, strips
from skincaption.slides.epidermis.judge import CELL_PX, DARKEST_GLASS, PATCH_MARGIN, PATCH_SIDE
from skincaption.stages.familiarity import (
    FLAGS,
    NO_EPIDERMIS,
    TURNED,
    UNLIKE,
    Familiarity,
    FaultDetector,
    PlaneDetector,
)
from skincaption.stages.stage import Tensor


def fitted(images: Tensor, size: int, kernel: str = "lanczos3") -> Tensor:
    """`read_image`: the central square at `size`, scaled across and then down, rounding after each."""
    height, width = tf.unstack(tf.cast(tf.shape(images)[1:3], tf.float32))
    side = tf.minimum(height, width)
    scale = size / side
    for shape, scales, shifts in (
        ((tf.shape(images)[1], size), (1.0, scale), (0.0, (side - width) / 2 * scale)),
        ((size, size), (scale, 1.0), ((side - height) / 2 * scale, 0.0)),
    ):
        images = as_bytes(
            tf.raw_ops.ScaleAndTranslate(
                images=images, size=shape, scale=scales, translation=shifts, kernel_type=kernel
            )
        )
    return tf.ensure_shape(images, (None, size, size, 3))


def as_bytes(values: Tensor) -> Tensor:
    return tf.saturate_cast(tf.round(values), tf.uint8)


def flags(stage: Familiarity, images: Tensor) -> Tensor:
    """`Familiarity.flags`, with "" for None."""
    detector = stage.detector
    found = (
        _fault_flags(detector, images)
        if isinstance(detector, FaultDetector)
        else _plane_flags(detector, images)
    )
    if not stage.record.needs_epidermis:
        return found
    is_open = tf.strings.regex_full_match(found, "(.*layout)?")
    return tf.where(is_open & (epidermis_probabilities(images) < 0.5), NO_EPIDERMIS, found)


def _fault_flags(detector: FaultDetector, images: Tensor) -> Tensor:
    whitened = (_statistics(images) - detector.centre) @ detector.whitening
    hidden = tf.nn.relu(whitened @ detector.hidden_kernel + detector.hidden_bias)
    logits = hidden @ detector.kernel + detector.bias
    is_unlike = (1 - tf.nn.softmax(logits)[:, 0] > detector.most_doubt) | (tf.norm(whitened, axis=1) > 1)
    return tf.where(is_unlike, tf.gather(FLAGS, tf.argmax(logits[:, 1:], axis=1)), "")


def _plane_flags(detector: PlaneDetector, images: Tensor) -> Tensor:
    turned = [tf.ensure_shape(tf.image.rot90(images, turns), images.shape) for turns in range(4)]
    views = tf.stack([*map(_statistics, turned)]) - detector.centre
    is_near = tf.norm(views @ detector.whitening, axis=-1) <= 1
    is_usual = is_near & (tf.reduce_sum(views * detector.normal, -1) + detector.offset <= 0)
    return tf.where(is_usual[0], "", tf.where(tf.reduce_any(is_usual, axis=0), TURNED, UNLIKE))


def _statistics(images: Tensor) -> Tensor:
    """`familiarity._statistics`."""
    pixels, texture = tf.cast(images, tf.float32), []

    def by_band(values: Tensor) -> list[Tensor]:
        heights = [len(band) for band in np.array_split(np.arange(values.shape[1]), BANDS)]
        return [tf.reduce_mean(band, axis=(1, 2)) / 32 for band in tf.split(values, heights, axis=1)]

    for step in (2**scale for scale in range(SCALES)):
        texture += by_band(tf.abs(pixels[:, step:] - pixels[:, :-step]))
        texture += by_band(tf.abs(pixels[:, :, step:] - pixels[:, :, :-step]))
    return tf.concat([*by_band(pixels), tf.math.log(tf.concat(texture, 1) + 0.02)], 1)


def epidermis_probabilities(images: Tensor) -> Tensor:
    """`judge._patch_probability`."""
    patches = tf.cast(fitted(images, PATCH_SIDE, "keyscubic"), tf.float32)
    ranked = tf.sort(tf.reshape(patches[:, ::2, ::2], (-1, (PATCH_SIDE // 2) ** 2, 3)), axis=1)
    rank, share = divmod(0.99 * (ranked.shape[1] - 1), 1)
    below, above = ranked[:, int(rank)], ranked[:, int(rank) + 1]
    glass = tf.maximum(below + share * (above - below), DARKEST_GLASS)[:, None, None]
    margin = tf.tile(tf.floor(glass), (1, PATCH_MARGIN, PATCH_SIDE, 1))
    strip = tf.concat([margin, patches, patches[:, : -PATCH_MARGIN - 1 : -1]], 1)
    odds = tf.stack([_log_odds(way, glass) for way in (strip, strip[:, :, ::-1])])
    inside = odds[:, :, PATCH_MARGIN // CELL_PX : -PATCH_MARGIN // CELL_PX]
    first, second = tf.unstack(tf.reduce_mean(tf.sigmoid(tf.reduce_logsumexp(inside, axis=2)), axis=2))
    return tf.where(first > judge.PLAIN_CASE, first, (first + second) / 2)


def _log_odds(strip: Tensor, glass: Tensor) -> Tensor:
    """`judge.log_odds`, as (n, depths, columns)."""
    stored = iter(judge.stored_layers(judge.WEIGHTS))

    def convolved(maps: Tensor, stride: int) -> Tensor:
        kernel, bias = next(stored)
        return tf.nn.conv2d(maps, kernel, stride, "SAME") + bias

    hidden = judge.network(
        _judged_features(strip, glass),
        lambda maps, channels, size, stride: tf.nn.relu(convolved(maps, stride)),
        lambda coarse, fine: tf.repeat(tf.repeat(coarse, 2, axis=1), 2, axis=2) + fine,
    )
    return convolved(hidden, 1)[..., 0]


def _judged_features(strip: Tensor, glass: Tensor) -> Tensor:
    """`judge.features`."""
    depth, width = (round(um / (4 * strips.MPP)) for um in (judge.STAIN_DEPTH_UM, judge.STAIN_WINDOW_UM))
    density = tf.nn.relu(tf.math.log(glass) - tf.gather(judge.LOGARITHMS, tf.cast(strip, tf.int32)))
    upper = tf.nn.avg_pool2d(density, 4, 4, "VALID")[:, :depth]
    is_tissue = tf.minimum(upper[..., 1:2] / 0.15, 1) ** 2
    window = ndimage.uniform_filter1d(np.eye(PATCH_SIDE // 4, dtype=np.float32), width, axis=0)
    totals = tf.matmul(window, tf.reduce_sum(tf.concat([upper * is_tissue, is_tissue], -1), axis=1))
    usual = totals[..., :3] / tf.maximum(totals[..., 3:], 1e-3)
    usual = tf.maximum(usual, tf.maximum(0.25 * usual[..., 1:2], judge.FAINTEST_STAIN))
    red, green, blue = tf.split(density / tf.repeat(usual, 4, axis=1)[:, None], 3, axis=-1)

    darkness = tf.nn.space_to_depth((red + green + blue) / 3, 4)
    level = tf.reduce_mean(darkness, axis=-1, keepdims=True)
    hues = [tf.nn.avg_pool2d(hue, 2, 2, "VALID") for hue in (2 * (red - green), 3 * (blue - green))]
    maps = [level, 3 * (darkness - level), *(tf.nn.space_to_depth(hue, 2) for hue in hues)]
    return tf.clip_by_value(tf.concat(maps, -1), -4, 4)
