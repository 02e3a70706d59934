"""Locating the package's files, and writing files and folders atomically."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distgnn.system.errors import RunError, UserError


def shipped(folder: str) -> Path:
    """The path of the folder `conf` or `launch`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """fsync a file, or a folder and everything in it."""
    for part in [*path.rglob("*"), path] if path.is_dir() else [path]:
        descriptor = os.open(part, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def draft_of(path: Path) -> Path:
    """A hidden name beside `path`. It is always the same one, so a killed writer's draft is replaced, not leaked."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it becomes `path` when the block ends without an error.

    The caller makes sure that there is one writer at a time. The path is absolute, since Arrow takes a relative one
    with a colon in it for a URI.
    """
    draft = draft_of(path).absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(draft)
        try:
            yield draft
            flush(draft)
            draft.replace(path)
        finally:
            remove(draft)
    except OSError as error:
        reason = f"{os.strerror(error.errno)}." if error.errno else f"{error}. Is the disk full?"  # NumPy gives none
        raise RunError(f"Could not write {path}: {reason}") from error


def check_format(found: object, newest: int, path: Path) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise UserError(f"{path} has format version {found}; this distgnn reads up to {newest}. Upgrade distgnn.")


def remove_atomically(path: Path) -> None:
    """Remove a file or folder so that no reader finds a part of it."""
    if path.exists():
        hidden = path.with_name(f".{path.name}.retired")
        remove(hidden)
        remove(path.rename(hidden))
