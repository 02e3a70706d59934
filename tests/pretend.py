"""A pretend accelerator. Its tensors hold real values, so whole runs work on it, with gradients, DDP and Triton.

It refuses to mix its tensors with the host's, as CUDA does, fills new memory with rubbish, and records launches, waits,
bytes and sums whose order a GPU would not fix. Importing this module changes torch for good, so only a process of its
own may: see tests/training/pretend_runs.py.
"""

import os
import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

os.environ["TRITON_INTERPRET"] = "1"

from distgnn.ops.backends import choice
from distgnn.ops.backends.triton import launch
from tests.interpreter import run_counted


class _Module(_DummyBackendModule):
    """What `torch.get_device_module` gives."""

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


_setup_privateuseone_for_python_backend("pretend", _Module())
DEVICE, _HOST = torch.device("pretend", 0), torch.device("cpu")

_ALLOCATING = {"empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided"}
_FREE = {*_ALLOCATING, "_unsafe_view", "lift_fresh", "record_stream", "is_pinned", "is_same_size"}
_COPIES = {"copy_", "_to_copy"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_READ_BACK = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive"}
_READ_BACK |= {"bincount", "equal", "allclose", "isin"}
_GATHERING = {"index", "index_select", "gather", "_embedding_bag", "_embedding_bag_forward_only"}
_LIKE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero_", "fill_"}


@dataclass
class Record:
    """What the device was asked to do. A launch is a Triton kernel, a copy or an operation of torch's."""

    launches: Counter = field(default_factory=Counter)  # by name
    bytes: Counter = field(default_factory=Counter)  # read and written, by name
    waits: Counter = field(default_factory=Counter)  # of the host for the device, by source line
    unordered: Counter = field(default_factory=Counter)  # colliding float atomics and writes, by source line
    largest_copy: int = 0  # the most values that passed between the host and the device at once


_records = []


@contextmanager
def recording():
    _records.append(record := Record())
    try:
        yield record
    finally:
        _records.pop()


def _note(kind, name, amount=1):
    for record in _records:
        getattr(record, kind)[name] += amount


def _place():
    """The package's innermost line on the stack, and the gradient that is being computed."""
    frame, node = sys._getframe(), torch._C._current_autograd_node()
    while frame and not frame.f_globals.get("__name__", "").startswith("distgnn."):
        frame = frame.f_back
    line = f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}" if frame else "outside distgnn"
    return line if node is None else f"{line} in {node.name()}"


class Pretend(torch.Tensor):
    """A tensor on the device. `host` holds its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=DEVICE, **layout)
        tensor.host = host
        return tensor

    def __repr__(self):
        return f"Pretend({self.host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError(f"numpy() of a tensor on the device at {_place()}")

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, *args, **(kwargs or {}))


def _on_host(value):
    if isinstance(value, Pretend):
        return value.host
    return _HOST if isinstance(value, torch.device) else value


def _mapped(function, value):
    if isinstance(value, dict):
        return {key: _mapped(function, x) for key, x in value.items()}
    return type(value)([_mapped(function, x) for x in value]) if isinstance(value, list | tuple) else function(value)


def _tensors(value):
    found = []
    _mapped(lambda x: isinstance(x, torch.Tensor) and found.append(x), value)
    return found


def _dispatch(operation, *args, **kwargs):
    name, given = operation.overloadpacket.__name__, _tensors((args, kwargs))
    target = args[0].device if name == "copy_" else kwargs.get("device") or DEVICE
    indices = _tensors(args[1]) if name in _INDEXING else []  # CUDA takes these from the host, by a copy that waits
    strays = [x for x in given if x.dim() and not isinstance(x, Pretend) and not any(x is i for i in indices)]
    if strays and name not in _COPIES and not (kwargs.get("device") and name in _LIKE | _ALLOCATING):
        raise RuntimeError(f"{operation} mixes the device with the host at {_place()}")

    host_args, host_kwargs = _mapped(_on_host, (args, kwargs))
    result = operation(*host_args, **host_kwargs)
    made = _tensors(result)
    if name in _ALLOCATING and target != _HOST:
        result.fill_(torch.nan if result.is_floating_point() else 77)
    if _records and not operation.is_view and name not in _FREE and not (made and not any(x.numel() for x in made)):
        _note("launches", name)
        _note("bytes", name, _bytes_moved(operation, _tensors((host_args, host_kwargs)), made))
        if name in _COPIES and (source := args[name == "copy_"]).device.type != target.type:
            for record in _records:
                record.largest_copy = max(record.largest_copy, source.numel())
        if _waits(name, args, kwargs, target, indices):
            _note("waits", _place())
        if _is_unordered(name.rstrip("_"), host_args, host_kwargs):
            _note("unordered", f"{name} at {_place()}")

    if target == _HOST:
        return result
    changed = {id(x.host): x for x in given if isinstance(x, Pretend)} if not operation.is_view else {}

    def on_device(x):
        if not isinstance(x, torch.Tensor):
            return x
        if id(x) in changed and changed[id(x)].shape != x.shape:
            raise NotImplementedError(f"{operation} reshapes a tensor in place at {_place()}")
        return changed[id(x)] if id(x) in changed else Pretend(x)

    return _mapped(on_device, result)


def _waits(name, args, kwargs, target, indices):
    """Whether CUDA would make the host wait. A blocking copy does, in either direction."""
    if name in _COPIES:
        source = args[1] if name == "copy_" else args[0]
        blocking = not (kwargs.get("non_blocking") or (name == "copy_" and args[2:] == (True,)))
        return blocking and source.device.type != target.type
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in _READ_BACK or any(i.dtype == torch.bool or not isinstance(i, Pretend) for i in indices)


def _is_unordered(name, args, kwargs):
    """Whether the result on CUDA depends on the order of its threads."""

    def repeats(index):
        return len(index.unique()) < index.numel()

    if name in ("index_add", "index_reduce", "index_copy"):
        return (name == "index_copy" or args[0].is_floating_point()) and repeats(args[2])
    if name in ("scatter_add", "scatter_reduce") and args[0].is_floating_point() and args[4:5] not in _EXTREMES:
        hits = torch.zeros_like(args[0], dtype=torch.int64).scatter_add_(args[1], args[2], torch.ones_like(args[2]))
        return bool((hits > 1).any())
    if name in ("index_put", "_index_put_impl") and args[2].numel() > 1 and args[3:4] != (True,):  # True sorts first
        index = args[1][0]
        return len(args[1]) == 1 and index.dtype != torch.bool and repeats(index)
    if name == "bincount":
        return len(_tensors((args, kwargs))) > 1
    return name == "cumsum" and args[0].is_floating_point()


_EXTREMES = (("amax",), ("amin",))


def _bytes_moved(operation, given, made):
    """Each operand and result once, but of a table only the rows that are read or written."""
    name = operation.overloadpacket.__name__

    def size(tensors):
        return sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors)  # a broadcast is read once

    if name.startswith("_embedding_bag"):
        return len(given[1]) * given[0][0].nbytes + size(given[1:] + made)
    if name in _GATHERING:
        return size(given[1:]) + 2 * size(made)
    if name in _LIKE:
        return size(made)
    if name.endswith("_") and name.startswith(("index_", "scatter", "_index_put")):
        return size(given[1:]) + 2 * size(given[-1:])
    return size(given) + size(made or (given if operation._schema.is_mutable else []))


def _copy_from(source, target, non_blocking=False):
    return _dispatch(torch.ops.aten.copy_.default, target, source, non_blocking)


def _run_kernel(function, grid, arguments, constants):
    if any(isinstance(x, torch.Tensor) and not isinstance(x, Pretend) for x in arguments):
        raise SystemExit(f"{function.__name__} is given a tensor on the host at {_place()}")  # no fallback hides it
    moved = run_counted(function, grid, _mapped(_on_host, arguments), constants)
    _note("launches", f"triton {function.__name__}")
    _note("bytes", f"triton {function.__name__}", moved)


_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _copy_from, "PrivateUse1")
for _factory in (
    *("empty.memory_format", "empty_strided", "zeros", "ones", "full", "scalar_tensor", "eye", "eye.m"),
    *("arange", "arange.start", "arange.start_step", "linspace", "rand", "randn"),
):
    _packet, _, _overload = _factory.partition(".")
    _operation = getattr(getattr(torch.ops.aten, _packet), _overload or "default")
    _library.impl(_factory, partial(_dispatch, _operation), "PrivateUse1")
torch.autograd.set_multithreading_enabled(False)  # the engine has no thread for this device
launch.run = _run_kernel
choice.TRITON_DEVICES.add(DEVICE.type)
