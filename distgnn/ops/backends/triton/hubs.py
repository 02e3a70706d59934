"""Splitting long rows into fixed chunks, without atomics and without reading the degrees on the host.

A pattern's entries are cut into chunks of `CHUNK`. A chunk that lies within one row is a job of its own, and the row's
job is its other entries, of which there are fewer than 2 · CHUNK.
"""

import triton
import triton.language as tl

from distgnn.ops.backends.triton.indexing import row_of

CHUNK = 64
_CHUNK = tl.constexpr(CHUNK)


@triton.jit
def chunk_job(indptr: tl.tensor, num_rows: tl.tensor, chunk: tl.tensor, live: tl.tensor) -> tl.tuple:
    """The chunk's row, its first entry, and how many entries it has to do: all or none."""
    start = chunk * _CHUNK
    row = row_of(indptr, num_rows, start, live)
    return row, start, tl.where(live & (tl.load(indptr + row + 1, live, 0) >= start + _CHUNK), _CHUNK, 0)


@triton.jit
def row_job(indptr: tl.tensor, row: tl.tensor, live: tl.tensor) -> tl.tuple:
    """The row's first entry, how many it has to do, and the first and the number of the chunks that it leaves out."""
    start, stop = tl.load(indptr + row, live, 0), tl.load(indptr + row + 1, live, 0)
    first = (start + (_CHUNK - 1)) // _CHUNK
    chunks = tl.maximum(stop // _CHUNK - first, 0)
    return start, (stop - start - chunks * _CHUNK).to(tl.int32), first, chunks


@triton.jit
def entry_of(start: tl.tensor, turn: tl.tensor, first: tl.tensor, chunks: tl.tensor) -> tl.tensor:
    """A job's entry at a turn."""
    return start + turn + tl.where(start + turn >= first * _CHUNK, chunks * _CHUNK, 0)
