"""What all compiled kernels share: how they are compiled, and the choice between them and torch's own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numba.extending
from llvmlite import ir
from numba.core import cgutils
from torch import Tensor

# Reassociation lets sums vectorise. It is fixed at compile time, so a result repeats bit for bit.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_tensor_path = False
prange: Any = numba.prange
_njit: Any = numba.njit
intrinsic: Callable[..., Callable[..., Any]] = numba.extending.intrinsic  # its stubs count the typing context


def serial(function: Callable[..., Any]) -> Any:
    return _njit(**_OPTIONS)(function)


def inner(function: Callable[..., Any]) -> Any:
    """A part of a kernel. Python cannot call it, which spares compiling a wrapper."""
    return _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **{**_OPTIONS, "cache": False})(function)


def threaded(function: Callable[..., Any]) -> Any:
    """A kernel whose `prange` loops are spread over threads."""
    return _njit(parallel=True, **_OPTIONS)(function)


def compiled(tensor: Tensor) -> bool:
    """Whether a primitive on this tensor runs its numba kernel, and not its tensor operations."""
    return tensor.device.type == "cpu" and not _tensor_path


@contextmanager
def tensor_path() -> Iterator[None]:
    """Run the implementations that CUDA uses on CPU tensors too."""
    global _tensor_path
    before, _tensor_path = _tensor_path, True
    try:
        yield
    finally:
        _tensor_path = before


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel: start loading the cache line of `array.flat[index]`. An index out of range is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(3), int32(1)])
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate
