"""Operators that reduce a node's edges to one row."""

from typing import Any

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.tracing import surely
from distgnn.ops import sparse
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.dense import bounds_of, linear
from distgnn.ops.gathered import Gathered, dense
from distgnn.ops.library import differentiable
from distgnn.ops.operands import (
    by_head,
    check_choice,
    check_rows,
    expand_rows,
    result_type,
    row_shape,
    working_type,
)
from distgnn.ops.pattern import Pattern, pattern_of, segments

_REDUCERS = ("sum", "mean", "max", "min")
_GATHER_COST = 12  # a gathered value takes about as long as this many multiply-adds of a matrix product


def spmm(block: Block, op: str, reduce: str, x: Tensor | Gathered | None = None, w: Tensor | None = None) -> Tensor:
    """out_v = reduce over v's edges e = (u → v) of op(x_u, w_e); zeros where v has no edges.

    x is [S, …] and w is [E, …]; their rows broadcast. op is add, sub, mul or div, or copy with one of the two.
    reduce is sum, mean, max or min.
    """
    check_operands(block, op, reduce, x, w)
    pattern = pattern_of(block)
    if x is None:
        assert w is not None
        return reduce_pattern(pattern.entries, "copy", reduce, w, None)
    return reduce_sources(pattern, op, reduce, x, w)


def check_operands(block: Block, op: str, reduce: str, x: Tensor | Gathered | None, w: Tensor | None) -> None:
    check_choice("op", op, ("copy", "add", "sub", "mul", "div"))
    check_choice("reduce", reduce, _REDUCERS)
    if (x is not None) + (w is not None) != (1 if op == "copy" else 2):
        raise ValueError('spmm takes one of x and w with "copy", and both with any other op.')
    if w is not None:
        check_rows("w", w, block.num_edges, "edge")
    if x is not None:
        check_rows("x", x, block.num_src, "source node")


def reduce_sources(pattern: Pattern, op: str, reduce: str, x: Tensor | Gathered, w: Tensor | None) -> Tensor:
    """`reduce_pattern`, which reads gathered rows in place where it can."""
    if isinstance(x, Gathered) and x.dtype == x.table.dtype and (w is None or row_shape(x.table, w) == x.shape[1:]):
        return reduce_pattern(backend_for(x.table).through(pattern, x.index, x.table.shape[0]), op, reduce, x.table, w)
    return reduce_pattern(pattern, op, reduce, dense(x), w)


def segment_reduce(x: Tensor, lengths: Tensor, reduce: str) -> Tensor:
    """The sum, mean, max or min of each segment of `lengths[i]` consecutive rows of x; zeros for an empty segment."""
    check_choice("reduce", reduce, _REDUCERS)
    return reduce_pattern(segments(bounds_of(lengths, x), x.shape[0]), "copy", reduce, x, None)


def aggregate_linear(
    block: Block, x: Tensor | Gathered, w: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """cat([x_v, Σ_e w_e · x_src(e)]) @ weight.T + bias, which is all of a GraphSAGE layer.

    x is [S, in] and weight [out, 2 · in]; w is [E] and gets no gradient. The sum is taken before or after the product,
    whichever is less work.
    """
    width, out = x.shape[1], weight.shape[0]
    if weight.shape[1] != 2 * width:
        raise ValueError(f"weight has {weight.shape[1]} columns. It needs {2 * width}, twice those of x.")
    if surely((block.num_src - block.num_dst) * width * out < _GATHER_COST * block.num_edges * (width - out)):
        x = dense(x)
        summed = spmm(block, "mul", "sum", linear(x, weight[:, width:]), w.detach())
        return linear(x if x.shape[0] == block.num_dst else x[: block.num_dst], weight[:, :width], bias).add_(summed)
    return linear(own_and_sum(block, x, w).flatten(1).to(x.dtype), weight, bias)


def aggregate_heads(block: Block, x: Tensor, w: Tensor, weight: Tensor) -> Tensor:
    """[D, H, F]: Σ_e w[e, h] · weight[h] @ x_src(e), for x [S, in], w [E, H] and weight [H, F, in].

    Where x needs no gradient and it is less work, each head's sum is taken first, so that only D rows are projected.
    """
    (heads, _, width), out = weight.shape, weight.shape[:2].numel()
    spared = (block.num_src - block.num_dst) * width * out
    if x.requires_grad or not surely(spared > _GATHER_COST * block.num_edges * (heads * width - out)):
        return spmm(block, "mul", "sum", linear(x, weight.flatten(0, 1)).unflatten(1, weight.shape[:2]), w[:, :, None])
    sums = (spmm(block, "mul", "sum", x, of_head) for of_head in w.unbind(1))
    return torch.stack([linear(summed, matrix) for summed, matrix in zip(sums, weight, strict=True)], 1)


def own_and_sum(block: Block, x: Tensor | Gathered, w: Tensor) -> Tensor:
    """[D, 2, in] in at least float32: x_v and Σ_e w_e · x_src(e). Fused, the two take one pass in each direction."""
    check_rows("x", x, block.num_src, "source node")
    check_rows("w", w, block.num_edges, "edge")
    pattern, w = pattern_of(block), w.detach().to(working_type(x.dtype))
    if isinstance(x, Gathered):
        return backend_for(w).own_and_sum(pattern, x.table, w, x.index)
    return sparse.own_and_sum(pattern, x, w)


def sum_and_product(block: Block, x: Tensor, w: Tensor) -> Tensor:
    """[D, 2 · in]: x_v + a_v beside x_v ⊙ a_v, where a_v = Σ_e w_e · x_src(e). `w` gets no gradient."""
    return _interaction(own_and_sum(block, x, w)).flatten(1).to(x.dtype)


def reduce_pattern(pattern: Pattern, op: str, reduce: str, x: Tensor, w: Tensor | None) -> Tensor:
    """`spmm` over any sparse matrix's rows, with operands that have been checked."""
    dtype = result_type(x, w)
    working = working_type(dtype)
    x = x if working_type(x.dtype) == working else x.to(working)  # the backends widen 16-bit values as they read them
    if w is not None:
        w = w.to(working)
        w = -w if op == "sub" else _reciprocal(w) if op == "div" else w
    add = op in ("add", "sub")
    if w is not None and add and reduce in ("sum", "mean"):
        shape = row_shape(x, w)
        of_nodes = reduce_pattern(pattern, "copy", reduce, x.to(working), None)
        of_edges = reduce_pattern(pattern.entries, "copy", reduce, w, None)
        return (expand_rows(of_nodes, shape) + expand_rows(of_edges, shape)).to(dtype)
    x, w, shape = by_head(x, w)
    if reduce in ("max", "min"):
        out = sparse.extreme(pattern, x.to(working), w, add, 1 if reduce == "max" else -1)
    else:
        out = sparse.weighted_sum(pattern, x, w)
        if reduce == "mean":
            out = out.div_(pattern.lengths.clamp(min=1).to(out.dtype)[:, None, None])
    return out.reshape(pattern.num_rows, *shape).to(dtype)


class _Reciprocal(torch.autograd.Function):
    """1 / w. Its gradient takes one tensor of edges × width, where torch's own takes three."""

    @staticmethod
    def forward(ctx: Any, w: Tensor) -> Tensor:
        ctx.save_for_backward(out := w.reciprocal())
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (out,) = ctx.saved_tensors
        return torch.addcmul(out.new_zeros(()), grad, out, value=-1).mul_(out)


class _Interaction(torch.autograd.Function):
    """[D, 2, in] (x, a) → (x + a, x ⊙ a) in one pass: the input of NGCF's two linear maps."""

    @staticmethod
    def forward(ctx: Any, both: Tensor) -> Tensor:
        ctx.save_for_backward(both)
        return backend_for(both).interact(both, None)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return backend_for(grad).interact(ctx.saved_tensors[0], grad)


_reciprocal = differentiable(_Reciprocal)
_interaction = differentiable(_Interaction)
