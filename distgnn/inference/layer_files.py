"""The export's layer outputs as files. Ranks share the work through them, and an interrupted export resumes from them.

A layer is `<name>.float32`, its rows in node order. `<name>.json` is written after it, with its shape, a checksum and
the key of the model and graph. Nothing is fsynced: a layer that a crash has damaged fails its checksum.
"""

import json
import logging
import mmap
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.ops.rowwise import shared_tensor
from distgnn.system.errors import RunError
from distgnn.system.files import remove

log = logging.getLogger(__name__)
FORMAT = 1
T = TypeVar("T")
_LINE_SECONDS = 30


class LayerFiles:
    """A folder that the ranks of `world` share. Making this and every method are collective.

    `key` is a digest of everything that the layers depend on. Files with another key are deleted.
    """

    def __init__(self, folder: Path, key: str, world: World) -> None:
        self._folder, self._stamp, self.world = folder, {"format": FORMAT, "key": key}, world
        self._manifests: dict[str, dict[str, Any]] = self._on_rank_0(self._open)
        self._checked: set[str] = set()

    def _open(self) -> dict[str, dict[str, Any]]:
        self._folder.mkdir(parents=True, exist_ok=True)
        manifests = {}
        for path in self._folder.glob("*.json"):
            with suppress(ValueError, KeyError, TypeError, AttributeError, OSError):
                manifest = json.loads(path.read_bytes())
                size = self._path(path.stem).stat().st_size
                is_whole = size == 4 * manifest["rows"] * manifest["width"] and "sum" in manifest
                if is_whole and self._stamp.items() <= manifest.items():
                    manifests[path.stem] = manifest
        for path in self._folder.iterdir():
            if path.stem not in manifests:
                remove(path)
        return manifests

    def within(self, name: str) -> "LayerFiles":
        """Files for a further pass, in a subfolder. An export that resumes computes those again."""
        return LayerFiles(self._folder / name, str(self._stamp["key"]), self.world)

    def _path(self, name: str, suffix: str = "float32") -> Path:
        return self._folder / f"{name}.{suffix}"

    def is_finished(self, name: str) -> bool:
        """Whether the matrix was written to its end, and passes its checksum."""
        if name in self._manifests and name not in self._checked:
            share = self.world.share(self._manifests[name]["rows"])
            sums = self._together(lambda: _checksum(self._mapped(name)[share]))
            if sum(sums) % 2**64 == self._manifests[name]["sum"]:
                self._checked.add(name)
                self._say("The export continues with %s, which an earlier attempt finished.", name)
            else:
                self._say("%s is damaged, and is computed again.", self._path(name))
                self.discard(name)
        return name in self._manifests

    def matrix(self, name: str, chunks: Sequence[tuple[int, int]], compute: Callable[[int, int], Tensor]) -> Tensor:
        """The whole matrix, mapped read-only. Unless it is finished, the ranks take turns at computing its chunks."""
        if not self.is_finished(name):
            self._on_rank_0(self._path(name).touch)
            widths, sums = zip(*self._together(lambda: self._write(name, chunks, compute)), strict=True)
            manifest = self._stamp | {"rows": chunks[-1][1], "width": max(widths), "sum": sum(sums) % 2**64}
            self._on_rank_0(lambda: self._path(name, "json").write_text(json.dumps(manifest), encoding="utf-8"))
            self._manifests[name] = manifest
            self._checked.add(name)
        return shared_tensor(self._mapped(name))

    def _write(
        self, name: str, chunks: Sequence[tuple[int, int]], compute: Callable[[int, int], Tensor]
    ) -> tuple[int, int]:
        """The width and the checksum of this rank's rows."""
        width, total, shown = 0, 0, time.monotonic()
        # Opened for writing alone, so that an NFS client sends just these bytes and no stale rest of their pages.
        with open(os.open(self._path(name), os.O_WRONLY), "wb") as file:
            for start, stop in chunks[self.world.rank :: self.world.size]:
                rows = compute(start, stop).float().cpu().contiguous().numpy()
                width, total = rows.shape[1], total + _checksum(rows)
                file.seek(4 * width * start)
                file.write(rows.reshape(-1).data)
                if time.monotonic() - shown > _LINE_SECONDS:
                    shown = time.monotonic()
                    self._say("Exporting: %s, %s of the nodes", name, f"{stop / chunks[-1][1]:.0%}")
        return width, total

    def _mapped(self, name: str) -> np.ndarray:
        manifest = self._manifests[name]
        with self._path(name).open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray((manifest["rows"], manifest["width"]), np.float32, memory)

    def discard(self, *names: str) -> None:
        def delete() -> None:
            for name, suffix in product(names, ("json", "float32")):
                remove(self._path(name, suffix))

        self._manifests = {name: manifest for name, manifest in self._manifests.items() if name not in names}
        self._on_rank_0(delete)

    def _say(self, message: str, *values: object) -> None:
        if self.world.rank == 0:
            log.info(message, *values)

    def _on_rank_0(self, action: Callable[[], Any]) -> Any:
        return self._together(action if self.world.rank == 0 else lambda: None)[0]

    def _together(self, action: Callable[[], T]) -> list[T]:
        advice = "The model is saved; make room, and the same command continues at the export's last finished layer."
        return writing_together(self.world, action, self._folder, advice)


def writing_together(world: World, action: Callable[[], T], path: Path, advice: str) -> list[T]:
    """Run `action` on every rank. If one cannot write, all raise the same error, which names `path`."""

    def attempt() -> T:
        try:
            return action()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise RunError(f"Could not write {path}: {reason}. {advice}") from error

    return world.together(attempt)


def _checksum(rows: np.ndarray) -> int:
    """A sum of the values' bits, which is the same however the rows are divided among the ranks."""
    return int(rows.view(np.uint32).sum(dtype=np.uint64))
