"""How faithful reconstructions are. Images are uint8 batches."""

import numpy as np
from skimage.metrics import structural_similarity

_BANDS = 4
_SCALES = 4


def fidelity(originals: np.ndarray, copies: np.ndarray) -> dict[str, np.ndarray]:
    """Per image: mean absolute error on a scale of 0 to 1, PSNR in dB, and SSIM (Wang et al. 2004)."""
    errors = (originals.astype(np.float32) - copies) / 255
    # A perfect copy is given the error of one level in one value, to keep its PSNR finite.
    squared = np.maximum(np.mean(errors**2, axis=(1, 2, 3), dtype=float), 1 / 255**2 / errors[0].size)
    options = {
        "channel_axis": -1,
        "gaussian_weights": True,
        "use_sample_covariance": False,
        "data_range": 255,
    }
    pairs = zip(originals.astype(np.float32), copies.astype(np.float32), strict=True)
    return {
        "l1": np.abs(errors).mean(axis=(1, 2, 3), dtype=float),
        "psnr": -10 * np.log10(squared),
        "ssim": np.array([structural_similarity(*pair, **options) for pair in pairs], float),
    }


def texture_statistics(images: np.ndarray) -> np.ndarray:
    """108 features that need no network: in each of four horizontal bands and per channel, the mean colour,
    and the mean difference between neighbouring pixels, across and down, at four scales."""
    return np.concatenate(colour_and_texture(images), axis=1)


def colour_and_texture(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two parts of `texture_statistics`."""
    pixels = images.astype(np.int16, order="C")

    def by_band(values: np.ndarray) -> list[np.ndarray]:
        bands = np.array_split(values, _BANDS, axis=1)
        return [
            band.sum(axis=1, dtype=np.int32).mean(axis=1) / (32 * max(band.shape[1], 1)) for band in bands
        ]

    texture = []
    for step in 2 ** np.arange(_SCALES):
        texture += by_band(np.abs(pixels[:, step:] - pixels[:, :-step]))
        texture += by_band(np.abs(pixels[:, :, step:] - pixels[:, :, :-step]))
    return np.concatenate(by_band(pixels), axis=1), np.concatenate(texture, axis=1)


def code_usage(counts: np.ndarray) -> dict[str, float]:
    """From how often each code was chosen: the number used, and exp(entropy)."""
    shares = counts[counts > 0] / counts.sum()
    return {"codes_used": len(shares), "perplexity": float(np.exp(-np.sum(shares * np.log(shares))))}
