"""What a study folder stores, besides its manifest and each slide's `Cut`."""

import os
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from skincaption.core import files
from skincaption.core.errors import InputError
from skincaption.slides.patches.job import Cells, Cut, Record, digest
from skincaption.text.vocabulary import Vocabulary

FACTS_FILE, DIGESTS_FILE = ".study.json", ".written.json"
NUMBER = re.compile(r"-?\d+([.,]\d+)?")
# The stops of each slider in a report, in standard deviations.
AMOUNTS = (-3, -1.5, 0, 1.5, 3)

# By layer, closed rings of (x, y) in thousandths of a patch's side. A ring within another is a hole.
Outlines = dict[str, list[list[list[int]]]]


class Member(BaseModel):
    """A slide of the study.

    `file` is its path as it was given, and `paths` has that path from the study folder and from the root, so that
    either may move. `mpp` and `columns` are from its row in the user's `table`.
    """

    name: str
    file: str
    source_id: str = ""
    paths: list[str] = []
    table: str = ""
    mpp: float | None = None
    columns: Cells = {}
    error: str = ""
    # An annotation that was given outside any table, with the settings that bear on it.
    drawn: tuple[str, dict[str, Any]] | None = None
    # Why it no longer counts, if so.
    left_out: str = ""
    # The cells of its table's row that were last put into the manifest.
    repeated: Cells = {}
    # The cutting whose rows were last put there. While that is the latest, a missing row was deleted on purpose.
    listed: str = ""

    def path(self, folder: Path) -> Path | None:
        places = [Path(os.path.normpath(folder.resolve() / path)) for path in self.paths]
        return next((place for place in places if place.exists()), places[-1] if places else None)


class ModelFacts(BaseModel):
    """The model that describes the study. `place` is what `load` takes, or empty if that is not known."""

    fingerprint: str
    place: str = ""
    notice: str = "For research, not diagnosis."
    layers: list[str] = []
    concepts: list[str] = []
    framing: dict[str, Any] = {}


class Facts(BaseModel):
    """The study's table of slides, its vocabulary and its model."""

    format_version: Literal[1] = 1
    members: list[Member] = []
    vocabulary: Vocabulary | None = None
    model: ModelFacts | None = None

    @classmethod
    def read(cls, folder: Path) -> "Facts":
        try:
            return cls.model_validate_json((folder / FACTS_FILE).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            raise InputError(
                f"{folder / FACTS_FILE} is damaged, or from a newer skincaption. Upgrade, or else delete it and "
                "give the slides again."
            ) from None

    def write(self, folder: Path) -> None:
        if self != Facts.read(folder):
            files.write_text(folder / FACTS_FILE, self.model_dump_json(indent=1))

    def add_findings_of(self, other: Vocabulary) -> None:
        """A person's findings and a model's must both stay readable, so the vocabulary only grows."""
        layers = {layer.name: layer for layer in (self.vocabulary or other).layers}
        for layer in other.layers:
            own = layers.get(layer.name, layer)
            if own.findings.keys() <= layer.findings.keys():
                layers[layer.name] = layer
            else:
                layers[layer.name] = own.model_validate(own.model_dump() | {"terms": own.terms | layer.terms})
        verbs = dict.fromkeys([*(self.vocabulary or other).verbs, *other.verbs])
        self.vocabulary = Vocabulary(verbs=tuple(verbs), layers=tuple(layers.values()))


class Reading(BaseModel):
    """What a model says of one patch. `unsure` names the layers whose finding is not sure.

    Each of `measurements` becomes a column of the manifest, and its median one of slides.csv and patients.csv.
    """

    text: str
    findings: dict[str, str]
    probabilities: dict[str, dict[str, float]]
    flag: str = ""
    unsure: tuple[str, ...] = ()
    scores: dict[str, float] = {}
    measurements: dict[str, float | None] = {}

    @property
    def confidences(self) -> dict[str, float]:
        """By column, the probability of each layer's finding."""
        stated = ((layer, finding) for layer, finding in self.findings.items() if layer in self.probabilities)
        return {
            f"{layer}_probability": round(self.probabilities[layer][finding], 3) for layer, finding in stated
        }


class Readings(Record):
    """What a model read in a slide's patches, by image."""

    KIND = "readings"

    readings: dict[str, Reading]
    has_edits: bool = False
    # Where the layers have been measured, if they have: "slide", or "patches" alone if the slide was not at hand.
    measured_in: str = ""


class Pictures(BaseModel):
    """What a page shows of one reading. `attention` has a grid of weights for each sentence.

    `outlines` reach above or below the patch where a layer was followed in the slide.
    Few patches have `edits`, a strip of frames as a data URL. `edit_captions` has a caption for each frame: first
    the unedited patch, then each concept at each of `AMOUNTS` but 0.
    """

    attention: list[tuple[str, list[list[float]]]] = []
    edits: str | None = None
    edit_captions: list[str] = []
    outlines: Outlines = {}


class SlidePictures(Record):
    """By image. They are large, and no table needs them, so they are kept apart from the readings."""

    KIND = "pictures"

    pictures: dict[str, Pictures]


def reading_recipe(cut: Cut, fingerprint: str) -> str:
    """Readings stand while the model and the patches are the same."""
    places = zip(cut.rows, cut.chart.places, strict=True)
    return digest(
        fingerprint, [(row["image"], place.is_doubtful, round(place.length_um, 1)) for row, place in places]
    )
