"""Operations on chosen rows of a table, each in time proportional to the rows that it is given."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.backends.choice import backend_for
from distgnn.ops.library import differentiable
from distgnn.ops.operands import aligned_empty, check_index


def shared_tensor(mapped: np.ndarray) -> Tensor:
    """A tensor on the memory of a read-only array. It must not be written to."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(mapped)


def table_of_zeros(rows: int, width: int, device: torch.device) -> Tensor:
    """float32 [rows, width]. On the host it uses huge pages, or each row of a large table would miss the TLB."""
    if device.type != "cpu":
        return torch.zeros(rows, width, device=device)
    return torch.from_numpy(aligned_empty((rows, width), np.float32)).zero_()


class Numbering:
    """Numbers the distinct values of 0 … size - 1 in their order of first appearance."""

    def __init__(self, size: int, device: torch.device) -> None:
        # Scratch space that is zero between calls. NumPy's zeros take memory only where they are written.
        self.seen = torch.from_numpy(np.zeros(size, np.int32))
        if device.type != "cpu":
            self.seen = torch.zeros_like(self.seen, device=device)

    def __call__(self, values: Tensor, first: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The distinct values (int64), starting with the distinct `first`, and each value's number (int32)."""
        first = values.new_empty(0, dtype=torch.int64) if first is None else first
        return backend_for(values).number(self.seen, first, values)


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, without a gradient. The indices are not checked."""
    return backend_for(values).take(values, index)


def select_rows(x: Tensor, index: Tensor) -> Tensor:
    """`x.index_select(0, index)`, but with a gradient that is deterministic on a GPU too."""
    return _select_rows(x, index) if x.requires_grad else x.index_select(0, index)


def sum_rows(x: Tensor, index: Tensor, count: int) -> Tensor:
    """[count, …]: the sums of the rows of x that share an index. It is `index_add` into zeros, in a fixed order."""
    return _sum_rows(x, check_index(index, count, "sum"), count)


class _SelectRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.count = index, x.shape[0]
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return sum_rows(grad, ctx.index, ctx.count), None


class _SumRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, count: int) -> Tensor:
        ctx.index = index
        sums = backend_for(x).sum_rows(x.reshape(x.shape[0], x.shape[1:].numel()), index, count)
        return sums.view(count, *x.shape[1:]).to(x.dtype).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return select_rows(grad, ctx.index), None, None


_select_rows = differentiable(_SelectRows)
_sum_rows = differentiable(_SumRows)
