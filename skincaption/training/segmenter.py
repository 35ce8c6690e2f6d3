from typing import Any

import tensorflow as tf

from skincaption.layers._backend import Tensor, register
from skincaption.losses import mask_loss
from skincaption.models import LayerSegmenter
from skincaption.training.trainer import Trainer, example_count, network_pixels


@register
class SegmenterTrainer(Trainer):
    """Trains a `LayerSegmenter` on batches of (images, masks), by `mask_loss`.

    Args:
        segmenter: The network. Images are uint8, or floats in [-1, 1]. Masks are integers, (batch, height, width):
            0 glass, 1 keratin, 2 epidermis, 3 dermis, and 255 where the layer is unknown.
        seed: Decides the order of the data in `skincaption.train`.

    Example:
        >>> from skincaption.models import LayerSegmenter
        >>> from skincaption.synthetic import draw_patch
        >>> trainer, patch = SegmenterTrainer(LayerSegmenter(filters=2)), draw_patch(0, size=32)
        >>> trainer.compile("adam")
        >>> list(trainer.fit(patch.image[None], patch.mask[None], verbose=0).history)
        ['loss']
    """

    def __init__(self, segmenter: LayerSegmenter, *, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(("loss",), seed, **kwargs)
        self.segmenter = segmenter

    def call(self, images: Tensor) -> Tensor:
        return self.segmenter(network_pixels(images))

    def train_step(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        images, masks = data
        count = example_count(images)
        with tf.GradientTape() as tape:
            errors = mask_loss(masks, self.call(images))
            loss = self.optimizer.scale_loss(tf.reduce_sum(errors) / count)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return self._log(count, loss=errors)

    def test_step(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        images, masks = data
        return self._log(example_count(images), loss=mask_loss(masks, self.call(images)))
