"""The neighbor draw, as a kernel and as tensor operations that pick the very same edges.

A segment is a node's in-edges of one relation: segment v · R + r is edges offsets[v · R + r]:offsets[v · R + r + 1].
Where its d edges exceed the fanout f, they are rotated by a random amount and cut into f strata, and one edge is drawn
from each. That takes O(f), repeats no edge, and gives each edge the chance f / d. With `cumulative` weights, f edges
are instead drawn in proportion to their weight, with replacement.

Both return (indptr over the nodes, edges, their sources, their corrections).
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.kernel import inner, prange, prefetch, threaded
from distgnn.ops.keyed import below, below_tensor, fold, fold_tensor, unit, unit_tensor
from distgnn.ops.lanes import pointer

ALL = 2**62  # a fanout that no degree reaches
_NODES_PER_TASK = 256


@threaded
def draw(
    key: int, nodes: np.ndarray, fanouts: np.ndarray, offsets: np.ndarray, indices: np.ndarray, cumulative: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    indptr = _bounds(nodes, fanouts, offsets)
    total = indptr[-1]
    edges, sources, correction = np.empty(total, np.int64), np.empty(total, np.int32), np.empty(total, np.float32)
    # Hubs come early in `nodes`, so the threads take turns rather than halves.
    tasks = -(-len(nodes) // _NODES_PER_TASK)
    for turn in prange(tasks):
        first: Any = (np.int64(turn) * 1_000_003 % tasks if tasks < 1_000_003 else np.int64(turn)) * _NODES_PER_TASK
        some, graph = nodes[first : first + _NODES_PER_TASK], (offsets, indices, cumulative)
        _draw_some(key, some, fanouts, graph, indptr[first], (edges, sources, correction))
    return indptr, edges, sources, correction


@inner
def _bounds(nodes: np.ndarray, fanouts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    relations, indptr = len(fanouts), np.empty(len(nodes) + 1, np.int64)
    total = indptr[0] = 0
    for i in range(len(nodes)):
        prefetch(offsets, nodes[min(i + 32, len(nodes) - 1)] * relations)
        for r in range(relations):
            segment = nodes[i] * relations + r
            total += min(pointer(offsets)[segment + 1] - pointer(offsets)[segment], fanouts[r])
        indptr[i + 1] = total
    return indptr


@inner
def _draw_some(key: int, nodes: np.ndarray, fanouts: np.ndarray, graph: Any, first: int, results: Any) -> None:
    """The edges are chosen first and their sources read afterwards, by when those have been prefetched."""
    offsets, indices, cumulative = graph
    edges, sources, correction = pointer(results[0]), pointer(results[1]), pointer(results[2])
    relations, out = len(fanouts), first
    for i in range(len(nodes)):
        prefetch(offsets, nodes[min(i + 8, len(nodes) - 1)] * relations)
        for r in range(relations):
            segment, fanout = nodes[i] * relations + r, fanouts[r]
            start = pointer(offsets)[segment]
            degree, own = pointer(offsets)[segment + 1] - start, fold(key, segment)
            if degree <= fanout:
                prefetch(indices, start)
                prefetch(indices, start + degree - 1)
                for j in range(degree):
                    edges[out + j], correction[out + j] = start + j, 1
            elif len(cumulative):
                sums = cumulative[start : start + degree + 1]
                weight = sums[-1] - sums[0]
                for j in range(fanout):
                    place = min(np.searchsorted(sums, sums[0] + unit(own, j) * weight, "right"), degree) - 1
                    edges[out + j] = start + place
                    correction[out + j] = weight / (fanout * (sums[place + 1] - sums[place]))
            else:
                rotation, low, stride = below(own, -1, degree), 0, (degree << 16) // max(fanout, 1)
                factor = np.float32(degree / fanout)
                for j in range(fanout):
                    high = (j + 1) * stride >> 16 if j + 1 < fanout else degree
                    place = rotation + low + below(own, j, high - low)
                    edge = start + place - degree * (place >= degree)
                    prefetch(indices, edge)
                    edges[out + j], correction[out + j], low = edge, factor, high
            out += min(degree, fanout)
    for e in range(first, out):
        sources[e] = pointer(indices)[edges[e]]


def draw_tensor(
    key: int, nodes: Tensor, fanouts: Tensor, offsets: Tensor, indices: Tensor, cumulative: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    relations, device = len(fanouts), nodes.device
    segments = (nodes[:, None] * relations + torch.arange(relations, device=device)).flatten()
    degrees = offsets[segments + 1] - offsets[segments]
    counts = torch.minimum(degrees.view(-1, relations), fanouts).flatten()
    bounds = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    owner = torch.repeat_interleave(counts, output_size=int(bounds[-1]))

    j = torch.arange(len(owner), device=device) - bounds[owner]
    start, degree, fanout = offsets[segments][owner], degrees[owner], counts[owner]
    own = fold_tensor(key, segments)[owner]
    if len(cumulative):
        weight = cumulative[start + degree] - cumulative[start]
        points = cumulative[start] + unit_tensor(own, j) * weight
        drawn = torch.minimum(torch.searchsorted(cumulative, points, right=True), start + degree) - 1
        correction = weight / (fanout * (cumulative[drawn + 1] - cumulative[drawn]))
    else:
        stride = (degree << 16) // fanout
        low, high = j * stride >> 16, torch.where(j + 1 < fanout, (j + 1) * stride >> 16, degree)
        rotation = below_tensor(own, torch.full_like(j, -1), degree)
        drawn = start + (rotation + low + below_tensor(own, j, high - low)) % degree
        correction = degree.double() / fanout
    whole = degree == fanout
    edges = torch.where(whole, start + j, drawn)
    return bounds[::relations].contiguous(), edges, indices[edges], torch.where(whole, 1, correction).float()
