"""Matrix products by the kernels of `gemm` and `gemm_sparse`, with their gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.backends.cpu import gemm, gemm_segments, gemm_sparse, sparse
from distgnn.ops.operands import array, index_array

_MOST_SLICES, _SLICE_DEPTH = 16, 512
_RUN = 64  # rows
_SKIPPING_WORK = 2**28  # multiply-adds, below which the second kernel is not worth compiling
_SKIPPING_SHARE = 0.5  # of the dense work, at which skipping breaks even


def has_kernel(x: Tensor, *others: Tensor | None) -> bool:
    """16-bit products are torch's, which has the instructions for them."""
    same = all(other is None or other.dtype == x.dtype for other in others)
    return x.dtype in (torch.float32, torch.float64) and same and not torch.is_autocast_enabled("cpu")


def product(
    a: Tensor, b: Tensor, bias: Tensor | None = None, transposed: bool = False, out: Tensor | None = None
) -> Tensor:
    """a @ b + bias, or a.T @ b if `transposed`, without autograd. `out` must be contiguous."""
    (depth, n), m = b.shape, a.shape[1 if transposed else 0]
    out = a.new_empty(m, n) if out is None else out
    start = a.new_zeros(n + gemm_sparse.PANEL_BYTES // 4)  # the kernels read whole vectors of it
    if bias is not None:
        start[:n] = bias
    if not depth:
        return out.copy_(start[:n])
    # A weight's gradient is a small result of a long sum, so there the threads share the sum.
    tasks = max(1, m * n // (gemm.ROWS * gemm.COLUMNS))
    most = min(_MOST_SLICES // tasks, depth // _SLICE_DEPTH) if transposed and bias is None else 1
    slices = 1 << max(most.bit_length() - 1, 0)  # a power of two, as most thread counts are
    parts = out[None] if slices == 1 else a.new_empty(slices, m, n)
    scratch = a.new_empty(torch.get_num_threads(), max(gemm.SCRATCH, gemm_sparse.SCRATCH))
    kernel = gemm_sparse.product if _skipping_pays(left := array(a), n) else gemm.product
    kernel(left, transposed, array(b), array(start), array(parts), array(scratch))
    if slices > 1:
        array(parts).sum(0, out=array(out))
    return out


def _skipping_pays(a: np.ndarray, n: int) -> bool:
    """Whether to skip zeros, judged by a few rows. Both kernels give the same bits, so a wrong guess is only slow."""
    if a.size * n < _SKIPPING_WORK:
        return False
    sample, padded = a[:: max(1, len(a) // 16)], n + -n % (gemm_sparse.PANEL_BYTES // a.itemsize)
    return bool(np.count_nonzero(sample) / sample.size * padded < _SKIPPING_SHARE * n)


def _column_sums(x: Tensor) -> Tensor:
    """By runs of rows, in an order that torch's own sum does not promise."""
    bounds, rows = np.arange(0, len(x) + _RUN, _RUN).clip(max=len(x)), np.arange(len(x), dtype=np.int32)
    runs, unweighted = array(x.new_empty(len(bounds) - 1, 1, x.shape[1])), array(x.new_empty(0, 0))
    sparse.sum_rows(bounds, rows, rows[:0], array(x[:, None]), unweighted, runs, torch.get_num_threads())
    return torch.from_numpy(runs.sum((0, 1)))


class Linear(torch.autograd.Function):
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


def segment_product(
    bounds: Tensor, x: Tensor, weights: Tensor, transposed: bool, index: Tensor | None = None, count: int | None = None
) -> Tensor:
    """An `index` chooses the rows of x or, with a `count` of sums, the sum that each product goes to."""
    threads, (depth, n) = torch.get_num_threads(), (weights.mT if transposed else weights).shape[1:]
    out = x.new_empty(len(x if index is None else index), n) if count is None else x.new_zeros(count, n)
    if not depth:
        return out.zero_()
    room = x.new_empty(threads, depth * transposed, n), x.new_zeros(n + gemm.TILE_BYTES // 4), _scratch(x, n)
    operands = array(bounds), array(x), array(weights), transposed, index_array(index), count is not None
    gemm_segments.product(*operands, array(out), *map(array, room))
    return out


def segment_outer(
    bounds: Tensor, x: Tensor, y: Tensor, x_index: Tensor | None = None, y_index: Tensor | None = None
) -> Tensor:
    """An index chooses the rows of its factor."""
    out = x.new_empty(len(bounds) - 1, x.shape[1], y.shape[1])
    room = x.new_empty(int(bounds[-1]) // gemm_segments.PIECE + 1, *out.shape[1:]), _scratch(x, y.shape[1])
    factors = array(x), index_array(x_index), array(y), index_array(y_index)
    gemm_segments.outer(array(bounds), *factors, array(out), *map(array, room))
    return out


def _scratch(x: Tensor, width: int) -> Tensor:
    return x.new_empty(torch.get_num_threads(), gemm_segments.scratch_size(x.shape[1], width))
