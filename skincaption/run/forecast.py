"""What a run will keep, lose and be unable to learn, said before it begins."""

from collections.abc import Collection, Iterator

from skincaption.core import progress
from skincaption.data.framing import framing_warnings
from skincaption.data.manifest import Manifest, listed
from skincaption.run.request import Request
from skincaption.run.sparing import lacking_findings
from skincaption.settings.config import Settings
from skincaption.stages.concept_fitting import refusal_of
from skincaption.store.bundle import Bundle
from skincaption.store.stages import KINDS, ancestors

_FEW_EXAMPLES = 5


def announce(manifest: Manifest, request: Request, trained: Collection[str]) -> None:
    lines = [*framing_warnings(manifest.rows, request.start.framing if request.start else {})]
    lines += _losses(manifest, request.settings, request.start, trained) if request.start else []
    if "captioner" in trained and manifest.is_controlled:
        lines += _scarcities(manifest, request.start)
    if lines:
        progress.note(f"Before training:{listed(lines)}")


def lost_stages(start: Bundle, settings: Settings, trained: Collection[str]) -> dict[str, str]:
    """The stages of `start` that are neither trained nor kept, each with the reason."""
    lost = {}
    for name in (name for name in start.stages if name not in trained):
        if changed := sorted(ancestors([name], start.settings) & {*trained}):
            lost[name] = f"it learnt from '{changed[0]}', which is trained anew"
        elif KINDS[name].needs_patches and settings.data.image_size != start.settings.data.image_size:
            lost[name] = "data.image_size has changed"
        elif gone := ancestors([name], start.settings) & {*lost}:
            lost[name] = f"it needs '{min(gone)}'"
    return lost


def _losses(manifest: Manifest, settings: Settings, start: Bundle, trained: Collection[str]) -> Iterator[str]:
    for name, reason in lost_stages(start, settings, trained).items():
        yield f"the stage '{name}' will be lost, as {reason}; add it to the stages to train it too"
    if (
        "concepts" in trained
        and "concepts" in start.stages
        and ancestors(["concepts"], settings) & {*trained}
    ):
        findings = manifest.findings[manifest.rows["split"] == "train"]
        for name in start.stages["concepts"].details["names"]:
            definition = settings.concepts.define.get(name)
            least = settings.concepts.min_examples
            reason = (
                refusal_of(definition, findings, manifest.vocabulary, least)
                if definition
                else "it came from images"
            )
            if reason:
                yield (
                    f"the concept '{name}' will be lost, as w changes and it cannot be fitted again ({reason}); "
                    "to keep it, train neither 'vqgan' nor 'features'"
                )
    if "captioner" in trained and _has_findings(start) and not manifest.is_controlled:
        yield "most captions are outside the vocabulary, so the model will write free text, and give no findings"


def _scarcities(manifest: Manifest, start: Bundle | None) -> Iterator[str]:
    stated = manifest.findings[manifest.rows["split"] == "train"]
    known = start.vocabulary if start and _has_findings(start) else None
    kept = lacking_findings(known, manifest.vocabulary, stated) if known else {}
    for layer, findings in stated.items():
        counts = findings[findings != ""].value_counts()
        if counts.empty:
            yield f"no training caption describes the {layer}, so what the model says of it is not learnt here"
        elif len(counts) == 1:
            fate = (
                "it keeps the parent model's judgement"
                if kept.get(layer)
                else "it will say so of every image"
            )
            yield f"the {layer} is '{counts.index[0]}' in every training caption, which teaches nothing: {fate}"
        elif len(few := counts[counts < _FEW_EXAMPLES]):
            names = progress.first_few([f"'{finding}' ({count})" for finding, count in few.items()], 4)
            yield f"the {layer} has under {_FEW_EXAMPLES} training examples, too few to learn from, of {names}"


def _has_findings(start: Bundle) -> bool:
    return "captioner" in start.stages and bool(start.stages["captioner"].details["sentences"])
