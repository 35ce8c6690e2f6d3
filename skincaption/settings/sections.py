"""The sections of a settings file. The defaults are the papers'."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from skincaption.settings.schema import Section

Fraction = Annotated[float, Field(ge=0, lt=1)]
Epochs = Annotated[PositiveInt, Field(description="Passes over the training data.")]
BatchSize = Annotated[PositiveInt, Field(description="Examples in a step, on all devices together.")]
LearningRate = Annotated[PositiveFloat, Field(description="The optimizer's, at its peak.")]
Betas = Annotated[tuple[Fraction, Fraction], Field(description="The decay rates of Adam's two moments.")]
Patience = Annotated[
    PositiveInt | None, Field(description="Stop after so many epochs without a lower validation loss.")
]
Copies = Annotated[
    int,
    Field(ge=0, le=1000, description="Further copies of each training image, made before any encoding."),
]
Augmentation = Annotated[
    Literal["shape", "mild", "wide"],
    Field(
        description="How those copies differ: in `shape` alone, also by `mild` changes of stain and focus, or by "
        "`wide` ones, which cover other laboratories and scanners."
    ),
]


class DataSettings(Section):
    image_size: Annotated[int, Field(ge=16, le=2048)] = 256
    """The side, in pixels, to which each image's central square is scaled."""
    flips: bool = True
    """Also train on mirror images. Switch it off if captions name left and right."""
    split_seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Decides which patients or slides go to which split, if the manifest does not say."""
    vocabulary: Path | None = None
    """A vocabulary file. By default, the skin vocabulary of Thomas et al."""


class RuntimeSettings(Section):
    """How a run is carried out. These may change when it resumes."""

    checkpoint_steps: PositiveInt = 1000
    """Save a checkpoint after so many steps, and after each epoch."""
    checkpoint_minutes: PositiveFloat = 10
    """And after so many minutes."""
    micro_batch_size: PositiveInt | None = None
    """Accumulate the VQ-GAN's gradients over so many images at a time on each device. The update stays the same,
    for one more forward pass, or two with the adaptive weight."""
    xla: bool = False
    """Compile the gradients of `vqgan` and `fine` with XLA, for the same extra forward passes. It is meant for GPUs."""


class Schedule(Section):
    """What every trained stage has."""

    epochs: Epochs
    batch_size: BatchSize
    learning_rate: LearningRate = 1e-3
    betas: Betas = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0
    """Adam's decoupled weight decay."""
    cosine_decay: bool = False
    """Let the learning rate rise briefly, then fall along a cosine to 2%."""
    patience: Patience = None
    max_steps_per_epoch: PositiveInt | None = None
    """End an epoch early: for a trial, or to sample from many augmented copies."""
    max_validation_steps: PositiveInt | None = None
    """Validate on only so many batches, always the same ones."""


class VQGANSettings(Schedule):
    epochs: Epochs = 130
    batch_size: BatchSize = 24
    learning_rate: LearningRate = 2e-5
    betas: Betas = (0.5, 0.9)
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    """Of the arithmetic. The quantizer stays in float32."""
    optimizer: Literal["adam", "muon"] = "adam"
    """`muon` orthogonalises the updates of convolution kernels, and leaves the rest to Adam."""
    augmented_copies: Copies = 0
    augmentation: Augmentation = "mild"
    crop_size: PositiveInt | None = None
    """Train on random crops of this side. It needs no `groups` and no `attention`, which make the network local."""

    filters: PositiveInt = 64
    """Channels at full resolution; they double at each halving but the last."""
    halvings: Annotated[int, Field(ge=1, le=8)] = 4
    """How often the resolution halves."""
    pixel_block: PositiveInt = 1
    """Fold squares of this side into channels first, which makes the network far cheaper."""
    groups: PositiveInt | None = 32
    """Groups of each GroupNormalization. `none` leaves them out."""
    attention: bool = True
    """Spatial attention at the lowest resolution."""
    dropout: Fraction = 0.1
    """Rate inside each residual block."""
    grain: bool = False
    """Give the decoder fixed noise to make texture from."""

    codebook_size: Annotated[int, Field(ge=2, le=65536)] = 2048
    """The number of codes."""
    code_width: PositiveInt = 256
    """The length of each code's vector."""
    commitment: NonNegativeFloat = 1
    """Weight of the loss that holds features near their codes."""
    unit_length_codes: bool = False
    """Compare only the directions of features and codes."""
    codebook_decay: Fraction | None = None
    """Use the whole codebook: codes start from the data, follow running means at this rate, and are revived when
    they fall out of use. `none` learns them by gradient, which leaves most unused."""

    l1_pooling: PositiveInt = 1
    """Average squares of this side before the L1 loss, which then does not punish drawn texture."""
    perceptual: str = "vgg16"
    """The perceptual loss's network: `vgg16`, `vgg19`, an `hf://` ResNet or a keras-hub preset folder."""
    perceptual_compares: Literal["features", "texture"] = "features"
    """Its `features` position by position, or their `texture` in squares of 32 px."""
    perceptual_weight: NonNegativeFloat = 1
    """Beside 1 for L1. With 0, nothing is downloaded."""
    perceptual_blocks: PositiveInt | None = None
    """Use only so many of the network's blocks, from the finest."""
    perceptual_weights_file: Path | None = None
    """Keras's VGG weights without the top, in place of the download."""
    perceptual_channel_weights_file: Path | None = None
    """An .npz of LPIPS channel weights, as the authors' code uses."""

    discriminator_filters: PositiveInt = 64
    """Channels of the PatchGAN's first convolution."""
    discriminator_halvings: Annotated[int, Field(ge=1, le=6)] = 3
    """Its convolutions of stride 2."""
    average_logits: bool = False
    """One logit for each image, as in the authors' code, rather than one for each patch."""
    adversarial_weight: NonNegativeFloat = 1
    """Beside 1 for L1. With 0 the discriminator takes no part."""
    adaptive_weight: bool = False
    """Also weight it by the ratio of the gradients at the last layer, as the paper proposes."""
    warmup_epochs: NonNegativeFloat = 10
    """Epochs without the discriminator."""
    ramp_epochs: NonNegativeFloat = 0
    """Epochs after those, over which its weight rises from 0."""

    @model_validator(mode="after")
    def _widths_divide_into_groups(self) -> Self:
        if self.groups and (self.filters % self.groups or self.discriminator_filters % self.groups):
            raise ValueError(f"filters and discriminator_filters must be multiples of groups ({self.groups})")
        if self.crop_size and (self.groups or self.attention):
            raise ValueError(
                'crop_size needs groups = "none" and attention = false, which would treat a crop unlike a whole image'
            )
        return self


class EncoderSettings(Section):
    enabled: bool = False
    """A frozen encoder stands in for the VQ-GAN. `train --encoder` sets this."""
    largest_grid: Annotated[int, Field(ge=1, le=32)] = 8
    """A grid of features with a longer side is averaged down to this."""


class FineSettings(Schedule):
    enabled: bool = False
    """Train the stages `fine`, `prior` and `drawing` when no stages are named."""
    epochs: Epochs = 6
    batch_size: BatchSize = 4
    learning_rate: LearningRate = 3e-3
    betas: Betas = (0.9, 0.99)
    augmented_copies: Copies = 0
    augmentation: Augmentation = "mild"
    crop_size: Annotated[int, Field(ge=8)] = 96
    """Train on random crops of this side, if the images are larger."""

    pixel_block: Literal[1, 2, 4, 8] = 4
    """Pixels along the side of one fine code: at most half as many as for a code of the VQ-GAN."""
    filters: PositiveInt = 48
    """Channels of the encoder and the decoder."""
    codebook_size: Annotated[int, Field(ge=2, le=65536)] = 2048
    """The number of fine codes."""
    code_width: PositiveInt = 8
    """The length of each one's vector."""


class PriorSettings(Schedule):
    epochs: Epochs = 10
    batch_size: BatchSize = 8
    learning_rate: LearningRate = 3e-3
    betas: Betas = (0.9, 0.99)
    augmented_copies: Copies = 0
    augmentation: Augmentation = "mild"
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    """Of the arithmetic in training."""

    filters: PositiveInt = 64
    """Channels at the resolution of the codes; there are more at the two lower ones."""
    sampling_steps: Annotated[int, Field(ge=1, le=256)] = 16
    """Passes of the network for one picture."""
    temperature: PositiveFloat = 0.8
    """Under 1, pictures are cleaner and less varied."""


class CellPriorSettings(PriorSettings):
    draws_pixels: bool = False
    """Draw pixels by diffusion, not fine codes. It then has no `temperature`."""


class DrawingSettings(PriorSettings):
    batch_size: BatchSize = 16
    augmentation: Augmentation = "shape"
    sampling_steps: Annotated[
        int, Field(ge=1, le=256, description="Passes of the network for one picture.")
    ] = 24
    guidance: NonNegativeFloat = 2
    """How far to follow the caption: 0 ignores it, 1 draws as learnt, and more exaggerates it."""


class SegmenterSettings(Schedule):
    epochs: Epochs = 12
    batch_size: BatchSize = 8
    learning_rate: LearningRate = 3e-3
    betas: Betas = (0.9, 0.99)
    weight_decay: Annotated[NonNegativeFloat, Field(description="Adam's decoupled weight decay.")] = 0.05
    cosine_decay: Annotated[
        bool, Field(description="Let the learning rate rise briefly, then fall to 2%.")
    ] = True
    max_steps_per_epoch: Annotated[
        PositiveInt | None, Field(description="Each epoch samples the copies.")
    ] = 200
    augmented_copies: Copies = 200
    tuning_share: Annotated[float, Field(gt=0, le=1)] = 0.15
    """Of the learning rate, when it is fine-tuned."""

    filters: PositiveInt = 12
    """Channels at half the image's resolution. The four lower levels have 2, 4, 6 and 8 times as many."""


class CaptionerSettings(Schedule):
    optimizer: Literal["adam", "muon"] = "adam"
    """`muon` applies to the convolutions over the fine codes."""
    epochs: Epochs = 50
    batch_size: BatchSize = 12
    augmented_copies: Copies = 0
    augmentation: Augmentation = "mild"
    tuning_share: Annotated[float, Field(gt=0, le=1)] = 1
    """Of the learning rate, when it is fine-tuned on its own layers. At the full rate it forgets other tissue."""

    blocks: PositiveInt = 4
    """Transformer blocks in the encoder, and again in the decoder."""
    width: PositiveInt = 16
    """Channels of each block."""
    heads: PositiveInt = 1
    """Attention heads."""
    feed_forward: PositiveInt = 16
    """Units of each block's hidden dense layer."""
    dropout: Fraction = 0.1
    """Rate after each sub-layer."""
    mask_code_zero: bool = False
    """Ignore code 0 as if it were padding, as the authors' code does."""
    embed_codebook: bool = False
    """Embed codes by their vectors, so that codes that look alike start alike."""
    merge_codes: PositiveInt = 1
    """Squares of so many codes a side become one position."""

    vocabulary_size: Annotated[int, Field(ge=16)] = 250
    """The most WordPiece tokens to learn."""
    max_tokens: Annotated[int, Field(ge=4, le=1024)] = 64
    """The longest caption, with its start and end. Longer ones are cut, and counted."""
    decoding: Literal["greedy", "beam", "vocabulary"] = "greedy"
    """How captions are written, unless the call says otherwise."""
    fine_filters: PositiveInt | None = None
    """Also read the fine codes, through convolutions with this many channels, so as to grade by the cells."""
    by_layer: bool = False
    """Read the fine codes of keratin, epidermis and dermis apart, as the stage "segmenter" outlines them."""
    standard_stain: bool = False
    """Bring each image to one mean stain before it is captioned, so that its laboratory matters less."""
    mirror: bool = False
    """Average a vocabulary's probabilities over each image and its mirror image, if `data.flips` allows."""
    one_way_round: bool = False
    """Show the captioner each image with its darker half at the left, if `data.flips` allows. A mirror image then
    gets the same caption, in half the time that `mirror` takes."""
    min_steps_per_epoch: Annotated[int, Field(ge=0, le=10000)] = 0
    """Repeat a small training set until an epoch has so many steps."""
    sure_from: Annotated[float, Field(ge=0, le=1)] = 0.6
    """A finding whose calibrated probability is lower than this is marked as unsure."""

    @model_validator(mode="after")
    def _width_divides_into_heads(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width must be even and a multiple of heads ({self.heads})")
        if self.mask_code_zero and self.merge_codes > 1:
            raise ValueError("mask_code_zero needs merge_codes = 1")
        return self


class FeatureSettings(Schedule):
    epochs: Epochs = 300
    batch_size: BatchSize = 24
    augmented_copies: Copies = 0
    augmentation: Augmentation = "mild"

    findings_weight: NonNegativeFloat = 0
    """Also teach w the captions' findings, with this weight. It then keeps the cells' appearance, which reconstruction
    hardly needs. That findings lie apart in w is then taught, and no discovery."""

    filters: PositiveInt = 1024
    """Channels after the second block; the first has half as many."""
    latent_width: PositiveInt = 512
    """The length of w."""
    groups: PositiveInt = 32
    """Groups of each GroupNormalization."""

    @model_validator(mode="after")
    def _widths_divide_into_groups(self) -> Self:
        if self.filters % (2 * self.groups):
            raise ValueError(f"filters must be a multiple of twice groups ({2 * self.groups})")
        return self


class ConceptDefinition(Section):
    """Two classes of one layer's findings, each a list of terms, modifiers or whole findings."""

    layer: str
    """The name of a layer of the vocabulary."""
    negative: Annotated[tuple[str, ...], Field(min_length=1)]
    """What shows little of the concept."""
    positive: Annotated[tuple[str, ...], Field(min_length=1)]
    """What shows much of it."""


class ConceptSettings(Section):
    min_examples: Annotated[int, Field(ge=2)] = 10
    """A concept with fewer training images in a class is skipped, with a message."""
    augmented_copies: Copies = 0
    augmentation: Augmentation = "mild"
    direction: Literal["coefficients", "class_means", "adjusted"] = "coefficients"
    """Edit along the classifier's `coefficients`, as in the paper; between the two `class_means`; or between
    those means `adjusted` for the other layers' findings, which an edit then tends to leave alone."""
    graded: bool = False
    """Fit a concept of a graded layer to all of its grades in order. The two classes then only place the 0."""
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
    """Concepts by name, each with `layer`, `negative` and `positive`, beside or in place of the paper's five."""

    @field_validator("define")
    @classmethod
    def _keep_the_five(cls, given: dict[str, ConceptDefinition]) -> dict[str, ConceptDefinition]:
        return cls.model_fields["define"].default | given


class FamiliaritySettings(Section):
    augmented_copies: Copies = 0
    augmentation: Augmentation = "mild"


class ARAESettings(Schedule):
    epochs: Epochs = 15
    patience: Patience = 5
    batch_size: BatchSize = 64
    optimizer: Literal["sgd", "adam"] = "sgd"
    """For the reconstruction."""
    learning_rate: LearningRate = 1

    min_count: PositiveInt = 100
    """Rarer words become unknown, and are never printed."""
    vocabulary_size: PositiveInt = 11000
    """The most words to keep."""
    length: Annotated[int, Field(ge=3, le=256)] | None = 15
    """Positions, with start and end. `none` fits the longest caption, up to 40."""

    width: PositiveInt = 300
    """Of the embeddings, the LSTMs, the code, and the hidden layers of generator and critic."""
    noise_width: PositiveInt = 100
    """Random numbers that the generator takes."""
    temperature: PositiveFloat = 0.1
    """Divides the logits."""
    code_gain: PositiveFloat = 1
    """The decoder reads the code times this."""
    reverse_input: bool = False
    """The encoder reads the words last to first."""
    copy_bias: bool = False
    """Make copying easy to learn from a small corpus; see `ARAE`."""
    stack_start: bool = False
    """Start with LSTMs that copy already. With it, set `temperature = 0.15` and `learning_rate = 0.0003`."""
    plain_gan: bool = False
    """No conditioning on sentences, and no batch normalisation in the critic; see `ARAE`."""
    noise: NonNegativeFloat = 0.2
    """Deviation of the noise on the code in training."""
    noise_decay: Annotated[float, Field(gt=0, le=1)] = 0.995
    """Its factor for each 100 steps."""
    word_swap: Fraction = 0
    """Share of words replaced by others, which keeps a small corpus from being learnt by heart."""

    critic_steps: Annotated[int, Field(ge=0, le=20)] = 5
    """Updates of the critic in each round. 0 trains a plain autoencoder."""
    more_rounds_from: tuple[PositiveInt, ...] = (2, 4, 6)
    """Epochs from which each step has one more adversarial round."""
    weight_clip: PositiveFloat = 0.01
    """Bound on the critic's weights."""
    gradient_penalty: PositiveFloat | None = None
    """Its weight, such as 10, in place of clipping; then try `encoder_weight = 0.1`."""
    encoder_weight: NonNegativeFloat = 0.01
    """The critic's pull on the encoder, as a share of the reconstruction's."""
    critic_learning_rate: PositiveFloat = 1e-5
    """Adam's, for the critic."""
    generator_learning_rate: PositiveFloat = 5e-5
    """Adam's, for the generator."""
    closing_rounds: Annotated[int, Field(ge=0, le=100_000)] = 0
    """After the last epoch, rounds of critic and generator alone on the finished codes. They need no LSTM, so they
    are cheap."""


class AlignmentSettings(Schedule):
    epochs: Epochs = 15
    batch_size: BatchSize = 64
    learning_rate: LearningRate = 2e-4
    betas: Betas = (0.5, 0.999)

    method: Literal["code", "decoded", "contrastive"] = "code"
    """The paper's first method, `code`; its second, `decoded`; or `contrastive`, against collapse to a few
    captions."""
    temperature: PositiveFloat = 0.1
    """Divides the cosines of the contrastive loss."""
    source: Literal["pixels", "vqgan", "encoder"] = "pixels"
    """What it reads: `pixels`, or the mean features of the frozen `encoder`, the default in a run that has one."""
    image_size: Literal[16, 32, 64, 128, 256, 512] = 256
    """The side of its input, cropped at random in training. Images are never mirrored."""
    load_size: Annotated[int, Field(le=2048)] = 304
    """The side to which images are scaled before that crop."""
    filters: PositiveInt = 32
    """Channels of the CNN's first block. The dense layers after a frozen encoder have 16 times as many."""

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
