"""The table of stages. A new stage is an entry here, a recipe and a section of the settings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from skincaption.settings.config import Settings


@dataclass(frozen=True)
class StageKind:
    """
    Attributes:
        parents: The stages whose output it learns from, under given settings.
        details: What its stored stage holds beside its weights.
        needs_captions: It learns from captions.
        needs_findings: Those must keep to the vocabulary.
        needs_patches: It learns from images at `data.image_size`, and from their mirror images.
        needs_vqgan: It makes or serves pictures, which a frozen encoder cannot.
        is_default: Whether it is trained when no stages are named, under given settings.
    """

    parents: Callable[[Settings], list[str]] = lambda _: []
    details: tuple[str, ...] = ()
    needs_captions: bool = False
    needs_findings: bool = False
    needs_patches: bool = True
    needs_vqgan: bool = False
    is_default: Callable[[Settings], bool] = lambda _: True


def _has_fine_codes(settings: Settings) -> bool:
    return settings.fine.enabled and settings.fine_codes_fit


def _source(settings: Settings, otherwise: str) -> str:
    return "encoder" if settings.encoder.enabled else otherwise


# In training order.
KINDS = {
    "encoder": StageKind(
        details=("kind", "name", "shape"), is_default=lambda settings: settings.encoder.enabled
    ),
    "vqgan": StageKind(needs_vqgan=True),
    "fine": StageKind(needs_vqgan=True, is_default=_has_fine_codes),
    "captioner": StageKind(
        lambda settings: [_source(settings, "vqgan"), *["fine"] * settings.captions_read_fine_codes],
        ("tokens", "vocabulary", "sentences"),
        needs_captions=True,
    ),
    "features": StageKind(lambda _: ["vqgan"], needs_vqgan=True),
    "concepts": StageKind(
        lambda settings: [_source(settings, "features")], ("names",), needs_captions=True, needs_findings=True
    ),
    "familiarity": StageKind(),
    "prior": StageKind(lambda _: ["vqgan", "fine"], needs_vqgan=True, is_default=_has_fine_codes),
    "drawing": StageKind(
        lambda _: ["vqgan"],
        ("words", "vocabulary"),
        needs_captions=True,
        needs_findings=True,
        needs_vqgan=True,
        is_default=_has_fine_codes,
    ),
    "arae": StageKind(
        details=("tokens", "length"), needs_captions=True, needs_patches=False, is_default=lambda _: False
    ),
    "alignment": StageKind(
        lambda settings: ["arae", *{settings.alignment.source} - {"pixels"}],
        ("is_controlled",),
        needs_captions=True,
        needs_patches=False,
        is_default=lambda _: False,
    ),
}
STAGES = tuple(KINDS)


def parents(stage: str, settings: Settings) -> list[str]:
    return KINDS[stage].parents(settings)


def ancestors(stages: Iterable[str], settings: Settings) -> set[str]:
    """All that these learn from, directly or not."""
    direct = {parent for stage in stages for parent in parents(stage, settings)}
    return direct | ancestors(direct, settings) if direct else direct
