from typing import Any

import keras
from keras import ops

from skincaption.layers._backend import Shape, Tensor, through
from skincaption.layers._building import build_chain, register
from skincaption.layers.normalization import group_norm
from skincaption.models.network import Network


@register
class PatchGAN(Network):
    """Judges overlapping patches of images in [-1, 1] as real (positive logit) or made. 70 px by default.

    Args:
        filters: Channels of the first convolution; each further one doubles them.
        halvings: Convolutions of stride 2.
        groups: Groups of each GroupNormalization. None leaves them out.
        average_logits: Return one logit per image, (batch, 1), as the authors' code does, instead of the
            map (batch, rows, columns, 1).

    Example:
        >>> PatchGAN(filters=8, groups=4)(keras.ops.zeros((2, 64, 64, 3))).shape
        TensorShape([2, 2, 2, 1])
    """

    def __init__(
        self,
        filters: int = 64,
        halvings: int = 3,
        groups: int | None = 32,
        average_logits: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.average_logits = average_logits
        policy = self.dtype_policy

        def conv(width: int, **options: Any) -> keras.Layer:
            initial = keras.initializers.RandomNormal(stddev=0.02) if groups else "he_normal"
            return keras.layers.Conv2D(width, 4, kernel_initializer=initial, dtype=policy, **options)

        chain = []
        for level in range(halvings + 1):
            halving = {"strides": 2, "padding": "same"} if level < halvings else {}
            chain += [
                conv(filters * 2**level, use_bias=False, **halving),
                group_norm(groups, policy),
                keras.layers.LeakyReLU(0.2, dtype=policy),
            ]
        self.chain = [*chain, conv(1)]
        self.build((None, None, None, 3))

    def build(self, input_shape: Shape) -> None:
        build_chain(self.chain, (None, None, None, 3))

    def call(self, images: Tensor) -> Tensor:
        logits = ops.cast(through(self.chain, images), "float32")
        return ops.mean(logits, axis=(1, 2)) if self.average_logits else logits
