"""The three sparse primitives that all operators are made of, each in both implementations.

Node values are [nodes, H, F], edge values are [entries, H], and all share one type, float32 or float64. The gradients
of `weighted_sum` and `pairwise` are calls of the same two.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from distgnn.ops import sparse_kernels as kernels
from distgnn.ops.kernel import compiled
from distgnn.ops.operands import array
from distgnn.ops.pattern import Pattern, segments

_NO_ORIGIN = np.empty(0, np.int32)


def weighted_sum(pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
    """out[i, h] = Σ_e w[e, h] · x[column(e), h] over row i's entries."""
    return _WeightedSum.apply(pattern, x, w)


def pairwise(pattern: Pattern, a: Tensor, b: Tensor, add: bool = False) -> Tensor:
    """out[e, h] = a[column(e), h] · b[row(e), h], a dot product over F; or their sum, where F is 1."""
    return _Pairwise.apply(pattern, a, b, add)


def extreme(pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> Tensor:
    """Each row's largest (sign 1) or smallest (-1) x · w or x + w. Of equal ones the first gets the gradient."""
    if not len(pattern.columns):
        return weighted_sum(pattern, x, w)
    with torch.no_grad():
        where = _extreme_entries(pattern, x, w, add, sign)
    out = x.gather(0, pattern.columns.long()[where])
    if w is not None:
        picked = w.T.gather(1, where.transpose(0, 1).flatten(1)).view(x.shape[1], len(out), x.shape[2]).transpose(0, 1)
        out = out + picked if add else out * picked
    return out.masked_fill((pattern.lengths == 0)[:, None, None], 0)


def _structure(pattern: Pattern) -> tuple[np.ndarray, np.ndarray]:
    return array(pattern.indptr), array(pattern.columns)


def _or_empty(w: Tensor | None, like: Tensor) -> np.ndarray:
    return array(like.new_empty(0, 0) if w is None else w)


def _sum(pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
    shape = (pattern.num_rows, *x.shape[1:])
    if compiled(x):
        out = x.new_empty(shape)
        origin = _NO_ORIGIN if pattern.origin is None else array(pattern.origin)
        kernels.sum_rows(*_structure(pattern), origin, array(x), _or_empty(w, x), array(out), torch.get_num_threads())
        return out
    if w is not None and pattern.origin is not None:
        w = w.index_select(0, pattern.origin)
    if not x.numel() or not len(pattern.columns):
        return x.new_zeros(shape)
    if w is not None and w.shape[1] > 1:  # a bag takes one weight per entry, so the messages become its table
        x, w, pattern = x.index_select(0, pattern.columns) * w[:, :, None], None, segments(pattern.indptr, len(w))
    weights = None if w is None else w.detach()[:, 0]
    columns, table = pattern.columns.long(), x.detach().flatten(1)
    bags = embedding_bag(columns, table, pattern.indptr[:-1], mode="sum", per_sample_weights=weights)
    return bags.view(shape).detach()  # autograd forbids changing in place a view that a Function returns


def _pair(pattern: Pattern, a: Tensor, b: Tensor, add: bool) -> Tensor:
    if compiled(a):
        out = a.new_empty(len(pattern.columns), a.shape[1])
        kernels.pair_rows(*_structure(pattern), array(a), array(b), add, array(out), torch.get_num_threads())
        return out
    a, b = a.index_select(0, pattern.columns), b.index_select(0, pattern.rows)
    return (a.add_(b) if add else a.mul_(b)).sum(2)


def _extreme_entries(pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> Tensor:
    """int64 [rows, H, F]. A row without entries names some other row's."""
    best = x.new_empty(pattern.num_rows, *x.shape[1:])
    where = torch.empty_like(best, dtype=torch.int64)
    if compiled(x):
        operands = array(x), _or_empty(w, x), add, sign, array(best), array(where)
        kernels.largest_entries(*_structure(pattern), *operands, torch.get_num_threads())
        return where
    values = x.index_select(0, pattern.columns)
    if w is not None:
        values = values + w[:, :, None] if add else values * w[:, :, None]
    values *= sign
    rows, last = pattern.rows[:, None, None].expand_as(values), len(values) - 1
    best.fill_(-torch.inf).scatter_reduce_(0, rows, values, "amax")
    wins = (values == best.gather(0, rows)) | values.isnan()
    places = torch.arange(len(values), device=x.device)[:, None, None]
    return where.fill_(last).scatter_reduce_(0, rows, places.where(wins, last), "amin")


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(x if w is not None and w.requires_grad else None, w)
        return _sum(pattern, x, w)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w = ctx.saved_tensors
        grad = grad.contiguous()
        grad_x = _sum(ctx.pattern.transposed, grad, w) if ctx.needs_input_grad[1] else None
        grad_w = _pair(ctx.pattern, x, grad, False) if ctx.needs_input_grad[2] else None
        return None, grad_x, grad_w


class _Pairwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, a: Tensor, b: Tensor, add: bool) -> Tensor:
        ctx.pattern, ctx.add = pattern, add
        ctx.save_for_backward(*(() if add else (a, b)))
        return _pair(pattern, a, b, add)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad.contiguous()

        def toward(pattern: Pattern, other: int) -> Tensor:
            if ctx.add:
                return _sum(pattern.entries, grad[:, None], None).transpose(1, 2)
            return _sum(pattern, ctx.saved_tensors[other], grad)

        grad_a = toward(ctx.pattern.transposed, 1) if ctx.needs_input_grad[1] else None
        grad_b = toward(ctx.pattern, 0) if ctx.needs_input_grad[2] else None
        return None, grad_a, grad_b, None
