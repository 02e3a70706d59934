"""A rank's share of its host: a device, some cores, and an allocator that keeps its pages."""

import ctypes
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numba
import torch

from distgnn.environment import path_kept, playing, role
from distgnn.errors import UserError

log = logging.getLogger(__name__)
Device = Literal["auto", "cpu", "cuda"]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def local_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def choose_device(wanted: Device, ranks: int) -> torch.device:
    """This rank's device, on a host with `ranks` ranks: a GPU each where there are GPUs."""
    if wanted == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count()
    if wanted == "auto" and gpus == 0:
        if torch.version.cuda is None and local_rank() == 0 and _host_has_gpus():
            log.warning("This host has GPUs, but torch %s is built for the CPU alone.", torch.__version__)
        return torch.device("cpu")
    if gpus < ranks:
        raise UserError(
            f"{ranks} rank(s) on this host need a GPU each, and torch {torch.__version__} sees {gpus}. "
            "Lower launch.nproc, or set launch.device=cpu."
        )
    return torch.device("cuda", local_rank())


def _host_has_gpus() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def share_of_cores() -> int:
    return max(1, cores() // local_size())


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]


def configure_process(device: torch.device, threads: int | None) -> None:
    """Set this process up for steps. The thread count overrides OMP_NUM_THREADS, which torchrun sets to 1."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    use_threads(threads or share_of_cores())
    if sys.platform == "linux" and role.get() != "guest":  # it cannot be undone
        # glibc otherwise returns each large tensor to the kernel, and every step faults all its pages in again.
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**30)


@contextmanager
def guest(threads: int | None = None) -> Iterator[None]:
    """Around a library call: the caller's allocator is left alone, and its thread counts, GPU and sys.path put back."""
    counts = torch.get_num_threads(), numba.get_num_threads()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    with playing("guest"), path_kept():
        try:
            if threads:
                use_threads(threads)
            yield
        finally:
            if role.get() == "guest" and counts != (torch.get_num_threads(), numba.get_num_threads()):
                numba.set_num_threads(counts[1])
                torch.set_num_threads(counts[0])
            if gpu is not None:
                torch.cuda.set_device(gpu)
