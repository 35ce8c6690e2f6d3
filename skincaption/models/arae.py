"""The adversarially regularised text autoencoder (Zhao et al. 2018), and the map from images to its codes."""

from typing import Any

import keras
import numpy as np
from keras import ops

from skincaption.core.errors import InputError
from skincaption.layers._backend import Shape, Tensor, build_chain, register, through
from skincaption.layers.normalization import unit_length
from skincaption.models.network import Network
from skincaption.text import END, PADDING, START

_OWN_OUTPUT_SHARE, _TIED_GAIN = 0.25, 2.0
# Of the stack: these keep a word's trace in the range where an LSTM is nearly linear, and make up for its fading.
_GATE, _PUSHED, _POPPED, _ENCODER_GROWTH, _DECODER_GROWTH = 4.0, 1.6, 1.5, 1.05, 1.15


@register
class ARAE(Network):
    """Takes token ids (batch, length) to a unit-length code and back. Called, it gives teacher-forced logits.

    A row of ids is the start token, the words, the end token and padding: 2, words, 3, zeros.

    Args:
        vocabulary_size: Number of tokens.
        length: Positions in a row, with start and end.
        width: Of the embeddings, the LSTMs, the code, and the generator's and critic's hidden layers.
        noise_width: Random numbers that the generator takes.
        temperature: The logits are divided by it.
        code_gain: The decoder reads the code times this. A unit-length code has small entries.
        reverse_input: The encoder reads the words last to first, which shortens the way to the first word.
        copy_bias: Make copying easy to learn from few sentences: the encoder's embedding is also added to the
            decoder's output weights, the code is the decoder's first state, and the LSTMs start out remembering.
        plain_gan: Leave out what keeps the paper's generator from learning the codes' distribution. Generator and
            critic get zeros for the sentence, which would give its code away; generated codes have length 1; and
            the critic has no batch normalisation, which would hide from it where a whole batch lies.
        stack_start: Start with LSTMs that copy already: the encoder rotates its state and adds each word, and the
            decoder undoes that. It needs `reverse_input` and `copy_bias`, and suits a `code_gain` of 8.

    Example:
        >>> arae = ARAE(vocabulary_size=20, length=5, width=8)
        >>> codes = arae.encode(np.array([[2, 7, 9, 3, 0]]))
        >>> codes.shape, arae.generate(codes).shape
        (TensorShape([1, 8]), TensorShape([1, 5]))
    """

    def __init__(
        self,
        vocabulary_size: int,
        length: int = 15,
        width: int = 300,
        noise_width: int = 100,
        temperature: float = 0.1,
        code_gain: float = 1.0,
        reverse_input: bool = False,
        copy_bias: bool = False,
        plain_gan: bool = False,
        stack_start: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if stack_start and not (reverse_input and copy_bias):
            raise InputError("The ARAE's stack_start needs reverse_input and copy_bias. Set both.")
        self.vocabulary_size, self.length = vocabulary_size, length
        self.width, self.noise_width = width, noise_width
        self.temperature, self.code_gain, self.reverse_input = temperature, code_gain, reverse_input
        self.copy_bias, self.plain_gan = copy_bias, plain_gan
        policy, layers = self.dtype_policy, keras.layers

        def uniform(*names: str) -> dict[str, Any]:
            return {f"{name}_initializer": keras.initializers.RandomUniform(-0.1, 0.1) for name in names}

        def embedding() -> keras.Layer:
            return layers.Embedding(vocabulary_size, width, dtype=policy, **uniform("embeddings"))

        def lstm() -> keras.Layer:
            initial = uniform("kernel", "recurrent", "bias")
            return layers.LSTM(
                width, return_sequences=True, unit_forget_bias=copy_bias, dtype=policy, **initial
            )

        def dense(units: int = width) -> keras.Layer:
            return layers.Dense(
                units, kernel_initializer=keras.initializers.RandomNormal(0, 0.02), dtype=policy
            )

        def norm() -> keras.Layer:
            return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, dtype=policy)

        def leak(slope: float) -> keras.Layer:
            return layers.LeakyReLU(slope, dtype=policy)

        self.encoder = [embedding(), lstm()]
        self.decoder = [
            embedding(),
            lstm(),
            layers.Dense(vocabulary_size, dtype="float32", **uniform("kernel")),
        ]
        self.generator = keras.Sequential([dense(), norm(), leak(0), dense(), norm(), leak(0), dense()])
        middle = [] if plain_gan else [norm()]
        self.critic = keras.Sequential([dense(), leak(0.2), dense(), *middle, leak(0.2), dense(1)])
        self.build((None, length))
        if stack_start:
            self._start_as_stack()

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        build_chain(self.encoder, (None, self.length - 1))
        self.decoder[0].build()
        build_chain(self.decoder[1:], (None, self.length - 1, 2 * self.width))
        self.generator.build((None, self.noise_width + self.length))
        self.critic.build((None, self.width + self.length))

    def call(self, tokens: Tensor) -> Tensor:
        return self.logits(self.encode(tokens), tokens[:, :-1])

    def encode(self, tokens: Tensor) -> Tensor:
        """The encoder's output after the start token and the words, at length 1: (batch, width).

        Args:
            tokens: Ids, (batch, length).
        """
        if tokens.shape[1] != self.length:
            raise ValueError(
                f"This ARAE takes rows of {self.length} ids, not {tokens.shape[1]}. Pad with zeros."
            )
        tokens, places = ops.cast(tokens[:, :-1], "int32"), ops.arange(self.length - 1)
        is_read = ops.logical_and(ops.not_equal(tokens, PADDING), ops.not_equal(tokens, END))
        last = ops.sum(ops.cast(is_read, "int32"), axis=1, keepdims=True) - 1
        if self.reverse_input:
            tokens = ops.take_along_axis(tokens, ops.maximum(last - places, 0), axis=1)
        embedded = self.encoder[0](tokens) * (self.code_gain if self.copy_bias else 1)
        outputs = ops.cast(through(self.encoder[1:], embedded), "float32")
        return unit_length(ops.sum(outputs * ops.cast(ops.equal(places, last), "float32")[..., None], axis=1))

    def logits(self, codes: Tensor, tokens: Tensor) -> Tensor:
        """For each of `tokens`, the logits of the next one, already divided by the temperature.

        Args:
            codes: (batch, width).
            tokens: Ids, (batch, positions).
        """
        embedding, lstm, _ = self.decoder
        inputs = self._with_code(embedding(tokens), codes[:, None]), *self._first_state(codes)
        outputs = through([lambda parts: lstm(parts[0], initial_state=list(parts[1:]))], inputs)
        return self._to_logits(outputs) / self.temperature

    def generate(self, codes: Tensor) -> Tensor:
        """Greedy decoding of codes of any length: rows of ids like those that `encode` takes.

        Args:
            codes: (batch, width).
        """
        embedding, lstm, _ = self.decoder
        codes = unit_length(codes)
        states = self._first_state(codes)
        tokens = [ops.zeros_like(codes[:, 0], "int32") + START]
        has_ended = ops.equal(tokens[0], END)
        for _ in range(self.length - 1):
            output, states = lstm.cell(self._with_code(embedding(tokens[-1]), codes), states)
            tokens.append(ops.where(has_ended, PADDING, ops.argmax(self._to_logits(output), axis=-1)))
            has_ended = ops.logical_or(has_ended, ops.equal(tokens[-1], END))
        return ops.stack(tokens, axis=1)

    def invent(self, noise: Tensor, tokens: Tensor, training: bool = False) -> Tensor:
        """The generator's codes from standard normal `noise`, conditioned on sentences as in the paper.

        Args:
            noise: (batch, noise_width).
            tokens: Ids, (batch, length).
            training: Normalise by the batch's own statistics.
        """
        codes = ops.cast(self.generator(self._with_ids(noise, tokens), training=training), "float32")
        return unit_length(codes) if self.plain_gan else codes

    def criticise(self, codes: Tensor, tokens: Tensor) -> Tensor:
        """The critic's value of each code, always with the batch's own statistics. It learns to rate real low.

        Args:
            codes: (batch, width).
            tokens: Ids, (batch, length).
        """
        return ops.cast(self.critic(self._with_ids(codes, tokens), training=True)[:, 0], "float32")

    def _start_as_stack(self) -> None:
        """With the forget gate shut and the others open, a state is about `word @ kernel + state @ recurrent`."""
        width = self.width
        rotation = ops.convert_to_numpy(keras.initializers.Orthogonal()((width, width)))
        back = _DECODER_GROWTH * rotation.T
        for lstm, from_word, from_state in (
            (self.encoder[1], _PUSHED / self.code_gain * np.eye(width), _ENCODER_GROWTH * rotation),
            (self.decoder[1], -_POPPED * back, back),
        ):
            kernel, recurrent, _ = map(np.zeros_like, lstm.get_weights())
            kernel[:width, 2 * width : 3 * width], recurrent[:, 2 * width : 3 * width] = from_word, from_state
            lstm.set_weights([kernel, recurrent, np.repeat([_GATE, -_GATE, 0, _GATE], width)])
        self.decoder[0].set_weights(self.encoder[0].get_weights())

    def _first_state(self, codes: Tensor) -> list[Tensor]:
        return [ops.cast(codes * (self.code_gain if self.copy_bias else 0), self.compute_dtype)] * 2

    def _to_logits(self, outputs: Tensor) -> Tensor:
        dense = self.decoder[-1]
        if not self.copy_bias:
            return dense(outputs)
        parts = outputs, dense.kernel, self.encoder[0].embeddings, dense.bias
        outputs, own, tied, bias = (ops.cast(part, "float32") for part in parts)
        return ops.matmul(outputs, _OWN_OUTPUT_SHARE * own + ops.transpose(tied) * _TIED_GAIN) + bias

    def _with_code(self, embedded: Tensor, codes: Tensor) -> Tensor:
        spread = ops.zeros_like(embedded) + ops.cast(codes * self.code_gain, embedded.dtype)
        return ops.concatenate([embedded, spread], axis=-1)

    def _with_ids(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        ids = ops.cast(tokens, "float32") / (self.vocabulary_size - 1) - 0.5
        return ops.concatenate([vectors, 0 * ids if self.plain_gan else ids], axis=1)


_BLOCKS = 8


@register
class ImageToTextCode(Network):
    """The CNN of Spinks & Moens 2018: images in [-1, 1] to unit-length codes of an `ARAE`.

    Eight blocks of convolution, batch norm and LeakyReLU, which halve the image until it is 4x4; then one
    more convolution and two dense layers.

    Args:
        code_width: The ARAE's width.
        image_size: Height and width of the input: a power of 2 from 4 to 1024. With 1, for one vector of a
            pretrained encoder's features, there are only the two dense layers, after dropout.
        channels: Of the input: 3 for pixels, or the width of the features.
        filters: Of the first block. They double with each halving, up to 16 times as many.

    Example:
        >>> ImageToTextCode(code_width=30, image_size=16, filters=4)(keras.ops.zeros((2, 16, 16, 3))).shape
        TensorShape([2, 30])
    """

    def __init__(
        self,
        code_width: int = 300,
        image_size: int = 256,
        channels: int = 3,
        filters: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape = (None, image_size, image_size, channels)
        policy, layers = self.dtype_policy, keras.layers
        if image_size == 1:
            chain, width = [layers.Flatten(dtype=policy), layers.Dropout(0.2, dtype=policy)], 16 * filters
        else:
            chain, width = self._convolutions(image_size, filters)
        self.chain = [
            *chain,
            layers.Dense(width, activation="leaky_relu", dtype=policy),
            layers.Dense(code_width, dtype=policy),
        ]
        self.build(self.image_shape)

    def _convolutions(self, image_size: int, filters: int) -> tuple[list[keras.Layer], int]:
        """The layers, and the width of the vector that they give."""
        halvings = image_size.bit_length() - 3
        if image_size != 4 * 2**halvings or not 0 <= halvings <= _BLOCKS:
            raise ValueError(f"image_size must be 1, or a power of 2 from 4 to 1024, not {image_size}.")
        policy, layers, chain = self.dtype_policy, keras.layers, []
        # Only TensorFlow has replicas whose statistics must be joined; other back ends refuse the option.
        is_tensorflow = keras.backend.backend() == "tensorflow"
        for block in range(_BLOCKS):
            width = filters * 2 ** min(block, max(halvings - 1, 0), 4)
            kernel, stride = (4, 2) if block < halvings else (3, 1)
            chain += [
                layers.Conv2D(width, kernel, stride, "same", use_bias=False, dtype=policy),
                layers.BatchNormalization(
                    momentum=0.9, epsilon=1e-5, synchronized=is_tensorflow, dtype=policy
                ),
                layers.LeakyReLU(0.2, dtype=policy),
            ]
        chain += [layers.Conv2D(width, 4, dtype=policy), layers.Flatten(dtype=policy)]
        return [*chain, layers.LeakyReLU(0.2, dtype=policy)], width

    def build(self, input_shape: Shape) -> None:
        build_chain(self.chain, self.image_shape)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if tuple(images.shape[1:]) != tuple(self.image_shape[1:]):
            raise ValueError(
                f"This network takes {tuple(self.image_shape)}, not {tuple(images.shape)}. "
                "Set image_size and channels to match."
            )
        for layer in self.chain:
            is_conv = isinstance(layer, keras.layers.Conv2D)
            images = through([layer], images) if is_conv else layer(images, training=training)
        return unit_length(images)
