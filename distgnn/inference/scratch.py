"""Storage for matrices with a row per node: in memory while a budget lasts, and on disk after that."""

import mmap
import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.store import cache_root
from distgnn.loader.features import room_on
from distgnn.system.errors import RunError


class Scratch:
    """Matrices may fill half of the budget; the rest is for the current chunk. Files are unlinked, so none is left."""

    def __init__(self, gigabytes: float, device: torch.device) -> None:
        self.budget, self._device = int(min(gigabytes, 2**30) * 2**30), device
        self._used = 0
        self._idle: list[mmap.mmap] = []  # reused for matrices of the same size, since new pages are slow to get

    def matrix(self, rows: int, width: int) -> Tensor:
        size = 4 * rows * width
        if not size or (self._device.type != "cpu" and size < room_on(self._device)):
            return torch.empty(rows, width, device=self._device)
        if self._used + size > self.budget // 2:
            return torch.from_numpy(_on_disk(cache_root(), rows, width))
        self._idle = [memory for memory in self._idle if len(memory) == size]
        memory = self._idle.pop() if self._idle else _in_memory(size)
        array = np.ndarray((rows, width), np.float32, memory)
        self._used += size
        weakref.finalize(array, self._release, memory)
        return torch.from_numpy(array)

    def near(self, mapped: Tensor) -> Tensor:
        """Copy a memory-mapped matrix to the GPU, if there is one and it has room."""
        return mapped.to(self._device) if mapped.nbytes < room_on(self._device) else mapped

    def _release(self, memory: mmap.mmap) -> None:
        self._used -= len(memory)
        self._idle.append(memory)


def _in_memory(size: int) -> mmap.mmap:
    """Mapped directly, because malloc keeps freed memory and may be unable to reuse it for the next matrix."""
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # where the system has large pages, scattered rows are read faster
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _on_disk(folder: Path, rows: int, width: int) -> np.ndarray:
    size = 4 * rows * width
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):  # or a full disk would be a bus error later
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, np.float32, "w+", shape=(rows, width))
    except OSError as error:
        raise RunError(
            f"Could not put {size / 2**30:.1f} GB of layer outputs in {folder}: {error.strerror}. "
            "Make room, point DISTGNN_CACHE elsewhere, or raise eval.memory_gb."
        ) from error
