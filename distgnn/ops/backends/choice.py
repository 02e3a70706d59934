"""Choosing the backend for a device."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, get_args

import torch
from torch import Tensor

from distgnn.graph.tracing import is_tracing
from distgnn.ops.backends.check import differences
from distgnn.ops.backends.cpu.backend import CpuBackend
from distgnn.ops.backends.torch.backend import Backend
from distgnn.ops.backends.traced import TracedBackend
from distgnn.ops.operands import check_choice
from distgnn.system.errors import RunError

log = logging.getLogger(__name__)
BackendName = Literal["auto", "torch", "triton"]
TRITON_DEVICES = {"cuda"}
_REFERENCE: Backend = Backend()
_CPU: Backend = CpuBackend()
_chosen: BackendName = "auto"
_open_blocks: dict[object, BackendName] = {}  # of `use_backend`, which threads may leave in any order
_choosing = threading.Lock()
_checked: dict[torch.device, Backend | str] = {}  # Triton's backend, or why it cannot be used
_checking = threading.RLock()


def backend_for(where: Tensor | torch.device) -> Backend:
    """The backend for tensors on a device."""
    if is_tracing():
        return _TRACED
    device = where if isinstance(where, torch.device) else where.device
    if _chosen == "torch":
        return _REFERENCE
    if device.type not in TRITON_DEVICES:
        return _CPU if device.type == "cpu" else _REFERENCE
    if device not in _checked:
        _check_triton(device)
    if isinstance(found := _checked[device], Backend):
        return found
    if _chosen == "triton":
        raise _refusal(device, found)
    return _REFERENCE


_TRACED = TracedBackend(backend_for)


@contextmanager
def use_backend(name: BackendName) -> Iterator[None]:
    """Within a `with` block, choose the backend of the operators and the neighbor sampler, for the whole process.

    "auto" is numba on the CPU, and on CUDA Triton or, where that does not work, torch. "triton" raises RunError in that
    case. "torch" is torch's own operations on every device.
    """
    global _chosen
    check_choice("The backend", name, get_args(BackendName))
    block = object()
    with _choosing:
        _chosen = _open_blocks[block] = name
    try:
        yield
    finally:
        with _choosing:
            del _open_blocks[block]
            _chosen = next(reversed(_open_blocks.values()), "auto")


def has_given_up_triton() -> bool:
    """Whether Triton has failed on a device. This process does not try it there again."""
    return any(isinstance(found, str) for found in _checked.values())


def _check_triton(device: torch.device) -> None:
    with _checking:
        if device in _checked:
            return
        try:
            from distgnn.ops.backends.triton.backend import TritonBackend

            if wrong := differences(TritonBackend(_raise), device):
                raise RuntimeError(f"its results differ from torch's in: {', '.join(wrong)}")
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a missing Triton, C compiler or driver library each raise their own
            _give_up(device, error)
        else:
            _checked[device] = TritonBackend(partial(_give_up, device))


def _raise(error: Exception) -> None:
    raise error


def _give_up(device: torch.device, error: Exception) -> None:
    warned, reason = isinstance(_checked.get(device), str), " ".join(str(error).split())[:400]
    _checked[device] = reason
    if _chosen == "triton":
        raise _refusal(device, reason) from error
    if not warned:
        log.warning(
            "Triton cannot be used on %s (%s). torch's slower operations take over; launch.backend=torch chooses them "
            "without this warning.",
            device,
            reason,
        )


def _refusal(device: torch.device, reason: str) -> RunError:
    return RunError(f"Triton cannot be used on {device} ({reason}). Set launch.backend to auto or torch.")
