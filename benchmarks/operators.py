"""The operator cases, each a forward and a backward pass, for whichever side supplies the functions."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.spec import Cases, Spec, Step

WIDTH, HEADS, TYPES = 64, 4, 8
Operator = Callable[..., Tensor]


def cases(
    spec: Spec,
    *,
    spmm: Operator,
    sddmm: Operator,
    edge_softmax: Operator,
    segment_reduce: Operator,
    segment_mm: Operator,
    gather_mm: Operator,
) -> Cases:
    block = spec.arrays("block")
    lengths = torch.from_numpy(block["indptr"]).diff().to(spec.device)
    src, dst, edges = len(block["nodes"]), len(lengths), len(block["indices"])
    kinds = torch.arange(src) * 7919 % 101 % TYPES
    runs, kinds = kinds.bincount(), kinds.to(spec.device)

    @cache
    def values(*shape: int) -> Tensor:
        """The same numbers under any version of torch, without ties or zeros."""
        draws = np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype(np.float32)
        return torch.from_numpy(draws).to(spec.device)

    def case(function: Operator, *shapes: tuple[int, ...]) -> Step:
        def step() -> dict[str, Any]:
            inputs = [values(*shape).detach().requires_grad_() for shape in shapes]
            out = function(*inputs)
            results = [out.detach(), *torch.autograd.grad(out, inputs, values(*out.shape))]
            moved = sum(x.numel() * 4 for x in [*inputs, *results, out])
            flops = 6 * src * WIDTH**2 if shapes[-1] == matrices else 0
            return {"loss": lambda: sum(x[::7].abs().mean() for x in results), "bytes": moved, "flops": flops}

        return step

    nodes, own, wide, narrow, matrices = (src, WIDTH), (dst, WIDTH), (edges, WIDTH), (edges, 1), (TYPES, WIDTH, WIDTH)
    fixed = values(edges, 1)
    return {
        "spmm copy sum": case(lambda x: spmm("copy", "sum", x), nodes),
        "spmm copy mean": case(lambda x: spmm("copy", "mean", x), nodes),
        "spmm copy max": case(lambda x: spmm("copy", "max", x), nodes),
        "spmm copy sum, of edges": case(lambda w: spmm("copy", "sum", w=w), wide),
        "spmm mul sum, fixed weights": case(lambda x: spmm("mul", "sum", x, fixed), nodes),
        "spmm mul sum, 4 heads": case(
            lambda x, w: spmm("mul", "sum", x, w), (src, HEADS, WIDTH // HEADS), (edges, HEADS, 1)
        ),
        "spmm add sum": case(lambda x, w: spmm("add", "sum", x, w), nodes, wide),
        "spmm div mean": case(lambda x, w: spmm("div", "mean", x, w), nodes, wide),
        "spmm sub min": case(lambda x, w: spmm("sub", "min", x, w), nodes, narrow),
        "sddmm add, 4 heads": case(lambda a, b: sddmm("add", a, b), (src, HEADS), (dst, HEADS)),
        "sddmm sub": case(lambda a, b: sddmm("sub", a, b), nodes, own),
        "sddmm mul": case(lambda a, b: sddmm("mul", a, b), nodes, own),
        "sddmm div": case(lambda a, b: sddmm("div", a, b), nodes, own),
        "sddmm dot": case(lambda a, b: sddmm("dot", a, b), nodes, own),
        "edge_softmax, 4 heads": case(edge_softmax, (edges, HEADS, 1)),
        "segment_reduce sum": case(lambda x: segment_reduce(x, lengths, "sum"), wide),
        "segment_reduce max": case(lambda x: segment_reduce(x, lengths, "max"), wide),
        "segment_mm": case(lambda x, m: segment_mm(x, m, runs), nodes, matrices),
        "gather_mm": case(lambda x, m: gather_mm(x, m, kinds), nodes, matrices),
    }
