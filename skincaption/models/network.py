from typing import Any, Self

import keras

from skincaption.core.files import PathLike


class Network(keras.Model):
    """A model whose config is its constructor's arguments, as a layer's is."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # keras.Model drops the arguments here, and would silently save the defaults. Layers save dtype themselves.
        kwargs.pop("dtype", None)
        return keras.Layer.__new__(cls, *args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and all(hasattr(one, "dtype") for one in keras.tree.flatten(args[0])):
            # Past Keras's tracking, which would wrap it and try to save it.
            object.__setattr__(self, "_last_inputs", keras.tree.map_structure(_spec_of, args[0]))
        return super().__call__(*args, **kwargs)

    def export(self, filepath: PathLike, *args: Any, **kwargs: Any) -> None:
        """As in Keras. Without an `input_signature`, it takes what the network was last called or trained on.

        Args:
            filepath: Where to write.
        """
        if len(args) < 3 and not kwargs.get("input_signature") and self.last_inputs is not None:
            kwargs["input_signature"] = [self.last_inputs]
        super().export(filepath, *args, **kwargs)

    @property
    def last_inputs(self) -> Any:
        """Internal: their shapes and types. Keras knows only what the constructor built for, as floats."""
        return vars(self).get("_last_inputs")


def _spec_of(batch: Any) -> keras.InputSpec:
    dtype = keras.backend.standardize_dtype(batch.dtype)
    return keras.InputSpec(dtype.replace("float64", "float32"), (None, *batch.shape[1:]))
