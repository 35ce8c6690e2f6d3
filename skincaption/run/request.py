"""The options of `train`, settled: its settings, its vocabulary, what it starts from, and the stages to train."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.manifest import Manifest
from skincaption.model import Model, as_model
from skincaption.run.folder import LEARNT_FROM, Origin
from skincaption.settings.config import Settings, resolve_settings
from skincaption.stages import KINDS, STAGES, ancestors
from skincaption.stages.encoders import Encoder, EncoderLike
from skincaption.stages.image_features import encoder_defaults, encoder_of_run, image_features
from skincaption.stages.stage import training_captions
from skincaption.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Request:
    """`stages` is None if none were named."""

    settings: Settings
    vocabulary: Vocabulary
    stages: list[str] | None
    start: Model | None
    encoder: Encoder | None

    @property
    def features_digest(self) -> str | None:
        """Of the file of features, if the encoder is one."""
        return self.encoder.file.digest[:12] if self.encoder and self.encoder.file else None

    def stages_for(self, manifest: Manifest) -> list[str]:
        """What is to be trained on this manifest, in order. It refuses what would fail hours later."""
        named = self.stages or self._default_stages(manifest)
        inherited = self.start.stages if self.start else ()
        needed = ancestors(named, self.settings) - set(inherited)
        wanted = [
            name
            for name, kind in KINDS.items()
            if (name in named and (kind.is_tunable or name not in inherited))
            or (name in needed and kind.is_implied)
        ]
        _refuse_empty_splits(manifest, any(KINDS[name].needs_captions for name in wanted))
        for name in wanted:
            KINDS[name].check(self.settings, manifest)
        if self.encoder and self.encoder.file:
            rows = manifest.rows[manifest.rows["split"] != "test"]
            rows = rows if "concepts" in wanted else rows[rows["caption"] != ""]
            self.encoder.file.refuse_missing([*map(Path, rows["path"])])
        return wanted

    def _default_stages(self, manifest: Manifest) -> list[str]:
        makes_pictures = image_features(self.settings).makes_pictures
        possible = [kind for kind in KINDS.values() if makes_pictures or not kind.needs_vqgan]
        return [kind.name for kind in possible if kind.is_default(self.settings, manifest)]


def read_request(
    origin: Origin,
    preset: str | None,
    config: PathLike | Mapping[str, Any] | None,
    stages: Sequence[str] | str | None,
    seed: int | None,
    start_from: Model | PathLike | None,
    encoder: EncoderLike | None,
) -> Request:
    if start_from == "shipped" and not Path("shipped").exists():
        start_from = origin.shipped
    start = None if start_from is None else Model(as_model(start_from).current())
    named = [] if stages is None else _stage_names(stages)
    base = start.settings if start and not preset else origin.preset(preset or "small")
    base = _keeping_parents(base, start, named) if start else base
    # A model holds its vocabulary, and the file that it came from may be gone.
    base = resolve_settings(base, {"data": {"vocabulary": None}, **encoder_defaults(encoder, start)})
    settings = resolve_settings(base, config, seed)
    vocabulary = (
        start.vocabulary
        if start and not settings.data.vocabulary
        else Vocabulary.load(settings.data.vocabulary)
    )
    opened = encoder_of_run(encoder, settings, [KINDS[name] for name in named], start)
    return Request(settings, vocabulary, named or None, start, opened)


def _stage_names(stages: Sequence[str] | str) -> list[str]:
    names = [name.strip() for name in (stages.split(",") if isinstance(stages, str) else stages)]
    if not names or set(names) - set(STAGES):
        raise InputError(f"The stages are {', '.join(STAGES)}; not '{', '.join(names)}'.")
    return [name for name in STAGES if name in names]


def _keeping_parents(preset: Settings, start: Model, wanted: Sequence[str]) -> Settings:
    """A preset decides how `wanted` is trained, but not what the stages that are taken over are, nor which
    kind of captioner and of prior are tuned."""
    kinds = start.settings.model_dump(include={"captioner": {"by_layer"}, "prior": {"draws_pixels"}})
    preset = resolve_settings(preset, kinds)
    taken = ancestors(wanted, preset) & set(start.stages) - set(wanted)
    sections = {name: getattr(start.settings, name) for name in taken}
    if any(KINDS[name].needs_patches for name in taken):
        sections["data"] = preset.data.model_copy(update={"image_size": start.settings.data.image_size})
    return preset.model_copy(update=sections)


def _refuse_empty_splits(manifest: Manifest, needs_captions: bool) -> None:
    captions = {split: training_captions(manifest)[manifest.rows["split"] == split] for split in LEARNT_FROM}
    if empty := [split for split in LEARNT_FROM if captions[split].empty]:
        raise InputError(
            f"{manifest.path} has no {empty[0]} rows. Mark some in the split column or, "
            "without that column, list at least two slides or patients."
        )
    if needs_captions and (empty := [split for split in LEARNT_FROM if (captions[split] == "").all()]):
        raise InputError(
            f"No {empty[0]} image in {manifest.path} has a caption. Add some, "
            "or train only the stages vqgan and features."
        )
