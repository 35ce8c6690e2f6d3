"""Frozen, validated settings. The defaults are the paper's; `presets.toml` holds what each preset changes."""

import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from skincaption.core.errors import InputError
from skincaption.core.files import PathLike
from skincaption.settings.schema import Section, read_toml, validated

Fraction = Annotated[float, Field(ge=0, lt=1)]
Copies = Annotated[int, Field(ge=0, le=1000)]


class DataSettings(Section):
    image_size: Annotated[int, Field(ge=16, le=2048)] = 256
    flips: bool = True
    split_seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    vocabulary: Path | None = None


class RuntimeSettings(Section):
    """How a run is carried out. These may change when it resumes."""

    checkpoint_steps: PositiveInt = 1000
    checkpoint_minutes: PositiveFloat = 10
    micro_batch_size: PositiveInt | None = None


class Schedule(Section):
    """What every trained stage has."""

    epochs: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat = 1e-3
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0
    cosine_decay: bool = False
    patience: PositiveInt | None = None
    max_steps_per_epoch: PositiveInt | None = None
    max_validation_steps: PositiveInt | None = None


class VQGANSettings(Schedule):
    epochs: PositiveInt = 130
    batch_size: PositiveInt = 24
    learning_rate: PositiveFloat = 2e-5
    betas: tuple[Fraction, Fraction] = (0.5, 0.9)
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    optimizer: Literal["adam", "muon"] = "adam"
    augmented_copies: Copies = 0
    crop_size: PositiveInt | None = None

    filters: PositiveInt = 64
    halvings: Annotated[int, Field(ge=1, le=8)] = 4
    pixel_block: PositiveInt = 1
    groups: PositiveInt | None = 32
    attention: bool = True
    dropout: Fraction = 0.1
    grain: bool = False

    codebook_size: Annotated[int, Field(ge=2, le=65536)] = 2048
    code_width: PositiveInt = 256
    commitment: NonNegativeFloat = 1
    unit_length_codes: bool = False
    codebook_decay: Fraction | None = None

    l1_pooling: PositiveInt = 1
    perceptual: str = "vgg16"
    perceptual_compares: Literal["features", "texture"] = "features"
    perceptual_weight: NonNegativeFloat = 1
    perceptual_blocks: PositiveInt | None = None
    perceptual_weights_file: Path | None = None
    perceptual_channel_weights_file: Path | None = None

    discriminator_filters: PositiveInt = 64
    discriminator_halvings: Annotated[int, Field(ge=1, le=6)] = 3
    average_logits: bool = False
    adversarial_loss: Literal["non_saturating", "hinge"] = "non_saturating"
    adversarial_weight: NonNegativeFloat = 1
    adaptive_weight: bool = False
    warmup_epochs: NonNegativeFloat = 10
    ramp_epochs: NonNegativeFloat = 0

    @model_validator(mode="after")
    def _widths_divide_into_groups(self) -> Self:
        if self.groups and (self.filters % self.groups or self.discriminator_filters % self.groups):
            raise ValueError(f"filters and discriminator_filters must be multiples of groups ({self.groups})")
        if self.crop_size and (self.groups or self.attention):
            raise ValueError(
                'crop_size needs groups = "none" and attention = false, which would treat a crop unlike a whole image'
            )
        return self


class CaptionerSettings(Schedule):
    epochs: PositiveInt = 50
    batch_size: PositiveInt = 12
    augmented_copies: Copies = 0

    blocks: PositiveInt = 4
    width: PositiveInt = 16
    heads: PositiveInt = 1
    feed_forward: PositiveInt = 16
    dropout: Fraction = 0.1
    mask_code_zero: bool = False
    embed_codebook: bool = False
    merge_codes: PositiveInt = 1

    vocabulary_size: Annotated[int, Field(ge=16)] = 250
    max_tokens: Annotated[int, Field(ge=4, le=1024)] = 64
    decoding: Literal["greedy", "beam", "vocabulary"] = "greedy"

    @model_validator(mode="after")
    def _width_divides_into_heads(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width must be even and a multiple of heads ({self.heads})")
        if self.mask_code_zero and self.merge_codes > 1:
            raise ValueError("mask_code_zero needs merge_codes = 1")
        return self


class FeatureSettings(Schedule):
    epochs: PositiveInt = 300
    batch_size: PositiveInt = 24
    augmented_copies: Copies = 0

    filters: PositiveInt = 1024
    latent_width: PositiveInt = 512
    groups: PositiveInt = 32

    @model_validator(mode="after")
    def _widths_divide_into_groups(self) -> Self:
        if self.filters % (2 * self.groups):
            raise ValueError(f"filters must be a multiple of twice groups ({2 * self.groups})")
        return self


class ConceptDefinition(Section):
    """Two classes of one layer's findings, each a list of terms, modifiers or whole findings."""

    layer: str
    negative: Annotated[tuple[str, ...], Field(min_length=1)]
    positive: Annotated[tuple[str, ...], Field(min_length=1)]


class ConceptSettings(Section):
    min_examples: Annotated[int, Field(ge=2)] = 10
    augmented_copies: Copies = 0
    direction: Literal["coefficients", "class_means"] = "coefficients"
    # Table 1 of the paper.
    define: Mapping[str, ConceptDefinition] = {
        name: ConceptDefinition(layer=layer, negative=(negative,), positive=(positive,))
        for name, layer, negative, positive in (
            ("keratin_thickness", "keratin", "thin", "thick"),
            ("parakeratosis", "keratin", "basket weave keratosis", "parakeratosis"),
            ("dysplasia", "epidermis", "mild dysplasia", "full-thickness dysplasia"),
            ("solar_damage", "dermis", "normal", "solar damaged"),
            ("inflammation", "dermis", "normal", "inflammation"),
        )
    }

    @field_validator("define")
    @classmethod
    def _keep_the_five(cls, given: dict[str, ConceptDefinition]) -> dict[str, ConceptDefinition]:
        return cls.model_fields["define"].default | given


class FamiliaritySettings(Section):
    augmented_copies: Copies = 0


class ARAESettings(Schedule):
    epochs: PositiveInt = 15
    patience: PositiveInt | None = 5
    batch_size: PositiveInt = 64
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: PositiveFloat = 1

    min_count: PositiveInt = 100
    vocabulary_size: PositiveInt = 11000
    length: Annotated[int, Field(ge=3, le=256)] | None = 15

    width: PositiveInt = 300
    noise_width: PositiveInt = 100
    temperature: PositiveFloat = 0.1
    code_gain: PositiveFloat = 1
    reverse_input: bool = False
    copy_bias: bool = False
    noise: NonNegativeFloat = 0.2
    noise_decay: Annotated[float, Field(gt=0, le=1)] = 0.995
    word_swap: Fraction = 0

    critic_steps: Annotated[int, Field(ge=0, le=20)] = 5
    more_rounds_from: tuple[PositiveInt, ...] = (2, 4, 6)
    weight_clip: PositiveFloat = 0.01
    gradient_penalty: PositiveFloat | None = None
    encoder_weight: NonNegativeFloat = 0.01
    encoder_learning_rate: PositiveFloat = 1
    critic_learning_rate: PositiveFloat = 1e-5
    generator_learning_rate: PositiveFloat = 5e-5


class AlignmentSettings(Schedule):
    epochs: PositiveInt = 15
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 2e-4
    betas: tuple[Fraction, Fraction] = (0.5, 0.999)

    method: Literal["code", "decoded", "contrastive"] = "code"
    temperature: PositiveFloat = 0.1
    source: Literal["pixels", "vqgan"] = "pixels"
    image_size: Literal[16, 32, 64, 128, 256, 512] = 256
    load_size: Annotated[int, Field(le=2048)] = 304
    filters: PositiveInt = 32

    @property
    def centre(self) -> slice:
        """The rows, or columns, of a loaded image that are kept outside training."""
        margin = (self.load_size - self.image_size) // 2
        return slice(margin, margin + self.image_size)

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.load_size < self.image_size:
            raise ValueError(f"load_size must be at least image_size ({self.image_size})")
        return self


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    data: DataSettings = DataSettings()
    runtime: RuntimeSettings = RuntimeSettings()
    vqgan: VQGANSettings = VQGANSettings()
    captioner: CaptionerSettings = CaptionerSettings()
    features: FeatureSettings = FeatureSettings()
    concepts: ConceptSettings = ConceptSettings()
    familiarity: FamiliaritySettings = FamiliaritySettings()
    arae: ARAESettings = ARAESettings()
    alignment: AlignmentSettings = AlignmentSettings()

    @property
    def code_grid(self) -> int:
        """Codes along one side of an image."""
        return self.data.image_size // (self.vqgan.pixel_block * 2**self.vqgan.halvings)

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


def resolve_settings(
    preset: str | Settings = "small",
    config: PathLike | Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Settings:
    """A preset or earlier settings, overridden by a TOML file or a nested dictionary, and then by `seed`."""
    presets = tomllib.loads(
        resources.files("skincaption.settings").joinpath("presets.toml").read_text("utf-8")
    )
    if isinstance(preset, str) and preset not in presets:
        raise InputError(f"There is no preset '{preset}'. Choose from {', '.join(presets)}.")
    if config is None or isinstance(config, Mapping):
        overrides, source, folder = config or {}, "the settings", Path()
    else:
        overrides, source, folder = read_toml(Path(config)), str(config), Path(config).parent
    base = _merged({}, presets[preset]) if isinstance(preset, str) else preset.model_dump()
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
