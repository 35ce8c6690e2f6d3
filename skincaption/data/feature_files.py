"""Features that another program computed, by image: an .npz or an .h5 file."""

import filecmp
import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from skincaption.core import files, progress
from skincaption.core.errors import InputError

SUFFIXES = (".npz", ".h5", ".hdf5")
MOST_VALUES = 2**24
_MAX_BYTES, _MOST_IMAGES, _MOST_FOLDERS = 2**37, 5_000_000, 32
_NAME_KEYS = ("images", "image", "names", "paths", "filenames", "ids")
_DAMAGE = OSError, ValueError, TypeError, EOFError, LookupError, MemoryError, zipfile.BadZipFile, zlib.error
_LAYOUT = (
    "It needs an array `features` and an array `images` of their names, or one array under each image's name."
)


class FeatureFile:
    """A name is an image's path, or as much of its end as tells it from the others. It may lack the extension."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._opened_as = self._state()
            arrays, shapes = _arrays(path)
            if "features" in shapes:
                self._refuse_large(shapes["features"][1:])
                self._names = self._listed_names(arrays, shapes)
                rows = arrays["features"]
                self._row = lambda number: rows[number]
            else:
                for shape in shapes.values():
                    self._refuse_large(shape)
                self._names = list(shapes)
                self._row = lambda number: arrays[self._names[number]]
        if not self._names:
            raise InputError(f"{path} holds no features. {_LAYOUT}")
        self._by_ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for number, name in enumerate(self._names):
            for ending in _endings(name):
                self._by_ending[ending].append(number)
        self._owners: dict[int, Path] = {}
        self._shape: tuple[int, ...] | None = None

    @property
    def digest(self) -> str:
        """Of the file's contents."""
        self._refuse_changed()
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return files.sha256(self.path)

    def of(self, image: Path) -> np.ndarray:
        values = self._read(self._number(image))
        if not np.isfinite(values).all():
            raise InputError(
                f"The features of {image} in {self.path} hold a NaN or an infinity. Compute them again."
            )
        return values

    def sample(self, count: int) -> Iterator[np.ndarray]:
        """About `count` rows, evenly spread, but for those that are not finite."""
        rows = map(self._read, range(0, len(self._names), max(len(self._names) // count, 1)))
        return (row for row in rows if np.isfinite(row).all())

    def refuse_missing(self, images: Sequence[Path]) -> None:
        """Also refuses a NaN, and two images that would get the same row, before anything is trained."""
        if missing := [image.name for image in images if not self._candidates(image)]:
            raise InputError(f"{self.path} has no features for {progress.first_few(missing, 5)}. {_LAYOUT}")
        for image in images:
            self.of(image)

    def _candidates(self, image: Path) -> list[int]:
        """The rows whose names share the most with the image's path."""
        folders = image.absolute().parts[:-1]
        for start in range(len(folders) + 1):
            for name in (image.name, image.stem):
                if numbers := self._by_ending.get((*folders[start:], name)):
                    return numbers
        return []

    def _number(self, image: Path) -> int:
        numbers = self._candidates(image)
        if not numbers:
            self.refuse_missing([image])
        if len(numbers) > 1:
            raise InputError(
                f"{self.path} has {len(numbers)} rows that could be {image}. Name each by its path, once."
            )
        owner = self._owners.setdefault(numbers[0], image.absolute())
        if (
            owner != image.absolute()
            and owner.is_file()
            and image.is_file()
            and not filecmp.cmp(owner, image, False)
        ):
            raise InputError(
                f"The row '{self._names[numbers[0]]}' of {self.path} could be {owner} or {image}. Name each image "
                "with its folder."
            )
        return numbers[0]

    def _read(self, number: int) -> np.ndarray:
        with self._reading():
            self._refuse_changed()
            values = np.asarray(self._row(number), np.float32)
        self._shape = self._shape or values.shape
        if values.shape != self._shape:
            raise InputError(
                f"The features in {self.path} differ in shape: {self._shape} and {values.shape}."
            )
        return values

    def _listed_names(self, arrays: Mapping[str, Any], shapes: dict[str, tuple[int, ...]]) -> list[str]:
        key = next((key for key in _NAME_KEYS if key in shapes), None)
        if key is None and "coords" in shapes:
            raise InputError(
                f"{self.path} holds the features of a slide's tiles, as CLAM and TRIDENT write them. Ours are other "
                "patches, turned upright along the epidermis. Compute features on the images that `skincaption "
                f"patches` writes, and save those in a file. {_LAYOUT}"
            )
        if key is None:
            raise InputError(f"{self.path} does not say which image each row is of. {_LAYOUT}")
        count, rows = math.prod(shapes[key]), math.prod(shapes["features"][:1])
        if count != rows:
            raise InputError(f"{self.path} has {count} names, but {rows} rows of features.")
        if count > _MOST_IMAGES:
            raise InputError(
                f"{self.path} names {count:,} images, and the limit is {_MOST_IMAGES:,}. Split it up."
            )
        return [name.decode() if isinstance(name, bytes) else str(name) for name in np.ravel(arrays[key])]

    def _refuse_large(self, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > MOST_VALUES:
            raise InputError(
                f"{self.path} has {math.prod(shape):,} values for one image, and the limit is {MOST_VALUES:,}."
            )

    def _state(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _refuse_changed(self) -> None:
        if self._state() != self._opened_as:
            raise InputError(f"{self.path} has changed since it was opened. Load the model again.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with files.reading(self.path, _MAX_BYTES):
            try:
                yield
            except InputError:
                raise
            except _DAMAGE as error:
                advice = ". Save its names with .astype(str)." if "Object arrays" in str(error) else ""
                raise InputError(f"Cannot read features from {self.path}: {error}{advice}") from error


def _endings(name: str) -> list[tuple[str, ...]]:
    """How an image's path must end to be that name. Of a path from another machine, the last folder is enough."""
    first, *rest = name.strip().replace("\\", "/").split("/")
    parts = tuple(part for part in (first, *rest) if part not in ("", ".", ".."))[-_MOST_FOLDERS:]
    is_absolute = not first or first.endswith(":")
    return [parts[start:] for start in range(len(parts) - 1)] if is_absolute else [parts]


def _arrays(path: Path) -> tuple[Mapping[str, Any], dict[str, tuple[int, ...]]]:
    """The arrays, each read only when it is asked for, and the shapes that they declare."""
    if path.suffix.lower() == ".npz":
        archive = np.lib.npyio.NpzFile(path.open("rb"), own_fid=True, allow_pickle=False)
        return archive, {name: _declared_shape(archive, name) for name in archive}
    import h5py

    found = {}
    # This visits no link, so it cannot be led into another file.
    h5py.File(path).visititems(
        lambda name, item: found.update({name: item} if isinstance(item, h5py.Dataset) else {})
    )
    return found, {name: array.shape for name, array in found.items()}


def _declared_shape(archive: Any, name: str) -> tuple[int, ...]:
    with archive.zip.open(f"{name}.npy") as file:
        np.lib.format.read_magic(file)
        return np.lib.format.read_array_header_1_0(file)[0]
