"""Writing the files of a graph's folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgnn.data.out_of_core import chunked, spill, strings
from distgnn.data.raw_graph import RawNodes

_GROUP_ROWS = 2**20
_HUGE_PAGE = 2**21  # bytes; a file written in such pieces is cached in huge pages, which training reads faster


def save_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    """Save each array as <name>.npy, unless `spill` has mapped it from that file already."""
    for name, array in arrays.items():
        if not (path := folder / f"{name}.npy").exists():
            save_rows(path, array.shape, array.dtype, (rows for (rows,) in chunked.pieces(array)))


def save_rows(path: Path, shape: tuple[int, ...], dtype: Any, parts: Iterable[np.ndarray]) -> None:
    """Write an .npy file a part at a time. A full disk then raises an OSError, where a memory map would crash."""
    with path.open("wb", buffering=_HUGE_PAGE) as file:
        spill.write_header(file, shape, dtype)
        for part in parts:
            data = np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8)
            for piece in np.split(data, range(-file.tell() % _HUGE_PAGE, len(data), _HUGE_PAGE)):
                file.write(piece.data)


def write_ids(nodes: RawNodes, path: Path) -> None:
    ids = pa.array(chunked.arange(nodes.size)) if nodes.ids is None else nodes.ids
    columns = pa.schema({"id": pa.string()})
    with (
        path.open("wb") as file,
        pq.ParquetWriter(file, columns, use_dictionary=False, write_page_checksum=True) as writer,
    ):
        for piece in strings.pieces(ids, _GROUP_ROWS):
            # A slice keeps its offsets, which may be beyond 32 bits; the concatenation's start from 0.
            writer.write_table(pa.table({"id": pa.concat_arrays([piece]).cast(pa.string())}))
