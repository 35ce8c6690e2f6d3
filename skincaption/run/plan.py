"""Which stages a run can train, and what each of them depends on."""

import hashlib
from collections.abc import Sequence
from importlib.util import find_spec

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.data.manifest import Manifest
from skincaption.run.folder import Inputs
from skincaption.settings.config import Settings
from skincaption.settings.schema import flattened
from skincaption.stages.concepts import class_findings
from skincaption.store.bundle import SEEN_DIGITS, Bundle
from skincaption.store.stages import KINDS, STAGES, ancestors
from skincaption.text.vocabulary import Vocabulary

LEARNT_FROM = ("train", "validation")


def stage_names(stages: Sequence[str] | str) -> list[str]:
    names = [name.strip() for name in (stages.split(",") if isinstance(stages, str) else stages)]
    if not names or set(names) - set(STAGES):
        raise InputError(f"The stages are {', '.join(STAGES)}; not '{', '.join(names)}'.")
    return [name for name in STAGES if name in names]


def possible_stages(manifest: Manifest, wanted: list[str] | None, settings: Settings) -> list[str]:
    """`wanted` if the data allows it; by default, as many of the default stages as it allows."""
    rows = manifest.rows
    for split in LEARNT_FROM:
        if not (rows["split"] == split).any():
            raise InputError(
                f"{manifest.path} has no {split} rows. Mark some in the split column or, "
                "without that column, list at least two slides or patients."
            )
    if wanted is None:
        wanted = [
            name
            for name, kind in KINDS.items()
            if kind.is_default(settings) and not (kind.needs_vqgan and settings.encoder.enabled)
        ]
        if (rows["caption"] == "").all():
            progress.note("The manifest has no captions, so the stages that learn from them are left out.")
            return [name for name in wanted if not KINDS[name].needs_captions]
        wanted = [name for name in wanted if manifest.is_controlled or not KINDS[name].needs_findings]
    if "captioner" in wanted and find_spec("tensorflow_text") is None:
        raise InputError(
            "The stage 'captioner' needs tensorflow-text, which is not installed and does not exist for Windows. "
            "There, train under WSL2, or leave that stage out with --stages."
        )
    if "drawing" in wanted and not manifest.is_controlled:
        raise InputError(
            f"'drawing' learns from findings, but the captions of {manifest.path} are free text."
        )
    if "prior" in wanted and not settings.fine_codes_fit:
        raise InputError(
            f"A code of the VQ-GAN spans {settings.data.image_size // settings.code_grid} px, which must be an even "
            f"multiple of fine.pixel_block ({settings.fine.pixel_block}) for the stage 'prior'. Lower that."
        )
    for split in LEARNT_FROM:
        if (
            any(KINDS[name].needs_captions for name in wanted)
            and (rows["caption"][rows["split"] == split] == "").all()
        ):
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
        if KINDS[stage].needs_patches:
            values |= {"data.image_size": settings.data.image_size, "data.flips": settings.data.flips}
        if KINDS[stage].needs_captions:
            values["the vocabulary's hash"] = _short_hash(manifest.vocabulary.model_dump_json())
            columns.append("caption")
        inputs[stage] = {
            "settings": values,
            "data": rows[columns + ["content"] * (stage != "arae")].to_dict("index"),
        }
    return inputs


def keeping_parents(preset: Settings, start: Bundle, wanted: Sequence[str]) -> Settings:
    """A preset decides how `wanted` is trained, but not what the stages that are taken over are."""
    taken = ancestors(wanted, preset) & set(start.stages) - set(wanted)
    sections = {name: getattr(start.settings, name) for name in taken}
    if any(KINDS[name].needs_patches for name in taken):
        sections["data"] = preset.data.model_copy(update={"image_size": start.settings.data.image_size})
    return preset.model_copy(update=sections)


def refuse_changes_to(stage: str, before: Settings, now: Settings) -> None:
    """A stage that is taken over as it is must keep the settings that describe it."""
    old, new = (
        flattened(one.model_dump(include={stage: True, "data": {"image_size"}})) for one in (before, now)
    )
    if changed := [key for key in old if old[key] != new.get(key)]:
        raise InputError(
            f"'{stage}' would be taken as it is from the model to start from, but {', '.join(changed)} changed. "
            f"Leave those settings out, or add '{stage}' to the stages."
        )


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
