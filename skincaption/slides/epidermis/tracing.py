"""Finding the epidermis in an H&E image, with no annotation.

The epidermis is a solid, haematoxylin-rich band that follows the tissue's outline, with nothing but keratin
above it and paler dermis below. Rays are cast inwards from the outline to find such a band. Cut margins have
none; ink is crumbly or of the wrong colour; glands and follicles lie under dermis, or are short, or face the
wrong way.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from skincaption.slides.epidermis import curves, layers, outlines
from skincaption.slides.reading.overview import Overview

_DEPTHS = np.arange(-60.0, 900.0, layers.STEP)
_THICKEST_KERATIN_UM = 650.0
_THICKEST_EPIDERMIS_UM = 600.0
_SHORTEST_UM = 400.0
# Longer than the side of a follicle or a gland that the knife has grazed.
CONVINCING_UM = 1500.0
_LONGEST_FLAW_UM = 500.0
_THIN_COVER_UM = 60.0
_MIN_CONTRAST = 1.6
_FAINTEST = 0.02
_REACH = round(120 / curves.SPACING)

# The columns of a stretch. Each row describes one ray where it meets the top of the band.
_XY = slice(0, 2)
_THICKNESS, _LEVEL, _SOLID, _BURIED, _INKED, _CLEAR = range(2, 8)


def trace(overview: Overview) -> list[np.ndarray]:
    """Lines along the middle of the epidermis, keratin on their left. Empty if there is no epidermis."""
    parts = [part for outline in outlines.outlines(overview.tissue, 40) for part in _bands(overview, outline)]
    joined = [
        outlines.without_hooks(one, one[:, _THICKNESS].max() + 300) for one in outlines.join(parts, _fits)
    ]
    stretches = _one_surface_each(overview, [one for one in joined if _is_epidermis(overview, one)])
    trimmed = [_with_sound_ends(overview, one) for one in stretches]
    return [outlines.middle_line(one[:, _XY], one[:, _THICKNESS]).vertices for one in trimmed]


def _with_sound_ends(overview: Overview, stretch: np.ndarray) -> np.ndarray:
    """End where the unbroken epidermis does: short of a keratin plug, or nearer a corner than the rays got."""
    extra = np.arange(1, _REACH + 1)[:, None]
    steps = np.gradient(curves.smooth(stretch[:, _XY], 80), axis=0)
    longer = np.pad(stretch, ((_REACH, _REACH), (0, 0)), mode="edge")
    longer[:_REACH, _XY] -= extra[::-1] * steps[0]
    longer[-_REACH:, _XY] += extra * steps[-1]

    top = longer[:, _XY]
    stained, _ = layers.stains(
        overview, curves.across(top, curves.ups(top, 80), -np.arange(10, 40, layers.STEP))
    )
    level = np.percentile(layers.cellularity(stained), 25, axis=1)
    usual = np.pad(ndimage.median_filter(level[_REACH:-_REACH], 81, mode="mirror"), _REACH, mode="edge")
    sound = curves.runs((level > 0.55 * usual) & overview.picture.covers(top))
    if not (long := [run for run in sound if run.stop - run.start > _REACH + 2]):
        return stretch
    most = _REACH + min(round(300 / curves.SPACING), len(stretch) // 3)
    return longer[min(long[0].start, most) : max(long[-1].stop, len(longer) - most)]


def _bands(overview: Overview, outline: np.ndarray) -> Iterator[np.ndarray]:
    """The stretches of one outline that have a band like epidermis under them."""
    rays = np.arange(len(outline))
    normals = curves.ups(outline, 100)
    places = curves.across(outline, normals, -_DEPTHS)
    in_tissue = overview.tissue.sample(places, order=0) > 0
    is_stained = overview.stained.sample(places, order=0) > 0
    raw, is_ink = layers.stains(overview, places)
    stained = layers.steadied(raw)
    bands = layers.band_below(layers.cellularity(stained))
    known = _first_band(layers.cellularity(stained), bands)
    epidermis = layers.likeness(stained, known)
    tops = layers.top_of(epidermis, known)

    below = _DEPTHS - _DEPTHS[tops, None]
    thickness = _thickness(epidermis, below)
    under = below - thickness[:, None]
    level = curves.average(bands[rays, tops], 30)
    is_solid = _solidity(layers.cellularity(raw), tops) > 0.5
    is_buried = _is_buried(stained, in_tissue & (below < 0), in_tissue & (under > 0) & (under < 300))
    layering = layers.layering(overview, places[rays, tops], normals)
    is_inked = curves.average((is_ink & (below < layers.BAND_UM)).any(axis=1), 60) > 0.3
    is_buried &= is_inked | (layering < 0.3)
    stands_out = _stands_out(stained, below, is_stained) & (thickness < _THICKEST_EPIDERMIS_UM)
    is_clear = is_solid & stands_out & ~is_buried & (level > _FAINTEST)
    if not is_clear.any():
        return

    # A lesion with no pale dermis under it is still followed, if it is cellular and has keratin on top.
    usual, dermis = np.median(level[is_clear]), np.percentile(bands[in_tissue], 40)
    is_band = level > max(_FAINTEST, np.clip(_MIN_CONTRAST * dermis, 0.3 * usual, 0.6 * usual))
    is_followed = np.zeros_like(is_band)
    for run in curves.runs(
        is_band & is_solid & (stands_out | ((layering > 0.2) & ~is_inked)), _LONGEST_FLAW_UM
    ):
        is_followed[run] = True
    is_followed &= is_band & (np.abs(np.gradient(_DEPTHS[tops])) < 4 * curves.SPACING)

    measured = np.column_stack(
        [places[rays, tops], thickness, level, is_solid, is_buried, is_inked, is_clear]
    )
    for run in curves.runs(is_followed):
        for part in outlines.between_corners(curves.resample(measured[run, _XY], measured[run])):
            top, ups = part[:, _XY], curves.ups(part[:, _XY], 80)
            if layers.facing(overview, top, top - ups * part[:, [_THICKNESS]], ups).mean() > 0:
                yield part


def _first_band(section: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """A column inside the first cellular band of each ray. Inflammation or a tumour below may be darker."""
    full = np.maximum(ndimage.median_filter(bands.max(axis=1), 61, mode="reflect"), 1e-3)[:, None]
    share = np.minimum(section / full, 1.2)
    passed = np.cumsum(share, axis=1) * layers.STEP
    gains = layers.top_edges(share) - passed / 250 - _DEPTHS / 2500
    starts = layers.best_path(gains[:, _DEPTHS <= _THICKEST_KERATIN_UM])
    # That edge may be the keratin's. The densest band just under it is living.
    offsets = np.arange(round(120 / layers.STEP))
    density = np.take_along_axis(bands, starts[:, None] + offsets, axis=1) / full
    densest = (density - 0.3 * offsets / len(offsets)).argmax(axis=1)
    return starts + ndimage.median_filter(densest, 9) + round(layers.BAND_UM / layers.STEP / 2)


def _thickness(epidermis: np.ndarray, below: np.ndarray) -> np.ndarray:
    half_band = layers.BAND_UM / 2
    has_ended = (below >= half_band) & (layers.band_below(epidermis) < 0.5)
    has_ended[:, -1] = True
    return ndimage.median_filter(below[np.arange(len(below)), has_ended.argmax(axis=1)] + half_band, 15)


def _solidity(section: np.ndarray, tops: np.ndarray) -> np.ndarray:
    """Near 1 where the band is an unbroken sheet of cells; near 0 for crumbs of ink and loose fibres."""
    band = np.take_along_axis(section, np.minimum(tops[:, None] + np.arange(1, 5), len(_DEPTHS) - 1), axis=1)
    faint = ndimage.percentile_filter(band, 20, (25, 4), mode="mirror")[:, 2]
    return faint / np.maximum(ndimage.uniform_filter1d(band.mean(axis=1), 25), 1e-6)


def _is_buried(stained: np.ndarray, is_cover: np.ndarray, is_bed: np.ndarray) -> np.ndarray:
    """A follicle has dermis above it too. The epidermis has little above it, or something else."""
    cover, bed = _mean_stains(stained, is_cover), _mean_stains(stained, is_bed)
    dermis = np.median(bed[is_bed.any(axis=1)], axis=0) if is_bed.any() else bed
    unlikeness = [
        np.abs(cover - other).sum(axis=1) / (cover + other + 1e-6).sum(axis=1) for other in (bed, dermis)
    ]
    return (is_cover.sum(axis=1) * layers.STEP > _THIN_COVER_UM) & (np.minimum(*unlikeness) < 0.15)


def _is_more_than_a_fold(overview: Overview, top: np.ndarray, thickness: np.ndarray) -> np.ndarray:
    """A folded or crushed rim is its bed's colour, up to twice as dense, and has no keratin."""
    ups = curves.ups(top, 80)

    def density(points: np.ndarray, depth: float) -> np.ndarray:
        pixels = overview.picture.sample(curves.across(points, ups, -np.arange(5, depth, layers.STEP)))
        return curves.average(np.median(overview.density(pixels), axis=1), 100).T + 0.01

    cover, band = density(top + 25 * ups, 25), density(top, layers.BAND_UM)
    bed = density(top - ups * thickness[:, None], 300)
    red, green, blue = band / bed
    has_bed, layering = bed[1] > 0.05, layers.layering(overview, top, ups)
    has_pink_cover = (cover[1] > 0.1) & (cover[0] / cover[1] < 0.6 * band[0] / band[1])
    # Folds are mostly short, so a short stretch needs plainer signs.
    if curves.length(top) < CONVINCING_UM:
        return (has_bed & (red > 1.45 * blue)) | (layering > 0.25)
    return (has_bed & ((red > 1.3 * blue) | (green > 2.5))) | (layering > 0.15) | has_pink_cover


def _stands_out(stained: np.ndarray, below: np.ndarray, is_stained: np.ndarray) -> np.ndarray:
    """Whether the band is more cellular than the tissue beneath it, and either denser or plainly blue."""
    band = _mean_stains(stained, (below >= 0) & (below < layers.BAND_UM))
    is_beneath = is_stained & (below > layers.BAND_UM)
    ordered = np.sort(np.where(is_beneath[..., None], stained, np.inf), axis=1)
    # The paler third, because inflammation and rete ridges may fill the rest.
    third = ordered[np.arange(len(stained)), is_beneath.sum(axis=1) // 3]
    beneath = curves.average(np.where(np.isfinite(third), third, band), 60)
    is_cellular = layers.cellularity(band) > _MIN_CONTRAST * layers.cellularity(beneath)
    return is_cellular & ((band[:, 1] > _MIN_CONTRAST * beneath[:, 1]) | (band[:, 0] > 0.35 * band[:, 1]))


def _mean_stains(stained: np.ndarray, counted: np.ndarray) -> np.ndarray:
    total = curves.average((stained * counted[..., None]).sum(axis=1), 100)
    return total / np.maximum(curves.average(counted.sum(axis=1), 100), 1e-6)[:, None]


def _clear_um(stretch: np.ndarray) -> float:
    return float(stretch[:, _CLEAR].sum() * curves.SPACING)


def _is_epidermis(overview: Overview, stretch: np.ndarray) -> bool:
    length = curves.length(stretch[:, _XY])
    return bool(
        length >= _SHORTEST_UM
        and _clear_um(stretch) >= min(length, CONVINCING_UM) / 2
        and (length >= CONVINCING_UM or stretch[:, _BURIED].mean() < 0.25)
        and stretch[:, _SOLID].mean() > 0.6
        and _is_more_than_a_fold(overview, stretch[:, _XY], stretch[:, _THICKNESS]).mean() > 0.4
    )


def _fits(first: np.ndarray, second: np.ndarray) -> bool:
    """Round a sharp corner may lie a cut margin of inflamed dermis, so there the two must be alike."""
    return _turn(first, second) > -outlines.CORNER_DEGREES or _are_alike(first[-40:], second[:40])


def _turn(first: np.ndarray, second: np.ndarray) -> float:
    """Degrees anticlockwise from the way that one stretch ends to the way that the next begins."""
    before = (first[-1, _XY] - first[-min(30, len(first)), _XY]) @ [1, 1j]
    after = (second[min(30, len(second)) - 1, _XY] - second[0, _XY]) @ [1, 1j]
    return float(np.angle(before * np.conj(after), deg=True))


def _are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    fainter, darker = sorted(np.median(stretch[:, _LEVEL]) for stretch in (one, other))
    return bool(fainter > 0.7 * darker and abs(one[:, _INKED].mean() - other[:, _INKED].mean()) < 0.5)


def _one_surface_each(overview: Overview, stretches: list[np.ndarray]) -> list[np.ndarray]:
    """A piece of skin has one surface: keep its clearest stretch, and those that carry on from it."""
    pieces = overview.tissue.holding(ndimage.label(overview.tissue.values)[0])
    kept: dict[int, list[np.ndarray]] = {}
    for one in sorted(stretches, key=lambda one: -_clear_um(one) * (1.2 - one[:, _INKED].mean())):
        inside = one[:, _XY] - layers.BAND_UM * curves.ups(one[:, _XY], 80)
        surface = kept.setdefault(int(np.median(pieces.sample(inside, order=0))), [])
        if (
            not surface
            or (_clear_um(one) >= CONVINCING_UM and _are_alike(one, surface[0]))
            or any(_carries_on(one, other) for other in surface)
        ):
            surface.append(one)
    return [one for surface in kept.values() for one in surface]


def _carries_on(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two stretches point at each other across their gap, as they do across an ulcer."""
    first, second = min(
        (one, other), (other, one), key=lambda pair: np.hypot(*(pair[1][0, _XY] - pair[0][-1, _XY]))
    )
    is_faint = np.median(one[:, _LEVEL]) < 0.4 * np.median(other[:, _LEVEL])
    limit = 120 if _are_alike(one, other) and _clear_um(one) > 2 * _SHORTEST_UM else outlines.CORNER_DEGREES
    return abs(_turn(first, second)) < limit and not is_faint
