"""What the cache holds, and its pruning."""

import fcntl
import json
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from distgnn.data.source import require
from distgnn.files import remove
from distgnn.graph.store import cache_root, derived_folder

_DAY = 86_400


@dataclass(frozen=True)
class Entry:
    """A graph with what was derived from it, a staged table or a downloaded data set. `size` is in bytes."""

    kind: Literal["graph", "staged", "download"]
    key: str
    path: Path
    size: int
    last_used: float  # seconds since 1970
    in_use: bool
    description: str


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def _claim(path: Path, stack: ExitStack) -> bool:
    """Lock a file until `stack` closes. False if another holds it, as each open Graph holds its manifest."""
    try:
        fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


def _graph(folder: Path) -> Entry:
    try:
        manifest = json.loads((folder / "graph.json").read_text(encoding="utf-8"))
        nodes = manifest["schema"]["node_types"][-1]["stop"]
        files = "".join(f" {Path(path).name}" for path in list(manifest["inputs"])[:3])
        description = f"{manifest['report']['source'].lower()}{files}, {nodes:,} nodes"
    except (FileNotFoundError, ValueError, KeyError):
        description = "unreadable"
    with ExitStack() as stack:
        in_use = not _claim(folder / "graph.json", stack)
    size = _size(folder) + _size(derived_folder(folder.name))
    return Entry("graph", folder.name, folder, size, folder.stat().st_mtime, in_use, description)


def entries() -> list[Entry]:
    """The most recently used first."""
    found = []
    for folder in cache_root().glob("graphs/[!.]*"):
        with suppress(FileNotFoundError):  # pruned meanwhile
            found.append(_graph(folder))
    others: dict[str, Literal["staged", "download"]] = {"staged": "staged", "downloads": "download"}
    for name, kind in others.items():
        for path in cache_root().glob(f"{name}/[!.]*"):
            with suppress(FileNotFoundError):
                found.append(Entry(kind, path.stem, path, _size(path), path.stat().st_mtime, False, path.name))
    return sorted(found, key=lambda entry: -entry.last_used)


def _delete(entry: Entry) -> bool:
    if entry.kind != "graph":
        remove(entry.path)
        return True
    with ExitStack() as stack:
        if not _claim(entry.path / "graph.json", stack):
            return False
        hidden = entry.path.with_name(f".{entry.key}.pruned")  # so that nobody finds half a graph
        remove(hidden)
        with suppress(FileNotFoundError):
            entry.path.rename(hidden)
        remove(derived_folder(entry.key))
        remove(hidden)
    return True


def _sweep() -> None:
    """What killed processes left, and what was derived from graphs that are gone."""
    root = cache_root()
    for draft in [*root.glob("graphs/.*.partial"), *root.glob("graphs/.*.pruned")]:
        with ExitStack() as stack:
            if _claim(draft.with_suffix(".lock"), stack):
                remove(draft)
    for folder in root.glob("derived/*"):
        if not (root / "graphs" / folder.name).exists():
            remove(folder)
    for pattern, days in (("scratch/*", 1), ("notes/*", 90)):
        for path in root.glob(pattern):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - days * _DAY:
                    remove(path)


def prune(older_than_days: float | None = None, max_gb: float | None = None) -> list[Entry]:
    """Remove what was last used longer ago, and then the least recently used until the rest fits. Returns those.

    A graph that any process has open is spared.
    """
    require((older_than_days or 0) >= 0 and (max_gb or 0) >= 0, "The age and size to prune to must be 0 or more.")
    _sweep()
    found, removed = entries(), []
    size = sum(entry.size for entry in found)
    for entry in reversed(found):
        old = older_than_days is not None and entry.last_used <= time.time() - older_than_days * _DAY
        if (old or (max_gb is not None and size > max_gb * 1e9)) and _delete(entry):
            removed.append(entry)
            size -= entry.size
    return removed
