"""Creating weights without running anything, in a fixed order: model folders store them in that order."""

from collections.abc import Iterable

import keras

from skincaption.layers._backend import Shape

register = keras.saving.register_keras_serializable(package="skincaption")


def build_chain(layers: Iterable[keras.Layer], shape: Shape) -> Shape:
    """Build layers that feed one another, and return the last one's output shape."""
    for layer in layers:
        if not layer.built:
            layer.build(shape)
        shape = layer.compute_output_shape(shape)
    return shape


def resized(shape: Shape, factor: float, channels: int) -> Shape:
    return (shape[0], *(side and int(side * factor) for side in shape[1:3]), channels)
