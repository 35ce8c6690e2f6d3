"""What a run will train, keep and drop, and what it will be unable to learn. It is said before the run begins."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.data.manifest import Manifest, framing_warnings, listed
from skincaption.model import Model
from skincaption.run.request import Request
from skincaption.settings.config import Settings
from skincaption.settings.schema import flattened
from skincaption.stages import KINDS, ancestors
from skincaption.stages.captioner import Captioner
from skincaption.stages.concepts import refusal_of
from skincaption.stages.sparing import lacking_findings
from skincaption.store.bundle import seen_by

_FEW_EXAMPLES = 5


class Step(NamedTuple):
    action: Literal["train", "keep", "drop"]
    reason: str


Plan = Mapping[str, Step]


def plan(
    settings: Settings, start: Model | None, wanted: Collection[str], done: Collection[str] = ()
) -> Plan:
    """The fate of each stage, in training order. `done` are those that the run has trained already."""
    steps: dict[str, Step] = {}
    for name, kind in KINDS.items():
        if name in wanted or name in done:
            steps[name] = Step("train", "it is trained already" if name in done else "it is asked for")
        elif start and name in start.stages:
            sources = {
                steps[source].action: source
                for source in sorted(ancestors([name], start.settings) & {*steps})
                if not KINDS[source].is_replaceable
            }
            if "train" in sources:
                steps[name] = Step("drop", f"it learnt from '{sources['train']}', which is trained anew")
            elif kind.needs_patches and settings.data.image_size != start.settings.data.image_size:
                steps[name] = Step("drop", "data.image_size has changed")
            elif "drop" in sources:
                steps[name] = Step("drop", f"it needs '{sources['drop']}'")
            else:
                steps[name] = Step("keep", "nothing that it learnt from changes")
    return steps


def stages_to(action: str, steps: Plan) -> list[str]:
    return [name for name, step in steps.items() if step.action == action]


def refuse_missing_parents(steps: Plan, request: Request) -> None:
    """A stage learns from those that the run trains, or that it keeps with the settings that describe them."""
    for child in stages_to("train", steps):
        for name in sorted(ancestors([child], request.settings)):
            step = steps.get(name)
            if step is None or step.action == "drop":
                reason = f", as {step.reason}" if step else ""
                raise InputError(
                    f"'{child}' learns from '{name}', which this run lacks{reason}. Add it to the stages."
                )
            if step.action == "keep" and request.start:
                old, new = (
                    flattened(one.settings.model_dump(include={name})) for one in (request.start, request)
                )
                if changed := [key for key in old if old[key] != new.get(key)]:
                    raise InputError(
                        f"'{name}' would be taken as it is from the model to start from, but {', '.join(changed)} "
                        f"changed. Leave those settings out, or add '{name}' to the stages."
                    )


def announce(manifest: Manifest, request: Request, wanted: Collection[str]) -> None:
    start, steps = request.start, plan(request.settings, request.start, wanted)
    lines = [*framing_warnings(manifest.rows, start.bundle.framing if start else {})]
    if request.stages is None and (manifest.rows["caption"] == "").all():
        lines.append("the manifest has no captions, so the stages that learn from them are left out")
    is_tested = manifest.rows["split"] == "test"
    if start and (seen := (seen_by([start.bundle], manifest.rows) & is_tested).sum()):
        lines.append(
            f"the model to start from was trained or chosen on the slides of {seen} of the {is_tested.sum()} test "
            "images, so those cannot test the tuned model; test it on new slides"
        )
    lines += _losses(manifest, request.settings, start, steps) if start else []
    if "captioner" in wanted and manifest.is_controlled:
        lines += _scarcities(manifest, start)
    if lines:
        progress.note(f"Before training:{listed(lines)}")


def _losses(manifest: Manifest, settings: Settings, start: Model, steps: Plan) -> Iterator[str]:
    for name in stages_to("drop", steps):
        yield f"the stage '{name}' will be lost, as {steps[name].reason}; add it to the stages to train it too"
    trained = set(stages_to("train", steps))
    if "concepts" in trained and ancestors(["concepts"], settings) & trained:
        findings, least = manifest.findings[manifest.rows["split"] == "train"], settings.concepts.min_examples
        for name in start.concept_names:
            definition = settings.concepts.define.get(name)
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


def _scarcities(manifest: Manifest, start: Model | None) -> Iterator[str]:
    stated = manifest.findings[manifest.rows["split"] == "train"]
    known = start.vocabulary if start and _has_findings(start) else None
    # A new layer is learnt at the full rate, which the parent's judgement does not outlast.
    kept = lacking_findings(known, manifest) if known and len(known.layers) == len(stated.columns) else {}
    for layer, findings in stated.items():
        counts = findings[findings != ""].value_counts()
        if counts.empty:
            yield f"no training caption describes the {layer}, so what the model says of it is not learnt here"
        elif len(counts) == 1:
            fate = "it keeps the parent's judgement" if kept.get(layer) else "it may say so of every image"
            yield f"the {layer} is '{counts.index[0]}' in every training caption, which teaches nothing: {fate}"
        elif len(few := counts[counts < _FEW_EXAMPLES]):
            names = progress.first_few([f"'{finding}' ({count})" for finding, count in few.items()], 4)
            yield f"the {layer} has under {_FEW_EXAMPLES} training examples, too few to learn from, of {names}"


def _has_findings(start: Model) -> bool:
    return "captioner" in start.stages and start.stage(Captioner).is_controlled
