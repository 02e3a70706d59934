"""`distgnn cache`: listing and pruning the cache."""

import json
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from distgnn.data.source import require
from distgnn.data.sources.staging import spare_mark, staged_folder
from distgnn.graph.store import cache_root, derived_folder, writing
from distgnn.system.damage import Damaged, check_sizes, reading
from distgnn.system.errors import RunError, UserError
from distgnn.system.files import remove
from distgnn.system.locks import Busy, unshared

log = logging.getLogger(__name__)
_DAY = 86_400
Kind = Literal["graph", "staged", "run input", "download"]


@dataclass(frozen=True)
class Entry:
    """A graph with what was derived from it, a download, or data saved from memory. `size` is in bytes.

    Data from memory is a "run input" once a run has trained on it, and "staged" before.
    """

    kind: Kind
    key: str
    path: Path
    size: int
    last_used: float  # seconds since 1970
    in_use: bool
    description: str


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def _description(folder: Path) -> str:
    try:
        with reading(folder / "graph.json"):
            manifest = json.loads((folder / "graph.json").read_text(encoding="utf-8"))
            nodes = manifest["schema"]["node_types"][-1]["stop"]
            files = "".join(f" {Path(path).name}" for path in list(manifest["inputs"])[:3])
            check_sizes(folder)
            return f"{manifest['report']['source'].lower()}{files}, {nodes:,} nodes"
    except UserError as error:
        return "damaged" if isinstance(error, Damaged) else "unreadable"


def _graph(folder: Path) -> Entry:
    with unshared(folder / "graph.json") as free:  # each open Graph marks its manifest
        in_use = free is False
    size = _size(folder) + _size(derived_folder(folder.name))
    return Entry("graph", folder.name, folder, size, folder.stat().st_mtime, in_use, _description(folder))


def entries() -> list[Entry]:
    """All entries of the cache, the most recently used first."""
    found = []
    for folder in cache_root().glob("graphs/[!.]*"):
        with suppress(FileNotFoundError):  # pruned meanwhile
            found.append(_graph(folder))
    others: dict[Path, Kind] = dict.fromkeys(cache_root().glob("downloads/[!.]*"), "download")
    for path in staged_folder().glob("[!.]*"):
        others[path] = "staged" if spare_mark(path).exists() else "run input"
    for path, kind in others.items():
        with suppress(FileNotFoundError):
            found.append(Entry(kind, path.stem, path, _size(path), path.stat().st_mtime, False, path.name))
    return sorted(found, key=lambda entry: -entry.last_used)


def _delete(entry: Entry) -> bool:
    if entry.kind == "staged":
        try:
            spare_mark(entry.path).unlink()
        except FileNotFoundError:  # a run has begun on it meanwhile
            return False
    if entry.kind != "graph":
        remove(entry.path)
        return True
    with unshared(entry.path / "graph.json") as free:
        if free is False:
            return False
        hidden = entry.path.with_name(f".{entry.key}.pruned")  # so that nobody finds half a graph
        remove(hidden)
        try:
            entry.path.rename(hidden)
        except OSError as error:
            if entry.path.exists():
                log.warning("Could not remove %s: %s.", entry.path, error.strerror)
            return False
        if free is None:
            log.warning("Without file locks, nothing shows whether a job has %s open. It is removed.", entry.path)
        remove(derived_folder(entry.key))
        remove(hidden)
    return True


def _sweep() -> None:
    """Remove what killed processes left behind, and what was derived from graphs that are gone."""
    root = cache_root()
    for draft in [*root.glob("graphs/.*.partial"), *root.glob("graphs/.*.pruned")]:
        with suppress(Busy, RunError), writing(draft.with_name(draft.stem[1:]), wait=0):
            remove(draft)
    for folder in root.glob("derived/*"):
        if not (root / "graphs" / folder.name).exists():
            remove(folder)
    for pattern, days in (("scratch/*", 1), ("notes/*", 90)):
        for path in root.glob(pattern):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - days * _DAY:
                    remove(path)


def prune(older_than_days: float | None = None, max_gb: float | None = None, run_inputs: bool = False) -> list[Entry]:
    """Remove entries unused for that many days, then the least recently used until the rest fits. Returns those.

    A graph that any process has open is spared, where the file system has locks. So is a run's input from memory,
    which may have no other copy, unless `run_inputs` is set.
    """
    require((older_than_days or 0) >= 0 and (max_gb or 0) >= 0, "The age and size to prune to must be 0 or more.")
    _sweep()
    found, removed = entries(), []
    size = sum(entry.size for entry in found)
    for entry in reversed([entry for entry in found if run_inputs or entry.kind != "run input"]):
        old = older_than_days is not None and entry.last_used <= time.time() - older_than_days * _DAY
        if (old or (max_gb is not None and size > max_gb * 1e9)) and _delete(entry):
            removed.append(entry)
            size -= entry.size
    return removed
