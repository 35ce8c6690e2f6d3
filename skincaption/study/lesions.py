"""Joining patches into stretches, so that one odd patch is no lesion and a real one is not lost as "unsure".

Neighbours overlap, so one odd spot shows in several patches. A model's grade therefore stands only where most of
the patches that see a spot agree on it, and over a stretch whose first and last patch share no tissue.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, median_low

import numpy as np
import pandas as pd
from scipy import ndimage

from skincaption.data.findings import MODEL
from skincaption.slides.epidermis.tracing import COARSEST_GRADED_MPP
from skincaption.stages.familiarity import NO_EPIDERMIS
from skincaption.study.folder import Patch, Slide
from skincaption.text.vocabulary import FIRST_HIGH_GRADE, TissueLayer

NO_GRADE = -1
# Positions are stored rounded.
_SLACK_UM = 1.0


@dataclass(frozen=True)
class Lesion:
    """A stretch of high grade. `worst` is the index in its slide of a patch that shows `grade`, its highest.

    `before_mm` and `after_mm` run along the surface, gaps included, to where its section's epidermis ends.
    """

    section: int
    grade: str
    length_mm: float
    before_mm: float
    after_mm: float
    worst: int


class Grading:
    """One graded layer of one slide.

    `grades` has each patch's, from 0, or `NO_GRADE` where its neighbours do not bear it out. A person's always
    stands. `lesions` are in order along the epidermis.
    """

    def __init__(self, slide: Slide, layer: TissueLayer) -> None:
        self.slide, self.layer, patches = slide, layer, slide.patches
        self.is_too_coarse = slide.mpp > COARSEST_GRADED_MPP
        self._is_evidence = _evidence(patches) & (not self.is_too_coarse)
        self.grades = np.full(len(patches), NO_GRADE)
        for stretch in _stretches(slide, self._is_evidence):
            self.grades[stretch] = _models_grades([patches[at] for at in stretch], layer)
        for at, patch in enumerate(patches):
            if patch.rejected or patch.is_persons(layer.name):
                self.grades[at] = _grade(layer, patch.counted[layer.name])
            elif disputed := patch.said.disputes.get(layer.name):
                # Raters who dispute which high grade it is still agree on a lesion.
                mildest = min(_grade(layer, finding) for finding in disputed.values())
                self.grades[at] = mildest if mildest >= FIRST_HIGH_GRADE else NO_GRADE
        self.lesions = [
            self._lesion(stretch[run])
            for stretch in _stretches(slide, self._is_evidence | (self.grades != NO_GRADE))
            for run in _runs(self.grades[stretch] >= FIRST_HIGH_GRADE)
        ]

    @property
    def is_judged(self) -> bool:
        """If not, the absence of lesions says nothing."""
        return bool(self._is_evidence.any() or (self.grades != NO_GRADE).any())

    @property
    def high_grade_mm(self) -> float:
        """Of serial sections the one with the most counts, since a mean would shrink a lesion that few of them cut."""
        return sum(
            max(sum(one.length_mm for one in self.lesions if one.section == section) for section in group)
            for group in self.slide.pooled
        )

    @property
    def worst_place(self) -> int:
        """In the worst lesion. Without one, the patch that the model thinks likeliest to be of high grade."""
        if self.lesions:
            return max(self.lesions, key=lambda one: (self.grades[one.worst], one.length_mm)).worst
        return max(
            self._models(), key=lambda at: _high_grades(self.slide.patches[at], self.layer).sum(), default=0
        )

    @property
    def lone_patches(self) -> list[int]:
        """Those that the model calls high grade, and that are part of no lesion."""
        stated = {
            at: _grade(self.layer, self.slide.patches[at].findings[self.layer.name]) for at in self._models()
        }
        return [at for at, grade in stated.items() if self.grades[at] < FIRST_HIGH_GRADE <= grade]

    def _models(self) -> list[int]:
        """The patches of which the model's reading counts."""
        patches = self.slide.patches
        return [
            at
            for at, one in enumerate(patches)
            if self._is_evidence[at] and one.whose[self.layer.name] == MODEL
        ]

    def _lesion(self, indices: np.ndarray) -> Lesion:
        patches, grades = [self.slide.patches[at] for at in indices], self.grades[indices]
        first, last, worst = patches[0], patches[-1], indices[grades == grades.max()]
        before, after = _surface_around(self.slide, int(first.row["line"]))
        return Lesion(
            section=int(first.row["section"]),
            grade=list(self.layer.terms)[grades.max()],
            length_mm=round(sum(patch.place.length_um for patch in patches) / 1000, 3),
            before_mm=round((before + _position(first) - first.place.length_um / 2) / 1000, 3),
            after_mm=round((after - _position(last) - last.place.length_um / 2) / 1000, 3),
            worst=int(worst[len(worst) // 2]),
        )


def lesion_grading(slide: Slide, layers: Sequence[TissueLayer]) -> Grading | None:
    """That of the first layer which has high grades."""
    graded = [layer for layer in layers if layer.high_grades]
    return Grading(slide, graded[0]) if graded else None


def _evidence(patches: Sequence[Patch]) -> np.ndarray:
    """Whether the model's reading of each patch counts.

    The tracer often fails to know a carcinoma for epidermis. So that doubt alone is set aside where the line has
    plain epidermis on both sides. At the end of a line it stands, since that may have strayed onto a cut margin.
    """
    is_read = [
        bool(one.reading and one.reading.flag in ("", NO_EPIDERMIS) and not one.rejected) for one in patches
    ]
    is_plain = pd.Series([not one.flag and not one.rejected for one in patches], dtype=bool)
    lines = pd.Series([one.row["line"] for one in patches], dtype=str)
    before, after = (is_plain[::way].groupby(lines).cummax().sort_index() for way in (1, -1))
    return np.array(is_read, bool) & (before & after).to_numpy(bool)


def _models_grades(patches: Sequence[Patch], layer: TissueLayer) -> np.ndarray:
    """Of one stretch. Corrections play no part, so that correcting one patch changes no other."""
    positions, field = np.array(list(map(_position, patches))), float(patches[0].row["field_um"])

    def near(reach: float) -> list[slice]:
        starts, stops = (
            np.searchsorted(positions, positions + side * (reach + _SLACK_UM)) for side in (-1, 1)
        )
        return list(map(slice, starts, stops))

    def is_borne_out(chances: np.ndarray) -> np.ndarray:
        # A mean would wear away the ends of a lesion.
        agreed = np.array([median(chances[seeing].tolist()) > 0.5 for seeing in near(field / 2)])
        for run in _runs(agreed):
            agreed[run] = np.ptp(positions[run]) >= field - _SLACK_UM
        return agreed

    stated = np.array(
        [_grade(layer, patch.reading.findings.get(layer.name, "")) for patch in patches if patch.reading]
    )
    grades = np.where(stated == 0, 0, NO_GRADE)
    grades[is_borne_out(stated >= 1) & (stated >= 1)] = 1
    high = np.array([_high_grades(patch, layer) for patch in patches])
    windows = near(field)
    for run in _runs(is_borne_out(high.sum(axis=1))):
        likeliest = FIRST_HIGH_GRADE + high.argmax(axis=1)
        for at in range(run.start, run.stop):
            grades[at] = median_low(
                likeliest[max(windows[at].start, run.start) : min(windows[at].stop, run.stop)]
            )
    return grades


def _high_grades(patch: Patch, layer: TissueLayer) -> np.ndarray:
    """The model's probability of each. Where only its finding is on record, that has it all."""
    assert patch.reading
    shares = patch.reading.probabilities.get(layer.name) or {patch.reading.findings.get(layer.name, ""): 1.0}
    chances = np.zeros(len(layer.terms))
    for finding, share in shares.items():
        chances[max(_grade(layer, finding), 0)] += share
    return chances[FIRST_HIGH_GRADE:] / (chances.sum() or 1)


def _grade(layer: TissueLayer, finding: str) -> int:
    return list(layer.terms).index(layer.findings[finding][-1]) if finding in layer.findings else NO_GRADE


def _position(patch: Patch) -> float:
    return float(patch.row["position_um"])


def _stretches(slide: Slide, is_chosen: np.ndarray) -> list[np.ndarray]:
    """The chosen patches' indices, parted wherever one does not reach the next, or the line ends."""
    if not is_chosen.any():
        return []
    chosen, positions = np.flatnonzero(is_chosen), np.array([_position(patch) for patch in slide.patches])
    lines, steps = np.array([int(patch.row["line"]) for patch in slide.patches]), np.diff(positions)
    reach = max(float(slide.patches[0].row["field_um"]), min(steps[steps > 0], default=0)) + _SLACK_UM
    is_parted = (np.diff(lines[chosen]) != 0) | (np.diff(positions[chosen]) > reach)
    return np.split(chosen, np.flatnonzero(is_parted) + 1)


def _runs(flags: np.ndarray) -> list[slice]:
    return [run for (run,) in ndimage.find_objects(ndimage.label(flags)[0])]


def _surface_around(slide: Slide, line: int) -> tuple[float, float]:
    """The microns of surface before a line's start and after it, over the gaps that join other lines to it."""
    backwards = {gap.before_line: (gap.after_line, gap.length_um) for gap in slide.chart.gaps}
    forwards = {gap.after_line: (gap.before_line, gap.length_um) for gap in slide.chart.gaps}

    def walk(steps: dict[int, tuple[int, float]]) -> float:
        at, microns = line, 0.0
        while at in steps:
            at, gap_um = steps.pop(at)
            microns += gap_um + slide.chart.lines_um[at - 1]
        return microns

    return walk(backwards), slide.chart.lines_um[line - 1] + walk(forwards)
