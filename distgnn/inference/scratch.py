"""Room for matrices with a row per node: in memory while a budget lasts, and on disk after that."""

import os
import tempfile
import weakref
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from distgnn.errors import RunError
from distgnn.graph.store import cache_root
from distgnn.models.features import room_on


class Scratch:
    """Matrices get half of the budget, and the chunk in hand the rest. Files are nameless, so none is left."""

    def __init__(self, gigabytes: float, device: torch.device) -> None:
        self.budget, self._device = int(gigabytes * 2**30), device
        self._used = 0

    def matrix(self, rows: int, width: int) -> Tensor:
        size = 4 * rows * width
        if self._device.type != "cpu" and size < room_on(self._device):
            return torch.empty(rows, width, device=self._device)
        if size and self._used + size > self.budget // 2:
            return torch.from_numpy(_on_disk(cache_root(), rows, width))
        array = np.empty((rows, width), np.float32)
        self._used += size
        weakref.finalize(array, self._release, size)
        return torch.from_numpy(array)

    def _release(self, size: int) -> None:
        self._used -= size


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
