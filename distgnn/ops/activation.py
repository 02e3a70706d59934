"""LeakyReLU and keyed dropout in one pass. The mask is never stored: the backward pass draws it again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.gathered import Gathered, dense
from distgnn.ops.kernel import compiled, inner, prange, threaded
from distgnn.ops.keyed import fold, fold_tensor
from distgnn.ops.lanes import pointer
from distgnn.ops.operands import array, check_rows, result_type, working_type

# A row's 64-bit key is spread over its columns in 32-bit arithmetic, which every CPU vectorises. The multipliers
# are the golden ratio and those of MurmurHash3's finaliser, as signed numbers.
_STEP, _FIRST, _SECOND = 0x9E3779B9 - 2**32, 0x85EBCA6B - 2**32, 0xC2B2AE35 - 2**32
_IN_ORDER = np.empty(0, np.int64)


def dropout(x: Tensor | Gathered, p: float, key: int, rows: Tensor, negative_slope: float = 1.0) -> Tensor:
    """LeakyReLU(x), of which each value is zeroed with probability p and the rest are scaled by 1 / (1 - p).

    The draw for x[i, c] follows from (key, rows[i], c) alone. With global indices as `rows`, a node gets the same mask
    in any batch on any rank and device. A slope of 0 gives ReLU, and 1 no activation.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout probability is {p}. It must lie between 0 and 1.")
    check_rows("rows", rows, len(x), "row of x")
    if p == 0 and negative_slope == 1:
        return dense(x)
    if isinstance(x, Gathered) and compiled(x.table):
        return _scaled(x.table, x.table, array(x.index.long()), p, key, rows, negative_slope)
    x = dense(x)
    if compiled(x):
        return _Dropout.apply(x.to(working_type(result_type(x))), p, key, rows, negative_slope).to(x.dtype)
    if negative_slope != 1:
        x = torch.nn.functional.leaky_relu(x, negative_slope)
    if p == 0:
        return x
    return x * (_draws_tensor(key, rows, x.shape[1:].numel()) >= _threshold(p)).view(x.shape) * _gain(p)


def _threshold(p: float) -> int:
    """The int32 below which a share p of all int32 lie."""
    return min(int(p * 2**32) - 2**31, 2**31 - 1)


def _gain(p: float) -> float:
    return 1 / (1 - p) if p < 1 else 0.0


@inner
def _draw(counter: np.uint32, salt: np.uint32) -> np.int32:
    """numba widens every result to 64 bits; each cast lets LLVM narrow it again."""
    x = np.uint32(np.uint32(counter ^ np.uint32(counter >> 16)) * np.uint32(_FIRST))
    x = np.uint32(x ^ salt)
    return np.int32(np.uint32(x ^ np.uint32(x >> 13)) * np.uint32(_SECOND))


def _draws_tensor(key: int, rows: Tensor, width: int) -> Tensor:
    row_keys = fold_tensor(key, rows)[:, None]
    x = row_keys.int() + torch.arange(width, dtype=torch.int32, device=rows.device) * _STEP
    x = ((x ^ ((x >> 16) & 0xFFFF)) * _FIRST) ^ (row_keys >> 32).int()
    return (x ^ ((x >> 13) & 0x7FFFF)) * _SECOND


@threaded
def _scale_rows(
    values: np.ndarray,
    signs: np.ndarray,
    index: np.ndarray,
    rows: np.ndarray,
    key: int,
    threshold: np.int32,
    gains: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in prange(len(out)):
        source = index[i] if len(index) else np.int64(i)
        _scale_row(values[source], signs[source], fold(key, rows[i]), threshold, gains, out[i])


@inner
def _scale_row(
    values: np.ndarray, signs: np.ndarray, row_key: int, threshold: np.int32, gains: np.ndarray, out: np.ndarray
) -> None:
    counter, salt = np.uint32(row_key), np.uint32(row_key >> 32)
    positive, negative, dropped = gains[0], gains[1], gains[2]
    given, sign, result = pointer(values), pointer(signs), pointer(out)
    for column in range(len(out)):
        gain = positive if sign[column] > 0 else negative
        result[column] = given[column] * (gain if _draw(counter, salt) >= threshold else dropped)
        counter = np.uint32(counter + np.uint32(_STEP))


def _scaled(values: Tensor, signs: Tensor, index: np.ndarray, p: float, key: int, rows: Tensor, slope: float) -> Tensor:
    """`values` times the operator's derivative at `signs`: both its result and its gradient have this form."""
    out, width = values.new_empty(len(rows), *values.shape[1:]), values.shape[1:].numel()
    flat_values, flat_signs, flat_out = (array(x).reshape(len(x), width) for x in (values, signs, out))
    gains = np.array([_gain(p), _gain(p) * slope, 0], flat_out.dtype)
    _scale_rows(flat_values, flat_signs, index, array(rows.long()), key, np.int32(_threshold(p)), gains, flat_out)
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float, key: int, rows: Tensor, slope: float) -> Tensor:
        ctx.options = p, key, rows, slope
        x = x.contiguous()
        ctx.save_for_backward(None if slope == 1 else x)
        return _scaled(x, x, _IN_ORDER, *ctx.options)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,), grad = ctx.saved_tensors, grad.contiguous()
        return _scaled(grad, grad if x is None else x, _IN_ORDER, *ctx.options), None, None, None, None
