"""Writing files so that a crash leaves the old version or the new one, never a part."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skincaption.core.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{secrets.token_hex(6)}-{path.name}")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def rewriting(path: Path) -> Iterator[Path]:
    """As `replacing`, for a file that is the user's: a link to it, its mode and its group stay as they are."""
    refuse_read_only(path)
    target = path.resolve()
    with replacing(target) as scratch:
        yield scratch
        if target.exists():
            with suppress(OSError, AttributeError):  # not every user or system can set a group
                os.chown(scratch, -1, target.stat().st_gid)
            with suppress(OSError):  # nor has every file system modes
                shutil.copymode(target, scratch)


def refuse_read_only(path: Path) -> None:
    """Renaming would replace such a file all the same."""
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise InputError(f"{path} is read-only. Make it writable, or work on a copy.")


@contextmanager
def reading(path: Path, max_bytes: int) -> Iterator[None]:
    """Refuse a user's file that is too large, and explain a failure to read it within the block."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is over {max_bytes // 2**20} MB, the limit for such a file.")
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def version(path: Path) -> tuple[int, int, int]:
    """Changes whenever the file is saved."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
