"""LeakyReLU and keyed dropout in one pass. The mask is never stored: the backward pass draws it again."""

from typing import Any

import torch
from torch import Tensor

from distgnn.graph.tracing import is_tracing
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.backends.constants import Mask
from distgnn.ops.gathered import Gathered, dense
from distgnn.ops.keyed import key_of
from distgnn.ops.library import differentiable, opaque
from distgnn.ops.operands import check_rows, result_type


def dropout(
    x: Tensor | Gathered, p: float, key: int | Tensor, rows: Tensor, negative_slope: float = 1.0, first_column: int = 0
) -> Tensor:
    """LeakyReLU(x), of which each value is zeroed with probability p and the rest are scaled by 1 / (1 - p).

    The draw for x[i, c] follows from (key, rows[i], first_column + c) alone. With global indices as `rows`, a node gets
    the same mask in any batch on any rank and device. A slope of 0 gives ReLU, and 1 no activation.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout probability is {p}. It must lie between 0 and 1.")
    check_rows("rows", rows, x.shape[0], "row of x")
    if p == 0 and negative_slope == 1:
        return dense(x)
    gain = 1 / (1 - p) if p < 1 else 0.0
    mask = Mask(_as_argument(key), min(int(p * 2**32) - 2**31, 2**31 - 1), gain, gain * negative_slope, first_column)
    if isinstance(x, Gathered) and x.dtype == x.table.dtype:
        return _masked(x.table, None, x.index, rows, mask)
    result_type(x := dense(x))
    return _dropout(x.contiguous(), rows, mask)


def named_key(key: int | Tensor, name: str) -> int | Tensor:
    """`key_of(key, name)`, for a layer. A traced program hashes when it runs, since each step has another key."""
    return _named_key(_as_argument(key), name) if is_tracing() else key_of(int(key), name)


def _as_argument(key: int | Tensor) -> int | Tensor:
    """In a trace, a key is an int64 tensor on the host."""
    if isinstance(key, Tensor) or not is_tracing():
        return key
    return torch.full((), key, dtype=torch.int64, device="cpu")


def _hashed(key: int | Tensor, name: str) -> Tensor:
    return torch.tensor(key_of(int(key), name), device="cpu")


_named_key = opaque("named_key", _hashed, lambda key, _: torch.empty_like(key))


def _masked(values: Tensor, signs: Tensor | None, index: Tensor | None, rows: Tensor, mask: Mask) -> Tensor:
    if values.dim() == 2:
        return backend_for(values).dropout(values, signs, index, rows, mask)
    flat = values.reshape(values.shape[0], values.shape[1:].numel())
    out = backend_for(values).dropout(flat, None if signs is None else signs.view(flat.shape), index, rows, mask)
    return out.view(rows.shape[0], *values.shape[1:]).detach()


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, mask: Mask) -> Tensor:
        ctx.rows, ctx.mask = rows, mask
        ctx.save_for_backward(None if mask.positive == mask.negative else x)
        return _masked(x, None, None, rows, mask)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _masked(grad, ctx.saved_tensors[0], None, ctx.rows, ctx.mask), None, None


_dropout = differentiable(_Dropout)
