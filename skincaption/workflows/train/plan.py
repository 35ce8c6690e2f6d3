"""Which stages a run can train, and what each of them depends on."""

import hashlib
from collections.abc import Sequence

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.data.manifest import Manifest
from skincaption.inference.concepts import class_findings
from skincaption.settings.config import Settings
from skincaption.settings.schema import flattened
from skincaption.store.bundle import SEEN_DIGITS, STAGES, Bundle
from skincaption.text.vocabulary import Vocabulary
from skincaption.workflows.train.folder import Inputs

LEARNT_FROM = ("train", "validation")
_NEED_CAPTIONS = {"captioner", "concepts", "arae", "alignment"}


def stage_names(stages: Sequence[str] | str) -> list[str]:
    names = [name.strip() for name in (stages.split(",") if isinstance(stages, str) else stages)]
    if not names or set(names) - set(STAGES):
        raise InputError(f"The stages are {', '.join(STAGES)}; not '{', '.join(names)}'.")
    return [name for name in STAGES if name in names]


def possible_stages(manifest: Manifest, wanted: list[str] | None) -> list[str]:
    """`wanted` if the data allows it; by default, as many of the stages of Thomas et al. as it allows."""
    rows = manifest.rows
    for split in LEARNT_FROM:
        if not (rows["split"] == split).any():
            raise InputError(
                f"{manifest.path} has no {split} rows. Mark some in the split column or, "
                "without that column, list at least two slides or patients."
            )
    if wanted is None and (rows["caption"] == "").all():
        progress.note("The manifest has no captions, so the captioner and the concepts are left out.")
        return ["vqgan", "features", "familiarity"]
    wanted = wanted or [
        "vqgan",
        "captioner",
        "features",
        *["concepts"] * manifest.is_controlled,
        "familiarity",
    ]
    for split in LEARNT_FROM:
        if _NEED_CAPTIONS & set(wanted) and (rows["caption"][rows["split"] == split] == "").all():
            raise InputError(
                f"No {split} image in {manifest.path} has a caption. Add some, "
                "or train only the stages vqgan and features."
            )
    return wanted


def refuse_mistyped_concepts(settings: Settings, manifest: Manifest) -> None:
    """Before hours of training. The presets' concepts are for skin, and another vocabulary only skips them."""
    for name, definition in settings.concepts.define.items():
        try:
            class_findings(definition, manifest.vocabulary)
        except InputError as fault:
            try:
                class_findings(definition, Vocabulary.load())
            except InputError:
                raise InputError(f"Cannot use concepts.define.{name}: {fault}.") from None


def stage_inputs(settings: Settings, manifest: Manifest, start: Bundle | None) -> dict[str, Inputs]:
    """For each stage, all that decides its result, but for its parents."""
    rows = manifest.rows.assign(
        caption=manifest.clean_captions.map(_short_hash), content=manifest.rows["digest"].str[:SEEN_DIGITS]
    )
    rows = rows[rows["split"].isin(LEARNT_FROM)].set_index("image")
    inputs: dict[str, Inputs] = {}
    for stage in STAGES:
        values, columns = flattened(settings.model_dump(mode="json", include={"seed", stage})), ["split"]
        values["the model to start from"] = (
            start.stages[stage].digest[:12] if start and stage in start.stages else None
        )
        if stage not in ("arae", "alignment"):
            values |= {"data.image_size": settings.data.image_size, "data.flips": settings.data.flips}
        if stage in _NEED_CAPTIONS:
            values["the vocabulary's hash"] = _short_hash(manifest.vocabulary.model_dump_json())
            columns.append("caption")
        inputs[stage] = {
            "settings": values,
            "data": rows[columns + ["content"] * (stage != "arae")].to_dict("index"),
        }
    return inputs


def refuse_changes_to(stage: str, before: Settings, now: Settings) -> None:
    """A stage that is taken over as it is must keep the settings that describe it."""
    old, new = (
        flattened(one.model_dump(include={stage: True, "data": {"image_size"}})) for one in (before, now)
    )
    if changed := [key for key in old if old[key] != new.get(key)]:
        raise InputError(
            f"'{stage}' would be taken as it is from the model to start from, but {', '.join(changed)} changed. "
            f"Leave the preset and those settings out, or add '{stage}' to the stages."
        )


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
