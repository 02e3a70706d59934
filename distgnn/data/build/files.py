"""Writing the files of a graph's folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.raw_graph import RawNodes, chunks


def save_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        save_rows(folder / f"{name}.npy", array.shape, array.dtype, [array])


def save_rows(path: Path, shape: tuple[int, ...], dtype: Any, parts: Iterable[np.ndarray]) -> None:
    """An .npy file from its rows, a part at a time. A full disk is an OSError, which under a memory map it is not."""
    with path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts:
            file.write(np.ascontiguousarray(part, dtype).reshape(-1).data)


def write_ids(nodes: RawNodes, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = pa.chunked_array([np.arange(part.start, part.stop) for part in chunks(nodes.size)])
    table = pa.table({"id": (ids if nodes.ids is None else nodes.ids).cast(pa.string())})
    with path.open("wb") as file:
        pq.write_table(table, file, use_dictionary=False)
