"""Operators that give a value to each edge."""

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.operands import check_choice, check_rows, expand_rows, result_type, row_shape, working_type
from distgnn.ops.pattern import pattern_of
from distgnn.ops.sparse import pairwise, softmax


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
        expand_rows(x.to(working_type(dtype)), shape).reshape(x.shape[0], heads.numel(), width.numel())
        for x in (src, dst)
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
    flat = scores.to(working_type(dtype)).reshape(scores.shape[0], scores.shape[1:].numel())
    return softmax(pattern_of(block), flat).view(scores.shape).to(dtype)
