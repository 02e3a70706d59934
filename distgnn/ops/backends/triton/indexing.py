"""Parts of kernels: a program's places, binary search, and the keyed draws of `distgnn.ops.keyed`."""

import triton
import triton.language as tl


@triton.jit
def own_places(BLOCK: tl.constexpr) -> tl.tensor:
    """int64 [BLOCK]: this program's share of the grid's first axis."""
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def own_columns(COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def first_above(
    values: tl.tensor, low: tl.tensor, high: tl.tensor, target: tl.tensor, span: tl.tensor, OR_AT: tl.constexpr = False
) -> tl.tensor:
    """Per lane, the first place in low:high of ascending values that is above the target, or high.

    The scalar `span` is at least every high - low.
    """
    while span > 0:
        middle, searching = (low + high) >> 1, low < high
        value = tl.load(values + middle, searching, 0)
        above = value >= target if OR_AT else value > target
        low, high = tl.where(searching & ~above, middle + 1, low), tl.where(searching & above, middle, high)
        span = span >> 1
    return low


@triton.jit
def row_of(indptr: tl.tensor, num_rows: tl.tensor, entry: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The row that holds each entry; 0 in lanes that are not live."""
    zero = entry.to(tl.int64) * 0
    return first_above(indptr + 1, zero, tl.where(live, num_rows, zero), entry, num_rows)


@triton.jit
def fold(key: tl.tensor, index: tl.tensor) -> tl.tensor:
    x = key.to(tl.int64).to(tl.uint64) + index.to(tl.int64).to(tl.uint64) * 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return (x ^ (x >> 31)).to(tl.int64)


@triton.jit
def unit(key: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Both steps are exact: the integer has 53 bits, and the factor is a power of two."""
    return (fold(key, index) & (2**53 - 1)).to(tl.float64) * 2.0**-53


@triton.jit
def below(key: tl.tensor, index: tl.tensor, bound: tl.tensor) -> tl.tensor:
    return (unit(key, index) * bound.to(tl.float64)).to(tl.int64)


@triton.jit
def stratified(key: tl.tensor, j: tl.tensor, degree: tl.tensor, count: tl.tensor) -> tl.tensor:
    """The place among `degree` edges that stratum j of `count` gives."""
    stride = (degree << 16) // count
    low, high = (j * stride) >> 16, tl.where(j + 1 < count, ((j + 1) * stride) >> 16, degree)
    turned = below(key, j * 0 - 1, degree) + low + below(key, j, high - low)
    return tl.where(turned < degree, turned, turned - degree)
