"""Checking, broadcasting and converting what the operators are given. The kernels themselves check nothing."""

import math
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.library import opaque


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f'{name} is "{value}". Use one of {", ".join(choices)}.')


def check_rows(name: str, x: Any, count: int, thing: str) -> None:
    if x.shape[0] != count:
        raise ValueError(f"{name} has {x.shape[0]} rows. It needs {count}, one per {thing}.")


def _check_lengths(lengths: Tensor, rows: int) -> Tensor:
    """Lengths on an accelerator are not checked, since reading them would wait for the device."""
    if lengths.device.type == "cpu" and (int(lengths.sum()) != rows or bool((lengths < 0).any())):
        raise ValueError(f"lengths must be 0 or more and add up to the {rows} rows of x.")
    return lengths


def _check_index(index: Tensor, count: int, thing: str) -> Tensor:
    """An index on an accelerator is not checked, since reading it would wait for the device."""
    if index.device.type == "cpu" and len(index) and not 0 <= index.min() <= index.max() < count:
        raise ValueError(f"index must lie in 0 … {count - 1}, one value per {thing}.")
    return index


# Go on with what these two return. Only then does a compiled program keep the check, and run it before the kernel.
check_lengths = opaque("check_lengths", _check_lengths, lambda lengths, _: lengths.new_empty(lengths.shape))
check_index = opaque("check_index", _check_index, lambda index, *_: index.new_empty(index.shape))


def result_type(*operands: Tensor | None) -> torch.dtype:
    dtype = reduce(torch.promote_types, (x.dtype for x in operands if x is not None))
    if not dtype.is_floating_point:
        raise ValueError(f"The operators take floating-point values, not {dtype}. Convert with .float().")
    return dtype


def working_type(dtype: torch.dtype) -> torch.dtype:
    """Sums of 16-bit values are taken in float32."""
    return torch.promote_types(dtype, torch.float32)


def widened(x: Tensor) -> Tensor:
    """16-bit floats as float32, and any other tensor as it is."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def row_shape(*operands: Tensor) -> torch.Size:
    """The shape to which the operands' rows broadcast."""
    return torch.Size(np.broadcast_shapes(*(x.shape[1:] for x in operands)))


def expand_rows(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """[n, …] broadcast to [n, *shape]."""
    if x.shape[1:] == shape:
        return x
    return x.reshape(x.shape[0], *[1] * (len(shape) + 1 - x.dim()), *x.shape[1:]).expand(x.shape[0], *shape)


def by_head(x: Tensor, w: Tensor | None) -> tuple[Tensor, Tensor | None, torch.Size]:
    """Node values as [S, H, F], edge values as [E, H], and the shape of a message.

    F covers the trailing axes along which `w` is constant, so `w` is never expanded along those.
    """
    if w is None:
        return x.reshape(x.shape[0], 1, x.shape[1:].numel()), None, x.shape[1:]
    shape = row_shape(x, w)
    own = [1] * (len(shape) + 1 - w.dim()) + list(w.shape[1:])
    split = max([0, *(axis + 1 for axis, size in enumerate(own) if size != 1)])
    heads, width = shape[:split].numel(), shape[split:].numel()
    w = expand_rows(w, (*shape[:split], *own[split:])).reshape(w.shape[0], heads)
    return expand_rows(x, shape).reshape(x.shape[0], heads, width), w, shape


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An array for rows that are read at random. It starts at a cache line, and NumPy gives it huge pages."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def array(x: Tensor) -> np.ndarray:
    """A C-ordered array for a kernel: any other layout would compile it again."""
    return (x.detach() if x.requires_grad else x).contiguous().numpy()


def index_array(index: Tensor | None) -> np.ndarray:
    """int64, for a kernel to which an empty index means all rows in order."""
    return np.empty(0, np.int64) if index is None else array(index.long())
