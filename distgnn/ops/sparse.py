"""The sparse primitives that all operators are made of, with their gradients.

Node values are [nodes, H, F] and edge values are [entries, H]. All share one type, float32 or float64, except that a
weighted sum may read 16-bit node values. The gradients of `weighted_sum` and `pairwise` are made of the same two.
"""

from typing import Any

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.library import differentiable
from distgnn.ops.pattern import Pattern, pattern_of


def transpose_ahead(block: Block) -> None:
    """Sort the block's edges by source now, so that the backward pass need not."""
    backend_for(block.indptr).transposed(pattern_of(block))


def is_transposed(block: Block) -> bool:
    return pattern_of(block).remembers("transposed")


class _WeightedSum(torch.autograd.Function):
    """out[i, h] = Σ_e w[e, h] · x[column(e), h] over row i's entries."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(x if w is not None and w.requires_grad else None, w)
        return backend_for(x).weighted_sum(pattern, x, w)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, w), grad, backend = ctx.saved_tensors, grad.contiguous(), backend_for(grad)
        grad_x = backend.transposed_sum(ctx.pattern, grad, w) if ctx.needs_input_grad[1] else None
        grad_w = backend.pairwise(ctx.pattern, x, grad, False) if ctx.needs_input_grad[2] else None
        return None, grad_x, grad_w


class _OwnAndSum(torch.autograd.Function):
    """[rows, 2, F]: x[i] beside Σ_e w[e] · x[column(e)], for x [nodes, F]. w is [entries] and gets no gradient."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, x: Tensor, w: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(w)
        return backend_for(x).own_and_sum(pattern, x, w, None)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, backend_for(grad).own_and_sum_gradient(ctx.pattern, grad, *ctx.saved_tensors), None


class _Pairwise(torch.autograd.Function):
    """out[e, h] = a[column(e), h] · b[row(e), h], a dot product over F; or their sum, where F is 1."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, a: Tensor, b: Tensor, add: bool) -> Tensor:
        ctx.pattern, ctx.add = pattern, add
        ctx.save_for_backward(*(() if add else (a, b)))
        return backend_for(a).pairwise(pattern, a, b, add)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, backend = grad.contiguous(), backend_for(grad)

        def toward(pattern: Pattern, other: int) -> Tensor:
            if ctx.add:
                return backend.weighted_sum(pattern.entries, grad[:, None], None).transpose(1, 2)
            return backend.weighted_sum(pattern, ctx.saved_tensors[other], grad)

        grad_a = toward(backend.transposed(ctx.pattern), 1) if ctx.needs_input_grad[1] else None
        grad_b = toward(ctx.pattern, 0) if ctx.needs_input_grad[2] else None
        return None, grad_a, grad_b, None


class _Extreme(torch.autograd.Function):
    """Each row's largest (sign 1) or smallest (-1) x · w or x + w. Of equal ones the first gets the gradient."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> Tensor:
        best, where = backend_for(x).largest(pattern, x, w, add, sign)
        ctx.pattern, ctx.add = pattern, add
        ctx.save_for_backward(x, w, where)
        return best

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w, where = ctx.saved_tensors
        return None, *backend_for(x).largest_gradients(ctx.pattern, x, w, ctx.add, where, grad), None, None


class _Softmax(torch.autograd.Function):
    """The softmax of [entries, H] over each row's entries."""

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, scores: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(out := backend_for(scores).softmax(pattern, scores))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, backend_for(grad).softmax_gradient(ctx.pattern, ctx.saved_tensors[0], grad)


weighted_sum = differentiable(_WeightedSum)
own_and_sum = differentiable(_OwnAndSum)
pairwise = differentiable(_Pairwise)
extreme = differentiable(_Extreme)
softmax = differentiable(_Softmax)
