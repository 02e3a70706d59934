"""Expanding a path key into files, and hashing their contents."""

import glob
import hashlib
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from distgnn.data.io.part_folders import LOGS, has_log, is_hidden
from distgnn.data.io.remote import local_copy
from distgnn.graph.store import cache_root, digest
from distgnn.system.errors import UserError
from distgnn.system.urls import Url, location

Paths = str | list[str]


def local_path(given: str, key: str) -> Path:
    """The absolute path, or for a URL the path of its copy in the cache."""
    place = location(given, key)
    return local_copy(place, key) if isinstance(place, Url) else place.absolute()


def expand(paths: Paths, key: str) -> dict[Path, dict[str, str]]:
    """The files of a file, folder, glob, URL or list of these, each with the Hive columns that its folders give."""
    files: dict[Path, dict[str, str]] = {}
    for given in paths if isinstance(paths, list) else [paths]:
        path = local_path(given, key)
        root, matches = path, [path]
        if not os.path.exists(path):
            root = next(parent for parent in path.parents if os.path.exists(parent))
            pattern = str(path.relative_to(root))
            matches = [root / match for match in sorted(glob.glob(pattern, root_dir=root, recursive=True))]
        found = [file for match in matches for file in (_below(match) if match.is_dir() else [match])]
        found = [file for file in found if file.is_file() and not is_hidden(file.relative_to(root))]
        if not given or not found:
            problem = "names no regular file" if os.path.exists(path) else f"does not exist (looked for {path})"
            raise UserError(f'{key} is "{given}", which {problem}. Give a file, a folder or a glob.')
        for file in found:
            folders = (part.partition("=") for part in file.relative_to(root).parts[:-1])
            files[file] = {unquote(name): unquote(value) for name, sign, value in folders if sign}
    if not files:
        raise UserError(f"{key} is an empty list. Give a file, a folder or a glob.")
    return files


def _below(folder: Path) -> list[Path]:
    """All paths below a folder, through links too. No subfolder is listed twice, or its rows would be doubled."""
    found = sorted(folder.rglob("*"))
    entered = [folder.resolve()]
    for path in found:  # the list grows as links are followed
        if path.is_symlink() and path.is_dir() and not is_hidden(path.relative_to(folder)):
            target = path.resolve()
            if not any(target.is_relative_to(each) for each in entered) and not entered[0].is_relative_to(target):
                inside = [each for each in entered if each.is_relative_to(target)]
                found += [new for new in sorted(path.rglob("*")) if not any(map(new.resolve().is_relative_to, inside))]
                entered.append(target)
    return sorted(found)


def check_no_log(paths: Paths, files: Iterable[Path], key: str) -> None:
    """Refuse the files of a Delta Lake or Hudi table, unless each was named."""
    named = {Path(each).expanduser().absolute() for each in (paths if isinstance(paths, list) else [paths])}
    for folder in sorted({folder for file in files if file not in named for folder in file.parents}):
        for log in LOGS:
            if (folder / log).is_dir():
                raise has_log(folder, log, key)


def remembered(key: object, compute: Callable[[], str]) -> str:
    """The result of `compute()`, which is cached on disk under `key`."""
    note = cache_root() / "notes" / digest(key)
    with suppress(OSError):
        if (text := note.read_text(encoding="utf-8")).endswith("\n"):  # without it, the writer has not finished
            return text[:-1]
    text = compute()
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(text + "\n", encoding="utf-8")
    return text


def sha256(path: Path) -> str:
    """The file's hash, cached by its path, size and times.

    That of a file that has just been written is not cached, since it could change again without a new time stamp.
    """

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
    """The hashes and Hive columns of a path key's files, which stand for the key in a graph's identity."""
    if paths is None:
        return None
    return [[sha256(file), columns] for file, columns in expand(paths, key).items()]
