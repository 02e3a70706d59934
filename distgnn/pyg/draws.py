"""PyG's ways to draw neighbors, in tensor operations for any device. On the CPU, `kernels` gives the same results.

A *window* is the run of sorted edges start:start + degree that one node may draw from. Each has its own random numbers,
so two copies of a node draw independently. The trainer's draw is no use here: it is stratified, and keyed by the node.
"""

import os

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.backends.choice import backend_for
from distgnn.ops.keyed import below_tensor, fold_tensor, unit_tensor
from distgnn.ops.operands import array
from distgnn.ops.rowwise import Numbering
from distgnn.pyg import kernels
from distgnn.sampling.neighbor import ALL

_UNIFORM = np.empty(0)
_FEW = 2048  # windows, which are not worth waking another thread
_IMPORTED_BY = os.getpid()


def _has_kernels(x: Tensor) -> bool:
    return backend_for(x).name == "cpu"


def is_forked() -> bool:
    """A threaded kernel aborts in a forked process, and torch forks a loader's workers."""
    return os.getpid() != _IMPORTED_BY


def draw(
    key: int, start: Tensor, degree: Tensor, fanout: int, replace: bool, weight: Tensor | None, sources: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Draw `fanout` edges from each window. Returns each one's window, its place among the edges, and its source.

    Without replacement a window of up to `fanout` edges is taken whole. `weight` is float64: one per edge or, with
    replacement, their running sums from 0.
    """
    if fanout == ALL:
        replace, weight = False, None
    if not _has_kernels(start) or (replace and weight is not None):
        windows, places = _choose(key, start, degree, fanout, replace, weight)
        return windows, places, read(sources, places)
    is_threaded = len(start) > _FEW and torch.get_num_threads() > 1 and not is_forked()
    rule = fanout, replace, _UNIFORM if weight is None else array(weight)
    kernel = kernels.draw_threaded if is_threaded else kernels.draw
    windows, places, found = map(torch.from_numpy, kernel(key, array(start), array(degree), rule, array(sources)))
    return windows, places, found


def _choose(
    key: int, start: Tensor, degree: Tensor, fanout: int, replace: bool, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    if weight is not None and not replace:
        return _race(key, start, degree, fanout, weight)
    windows, j = _spread((degree > 0) * fanout if replace else degree.clamp(max=fanout))
    own, first, size = fold_tensor(key, windows), start[windows], degree[windows]
    if weight is not None:
        points = weight[first] + unit_tensor(own, j) * (weight[first + size] - weight[first])
        return windows, torch.minimum(torch.searchsorted(weight, points, right=True), first + size) - 1
    if replace:
        return windows, first + below_tensor(own, j, size)
    return windows, first + (j if fanout == ALL else _subsets(own, windows, j, size, fanout))


def _spread(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Each index i `counts[i]` times, and beside it 0 … counts[i] - 1."""
    index = torch.repeat_interleave(counts)
    return index, torch.arange(len(index), device=index.device) - (counts.cumsum(0) - counts)[index]


def _subsets(own: Tensor, windows: Tensor, j: Tensor, size: Tensor, fanout: int) -> Tensor:
    """Floyd's algorithm: draw j is from 0 … top = size - fanout + j, and becomes top if that value is taken.

    A value is taken if an earlier draw hit it, or if it is the top of an earlier draw that found its own value taken.
    Those chains are followed by doubling, so all draws are made at once.
    """
    top, own_place = (size - fanout).clamp(min=0) + j, torch.arange(len(j), device=j.device)
    drawn = below_tensor(own, j, top + 1)
    ordered, order = (windows << 32 | drawn).sort(stable=True)
    taken = torch.zeros_like(j, dtype=torch.bool).index_copy_(0, order[1:], ordered[1:] == ordered[:-1])
    earlier = torch.where(top - drawn <= j, own_place - (top - drawn), own_place)
    for _ in range(fanout.bit_length()):
        taken, earlier = taken | taken[earlier], earlier[earlier]
    return torch.where(taken | (size <= fanout), top, drawn)


def _race(key: int, start: Tensor, degree: Tensor, fanout: int, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Each edge gets an exponential time at the rate of its weight, and the earliest are taken."""
    windows, j = _spread(degree)
    places = start[windows] + j
    scores = -torch.log1p(-unit_tensor(fold_tensor(key, windows), j)) / weight[places]
    order = scores.masked_fill(degree[windows] <= fanout, 0).argsort(stable=True)
    order = order[windows[order].argsort(stable=True)][j < fanout]
    return windows[order], places[order]


def read(values: Tensor, places: Tensor) -> Tensor:
    """int64: values[places]."""
    if _has_kernels(places):
        return torch.from_numpy(kernels.read(array(values), array(places)))
    return values.index_select(0, places).long()


def count_below(keys: Tensor, start: Tensor, degree: Tensor, bounds: Tensor) -> Tensor:
    """How many of each window's keys are below its bound. All `keys` ascend, and a bound falls at its own window."""
    if _has_kernels(keys):
        return torch.from_numpy(kernels.count_below(*map(array, (keys, start, degree, bounds))))
    return torch.searchsorted(keys, bounds) - start


def number_sparse(values: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
    """What a `Numbering` returns, for values of any size."""
    if _has_kernels(values):
        distinct, numbers = kernels.number_sparse(array(values), array(first))
        return torch.from_numpy(distinct), torch.from_numpy(numbers)
    ascending, ranks = torch.cat([first, values]).unique(return_inverse=True)
    order, numbers = Numbering(len(ascending), values.device)(ranks[len(first) :], ranks[: len(first)])
    return ascending[order], numbers
