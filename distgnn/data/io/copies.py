"""Temporary copies of files that DuckDB cannot scan: UTF-8 for other encodings, and Parquet for matrices."""

import codecs
import shutil
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from distgnn.data.io.dialect import Reading, open_text
from distgnn.graph.store import digest
from distgnn.system.errors import UserError

MATRIX_MARKET = "%%matrixmarket"


def scannable(path: Path, reading: Reading, scratch: Path) -> Path:
    """The file itself, or its copy in the folder `scratch`. The form is told by the first bytes."""
    with path.open("rb") as file:
        magic = file.read(6)
    copy = scratch / f"copy-{digest(str(path))}"
    if magic.startswith(b"PAR1"):
        return path
    if magic == b"\x93NUMPY":
        return _parquet(_edge_array(path), copy)
    if magic.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return _parquet(_sparse_matrix(path), copy)
    is_utf8 = codecs.lookup(reading.encoding).name in ("utf-8", "utf-8-sig")
    encoding = "utf-8-sig" if is_utf8 else reading.encoding
    with open_text(path, encoding) as text:
        is_matrix = text.read(len(MATRIX_MARKET)).lower() == MATRIX_MARKET
    if is_utf8 and not is_matrix:
        return path
    with open_text(path, encoding) as text, copy.open("w", encoding="utf-8") as written:
        shutil.copyfileobj(text, written)
    return _parquet(_matrix_market(copy, path), copy) if is_matrix else copy


def _parquet(columns: dict[str, Any], path: Path) -> Path:
    import pyarrow.parquet as pq

    pq.write_table(pa.table(columns), path)
    return path


def _edge_array(path: Path) -> dict[str, Any]:
    """[2, edges] as in PyG, or [edges, 2]."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError) as error:
        raise UserError(f"{path} is not an .npy file of numbers: {error}.") from error
    if array.ndim != 2 or 2 not in array.shape or array.dtype.kind not in "iuU":
        raise UserError(
            f"{path} holds {array.dtype} of shape {list(array.shape)}. As a table, an array must be pairs of ids, "
            "[2, edges] or [edges, 2]. A matrix of features belongs in data.features_path."
        )
    src, dst = array if len(array) == 2 else array.T
    return {"src": np.ascontiguousarray(src), "dst": np.ascontiguousarray(dst)}


def _sparse_matrix(path: Path) -> dict[str, Any]:
    """A file of scipy.sparse.save_npz. Any other archive is refused."""
    from scipy import sparse

    try:
        with ZipFile(path) as archive:
            names = archive.namelist()
    except BadZipFile:
        names = []
    if any(name.endswith("edge_index.npy") for name in names):
        raise UserError(f"{path} holds a whole graph, not a table. Give it as data.path with data=arrays.")
    if "format.npy" not in names:
        raise UserError(f'{path} is a workbook or an archive. Save the sheet as "CSV UTF-8", or unpack the archive.')
    try:
        matrix = sparse.load_npz(path).tocoo()
    except (ValueError, KeyError, NotImplementedError, BadZipFile) as error:
        raise UserError(f"{path} is not a file of scipy.sparse.save_npz: {error}.") from error
    matrix.eliminate_zeros()
    return {"src": matrix.row, "dst": matrix.col, "weight": matrix.data.real.astype(np.float64)}


def _matrix_market(text: Path, path: Path) -> dict[str, Any]:
    """The ids count from 1, as in the file."""
    from scipy import io, sparse

    try:
        if (entries := io.mminfo(text)[2]) > text.stat().st_size * 2:
            raise ValueError(f"It is too short for the {entries:,} entries that it announces.")
        matrix = sparse.coo_array(io.mmread(text))
    except (ValueError, OverflowError, RuntimeError) as error:
        raise UserError(f"{path} is not a whole Matrix Market file. {error}") from error
    return {"src": matrix.row.astype(np.int64) + 1, "dst": matrix.col.astype(np.int64) + 1, "value": matrix.data.real}
