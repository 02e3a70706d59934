"""Kernels on the segments of a graph's edges, and of its history."""

from typing import Any

import numpy as np

from distgnn.ops.kernel import inner, serial


@serial
def find_segments(indptr: np.ndarray, relation: np.ndarray, weight: np.ndarray) -> Any:
    """The arrays of `Segments`, and for each edge the total weight of its segment. `weight` may be empty."""
    first = np.zeros(len(indptr), np.int64)
    for node in range(len(indptr) - 1):
        first[node + 1] = first[node]
        for e in range(indptr[node], indptr[node + 1]):
            first[node + 1] += e == indptr[node] or relation[e] != relation[e - 1]
    offsets, kinds = np.zeros(first[-1] + 1, np.int64), np.empty(first[-1], np.int16)
    degrees = np.empty(len(relation), np.float32)
    for node in range(len(indptr) - 1):
        for segment in range(first[node], first[node + 1]):
            start = stop = offsets[segment]
            total = 0.0
            while stop < indptr[node + 1] and relation[stop] == relation[start]:
                total += weight[stop] if len(weight) else 1
                stop += 1
            offsets[segment + 1], kinds[segment], degrees[start:stop] = stop, relation[start], total
    return offsets, first, kinds, degrees


@serial
def running_sums(offsets: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """float64 [H]: each edge's weight plus that of the edges before it in its segment."""
    sums = weight.astype(np.float64)
    for segment in range(len(offsets) - 1):
        for e in range(offsets[segment] + 1, offsets[segment + 1]):
            sums[e] += sums[e - 1]
    return sums


@serial
def between(
    starts: np.ndarray, stops: np.ndarray, sources: np.ndarray, times: np.ndarray, time: np.ndarray,
    indices: np.ndarray, by_source: np.ndarray,
) -> Any:  # fmt: skip
    """How many edges of each segment, given by its bounds, are from the source and before the time.

    It also returns the latest of them, or -1. `by_source` lists each segment's edges by source, and then by time.
    """
    counts, latest = np.zeros(len(starts), np.int64), np.full(len(starts), -1)
    for i in range(len(starts)):
        edges = by_source[starts[i] : stops[i]]
        stop = _first_from(edges, indices, time, sources[i], times[i])
        counts[i] = stop - _first_from(edges, indices, time, sources[i], -np.inf)
        if counts[i]:
            latest[i] = edges[stop - 1]
    return counts, latest


@inner
def _first_from(edges: Any, indices: Any, time: Any, source: int, moment: float) -> int:
    low, high = 0, len(edges)
    while low < high:
        middle = (low + high) >> 1
        edge = edges[middle]
        if indices[edge] < source or (indices[edge] == source and time[edge] < moment):
            low = middle + 1
        else:
            high = middle
    return low
