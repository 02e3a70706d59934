"""The files that a path key names, and what they hold, as hashes."""

import glob
import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from distgnn.errors import UserError
from distgnn.graph.store import cache_root, digest

Paths = str | list[str]


def expand(paths: Paths, key: str) -> dict[Path, dict[str, str]]:
    """The files of a file, folder, glob or list of these, each with the columns that its folders give, Hive's way."""
    files: dict[Path, dict[str, str]] = {}
    for given in paths if isinstance(paths, list) else [paths]:
        path = Path(given).expanduser().absolute()
        root, matches = path, [path]
        if not os.path.exists(path):
            root = next(parent for parent in path.parents if os.path.exists(parent))
            pattern = str(path.relative_to(root))
            matches = [root / match for match in sorted(glob.glob(pattern, root_dir=root, recursive=True))]
        found = [file for match in matches for file in (sorted(match.rglob("*")) if match.is_dir() else [match])]
        # Spark and Hive leave _SUCCESS, _temporary/ and .crc files beside the parts.
        found = [file for file in found if file.is_file() and not _hidden(file.relative_to(root))]
        if not given or not found:
            problem = "names no regular file" if os.path.exists(path) else f"does not exist (looked for {path})"
            raise UserError(f'{key} is "{given}", which {problem}. Give a file, a folder or a glob.')
        for file in found:
            folders = (part.partition("=") for part in file.relative_to(root).parts[:-1])
            files[file] = {unquote(name): unquote(value) for name, sign, value in folders if sign}
    if not files:
        raise UserError(f"{key} is an empty list. Give a file, a folder or a glob.")
    return files


def _hidden(path: Path) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in path.parts)


def remembered(question: object, answer: Callable[[], str]) -> str:
    """`answer()`, kept in the cache under `question`."""
    note = cache_root() / "notes" / digest(question)
    with suppress(OSError):
        if (text := note.read_text(encoding="utf-8")).endswith("\n"):  # without it, the writer has not finished
            return text[:-1]
    text = answer()
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(text + "\n", encoding="utf-8")
    return text


def sha256(path: Path) -> str:
    """Remembered by path, size and times, unless the file is so fresh that it could change within the clock's tick."""

    def compute() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    try:
        status = path.stat()
        tick = 0.05 if status.st_ctime_ns % 10**9 else 2
        if time.time() - status.st_ctime < tick:
            return compute()
        return remembered([str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns], compute)
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from error


def content(paths: Paths | None, key: str) -> object:
    """What stands for a path key in a graph's identity."""
    return None if paths is None else [[sha256(file), columns] for file, columns in expand(paths, key).items()]
