from typing import Any

import keras
import tensorflow as tf

from skincaption.layers._backend import Tensor, register
from skincaption.losses import l2_loss
from skincaption.models import FeatureAutoencoder
from skincaption.training.trainer import Trainer, example_count


@register
class FeatureTrainer(Trainer):
    """Trains a `FeatureAutoencoder` on batches of z_e, by mean squared error.

    Args:
        autoencoder: The network. Batches are (batch, grid, grid, code_width).
        seed: Decides the order of the data in `skincaption.train`.

    Example:
        >>> from skincaption.models import FeatureAutoencoder
        >>> trainer = FeatureTrainer(FeatureAutoencoder(grid=4, code_width=2, filters=8, groups=2))
        >>> trainer.compile("adam")
        >>> list(trainer.fit(np.ones((2, 4, 4, 2), np.float32), verbose=0).history)
        ['loss']
    """

    def __init__(self, autoencoder: FeatureAutoencoder, *, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(("loss",), seed, **kwargs)
        self.autoencoder = autoencoder

    def call(self, features: Tensor) -> Tensor:
        return self.autoencoder(features)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        features = keras.utils.unpack_x_y_sample_weight(data)[0]
        count = example_count(features)
        with tf.GradientTape() as tape:
            errors = l2_loss(features, self.autoencoder(features))
            loss = self.optimizer.scale_loss(tf.reduce_sum(errors) / count)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return self._log(count, loss=errors)

    def test_step(self, data: Any) -> dict[str, Tensor]:
        features = keras.utils.unpack_x_y_sample_weight(data)[0]
        return self._log(example_count(features), loss=l2_loss(features, self.autoencoder(features)))
