"""Arrow arrays of text whose buffers come from `spill`, so that they may be longer than memory, and than 2 GiB."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from distgnn.data.out_of_core import chunked, spill

_PIECE_BYTES = 2**26


class GrowingStrings:
    """An array that strings or nulls are appended to. `capacity` is how many are expected."""

    def __init__(self, capacity: int = 0) -> None:
        self._offsets, self._text = spill.GrowingArray(np.int64, capacity + 1), spill.GrowingArray(np.uint8)
        self._valid, self._nulls = spill.GrowingArray(bool, capacity), 0
        self._offsets.extend(1)

    def __len__(self) -> int:
        return len(self._valid)

    def append(self, values: pa.Array) -> None:
        if not len(values):
            return
        values = values.cast(pa.large_string())
        offsets = _offsets(values)
        self._offsets.append(offsets[1:] - offsets[0] + len(self._text))
        self._text.append(np.frombuffer(values.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]])
        self._valid.append(values.is_valid().to_numpy(zero_copy_only=False))
        self._nulls += values.null_count

    @property
    def array(self) -> pa.Array:
        """A view of those added so far."""
        valid = pa.py_buffer(np.packbits(self._valid.array, bitorder="little")) if self._nulls else None
        buffers = [valid, pa.py_buffer(self._offsets.array), pa.py_buffer(self._text.array)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers, self._nulls)


def _offsets(values: pa.Array) -> np.ndarray:
    return np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, 8 * values.offset)


def pieces(values: pa.Array, rows: int) -> Iterator[pa.Array]:
    """Slices of an array of strings or numbers, of at most `rows` rows and about 64 MB of text."""
    offsets, start = _offsets(values) if pa.types.is_large_string(values.type) and len(values) else None, 0
    while start < len(values):
        stop = len(values) if offsets is None else int(offsets.searchsorted(offsets[start] + _PIECE_BYTES))
        yield (piece := values[start : min(stop, start + rows)])
        start += len(piece)


def take(values: pa.Array, rows: np.ndarray) -> pa.Array:
    """`values[rows]` as strings, for a mask or for indices."""
    rows = chunked.flatnonzero(rows) if rows.dtype == bool else rows
    taken = GrowingStrings(len(rows))
    for part in chunked.chunks(len(rows), 1 + values.nbytes // max(len(values), 1) // 64):
        taken.append(values.take(rows[part]))
    return taken.array
