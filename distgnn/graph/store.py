"""The cache of prepared graphs and of what is derived from them. An entry is written once and appears by rename."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from distgnn.graph.graph import StoredGraph, mapped
from distgnn.system.damage import SIZES, Damaged, check_sizes, fact_about, write_sizes
from distgnn.system.errors import RunError
from distgnn.system.files import atomically, remove_atomically
from distgnn.system.locks import locked
from distgnn.system.urls import require_local

log = logging.getLogger(__name__)
T = TypeVar("T")
_LEASE_SECONDS = 600  # long, since a library that holds the GIL, such as METIS, keeps a lease from being renewed


def cache_root() -> Path:
    from platformdirs import user_cache_path

    given = os.environ.get("DISTGNN_CACHE") or user_cache_path("distgnn")
    require_local(given, "DISTGNN_CACHE")
    return Path(given).absolute()


def graph_folder(key: str) -> Path:
    return cache_root() / "graphs" / key


def derived_folder(key: str) -> Path:
    return cache_root() / "derived" / key


def digest(description: object) -> str:
    """A key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def writing(folder: Path, wait: float | None = None) -> Iterator[None]:
    """Be the one process that writes an entry."""
    with ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder.with_name(f".{folder.name}.lock"), wait, _LEASE_SECONDS))
        except OSError as error:
            advice = " Set DISTGNN_CACHE to another folder." if folder.is_relative_to(cache_root()) else ""
            raise RunError(f"Could not write {folder}: {error.strerror}.{advice}") from error
        yield


def publish(folder: Path, write: Callable[[Path], None], read: Callable[[Path], T]) -> T:
    """`read(folder)`. If that finds it missing or Damaged, one process has it written first, and the others wait.

    `write` gets an empty folder, which then becomes `folder`.
    """
    with suppress(Damaged):
        return read(folder)
    with writing(folder):
        try:
            return read(folder)
        except Damaged as damage:
            if folder.exists():
                log.warning("%s Rebuilding %s.", damage.fact, folder.name)
        with atomically(folder) as draft:
            draft.mkdir()
            write(draft)
            write_sizes(draft)
            remove_atomically(folder)
        return read(folder)


def whole(folder: Path) -> Path:
    """Return the cache entry's folder, after checking its file sizes."""
    if not check_sizes(folder):
        raise Damaged(fact_about(folder / SIZES))
    return folder


def derived(
    graph: StoredGraph, name: str, options: dict[str, object], compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Arrays that depend on the graph and `options` alone, computed once and then mapped.

    `options` includes a "format" number, to be raised whenever `compute` changes its result.
    """

    def write(folder: Path) -> None:
        for part, array in compute().items():
            np.save(folder / f"{part}.npy", array)

    def read(folder: Path) -> dict[str, np.ndarray]:
        return {file.stem: mapped(file) for file in whole(folder).glob("*.npy")}

    return publish(derived_folder(graph.key) / f"{name}-{digest(options)}", write, read)
