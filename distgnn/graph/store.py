"""The cache of prepared graphs and of what is derived from them. An entry is written once and appears by rename."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from distgnn.files import atomically
from distgnn.graph.graph import Graph, mapped


def cache_root() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("DISTGNN_CACHE") or user_cache_path("distgnn")).absolute()


def graph_folder(key: str) -> Path:
    return cache_root() / "graphs" / key


def derived_folder(key: str) -> Path:
    return cache_root() / "derived" / key


def digest(description: object) -> str:
    """A key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:24]


def publish(folder: Path, write: Callable[[Path], None]) -> Path:
    """Have one process `write` into an empty folder that then becomes `folder`. The others wait on a file lock."""
    if not folder.exists():
        from filelock import FileLock

        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not folder.exists():
                with atomically(folder) as draft:
                    draft.mkdir()
                    write(draft)
    return folder


def derived(
    graph: Graph, name: str, options: dict[str, object], compute: Callable[[], dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Arrays that depend on the graph and `options` alone, computed once and then mapped.

    `options` includes a "format" number, to be raised whenever `compute` changes its result.
    """

    def write(folder: Path) -> None:
        for part, array in compute().items():
            np.save(folder / f"{part}.npy", array)

    folder = publish(derived_folder(graph.key) / f"{name}-{digest(options)}", write)
    return {file.stem: mapped(file) for file in folder.glob("*.npy")}
