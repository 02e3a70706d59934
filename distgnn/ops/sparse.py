"""The sparse primitives that all operators are made of, each in both implementations.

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
    return _Extreme.apply(pattern, x, w, add, sign)


def softmax(pattern: Pattern, scores: Tensor) -> Tensor:
    """The softmax of [entries, H] over each row's entries."""
    if compiled(scores):
        return _Softmax.apply(pattern, scores)
    top = extreme(pattern.entries, scores.detach()[:, None], None, False, 1)[:, 0]
    out = (scores - top.index_select(0, pattern.rows)).exp()
    return out / weighted_sum(pattern.entries, out[:, None], None)[:, 0].index_select(0, pattern.rows)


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
        messages = x.index_select(0, pattern.columns) * w[:, :, None]
        return _sum(segments(pattern.indptr, len(messages)), messages, None)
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


def _largest(pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> tuple[Tensor, Tensor]:
    """The values and their entries, each [rows, H, F]. The entry of an empty row may be one past the last."""
    best = x.new_empty(pattern.num_rows, *x.shape[1:])
    where = torch.empty_like(best, dtype=torch.int32)
    if compiled(x):
        operands = array(x), _or_empty(w, x), add, sign, array(best), array(where)
        kernels.largest_entries(*_structure(pattern), *operands, torch.get_num_threads())
        return best, where
    values = x.index_select(0, pattern.columns)
    if w is not None:
        values = values + w[:, :, None] if add else values * w[:, :, None]
    values *= sign
    rows, last = pattern.rows[:, None, None].expand_as(values), len(values)
    best.zero_().scatter_reduce_(0, rows, values, "amax", include_self=False)
    wins = (values == best.gather(0, rows)) | values.isnan()
    places = torch.arange(last, dtype=torch.int32, device=x.device)[:, None, None]
    return best.mul_(sign), where.fill_(last).scatter_reduce_(0, rows, places.where(wins, last), "amin")


def _largest_gradients(
    pattern: Pattern, x: Tensor, w: Tensor | None, where: Tensor, add: bool, grad: Tensor
) -> tuple[Tensor, Tensor | None]:
    if compiled(x):
        back, grad_x, grad_w = pattern.transposed, x.new_empty(x.shape), None if w is None else w.new_empty(w.shape)
        assert back.origin is not None
        operands = array(x), _or_empty(w, x), add, array(where), array(grad), array(grad_x), _or_empty(grad_w, x)
        kernels.largest_gradients(*_structure(back), array(back.origin), *operands, torch.get_num_threads())
        return grad_x, grad_w
    grad = grad.masked_fill((pattern.lengths == 0)[:, None, None], 0)
    entries, grad_w = where.clamp(max=len(pattern.columns) - 1).long(), None
    sources = pattern.columns.long()[entries]
    if w is not None:
        places = entries * w.shape[1] + torch.arange(w.shape[1], device=w.device)[:, None]
        shares = grad if add else grad * x.gather(0, sources)
        grad_w = w.new_zeros(w.numel()).index_add_(0, places.flatten(), shares.flatten()).view(w.shape)
        grad = grad if add else grad * w.flatten()[places]
    return x.new_zeros(x.shape).scatter_add_(0, sources, grad), grad_w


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


class _Extreme(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> Tensor:
        best, where = _largest(pattern, x, w, add, sign)
        ctx.pattern, ctx.add = pattern, add
        ctx.save_for_backward(x, w, where)
        return best

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w, where = ctx.saved_tensors
        return None, *_largest_gradients(ctx.pattern, x, w, where, ctx.add, grad), None, None


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, scores: Tensor) -> Tensor:
        out, indptr, parts = scores.new_empty(scores.shape), array(pattern.indptr), torch.get_num_threads()
        kernels.softmax_rows(indptr, 0, array(scores), array(out), array(out), parts)
        np.exp(array(out), out=array(out))  # vectorised, which numba's is not
        kernels.softmax_rows(indptr, 1, array(out), array(out), array(out), parts)
        ctx.pattern = pattern
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (out,), result = ctx.saved_tensors, grad.new_empty(grad.shape)
        operands = array(out), array(grad), array(result)
        kernels.softmax_rows(array(ctx.pattern.indptr), 2, *operands, torch.get_num_threads())
        return None, result
