"""The one place where a backend is chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

import torch
from torch import Tensor

from distgnn.ops.backends.cpu.backend import CpuBackend
from distgnn.ops.backends.torch.backend import Backend
from distgnn.ops.operands import check_choice

BackendName = Literal["auto", "torch", "triton"]
REFERENCE, _CPU = Backend(), CpuBackend()
_chosen: BackendName = "auto"


def backend_for(where: Tensor | torch.device) -> Backend:
    """The backend for tensors on a device."""
    device = where if isinstance(where, torch.device) else where.device
    return _CPU if device.type == "cpu" and _chosen != "torch" else REFERENCE


@contextmanager
def use_backend(name: BackendName) -> Iterator[None]:
    """Within a `with` block, choose the backend of all operators and samplers in this process."""
    global _chosen
    check_choice("The backend", name, get_args(BackendName))
    before, _chosen = _chosen, name
    try:
        yield
    finally:
        _chosen = before
