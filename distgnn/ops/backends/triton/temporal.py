"""The temporal draw of `backends.torch.temporal`."""

import triton.language as tl

from distgnn.ops.backends.triton.indexing import first_above, fold, own_places, row_of, stratified
from distgnn.ops.backends.triton.launch import kernel


@kernel()
def count_earlier(
    segments: tl.tensor,
    owner: tl.tensor,
    moments: tl.tensor,
    offsets: tl.tensor,
    time: tl.tensor,
    counts: tl.tensor,
    num_windows: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    i = own_places(BLOCK)
    live = i < num_windows
    segment, now = tl.load(segments + i, live, 0), tl.load(moments + tl.load(owner + i, live, 0), live, 0)
    start, stop = tl.load(offsets + segment, live, 0), tl.load(offsets + segment + 1, live, 0)
    tl.store(counts + i, first_above(time, start, stop, now, tl.max(stop - start), True) - start, live)


@kernel()
def draw_earlier(
    segments: tl.tensor,
    owner: tl.tensor,
    moments: tl.tensor,
    offsets: tl.tensor,
    time: tl.tensor,
    counts: tl.tensor,
    bounds: tl.tensor,
    keys: tl.tensor,
    numbers: tl.tensor,
    edges: tl.tensor,
    corrections: tl.tensor,
    ages: tl.tensor,
    num_windows: tl.int64,
    total: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """A lane for each edge that is drawn. Without `keys` they are the latest."""
    place = own_places(BLOCK)
    live = place < total
    i = row_of(bounds, num_windows, place, live)
    first, moment = tl.load(bounds + i, live, 0), tl.load(owner + i, live, 0)
    j, fanout, degree = place - first, tl.load(bounds + i + 1, live, 1) - first, tl.load(counts + i, live, 1)
    start = tl.load(offsets + tl.load(segments + i, live, 0), live, 0)
    edge = start + degree - fanout + j
    if keys is not None:
        bits = tl.load(time + start, live, 0).to(tl.int64, bitcast=True)
        own = fold(fold(tl.load(keys + moment, live, 0), bits), tl.load(numbers + i, live, 0))
        edge = tl.where(fanout < degree, start + stratified(own, j, degree, fanout), edge)
    tl.store(edges + place, edge, live)
    tl.store(corrections + place, (degree.to(tl.float64) / fanout.to(tl.float64)).to(tl.float32), live)
    tl.store(ages + place, (tl.load(moments + moment, live, 0) - tl.load(time + edge, live, 0)).to(tl.float32), live)
