"""Dense products. On the CPU they are ours, since a BLAS gives other bits on another number of threads."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from distgnn.ops import dense_kernels as kernels
from distgnn.ops.kernel import compiled
from distgnn.ops.operands import array

_MOST_SLICES, _SLICE_DEPTH = 16, 512


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, for x [N, in] and weight [out, in]."""
    if x.dim() != 2 or weight.dim() != 2 or x.shape[1] != weight.shape[1]:
        raise ValueError(f"Rows of shape {list(x.shape)} do not fit weights of shape {list(weight.shape)}.")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {list(bias.shape)}. It needs {len(weight)} values, one per output.")
    if has_kernel(x, weight, *([] if bias is None else [bias])):
        return _Linear.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


def has_kernel(x: Tensor, *others: Tensor) -> bool:
    """16-bit products are torch's, which has the instructions for them."""
    exact = x.dtype in (torch.float32, torch.float64) and all(other.dtype == x.dtype for other in others)
    return compiled(x) and exact and not torch.is_autocast_enabled("cpu")


def product(
    a: Tensor, b: Tensor, bias: Tensor | None = None, turned: bool = False, out: Tensor | None = None
) -> Tensor:
    """a @ b + bias, or a.T @ b if `turned`, without autograd. `out` must be contiguous."""
    (depth, n), m = b.shape, a.shape[1 if turned else 0]
    out = a.new_empty(m, n) if out is None else out
    start = a.new_zeros(n + kernels.MOST_LANES)
    if bias is not None:
        start[:n] = bias
    if not depth:
        return out.copy_(start[:n])
    # A weight's gradient is a small result of a long sum, so there the threads share the sum.
    tasks = max(1, m * n // (kernels.ROWS * kernels.COLUMNS))
    slices = 1 << (max(1, min(_MOST_SLICES // tasks, depth // _SLICE_DEPTH)).bit_length() - 1) if turned else 1
    parts = out[None] if slices == 1 else a.new_empty(slices, m, n)
    scratch = a.new_empty(torch.get_num_threads(), kernels.SCRATCH)
    kernels.product(array(a), turned, array(b), array(start), array(parts), array(scratch))
    if slices > 1:
        array(parts).sum(0, out=array(out))
    return out


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight.T, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad, needed = ctx.saved_tensors, grad.contiguous(), ctx.needs_input_grad
        return (
            product(grad, weight) if needed[0] else None,
            product(grad, x, turned=True) if needed[1] else None,
            torch.from_numpy(array(grad).sum(0)) if needed[2] else None,
        )
