"""Refusing work that cannot fit the host's memory, before the kernel kills the process for it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from distgnn.system import resources
from distgnn.system.errors import RunError, UserError

PROCESS_BYTES = 10**8  # the least private memory of a process that has imported torch
_ALWAYS_FITS = 2**28  # bytes, less than importing torch takes
_TORCH_FAILURE = re.compile(r"DefaultCPUAllocator.*allocate (\d+) bytes")


def require_memory(needed: float, what: str, advice: str) -> None:
    """Refuse work whose `needed` bytes, a lower bound, exceed all memory and swap. Nothing that fits is refused."""
    if needed > _ALWAYS_FITS and needed > (limit := _capacity()):
        figures = f"at least {needed / 1e9:,.1f} GB of memory, and there are {limit / 1e9:,.1f} GB"
        raise UserError(f"{what} would need {figures}. {advice}")


def _capacity() -> int:
    import psutil

    return resources.total_memory() + psutil.swap_memory().total


@contextmanager
def explaining_host_memory() -> Iterator[None]:
    """An allocation that the host refuses becomes a RunError, for the sizes that no `require_memory` foresees."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if found := _TORCH_FAILURE.search(str(error)):
            reason = f"Unable to allocate {int(found[1]) / 1e9:,.1f} GB for a tensor"
        elif isinstance(error, MemoryError):
            reason = str(error).rstrip(".") or "An allocation failed"
        else:
            raise
        raise RunError(
            f"The host ran out of memory. {reason}. Lower the sizes that you set, such as train.batch_size, "
            "sampler.fanouts or model.hidden, or give the job more memory."
        ) from error
