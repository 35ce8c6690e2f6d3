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
        needs_patches: It learns from images at `data.image_size`, and from their mirror images.
        is_default: Whether it is trained when no stages are named, under given settings.
    """

    parents: Callable[[Settings], list[str]] = lambda _: []
    details: tuple[str, ...] = ()
    needs_captions: bool = False
    needs_patches: bool = True
    is_default: Callable[[Settings], bool] = lambda _: True


# In training order.
KINDS = {
    "vqgan": StageKind(),
    "captioner": StageKind(lambda _: ["vqgan"], ("tokens", "vocabulary", "sentences"), needs_captions=True),
    "features": StageKind(lambda _: ["vqgan"]),
    "concepts": StageKind(lambda _: ["features"], ("names",), needs_captions=True),
    "familiarity": StageKind(),
    "arae": StageKind(
        details=("tokens", "length"), needs_captions=True, needs_patches=False, is_default=lambda _: False
    ),
    "alignment": StageKind(
        lambda settings: ["arae", *["vqgan"] * (settings.alignment.source == "vqgan")],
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
