"""The options of `train`, settled: its settings, its vocabulary, and what it starts from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.data.manifest import Manifest
from skincaption.run.folder import Origin
from skincaption.run.plan import (
    keeping_parents,
    possible_stages,
    refuse_mistyped_concepts,
    stage_names,
)
from skincaption.settings.config import Settings, resolve_settings
from skincaption.stages.encoders import Encoder, EncoderLike, FittedEncoder
from skincaption.store.bundle import Bundle, read_bundle
from skincaption.store.locations import model_folder
from skincaption.store.stages import KINDS, ancestors
from skincaption.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from skincaption.model import Model


@dataclass(frozen=True)
class Request:
    """`stages` is None if none were named."""

    settings: Settings
    vocabulary: Vocabulary
    stages: list[str] | None
    start: Bundle | None
    encoder: Encoder | None

    def stages_for(self, manifest: Manifest) -> list[str]:
        """What is to be trained on this manifest. It refuses what would fail hours later."""
        wanted, has = (
            possible_stages(manifest, self.stages, self.settings),
            self.start.stages if self.start else {},
        )
        # So that "vqgan,captioner" or "captioner" is enough, with any preset or encoder.
        implied = ancestors(wanted, self.settings) & {"fine", "encoder"} - set(has)
        wanted = stage_names([*(name for name in wanted if name != "encoder" or name not in has), *implied])
        if "concepts" in wanted:
            refuse_mistyped_concepts(self.settings, manifest)
        if self.encoder and self.encoder.file:
            rows = manifest.rows
            needed = rows[(rows["split"] != "test") & ((rows["caption"] != "") | ("concepts" in wanted))]
            self.encoder.file.refuse_missing([*map(Path, needed["path"])])
        return wanted


def read_request(
    origin: Origin,
    preset: str | None,
    config: PathLike | Mapping[str, Any] | None,
    stages: Sequence[str] | str | None,
    seed: int | None,
    start_from: "Model | PathLike | None",
    encoder: EncoderLike | None,
) -> Request:
    start = _bundle_of(
        origin.shipped if start_from == "shipped" and not Path("shipped").exists() else start_from
    )
    wanted = None if stages is None else stage_names(stages)
    base = start.settings if start and not preset else _preset(preset or "small", origin)
    base = keeping_parents(base, start, wanted or []) if start else base
    # A model of the first release names its author's vocabulary file.
    own: dict[str, Any] = {"data": {"vocabulary": None}, "encoder": {"enabled": encoder is not None}}
    own |= {"alignment": {"source": "encoder"}} if encoder is not None and not start else {}
    settings = resolve_settings(resolve_settings(base, own), config, seed)
    vocabulary = (
        start.vocabulary
        if start and not settings.data.vocabulary
        else Vocabulary.load(settings.data.vocabulary)
    )
    return Request(settings, vocabulary, wanted, start, _opened(encoder, settings, wanted or [], start))


def _opened(
    given: EncoderLike | None, settings: Settings, wanted: list[str], start: Bundle | None
) -> Encoder | None:
    fitted = start.stages.get("encoder") if start else None
    if given is None:
        if fitted or settings.encoder.enabled or "encoder" in (*wanted, settings.alignment.source):
            name = f"the encoder {fitted.details['name']}" if fitted else "an encoder"
            raise InputError(f"This run needs {name}. Name it with --encoder.")
        return None
    if pictured := [name for name in wanted if KINDS[name].needs_vqgan]:
        raise InputError(
            f"Pictures need a VQ-GAN, so the stage '{pictured[0]}' cannot be trained with --encoder."
        )
    if not settings.encoder.enabled or (start and not fitted):
        raise InputError(
            "The model to start from, or the settings, have no encoder. Leave out those or --encoder."
        )
    encoder = Encoder(given, settings)
    if fitted:
        FittedEncoder(fitted, settings, encoder)
    return encoder


def _preset(name: str, origin: Origin) -> Settings:
    return Settings.model_validate(origin.presets[name]) if name in origin.presets else resolve_settings(name)


def _bundle_of(model: "Model | PathLike | None") -> Bundle | None:
    if isinstance(model, str | os.PathLike):
        return read_bundle(model_folder(model))
    return model.parts.current() if model else None
