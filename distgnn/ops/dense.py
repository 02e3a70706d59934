"""Dense products. On the CPU they are ours, since a BLAS gives other bits on another number of threads."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distgnn.ops import dense_kernels as kernels
from distgnn.ops import skipping_kernels as skipping
from distgnn.ops.kernel import compiled
from distgnn.ops.operands import array
from distgnn.ops.pattern import segments
from distgnn.ops.sparse import weighted_sum

_MOST_SLICES, _SLICE_DEPTH = 16, 512
_RUN = 64  # rows
_SKIPPING_WORK = 2**28  # multiply-adds, below which the second kernel is not worth compiling
_SKIPPING_SHARE = 0.5  # of the dense work, at which skipping breaks even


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
    a: Tensor, b: Tensor, bias: Tensor | None = None, transposed: bool = False, out: Tensor | None = None
) -> Tensor:
    """a @ b + bias, or a.T @ b if `transposed`, without autograd. `out` must be contiguous."""
    (depth, n), m = b.shape, a.shape[1 if transposed else 0]
    out = a.new_empty(m, n) if out is None else out
    start = a.new_zeros(n + skipping.PANEL_BYTES // 4)  # the kernels read whole vectors of it
    if bias is not None:
        start[:n] = bias
    if not depth:
        return out.copy_(start[:n])
    # A weight's gradient is a small result of a long sum, so there the threads share the sum.
    tasks = max(1, m * n // (kernels.ROWS * kernels.COLUMNS))
    most = min(_MOST_SLICES // tasks, depth // _SLICE_DEPTH) if transposed and bias is None else 1
    slices = 1 << max(most.bit_length() - 1, 0)  # a power of two, as most thread counts are
    parts = out[None] if slices == 1 else a.new_empty(slices, m, n)
    scratch = a.new_empty(torch.get_num_threads(), max(kernels.SCRATCH, skipping.SCRATCH))
    kernel = skipping.product if _skipping_pays(left := array(a), n) else kernels.product
    kernel(left, transposed, array(b), array(start), array(parts), array(scratch))
    if slices > 1:
        array(parts).sum(0, out=array(out))
    return out


def _skipping_pays(a: np.ndarray, n: int) -> bool:
    """Judged by a few rows. Both kernels give the same bits, so a wrong guess costs only time."""
    if a.size * n < _SKIPPING_WORK:
        return False
    sample, padded = a[:: max(1, len(a) // 16)], n + -n % (skipping.PANEL_BYTES // a.itemsize)
    return bool(np.count_nonzero(sample) / sample.size * padded < _SKIPPING_SHARE * n)


def _column_sums(x: Tensor) -> Tensor:
    """By runs of rows, in an order that torch's own sum does not promise."""
    bounds = torch.arange(0, len(x) + _RUN, _RUN).clamp_(max=len(x))
    return torch.from_numpy(array(weighted_sum(segments(bounds, len(x)), x[:, None], None)).sum((0, 1)))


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
            product(grad, x, transposed=True) if needed[1] else None,
            _column_sums(grad) if needed[2] else None,
        )
