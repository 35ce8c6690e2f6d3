"""All the settings of a run, from a preset and the user's changes. `presets.toml` holds what each preset changes."""

import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.settings import sections
from skincaption.settings.schema import Section, read_toml, validated


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Decides initial weights, data order, augmentation and dropout, but not the splits."""
    data: sections.DataSettings = sections.DataSettings()
    runtime: sections.RuntimeSettings = sections.RuntimeSettings()
    encoder: sections.EncoderSettings = sections.EncoderSettings()
    vqgan: sections.VQGANSettings = sections.VQGANSettings()
    fine: sections.FineSettings = sections.FineSettings()
    prior: sections.CellPriorSettings = sections.CellPriorSettings()
    drawing: sections.DrawingSettings = sections.DrawingSettings()
    segmenter: sections.SegmenterSettings = sections.SegmenterSettings()
    captioner: sections.CaptionerSettings = sections.CaptionerSettings()
    features: sections.FeatureSettings = sections.FeatureSettings()
    concepts: sections.ConceptSettings = sections.ConceptSettings()
    familiarity: sections.FamiliaritySettings = sections.FamiliaritySettings()
    arae: sections.ARAESettings = sections.ARAESettings()
    alignment: sections.AlignmentSettings = sections.AlignmentSettings()

    @property
    def code_grid(self) -> int:
        """Codes along one side of an image."""
        return self.data.image_size // (self.vqgan.pixel_block * 2**self.vqgan.halvings)

    @property
    def fine_ratio(self) -> int:
        """Fine codes along one side of a code of the VQ-GAN."""
        return self.data.image_size // self.code_grid // self.fine.pixel_block

    @property
    def fine_codes_fit(self) -> bool:
        return self.fine_ratio >= 2 and self.fine_ratio % 2 == 0

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        size = self.data.image_size
        multiple = self.vqgan.pixel_block * 2**self.vqgan.halvings * self.captioner.merge_codes
        if size % multiple:
            raise ValueError(
                f"data.image_size must be a multiple of {multiple} "
                "(vqgan.pixel_block x 2^vqgan.halvings x captioner.merge_codes)"
            )
        if self.code_grid % 4:
            raise ValueError(f"the grid of codes is {self.code_grid} wide, but must be a multiple of 4")
        if self.alignment.source == "vqgan" and self.code_grid.bit_count() != 1:
            raise ValueError(
                f"alignment from the VQ-GAN needs a grid of codes that is a power of 2, not {self.code_grid}"
            )
        crop, stride = self.vqgan.crop_size or size, size // self.code_grid
        if crop > size or crop % stride:
            raise ValueError(f"vqgan.crop_size must be a multiple of {stride}, and at most data.image_size")
        if self.vqgan.perceptual_compares == "texture" and (size % 32 or crop % 32):
            raise ValueError(
                "the texture loss needs data.image_size and vqgan.crop_size to be multiples of 32"
            )
        if crop < 7 * 2**self.vqgan.discriminator_halvings:
            raise ValueError(
                f"an image of {crop} px is too small for the PatchGAN: lower discriminator_halvings"
            )
        return self


def presets() -> dict[str, Any]:
    return tomllib.loads(resources.files("skincaption.settings").joinpath("presets.toml").read_text("utf-8"))


def resolve_settings(
    preset: str | Settings = "small",
    config: PathLike | Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Settings:
    """A preset or earlier settings, overridden by a TOML file or a nested dictionary, and then by `seed`."""
    if isinstance(preset, str) and preset not in presets():
        raise InputError(f"There is no preset '{preset}'. Choose from {', '.join(presets())}.")
    if config is None or isinstance(config, Mapping):
        overrides, source, folder = config or {}, "the settings", Path()
    else:
        overrides, source, folder = read_toml(Path(config)), str(config), Path(config).parent
    base = _merged({}, presets()[preset]) if isinstance(preset, str) else preset.model_dump()
    values = _merged(base, overrides) | ({} if seed is None else {"seed": seed})
    settings = validated(Settings, values, source)
    return Settings.model_validate(_paths_from(folder, settings.model_dump()))


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            merged[key] = _merged(base[key] if isinstance(base.get(key), Mapping) else {}, value)
        else:
            # TOML has no null, so "none" switches off an optional setting that a preset has set.
            merged[key] = None if value == "none" and key != "perceptual" else value
    return merged


def _paths_from(folder: Path, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _paths_from(folder, item) for key, item in value.items()}
    return (folder / value.expanduser()).resolve() if isinstance(value, Path) else value
