"""Matrix products in which each row has a type, and each type its own matrix."""

from typing import Any

import torch
from torch import Tensor

from distgnn.ops.dense import has_kernel, product
from distgnn.ops.kernel import compiled
from distgnn.ops.operands import check_lengths, check_rows
from distgnn.ops.pattern import Pattern


def segment_mm(x: Tensor, weights: Tensor, lengths: Tensor) -> Tensor:
    """Run r of `lengths[r]` rows of x [N, in], times weights[r] [in, out].

    Keep `lengths` on the CPU, whatever the device of x: they size the products, so the host has to read them.
    """
    check_rows("lengths", lengths, len(weights), "matrix")
    lengths = lengths.cpu()
    check_lengths(lengths, len(x))
    if x.dim() != 2 or weights.dim() != 3 or x.shape[1] != weights.shape[1]:
        raise ValueError(f"Rows of shape {list(x.shape)} do not fit weights of shape {list(weights.shape)}.")
    if has_kernel(x, weights):
        return _SegmentProduct.apply(x, weights, lengths.tolist())
    return torch.cat([run @ weight for run, weight in zip(x.split(lengths.tolist()), weights, strict=True)])


def gather_mm(x: Tensor, weights: Tensor, index: Tensor) -> Tensor:
    """Row n of x [N, in], times weights[index[n]] [in, out]."""
    check_rows("index", index, len(x), "row of x")
    if compiled(x):
        if len(x) and not 0 <= index.min() <= index.max() < len(weights):
            raise ValueError(f"index must lie in 0 … {len(weights) - 1}, one value per matrix.")
        by_type = Pattern(torch.arange(len(x) + 1), index.int(), len(weights)).transposed  # a counting sort
        order = by_type.columns.long()
        places = torch.empty_like(order).index_copy_(0, order, torch.arange(len(x)))
        return _Permuted.apply(segment_mm(_Permuted.apply(x, order, places), weights, by_type.lengths), places, order)
    # Counting each type's rows would wait for the device, so every row meets every matrix.
    first, *others = weights
    out = x @ first
    for kind, weight in enumerate(others, 1):
        out = torch.where((index == kind)[:, None], x @ weight, out)
    return out


def _by_run(x: Tensor, weights: Tensor, lengths: list[int]) -> Tensor:
    out = x.new_empty(len(x), weights.shape[2])
    for run, weight, result in zip(x.split(lengths), weights, out.split(lengths), strict=True):
        product(run, weight, out=result)
    return out


class _SegmentProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, lengths: list[int]) -> Tensor:
        ctx.lengths = lengths
        ctx.save_for_backward(x, weights)
        return _by_run(x, weights, lengths)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights), lengths = ctx.saved_tensors, ctx.lengths
        grad_x = _by_run(grad, weights.mT, lengths) if ctx.needs_input_grad[0] else None
        runs = zip(x.split(lengths), grad.split(lengths), strict=True)
        grad_weights = (
            torch.stack([product(*run, transposed=True) for run in runs]) if ctx.needs_input_grad[1] else None
        )
        return grad_x, grad_weights, None


class _Permuted(torch.autograd.Function):
    """x[order]. Its gradient is a gather too, where torch's would be a slow scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return x.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad.index_select(0, ctx.inverse), None, None
