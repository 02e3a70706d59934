"""A graph's edges as the backends' draws take them. They lie in `graph.segments.Segments`."""

from typing import NamedTuple

import torch
from torch import Tensor


class InEdges(NamedTuple):
    offsets: Tensor  # int64 [segments + 1]
    indices: Tensor  # int32 [E]
    cumulative: Tensor  # float64 [E + 1]: running sums of weights; empty for a uniform draw
    first: Tensor | None = None  # int64 [N + 1]; None where each node has one segment
    relation: Tensor | None = None  # int16 [segments]


class TimedEdges(NamedTuple):
    """Each segment's edges are in order of time."""

    offsets: Tensor  # int64 [segments + 1]
    time: Tensor  # float64 [H]
    starts: Tensor  # these two are from `cpu.temporal.periods_of`, and empty on other devices
    periods: Tensor


class Windows(NamedTuple):
    """K segments, each as of one of a batch's distinct times."""

    segments: Tensor  # int64 [K]
    owner: Tensor  # int64 [K]: an index into `moments`
    moments: Tensor  # float64


def segments_around(nodes: Tensor, first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The nodes' segments, the position of each one's node, and where each node's begin. This waits for the device."""
    starts = first.index_select(0, nodes)
    counts = first.index_select(0, nodes + 1) - starts
    bounds = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    places = torch.repeat_interleave(counts, output_size=int(bounds[-1]))
    segments = (starts - bounds[:-1]).index_select(0, places) + torch.arange(len(places), device=nodes.device)
    return segments, places, bounds
