"""Setting up a rank's process: its device, its threads and the memory allocator."""

import ctypes
import gc
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numba
import torch

from distgnn.system.environment import entered_as, path_kept, role
from distgnn.system.errors import RunError, UserError
from distgnn.system.resources import cores
from distgnn.system.signals import before_numba

log = logging.getLogger(__name__)
Device = Literal["auto", "cpu", "cuda"]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OUT_OF_MEMORY = re.compile(r"cuda.*out of memory|CUBLAS_STATUS_ALLOC_FAILED", re.IGNORECASE)


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def local_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def choose_device(wanted: Device, ranks: int) -> torch.device:
    """This rank's device, on a host with `ranks` ranks: a GPU each where there are GPUs."""
    if wanted == "cpu":
        return torch.device("cpu")
    gpus = usable_gpus()
    if wanted == "auto" and gpus == 0:
        if local_rank() == 0 and (reason := _why_gpus_idle()):
            log.warning("This host has GPUs, but %s.", reason)
        return torch.device("cpu")
    if gpus == 0 and (reason := _why_gpus_idle()):
        raise UserError(f"This host has GPUs, but {reason}. Install a torch that suits them, or set launch.device=cpu.")
    if gpus < ranks:
        raise UserError(
            f"{ranks} rank(s) on this host need a GPU each, and torch {torch.__version__} sees {gpus}. "
            "Lower launch.nproc, or set launch.device=cpu."
        )
    return torch.device("cuda", local_rank())


def usable_gpus() -> int:
    """The number of GPUs that work. `device_count` also counts those whose driver is too old for this torch."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _why_gpus_idle() -> str | None:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built for the CPU alone" if _host_has_gpus() else None
    if torch.cuda.device_count():
        return f"torch {torch.__version__} cannot use them: their driver may be too old for CUDA {torch.version.cuda}"
    return None


def _host_has_gpus() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


def free_memory(device: torch.device) -> float:
    """Bytes that tensors can still take on a GPU, torch's cache of freed blocks included. The host has no limit."""
    if device.type != "cuda":
        return float("inf")
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Running out of GPU memory becomes a RunError with torch's figures and the advice."""
    try:
        yield
    except RuntimeError as error:
        # Allocations by the driver, cuBLAS and Triton do not raise torch's class.
        if not isinstance(error, torch.OutOfMemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        figures = ". ".join(str(error).partition("\n")[0].split(". ")[:3]).rstrip(". ")
        raise RunError(f"{figures}.\n{advice}") from error


def share_of_cores() -> int:
    return max(1, cores() // local_size())


def thread_counts() -> tuple[int, int]:
    """Of torch and of numba. This undoes what numba's first call does to the count of the OpenMP that both use."""
    counts = torch.get_num_threads(), numba.get_num_threads()
    if torch.get_num_threads() != counts[0]:
        torch.set_num_threads(counts[0])
    return counts


def use_threads(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(count)  # last, for the reason that `thread_counts` gives


def configure_process(device: torch.device, threads: int | None) -> None:
    """Set this process up for steps. The thread count overrides OMP_NUM_THREADS, which torchrun sets to 1."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    use_threads(threads or share_of_cores())
    if sys.platform == "linux" and role.get() != "library":  # it cannot be undone
        # glibc otherwise returns each large tensor to the kernel, and every step faults all its pages in again.
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**30)


def release_memory() -> None:
    """Return to the system the freed memory that `configure_process` told the allocator to keep."""
    if role.get() != "library":
        gc.collect()
        if sys.platform == "linux":
            ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def library_call(threads: int | None = None) -> Iterator[None]:
    """Leave the caller's allocator alone, and afterwards restore its thread counts, current GPU and sys.path."""
    before_numba()
    counts = thread_counts()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    with entered_as("library"), path_kept():
        try:
            if threads:
                use_threads(threads)
            yield
        finally:
            if role.get() == "library" and counts != thread_counts():
                numba.set_num_threads(counts[1])
                torch.set_num_threads(counts[0])
            if gpu is not None:
                torch.cuda.set_device(gpu)
