from typing import Any, Self

import keras


class Network(keras.Model):
    """A model whose config is its constructor's arguments, as a layer's is."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # keras.Model drops the arguments here, and would silently save the defaults. Layers save dtype themselves.
        kwargs.pop("dtype", None)
        return keras.Layer.__new__(cls, *args, **kwargs)
