"""The memory budget of `prepare`, and arrays that go to disk once it is spent.

An array on disk is a shared mapping of a file, so the system keeps as much of it in memory as it can spare, and the
code that works on it does not know the difference. That code must only avoid temporaries as long as the array: see
`chunked` and `sorting`.
"""

import errno
import logging
import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from distgnn.graph.store import cache_root
from distgnn.system.errors import RunError
from distgnn.system.resources import cores

log = logging.getLogger(__name__)
DEFAULT_GB = 4
_SMALL = 2**20  # bytes: such an array costs less than its mapping would
_THREAD_BYTES = 2**27  # what a thread needs for its buffers
_MOST_THREADS = 8
Shape = int | tuple[int, ...]


@dataclass
class Budget:
    """`total` is the budget in bytes, and `resident` the bytes of the arrays that are in memory now.

    Arrays get three quarters of the budget. The rest is for the one query or sort that runs at a time.
    """

    total: int
    resident: int = 0

    @property
    def for_arrays(self) -> int:
        return self.total - self.for_work

    @property
    def for_work(self) -> int:
        return self.total // 4

    @cached_property
    def threads(self) -> int:
        return min(cores(), _MOST_THREADS, max(self.for_work // _THREAD_BYTES, 2))

    def holds(self, size: int) -> bool:
        """Whether an array of `size` bytes stays in memory.

        No one array gets the whole share. That leaves room for the arrays with a value per node, which are read at
        random and would be slow on disk.
        """
        return size < _SMALL or size <= min(self.for_arrays * 3 // 4, self.for_arrays - self.resident)

    def release(self, size: int) -> None:
        self.resident -= size


_budget: ContextVar[Budget] = ContextVar("budget")


def budget() -> Budget:
    return _budget.get(None) or Budget(DEFAULT_GB * 2**30)


@contextmanager
def limited_to(gigabytes: float) -> Iterator[None]:
    token = _budget.set(Budget(int(gigabytes * 2**30)))
    try:
        yield
    finally:
        _budget.reset(token)


def scratch_folder() -> Path:
    try:
        (folder := cache_root() / "scratch").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"Could not write {cache_root()}: {error.strerror}. Set DISTGNN_CACHE.") from error
    return folder


def _lack_of_disk(size: int, clause: str) -> str | None:
    free = shutil.disk_usage(scratch_folder()).free
    if size <= free:
        return None
    return (
        f"Preparing the graph needs at least {size / 2**30:,.1f} GB more in {cache_root()} {clause}, and "
        f"{free / 2**30:,.1f} GB are free. Make room (`distgnn cache` lists what is there), or point DISTGNN_CACHE to "
        "a larger disk."
    )


def require_disk(size: int, purpose: str) -> None:
    """Stop now, and not after an hour, if the cache's disk has less than `size` bytes free."""
    if message := _lack_of_disk(size, f"for {purpose}"):
        raise RunError(message)


def warn_of_disk(size: int, condition: str) -> None:
    if message := _lack_of_disk(size, condition):
        log.warning("%s", message)


def write_header(file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> None:
    """Write the header of an .npy file."""
    np.lib.format.write_array_header_1_0(file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})


def zeros(shape: Shape, dtype: Any, home: Path | None = None) -> np.ndarray:
    """An array in memory while the budget lasts, and else on disk: in the .npy file `home`, or a temporary file."""
    shape = tuple(map(int, shape)) if isinstance(shape, tuple) else (int(shape),)
    size, current = math.prod(shape) * np.dtype(dtype).itemsize, budget()
    if not size or current.holds(size):
        array = np.zeros(shape, dtype)
        current.resident += size
        weakref.finalize(array, current.release, size)
        return array
    require_disk(size, "an array that data.memory_gb has no room for")
    with home.open("w+b") if home else tempfile.TemporaryFile(dir=scratch_folder()) as file:
        if home:
            write_header(file, shape, dtype)
        start = file.tell()
        file.truncate(start + size)
        _reserve(file, start + size)
        mapping = mmap.mmap(file.fileno(), 0)
    if home:
        with suppress(AttributeError, OSError):  # the page cache keeps the large pages, and training reads them faster
            mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, mapping, start)


def is_on_disk(array: np.ndarray) -> bool:
    return isinstance(array.base, mmap.mmap) or (isinstance(array.base, np.ndarray) and is_on_disk(array.base))


def _reserve(file: IO[bytes], size: int) -> None:
    """Allocate the file's blocks now, where the system can. Otherwise a full disk is a bus error later."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise


def full(shape: Shape, value: Any, dtype: Any) -> np.ndarray:
    array = zeros(shape, dtype)
    array.fill(value)
    return array


class GrowingArray:
    """An array that rows are appended to. `capacity` is how many are expected; beyond it the storage doubles."""

    def __init__(self, dtype: Any, capacity: int = 0, row_shape: tuple[int, ...] = ()) -> None:
        self._storage, self._length = zeros((capacity, *row_shape), dtype), 0

    def __len__(self) -> int:
        return self._length

    @property
    def array(self) -> np.ndarray:
        return self._storage[: self._length]

    def extend(self, count: int) -> np.ndarray:
        """Add `count` rows of zeros, and return them."""
        start, stop = self._length, self._length + count
        if stop > len(self._storage):
            larger = zeros((max(stop, 2 * len(self._storage)), *self._storage.shape[1:]), self._storage.dtype)
            larger[:start] = self.array
            self._storage = larger
        self._length = stop
        return self._storage[start:stop]

    def append(self, rows: np.ndarray) -> None:
        self.extend(len(rows))[:] = rows
