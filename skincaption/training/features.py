from collections.abc import Sequence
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
        finding_counts: To keep findings in w too: how many each tissue layer has. A batch is then z_e and the number
            of each layer's finding, (batch, layers), which is -1 where there is none.
        findings_weight: That of the cross-entropy of a linear classifier from w to those findings.
        seed: Decides the order of the data in `skincaption.train`.

    Example:
        >>> from skincaption.models import FeatureAutoencoder
        >>> trainer = FeatureTrainer(FeatureAutoencoder(grid=4, code_width=2, filters=8, groups=2))
        >>> trainer.compile("adam")
        >>> list(trainer.fit(np.ones((2, 4, 4, 2), np.float32), verbose=0).history)
        ['loss']
    """

    def __init__(
        self,
        autoencoder: FeatureAutoencoder,
        *,
        finding_counts: Sequence[int] = (),
        findings_weight: float = 0.01,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(("loss",), seed, **kwargs)
        self.autoencoder, self.finding_counts, self.findings_weight = (
            autoencoder,
            [*finding_counts],
            findings_weight,
        )
        self.classifiers = [keras.layers.Dense(count, kernel_initializer="zeros") for count in finding_counts]
        for classifier in self.classifiers:
            classifier.build((None, autoencoder.latent_width))

    def call(self, features: Tensor) -> Tensor:
        return self.autoencoder(features)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        features, findings, _ = keras.utils.unpack_x_y_sample_weight(data)
        count = example_count(features)
        with tf.GradientTape() as tape:
            errors = self._errors(features, findings)
            loss = self.optimizer.scale_loss(tf.reduce_sum(errors) / count)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return self._log(count, loss=errors)

    def test_step(self, data: Any) -> dict[str, Tensor]:
        features, findings, _ = keras.utils.unpack_x_y_sample_weight(data)
        return self._log(example_count(features), loss=self._errors(features, findings))

    def _errors(self, features: Tensor, findings: Tensor) -> Tensor:
        w = self.autoencoder.encode(features)
        errors = l2_loss(features, self.autoencoder.decode(w))
        for layer, classifier in enumerate(self.classifiers):
            # w is long, so at full scale the classifier would learn far faster than the network under it.
            logs = tf.nn.log_softmax(classifier(w / 8))
            errors -= self.findings_weight * tf.reduce_sum(
                tf.one_hot(findings[:, layer], logs.shape[1]) * logs, 1
            )
        return errors
