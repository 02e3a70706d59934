"""The neighbor draw of `backends.torch.neighbors`, and the numbering of nodes.

The host need not know how many edges are drawn: their arrays have room for the most there can be, and the kernels
read the count from the device. Numbering works on `first` followed by `values`. Each value's earliest place is found
by an atomic maximum of integers, whose result does not depend on the order of the threads.
"""

import triton
import triton.language as tl

from distgnn.ops.backends.triton.indexing import first_above, fold, own_places, row_of, stratified, unit
from distgnn.ops.backends.triton.launch import kernel

_LAST = tl.constexpr(2**31 - 1)  # `seen` holds this minus a value's earliest place


@triton.jit
def _mark(seen: tl.tensor, value: tl.tensor, place: tl.tensor, live: tl.tensor) -> None:
    tl.atomic_max(seen + value, (-place + _LAST).to(tl.int32), live, sem="relaxed")


@triton.jit
def _segment(
    segments: tl.tensor, fanouts: tl.tensor, offsets: tl.tensor, i: tl.tensor, live: tl.tensor, TYPED: tl.constexpr
) -> tl.tuple:
    """Of the i-th of the segments: its first edge, degree and edges to draw. Unless `TYPED`, all have one fanout."""
    segment = tl.load(segments + i, live, 0).to(tl.int64)
    start = tl.load(offsets + segment, live, 0)
    degree = tl.load(offsets + segment + 1, live, 0) - start
    return start, degree, tl.minimum(degree, tl.load(fanouts + i * TYPED, live, 0))


@kernel()
def count_edges(
    segments: tl.tensor,
    fanouts: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    num_segments: tl.int64,
    TYPED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """0, and then the edges to draw from each segment."""
    i = own_places(BLOCK)
    _, _, count = _segment(segments, fanouts, offsets, tl.maximum(i - 1, 0), (i > 0) & (i <= num_segments), TYPED)
    tl.store(out + i, count, i <= num_segments)


@kernel()
def draw(
    segments: tl.tensor,
    fanouts: tl.tensor,
    offsets: tl.tensor,
    numbers: tl.tensor,
    nodes: tl.tensor,
    indices: tl.tensor,
    cumulative: tl.tensor,
    bounds: tl.tensor,
    edges: tl.tensor,
    sources: tl.tensor,
    corrections: tl.tensor,
    seen: tl.tensor,
    num_segments: tl.int64,
    num_nodes: tl.int64,
    key: tl.int64,
    TYPED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A lane for each edge that is drawn, so that a hub's edges are spread over programs as any others are.

    It also does the work of `mark`, for the nodes followed by the sources.
    """
    place = own_places(BLOCK)
    _mark(seen, tl.load(nodes + place, place < num_nodes, 0), place, place < num_nodes)
    live = place < tl.load(bounds + num_segments)
    i = row_of(bounds, num_segments, place, live)
    start, degree, count = _segment(segments, fanouts, offsets, i, live, TYPED)
    j, own = place - tl.load(bounds + i, live, 0), fold(key, tl.load(numbers + i, live, 0))
    count = tl.maximum(count, 1)
    sampled = live & (count < degree)
    if cumulative is None:
        drawn = start + stratified(own, j, degree, count)
        correction = degree.to(tl.float64) / count.to(tl.float64)
    else:
        before = tl.load(cumulative + start, sampled, 0)
        weight = tl.load(cumulative + start + degree, sampled, 1) - before
        stop = tl.where(sampled, start + degree, start)
        drawn = first_above(cumulative, start, stop, before + unit(own, j) * weight, tl.max(stop - start)) - 1
        share = tl.load(cumulative + drawn + 1, sampled, 1) - tl.load(cumulative + drawn, sampled, 0)
        correction = weight / (count.to(tl.float64) * share)
    edge = tl.where(sampled, drawn, start + j)
    tl.store(edges + place, edge, live)
    source = tl.load(indices + edge, live, 0)
    tl.store(sources + place, source, live)
    _mark(seen, source, place + num_nodes, live)
    tl.store(corrections + place, tl.where(sampled, correction.to(tl.float32), 1), live)


@triton.jit
def _own_values(given: tl.tuple, BLOCK: tl.constexpr) -> tl.tuple:
    """This program's places among `first` and `values`, whether each is filled, and its value.

    `filled` points at how many of the `room` values there are. None means all.
    """
    first, values, filled, num_first, room = given
    place, count = own_places(BLOCK), room if filled is None else tl.load(filled)
    leads, live = place < num_first, place < num_first + count
    later = tl.load(values + (place - num_first), live & ~leads, 0).to(tl.int64)
    return place, live, tl.where(leads, tl.load(first + place, leads, 0), later)


@kernel()
def mark(
    seen: tl.tensor, first: tl.tensor, values: tl.tensor, num_first: tl.int64, count: tl.int64, BLOCK: tl.constexpr
) -> None:
    place, live, value = _own_values((first, values, None, num_first, count), BLOCK)
    _mark(seen, value, place, live)


@kernel()
def find_earliest(
    seen: tl.tensor,
    first: tl.tensor,
    values: tl.tensor,
    filled: tl.tensor,
    num_first: tl.int64,
    room: tl.int64,
    earliest: tl.tensor,
    is_new: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    place, live, value = _own_values((first, values, filled, num_first, room), BLOCK)
    found = -tl.load(seen + value, live, 0) + _LAST
    tl.store(earliest + place, found, live)
    tl.store(is_new + place, (live & (found == place)).to(tl.int32), place < num_first + room)


@kernel()
def assign_numbers(
    seen: tl.tensor,
    first: tl.tensor,
    values: tl.tensor,
    filled: tl.tensor,
    num_first: tl.int64,
    room: tl.int64,
    earliest: tl.tensor,
    ranks: tl.tensor,
    distinct: tl.tensor,
    numbers: tl.tensor,
    sizes: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """`ranks` counts the new values up to each place. `sizes` gets the counts of distinct values and of `values`."""
    place, live, value = _own_values((first, values, filled, num_first, room), BLOCK)
    found = tl.load(earliest + place, live, 0)
    number, new = tl.load(ranks + found, live, 1) - 1, live & (found == place)
    tl.store(distinct + number, value, new)
    tl.store(seen + value, 0, new)
    tl.store(numbers + (place - num_first), number, live & (place >= num_first))
    if tl.program_id(0) == 0:
        tl.store(sizes, tl.load(ranks + (num_first + room - 1)).to(tl.int64))
        tl.store(sizes + 1, room.to(tl.int64) if filled is None else tl.load(filled))
