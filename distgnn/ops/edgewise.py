"""Operators that give a value to each edge."""

from typing import Any

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.operands import check_choice, check_rows, expand_rows, result_type, row_shape, working_type
from distgnn.ops.pattern import Pattern, pattern_of
from distgnn.ops.sparse import extreme, pairwise, weighted_sum


def sddmm(block: Block, op: str, src: Tensor, dst: Tensor) -> Tensor:
    """out_e = op(src_u, dst_v) for each edge e = (u → v).

    src is [S, …] and dst is [D, …]; their rows broadcast. op is add, sub, mul, div, or dot, which sums over the last
    axis and leaves it with size 1.
    """
    check_choice("op", op, ("add", "sub", "mul", "div", "dot"))
    check_rows("src", src, block.num_src, "source node")
    check_rows("dst", dst, block.num_dst, "destination node")
    pattern, dtype, shape = pattern_of(block), result_type(src, dst), row_shape(src, dst)
    heads, width = (shape[:-1], shape[-1:]) if op == "dot" else (shape, torch.Size())
    a, b = (
        expand_rows(x.to(working_type(dtype)), shape).reshape(len(x), heads.numel(), width.numel()) for x in (src, dst)
    )
    if op == "sub":
        b = -b
    elif op == "div":  # a node without edges often holds 0, as after a sum, and its gradient must stay finite
        b = b.masked_fill((pattern.lengths == 0)[:, None, None], 1).reciprocal()
    out = pairwise(pattern, a, b, op in ("add", "sub"))
    return out.view(block.num_edges, *heads, *[1] * len(width)).to(dtype)


def edge_softmax(block: Block, scores: Tensor) -> Tensor:
    """The softmax of [E, …] scores over each destination's edges."""
    check_rows("scores", scores, block.num_edges, "edge")
    dtype = result_type(scores)
    flat = scores.to(working_type(dtype)).reshape(len(scores), scores.shape[1:].numel())
    return _Softmax.apply(pattern_of(block).entries, flat).view(scores.shape).to(dtype)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, scores: Tensor) -> Tensor:
        top = extreme(pattern, scores[:, None], None, False, 1)[:, 0]
        out = (scores - top.index_select(0, pattern.rows)).exp_()
        out /= _totals(pattern, out)
        ctx.pattern = pattern
        ctx.save_for_backward(out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        (out,) = ctx.saved_tensors
        return None, (grad - _totals(ctx.pattern, grad * out)).mul_(out)


def _totals(pattern: Pattern, values: Tensor) -> Tensor:
    """For each entry, the sum over its row."""
    return weighted_sum(pattern, values[:, None], None)[:, 0].index_select(0, pattern.rows)
