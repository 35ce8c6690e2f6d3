import keras
from keras import ops

from skincaption.layers._backend import Tensor


@keras.saving.register_keras_serializable(package="skincaption")
class ConvolutionMuon(keras.optimizers.Adam):
    """Muon (Jordan et al. 2024) for convolution kernels, which Keras's own leaves out, and Adam for the rest.

    `beta_1` is the momentum of both. Updates are scaled to Adam's usual size, so they share a learning rate.
    """

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if len(variable.shape) != 4:
            return super().update_step(gradient, variable, learning_rate)
        momentum = self._momentums[self._get_variable_index(variable)]
        moved = self.beta_1 * momentum + gradient
        self.assign(momentum, moved)
        update = _orthogonalised(ops.reshape(gradient + self.beta_1 * moved, (-1, variable.shape[-1])))
        step = learning_rate * 0.2 * max(update.shape) ** 0.5
        return self.assign_sub(variable, step * ops.reshape(update, variable.shape))


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    if matrix.shape[0] < matrix.shape[1]:  # the cost is cubic in the number of columns
        return ops.transpose(_orthogonalised(ops.transpose(matrix)))
    matrix /= ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12
    for _ in range(5):
        gram = ops.transpose(matrix) @ matrix
        matrix = 3.4445 * matrix + matrix @ (2.0315 * gram @ gram - 4.775 * gram)
    return matrix
