"""Features that another program computed, by image: an .npz or an .h5 file."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from skincaption.core import files, progress
from skincaption.core.errors import InputError

SUFFIXES = (".npz", ".h5", ".hdf5")
_MAX_BYTES = 2**37
_NAME_KEYS = ("images", "image", "names", "paths", "filenames", "ids")
_LAYOUT = (
    "It needs an array `features` and an array `images` of their names, or one array under each image's name."
)


class FeatureFile:
    """A name is an image's path, or as much of its end as tells it from the others. It may lack the extension."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            arrays = _arrays(path)
            if "features" in arrays:
                names, self._rows = self._names(arrays), arrays["features"]
                keys: Sequence[Any] = range(len(names))
                if len(names) != len(self._rows):
                    raise InputError(
                        f"{path} has {len(names)} names, but {len(self._rows)} rows of features."
                    )
            else:
                names = keys = list(arrays)
                self._rows = arrays
        if not names:
            raise InputError(f"{path} holds no features. {_LAYOUT}")
        self._keys, self._by_name = keys, defaultdict[str, list[tuple[list[str], Any]]](list)
        for name, key in zip(names, keys, strict=True):
            last, *folders = name.strip().replace("\\", "/").split("/")[::-1]
            self._by_name[last].append(([folder for folder in folders if folder not in (".", "..")], key))

    def of(self, images: Sequence[Path]) -> np.ndarray:
        return self._stacked([self._key(image) for image in images])

    def sample(self, count: int) -> np.ndarray:
        return self._stacked(self._keys[:: max(len(self._keys) // count, 1)])

    def refuse_missing(self, images: Sequence[Path]) -> None:
        if missing := [image.name for image in images if not self._candidates(image)]:
            raise InputError(f"{self.path} has no features for {progress.first_few(missing, 5)}. {_LAYOUT}")

    def _candidates(self, image: Path) -> list[tuple[int, Any]]:
        """Each row that could be the image's, with the number of folders that they share. Of a path from another
        machine only the last folder has to agree."""
        own, found = image.absolute().parts[-2::-1], []
        for folders, key in self._by_name.get(image.name) or self._by_name.get(image.stem, []):
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(folders, own, strict=False))))
            is_absolute = bool(folders) and (not folders[-1] or folders[-1].endswith(":"))
            found += [(shared, key)] * (shared >= (1 if is_absolute else len(folders)))
        return found

    def _key(self, image: Path) -> Any:
        self.refuse_missing([image])
        shared = self._candidates(image)
        most = max(length for length, _ in shared)
        best = [key for length, key in shared if length == most]
        if len(best) > 1:
            raise InputError(
                f"{self.path} has {len(best)} rows that could be {image}. Name each by its path, once."
            )
        return best[0]

    def _stacked(self, keys: Sequence[Any]) -> np.ndarray:
        with self._reading():
            rows = [np.asarray(self._rows[key], np.float32) for key in keys]
        if len(shapes := {row.shape for row in rows}) > 1:
            raise InputError(f"The features in {self.path} differ in shape: {progress.first_few(shapes, 3)}.")
        return np.stack(rows)

    def _names(self, arrays: Mapping[str, Any]) -> list[str]:
        key = next((key for key in _NAME_KEYS if key in arrays), None)
        if key is None:
            raise InputError(f"{self.path} does not say which image each row is of. {_LAYOUT}")
        return [name.decode() if isinstance(name, bytes) else str(name) for name in np.ravel(arrays[key])]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with files.reading(self.path, _MAX_BYTES):
                try:
                    yield
                except OSError as error:  # h5py's have no reason of the system's
                    raise ValueError(error) from error
        except InputError:
            raise
        except (ValueError, TypeError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            fault = (
                "its names are Python objects; save them with .astype(str)"
                if "Object arrays" in str(error)
                else error
            )
            raise InputError(f"Cannot read features from {self.path}: {fault}") from error


def _arrays(path: Path) -> Mapping[str, Any]:
    """Each is read when it is asked for."""
    if path.suffix.lower() == ".npz":
        return np.lib.npyio.NpzFile(path.open("rb"), own_fid=True, allow_pickle=False)
    import h5py

    found = {}
    # This visits no link, so it cannot be led into another file.
    h5py.File(path).visititems(
        lambda name, item: found.update({name: item} if isinstance(item, h5py.Dataset) else {})
    )
    return found
