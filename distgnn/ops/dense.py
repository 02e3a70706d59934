"""Dense matrix products: a linear layer's, and those in which each row has a type and each type its own matrix."""

from typing import Any

import torch
from torch import Tensor

from distgnn.ops.backends.choice import backend_for
from distgnn.ops.library import differentiable
from distgnn.ops.operands import check_index, check_lengths, check_rows, result_type


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, for x [N, in] and weight [out, in]."""
    if x.dim() != 2 or weight.dim() != 2 or x.shape[1] != weight.shape[1]:
        raise ValueError(f"Rows of shape {list(x.shape)} do not fit weights of shape {list(weight.shape)}.")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {list(bias.shape)}. It needs {weight.shape[0]} values, one per output.")
    return backend_for(x).linear(x, weight, bias)


def segment_mm(x: Tensor, weights: Tensor, lengths: Tensor) -> Tensor:
    """Multiply segment r of x [N, in], which is `lengths[r]` consecutive rows, by weights[r] [in, out]."""
    check_rows("lengths", lengths, weights.shape[0], "matrix")
    _check_shapes(x, weights)
    return segment_product(bounds_of(lengths, x), x, weights)


def gather_mm(x: Tensor, weights: Tensor, index: Tensor) -> Tensor:
    """Multiply row n of x [N, in] by weights[index[n]] [in, out]."""
    check_rows("index", index, x.shape[0], "row of x")
    index = check_index(index, weights.shape[0], "matrix")
    _check_shapes(x, weights)
    by_type = backend_for(x).group(index, weights.shape[0])
    order, places = with_inverse(by_type.columns)
    return permuted(segment_product(by_type.indptr, permuted(x, order, places), weights), places, order)


def bounds_of(lengths: Tensor, x: Tensor) -> Tensor:
    """int64 [R + 1] on the device of x: where its segments of these lengths begin, and its number of rows."""
    ends = check_lengths(lengths, x.shape[0]).to(x.device, non_blocking=not x.is_cpu).cumsum(0)
    return torch.cat([ends.new_zeros(1), ends])


def segment_product(bounds: Tensor, x: Tensor, weights: Tensor, index: Tensor | None = None, count: int = 0) -> Tensor:
    """`segment_mm` for the rows bounds[r]:bounds[r + 1], without checks.

    With an `index` that ascends within each segment, the result is `sum_rows(products, index, count)`.
    """
    x, weights = _alike(x, weights)
    transposed = weights.stride(2) != 1  # as `.mT` of nn.Linear's layout is, which then needs no copy
    return _product(bounds, x, weights.mT if transposed else weights, transposed, index, count)


def segment_outer(bounds: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """[R, x's width, y's width]: xᵀ y over each segment's rows."""
    return _outer(bounds, *_alike(x, y))


def with_inverse(order: Tensor) -> tuple[Tensor, Tensor]:
    order = order.long()
    return order, torch.empty_like(order).scatter_(0, order, torch.arange(order.shape[0], device=order.device))


def _alike(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """In the type in which torch would multiply them."""
    dtype, device = result_type(x, y), x.device.type
    if dtype != torch.float64 and device != "meta" and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    return x.to(dtype), y.to(dtype)


def _check_shapes(x: Tensor, weights: Tensor) -> None:
    if x.dim() != 2 or weights.dim() != 3 or x.shape[1] != weights.shape[1]:
        raise ValueError(f"Rows of shape {list(x.shape)} do not fit weights of shape {list(weights.shape)}.")


class _SegmentProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, bounds: Tensor, x: Tensor, weights: Tensor, transposed: bool, index: Tensor | None, count: int
    ) -> Tensor:
        ctx.transposed = transposed
        ctx.save_for_backward(bounds, x, weights, index)
        if index is None:
            return backend_for(x).segment_product(bounds, x, weights, transposed)
        return backend_for(x).summed_product(bounds, x, weights, transposed, index, count)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (bounds, x, weights, index), needed = ctx.saved_tensors, ctx.needs_input_grad
        factors = x if needed[2] else None, weights if needed[1] else None
        gradients = backend_for(grad).product_gradients(bounds, *factors, ctx.transposed, grad.contiguous(), index)
        return None, *gradients, None, None, None


class _SegmentOuter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bounds: Tensor, x: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(bounds, x, y)
        return backend_for(x).segment_outer(bounds, x, y)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (bounds, x, y), grad, backend = ctx.saved_tensors, grad.contiguous(), backend_for(grad)
        grad_x = backend.segment_product(bounds, y, grad, True) if ctx.needs_input_grad[1] else None
        return None, grad_x, backend.segment_product(bounds, x, grad, False) if ctx.needs_input_grad[2] else None


class _Permuted(torch.autograd.Function):
    """x[order]. Its gradient is a gather too, where torch's would be a slow scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return x.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad.index_select(0, ctx.inverse), None, None


_product = differentiable(_SegmentProduct)
_outer = differentiable(_SegmentOuter)
permuted = differentiable(_Permuted)
