"""Kernels on a pattern's structure, with a lane for each entry."""

import triton.language as tl

from distgnn.ops.backends.triton.indexing import first_above, own_places, row_of
from distgnn.ops.backends.triton.launch import kernel


@kernel()
def index_sorted(
    ordered: tl.tensor,
    places: tl.tensor,
    indptr: tl.tensor,
    out_indptr: tl.tensor,
    out_places: tl.tensor,
    out_rows: tl.tensor,
    count: tl.int64,
    num_values: tl.int64,
    num_rows: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """From a sort's values and places: where each value starts, the places as int32, and their rows in `indptr`."""
    i = own_places(BLOCK)
    start = first_above(ordered, i * 0, tl.where(i <= num_values, count, i * 0), i - 1, count)
    tl.store(out_indptr + i, start, i <= num_values)
    place = tl.load(places + i, i < count, 0)
    tl.store(out_places + i, place.to(tl.int32), i < count)
    if indptr is not None:
        tl.store(out_rows + i, row_of(indptr, num_rows, place, i < count).to(tl.int32), i < count)


@kernel()
def normalize(
    indptr: tl.tensor,
    columns: tl.tensor,
    w: tl.tensor,
    of_rows: tl.tensor,
    of_columns: tl.tensor,
    out: tl.tensor,
    num_rows: tl.int64,
    count: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    entry = own_places(BLOCK)
    live = entry < count
    divisor = tl.load(of_rows + row_of(indptr, num_rows, entry, live), live, 1)
    if of_columns is not None:
        divisor = tl.sqrt_rn(divisor) * tl.sqrt_rn(tl.load(of_columns + tl.load(columns + entry, live, 0), live, 1))
    tl.store(out + entry, tl.div_rn(tl.load(w + entry, live, 0), divisor), live)
