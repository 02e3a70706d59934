"""Copying inputs from object storage into the cache, where they are read and hashed like any other files.

So a graph's key depends on the content, wherever it is kept. Each use asks the store for the objects' versions, and
fetches only those that have changed.
"""

import glob
import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from distgnn.data.io.part_folders import LOGS, has_log, is_hidden
from distgnn.graph.store import cache_root, digest, writing
from distgnn.system.errors import UserError
from distgnn.system.files import atomically, remove
from distgnn.system.urls import CHUNK, Url

log = logging.getLogger(__name__)
FORMAT = 1  # in the name of a copy's folder
_VERSIONS = "versions.json"
_REQUESTS = 8  # at a time
Versions = dict[str, list[Any]]  # by an object's key: its size, time and ETag


def _folder(url: Url) -> Path:
    return cache_root() / "downloads" / f"{url.scheme}-{digest([FORMAT, str(url)])}"


def _place(url: Url, key: str) -> Path:
    return _folder(url) / url.scheme / url.bucket / key


def is_copy_from(path: Path, url: Url) -> bool:
    """Whether a file is the copy of the URL's object, or of one below it."""
    return f"/{url.scheme}/{url.bucket}/{url.key}/" in f"{path.as_posix()}/"


def local_copy(url: Url, key: str) -> Path:
    """The file, folder or glob in the cache that stands for the URL, brought up to date."""
    store, path = url.open()
    prefix = path.removesuffix(url.key) if url.key else f"{path}/"  # of every key, in Arrow's paths
    with ThreadPoolExecutor(_REQUESTS) as pool:
        with url.trying("read"):
            found = _objects(store, prefix, url, key)
            versions = dict(zip(found, pool.map(lambda info: _version(store, info), found.values()), strict=True))
        if _held(url) != versions:
            with writing(_folder(url)):
                if url.key not in found:
                    _check_no_log_above(store, prefix, url, key)
                _update(store, prefix, url, versions, pool)
    with suppress(OSError):
        os.utime(_folder(url))  # pruning goes by the last use
    return _place(url, url.key)


def _objects(store: Any, prefix: str, url: Url, key: str) -> dict[str, Any]:
    """The URL's objects, as Arrow's FileInfo by key. A glob may give extra ones, since it is matched again later."""
    from pyarrow.fs import FileSelector, FileType

    info = store.get_file_info((prefix + url.key).rstrip("/"))
    if info.type == FileType.File:
        return {url.key: info}
    base, patterns = url.key, ["*"]
    if info.type == FileType.NotFound:
        base = "/".join(takewhile(lambda part: not glob.has_magic(part), url.key.split("/")))
        patterns = [url.key.replace("**/", "*") + ending for ending in ("", "/*")]
    listed = store.get_file_info(FileSelector((prefix + base).rstrip("/"), allow_not_found=True, recursive=True))
    files = {each.path.removeprefix(prefix): each for each in listed if each.type == FileType.File}
    found = {
        name: each
        for name, each in files.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns) and _is_wanted(PurePosixPath(name), base)
    }
    if not found:
        raise UserError(f'{key} is "{url}", which names no object. Give an object, a prefix or a glob.')
    for folder, name in {(folder.parent, folder.name) for each in files for folder in PurePosixPath(each).parents}:
        if name in LOGS and any(folder in PurePosixPath(each).parents for each in found):
            raise has_log(replace(url, key=str(folder), options=""), name, key)
    return found


def _is_wanted(name: PurePosixPath, base: str) -> bool:
    """Whether to copy this key. One that starts with / or contains .. would leave the copy's folder."""
    return not name.is_absolute() and name.is_relative_to(base) and not is_hidden(name.relative_to(base))


def _version(store: Any, info: Any) -> list[Any]:
    """An object's size, time and ETag. The time alone would not do, since it is in whole seconds."""
    with store.open_input_file(info.path) as file:
        tags = [value.decode() for name, value in file.metadata().items() if name.lower() == "etag"]
    return [info.size, info.mtime_ns, *tags]


def _check_no_log_above(store: Any, prefix: str, url: Url, key: str) -> None:
    """Refuse a part of a Delta Lake or Hudi table whose log lies above the URL, where the listing did not look."""
    from pyarrow.fs import FileType

    for folder in PurePosixPath(url.key).parents:
        for name in LOGS:
            with suppress(OSError):  # the right to list may end below it
                if store.get_file_info(prefix + str(folder / name)).type == FileType.Directory:
                    raise has_log(replace(url, key=str(folder), options=""), name, key)


def _held(url: Url) -> Versions:
    """The versions of the objects in the cache. That of an incomplete copy is empty."""
    try:
        versions = json.loads((_folder(url) / _VERSIONS).read_bytes())
    except (OSError, ValueError):
        return {}
    sizes = {name: place.stat().st_size if (place := _place(url, name)).is_file() else None for name in versions}
    return {name: version if sizes[name] == version[0] else [] for name, version in versions.items()}


def _update(store: Any, prefix: str, url: Url, versions: Versions, pool: ThreadPoolExecutor) -> None:
    from pyarrow.fs import LocalFileSystem, copy_files

    held = {name: version for name, version in _held(url).items() if version == versions.get(name)}
    kept = {_place(url, name) for name in held}
    for path in sorted(_place(url, "").rglob("*"), reverse=True):
        if path not in kept and not (path.is_dir() and any(path.iterdir())):
            remove(path)
    if due := sorted(versions.keys() - held.keys()):
        size = sum(versions[name][0] for name in due)
        log.info("Downloading %s file(s), %s MB, of %s", f"{len(due):,}", f"{size / 1e6:,.1f}", url.address)

    def fetch(name: str) -> None:
        with atomically(_place(url, name)) as draft, replace(url, key=name).trying("download"):
            copy_files(prefix + name, str(draft), store, LocalFileSystem(), chunk_size=CHUNK)
        held[name] = versions[name]

    try:
        list(pool.map(fetch, due))
    finally:  # what has arrived is not fetched again
        with atomically(_folder(url) / _VERSIONS) as draft:
            draft.write_text(json.dumps(dict(held)), encoding="utf-8")
