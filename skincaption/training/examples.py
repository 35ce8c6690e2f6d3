"""Training examples on disk, and the `tf.data` pipeline that deals them to the replicas."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from skincaption.core.files import replacing
from skincaption.data.augmentation import augmented


class ArrayFile:
    """The rows of an .npy file, read when asked for, so that memory does not grow with the data set."""

    def __init__(self, path: Path) -> None:
        header = np.load(path, mmap_mode="r")
        self.path, self.shape, self.dtype, self._offset = path, header.shape, header.dtype, header.offset

    @staticmethod
    def write(path: Path, count: int, batches: Iterable[np.ndarray]) -> None:
        """`batches` has `count` rows in all."""
        with replacing(path) as scratch, scratch.open("wb") as file:
            for batch in batches:
                if not file.tell():
                    shape = (count, *batch.shape[1:])
                    header = {"descr": batch.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(batch.tobytes())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        rows = np.empty((len(indices), *self.shape[1:]), self.dtype)
        with self.path.open("rb") as file:
            for row, index in zip(rows, indices, strict=True):
                file.seek(self._offset + int(index) * row.nbytes)
                file.readinto(row.data)
        return rows


@dataclass(frozen=True, eq=False)
class Stacked:
    """Files of equal length, one after the other."""

    files: Sequence[ArrayFile]

    def __len__(self) -> int:
        return len(self.files) * len(self.files[0])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        files, places = np.divmod(indices, len(self.files[0]))
        rows = np.empty((len(indices), *self.files[0].shape[1:]), self.files[0].dtype)
        for file in np.unique(files):
            rows[files == file] = self.files[file][places[files == file]]
        return rows


@dataclass(frozen=True, eq=False)
class Variants:
    """Images; then, with `flips`, their mirror images; then `augmented` further copies of each.

    A copy, and where it is cropped, follow from its row number and `seed` alone, so a run can resume.
    """

    images: Any
    flips: bool
    augmented: int = 0
    seed: int = 0
    crop: int | None = None
    kind: str = "mild"

    def __len__(self) -> int:
        return (1 + self.flips + self.augmented) * len(self.images)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        copies, originals = np.divmod(indices, len(self.images))
        images = self.images[originals]
        side = self.crop or images.shape[1]
        variants = np.empty((len(images), side, side, 3), np.uint8)
        for variant, image, copy, index in zip(variants, images, copies, indices, strict=True):
            rng = np.random.default_rng((self.seed, index))
            top, left = rng.integers(len(image) - side + 1, size=2)
            window = np.s_[top : top + side, left : left + side]
            image = image[:, ::-1] if self.flips and copy % 2 else image
            variant[...] = augmented(image, rng, window, self.kind) if copy > self.flips else image[window]
        return variants


@dataclass(frozen=True, eq=False)
class Examples:
    """Columns of equal length. A column is anything that an array of row numbers can index."""

    columns: Sequence[Any]

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(column[indices] for column in self.columns)

    def steps(self, batch_size: int, limit: int | None) -> int:
        return min(math.ceil(len(self) / batch_size), limit or len(self))

    def shuffled(self, batch_size: int, limit: int | None, seed: Sequence[int]) -> list[np.ndarray]:
        """The row numbers of each batch. They follow from `seed` alone, so a run can resume anywhere."""
        order = np.random.default_rng(seed).permutation(len(self))
        return [order[step * batch_size :][:batch_size] for step in range(self.steps(batch_size, limit))]

    def batch_spec(self, strategy: tf.distribute.Strategy) -> Any:
        """Of what `distribute` yields, with the batch size left open so that a step is traced only once."""
        return self.distribute([np.zeros(1, np.int64)], strategy).element_spec

    def distribute(self, batches: Sequence[np.ndarray], strategy: tf.distribute.Strategy) -> Any:
        """Each replica's share of each batch. A short last batch may leave a replica no example.

        `layers._backend.through` then gives its networks a blank one, so that the update stays that of one device.
        """
        sample = self.take(np.zeros(1, np.int64))

        def load(indices: tf.Tensor) -> Any:
            loaded = tf.numpy_function(
                self.take, [indices], [column.dtype for column in sample], stateful=False
            )
            shaped = tuple(
                tf.ensure_shape(tensor, (None, *column.shape[1:]))
                for tensor, column in zip(tf.nest.flatten(loaded), sample, strict=True)
            )
            return shaped if len(shaped) > 1 else shaped[0]

        def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            replicas = context.num_replicas_in_sync
            local = replicas // context.num_input_pipelines
            first = context.input_pipeline_id * local
            shares = [share for batch in batches for share in np.array_split(batch, replicas)[first:][:local]]
            rows = tf.RaggedTensor.from_row_lengths(np.concatenate(shares), [len(share) for share in shares])
            # Several threads load at once, and their batches come in order.
            return (
                tf.data.Dataset.from_tensor_slices(rows).map(load, tf.data.AUTOTUNE, True).prefetch(2 * local)
            )

        return strategy.distribute_datasets_from_function(for_worker)
