"""A torch profiler trace of a few steps."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch

from distgnn.system.files import atomically

T = TypeVar("T")
_SKIPPED, _TRACED = 2, 5


def traced(steps: Iterator[T], path: Path) -> Iterator[T]:
    """Yield the same steps, and write a trace of a few to `path`. The first load kernels, and are left out."""
    yield from islice(steps, _SKIPPED)
    with torch.profiler.profile(record_shapes=True) as profile:
        yield from islice(steps, _TRACED)
    with atomically(path) as draft:
        profile.export_chrome_trace(str(draft))
    yield from steps
