"""Primitives on sets of rows, each in time proportional to the rows that it is given."""

import warnings

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.kernel import compiled, prange, prefetch, serial, threaded
from distgnn.ops.lanes import pointer
from distgnn.ops.operands import array

BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
ADAGRAD_EPSILON = 1e-10


def shared_tensor(mapped: np.ndarray) -> Tensor:
    """A tensor on the memory of a read-only array. It must not be written to."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(mapped)


class Numbering:
    """Numbers the distinct values of 0 … size - 1 in their order of first appearance."""

    def __init__(self, size: int, device: torch.device) -> None:
        # A value's number plus one, and zero between calls. NumPy's zeros take memory only where they are written.
        self._seen = torch.from_numpy(np.zeros(size, np.int32)).to(device)

    def __call__(self, values: Tensor, first: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The distinct values (int64), starting with those of `first`, and each value's number (int32)."""
        first = values.new_empty(0, dtype=torch.int64) if first is None else first
        if compiled(values):
            distinct, numbers = _number(self._seen.numpy(), first.numpy(), values.int().numpy())
            return torch.from_numpy(distinct), torch.from_numpy(numbers)
        values = torch.cat([first, values.long()])
        earliness = torch.arange(len(values), 0, -1, dtype=torch.int32, device=values.device)
        self._seen.scatter_reduce_(0, values, earliness, "amax")
        distinct = values[self._seen[values] == earliness]
        self._seen[distinct] = torch.arange(len(distinct), dtype=torch.int32, device=values.device)
        numbers = self._seen[values[len(first) :]]
        self._seen.index_fill_(0, distinct, 0)
        return distinct, numbers


@serial
def _number(seen: np.ndarray, first: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct = np.empty(min(len(seen), len(first) + len(values)) + 1, np.int64)
    numbers = np.empty(len(values), np.int32)
    table, given, found, numbered = pointer(seen), pointer(values), pointer(distinct), pointer(numbers)
    count, last = len(first), len(values) - 1
    for i in range(count):
        found[i], table[first[i]] = first[i], i + 1
    for i in range(len(values)):
        prefetch(seen, given[min(i + 48, last)])
        value = found[count] = given[i]
        new = int(table[value] == 0)  # arithmetic, since a branch here is mispredicted half of the time
        count += new
        known = table[value] = table[value] + new * count
        numbered[i] = known - 1
    if count > len(seen) // 16:  # more than one a cache line
        seen[:] = 0
    else:
        for i in range(count):
            table[found[i]] = 0
    return distinct[:count], numbers


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, without a gradient. Torch's waits for each of a long vector's scattered values in turn."""
    if not compiled(values) or values.dim() > 1 or values.element_size() != 4:
        return values.index_select(0, index)
    out = values.new_empty(len(index))
    _take(array(values).view(np.int32), array(index), out.numpy().view(np.int32))
    return out


@threaded
def _take(values: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for i in prange(len(index)):
        out[i] = values[np.uint64(index[i])]


def sum_rows(x: Tensor, index: Tensor, count: int) -> Tensor:
    """[count, width]: the sums of the rows of x that share an int32 `index`."""
    sums = x.new_zeros(count, x.shape[1])
    if not compiled(x):
        return sums.index_add_(0, index, x)
    _add_rows(sums.numpy(), index.numpy(), x.contiguous().numpy())
    return sums


@serial
def _add_rows(sums: np.ndarray, index: np.ndarray, x: np.ndarray) -> None:
    for i in range(len(index)):
        row = index[i]
        for column in range(x.shape[1]):
            sums[row, column] += x[i, column]


def adam_rows(weight: Tensor, mean: Tensor, square: Tensor, rows: Tensor, grad: Tensor, lr: float, step: int) -> None:
    """`torch.optim.SparseAdam`'s update of distinct rows, in place. Steps count from 1."""
    rate = lr * (1 - BETAS[1] ** step) ** 0.5 / (1 - BETAS[0] ** step)
    if compiled(weight):
        _adam(weight.numpy(), mean.numpy(), square.numpy(), rows.numpy(), grad.contiguous().numpy(), np.float32(rate))
        return
    mean[rows] = new_mean = mean[rows].lerp_(grad, 1 - BETAS[0])
    square[rows] = new_square = square[rows].lerp_(grad * grad, 1 - BETAS[1])
    weight[rows] = weight[rows].addcdiv_(new_mean, new_square.sqrt() + ADAM_EPSILON, value=-rate)


@threaded
def _adam(
    weight: np.ndarray, mean: np.ndarray, square: np.ndarray, rows: np.ndarray, grad: np.ndarray, rate: float
) -> None:
    width, later = grad.shape[1], rows[4:]
    for i in prange(len(rows)):
        row, ahead = rows[i], later[i] * width if i < len(later) else 0
        for line in range(ahead, ahead + width, 16):
            prefetch(weight, line)
            prefetch(mean, line)
            prefetch(square, line)
        for column in range(width):
            g = grad[i, column]
            m = mean[row, column] + np.float32(1 - BETAS[0]) * (g - mean[row, column])
            v = square[row, column] + np.float32(1 - BETAS[1]) * (g * g - square[row, column])
            mean[row, column] = m
            square[row, column] = v
            weight[row, column] -= rate * m / (np.sqrt(v) + np.float32(ADAM_EPSILON))


def adagrad_rows(weight: Tensor, square: Tensor, rows: Tensor, grad: Tensor, lr: float) -> None:
    """`torch.optim.Adagrad`'s update of distinct rows, in place."""
    if compiled(weight):
        _adagrad(weight.numpy(), square.numpy(), rows.numpy(), grad.contiguous().numpy(), np.float32(lr))
        return
    square[rows] = new_square = square[rows].addcmul_(grad, grad)
    weight[rows] = weight[rows].addcdiv_(grad, new_square.sqrt() + ADAGRAD_EPSILON, value=-lr)


@threaded
def _adagrad(weight: np.ndarray, square: np.ndarray, rows: np.ndarray, grad: np.ndarray, rate: float) -> None:
    for i in prange(len(rows)):
        row = rows[i]
        for column in range(grad.shape[1]):
            g = grad[i, column]
            v = square[row, column] + g * g
            square[row, column] = v
            weight[row, column] -= rate * g / (np.sqrt(v) + np.float32(ADAGRAD_EPSILON))
