"""Manifests from other people's caption files."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from skincaption.core import progress
from skincaption.core.errors import InputError
from skincaption.core.files import PathLike, reading
from skincaption.data.manifest import listed
from skincaption.data.splits import SPLITS, split_name
from skincaption.data.tables import MAX_BYTES, read_caption_lines, read_table, write_table

__all__ = ["import_captions"]

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
_INDEXED_IMAGE = re.compile(r"(?P<slide>.+)_0*(?P<index>[0-9]+)(_lr)?", re.IGNORECASE)
_INDEXED_LINE = re.compile(r"([0-9]{1,18})\s*:(.*)")

Layout = Literal["thomas", "imageclef"]


@dataclass(frozen=True)
class _Entry:
    where: str
    name: str
    slide: str
    caption: str


def import_captions(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    layout: Layout,
    images: PathLike | None = None,
    splits: str | Sequence[str] | None = None,
    skip_missing: bool = False,
) -> Path:
    """Write the manifest `out`, which points to the images where they are. Returns its path.

    Args:
        sources: Caption files, or folders of `.txt` caption files.
        out: The manifest to write, a `.csv` file. One that exists with other rows is refused.
        layout: "thomas" for a file `SLIDE.txt` per slide, of `index: caption` lines, with images
            `SLIDE_index.jpg` and flips `SLIDE_index_lr.jpg`. "imageclef" for the `id<TAB>caption` lines of
            ImageCLEF and ROCO, with images `id.jpg`.
        images: The folder that holds the images, at any depth. By default, the folder of each source.
        splits: The split of each source.
        skip_missing: Leave out captions that have no image, rather than refuse.

    Example:
        >>> from pathlib import Path
        >>> from skincaption.importers import import_captions
        >>> _ = Path("captions.txt").write_text("patch\\tThe epidermis appears normal.")
        >>> print(import_captions("captions.txt", "imported.csv", "imageclef").read_text())
        image,caption
        patch.png,The epidermis appears normal.
        <BLANKLINE>
    """
    paths = (
        [Path(sources)] if isinstance(sources, str | os.PathLike) else [Path(source) for source in sources]
    )
    manifest = Path(out)
    if layout not in get_args(Layout):
        raise InputError(f"There is no layout '{layout}'. Choose from {', '.join(get_args(Layout))}.")
    if manifest.suffix.lower() != ".csv":
        raise InputError(f"{manifest} is where the manifest goes, so give it a name that ends in .csv.")

    rows, faults, missing = [], list[str](), []
    indexes: dict[Path, dict[str, list[Path]]] = {}
    seen: dict[Path, str] = {}
    for source, split in zip(paths, _split_names(splits, len(paths)), strict=True):
        entries = [entry for file in _caption_files(source) for entry in _entries(file, layout, faults)]
        folder = Path(images or (source if source.is_dir() else source.parent)).resolve()
        if folder not in indexes:
            indexes[folder] = _index_images(folder, layout)
        for entry in entries:
            found = indexes[folder].get(entry.name.casefold(), [])
            if not found:
                missing.append(f"{entry.where}: no image {entry.name} in {folder}")
            elif found[0] in seen:
                faults.append(f"{entry.where}: {entry.name} already has a caption, at {seen[found[0]]}")
            elif len(found) > len({layout == "thomas" and _is_flip(image) for image in found}):
                faults.append(f"{entry.where}: {entry.name} could be {' or '.join(map(str, found))}")
            else:
                seen[found[0]] = entry.where
                relative = (
                    Path(os.path.relpath(image, manifest.parent.resolve())).as_posix() for image in found
                )
                rows += [(image, entry.slide, split, entry.caption) for image in relative]

    if faults or (missing and not (skip_missing and rows)):
        faults += [] if skip_missing and rows else missing
        advice = (
            "\nGive the images' folder with --images, or pass --skip-missing."
            if missing and not skip_missing
            else ""
        )
        raise InputError(
            f"Nothing was imported, because of {len(faults)} problem(s):{listed(faults)}{advice}"
        )
    if not rows:
        raise InputError(
            f"There are no captions in {', '.join(map(str, paths)) or 'an empty list of files'}."
        )
    table = pd.DataFrame(rows, columns=["image", "slide", "split", "caption"])
    _write_new(
        table.drop(columns=[name for name in ("slide", "split") if (table[name] == "").all()]), manifest
    )
    unused = len({image for index in indexes.values() for found in index.values() for image in found}) - len(
        rows
    )
    progress.note(
        f"Imported {len(rows)} images. "
        f"Left out {len(missing)} captions with no image and {unused} images with no caption."
    )
    return manifest


def _split_names(splits: str | Sequence[str] | None, count: int) -> list[str]:
    if not splits:
        return [""] * count
    names = [split_name(name) for name in ([splits] if isinstance(splits, str) else splits)]
    if len(names) != count or not set(names) <= set(SPLITS):
        raise InputError(f"Give one split for each of the {count} source(s), in order: {', '.join(SPLITS)}.")
    return names


def _caption_files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    return sorted(path for path in source.rglob("*.[tT][xX][tT]") if not path.name.startswith("."))


def _entries(path: Path, layout: Layout, faults: list[str]) -> Iterator[_Entry]:
    if layout == "imageclef":
        for number, name, caption in read_caption_lines(path, faults).itertuples():
            yield _Entry(f"{path}, line {number}", name, "", caption)
        return
    with reading(path, MAX_BYTES):
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    for number, line in enumerate(lines, start=1):
        where = f"{path}, line {number}"
        if match := _INDEXED_LINE.fullmatch(line.lstrip()):
            yield _Entry(where, f"{path.stem}_{int(match[1])}", path.stem, match[2].strip())
        elif line.strip():
            faults.append(f"{where}: expected an index, a colon and the caption")


def _index_images(folder: Path, layout: Layout) -> dict[str, list[Path]]:
    """Images by the name that a caption file gives them. A flip goes with its original."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check --images.")
    index: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in _IMAGE_SUFFIXES and not path.name.startswith("."):
            match = _INDEXED_IMAGE.fullmatch(path.stem) if layout == "thomas" else None
            index.setdefault(
                (f"{match['slide']}_{match['index']}" if match else path.stem).casefold(), []
            ).append(path)
    return index


def _is_flip(image: Path) -> bool:
    return image.stem.lower().endswith("_lr")


def _write_new(table: pd.DataFrame, manifest: Path) -> None:
    if not manifest.exists():
        write_table(table, manifest)
    elif read_table(manifest).to_dict("list") != table.to_dict("list"):
        raise InputError(f"{manifest} exists and has other rows. Move it away, or choose another --out.")
