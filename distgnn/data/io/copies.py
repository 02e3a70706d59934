"""Temporary copies of the files that DuckDB cannot scan: Parquet for matrices and graphs, and UTF-8 for the rest."""

import codecs
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from distgnn.data.io.dialect import Reading, open_text
from distgnn.data.io.formats import GRAPH_FORMATS, format_of, open_array
from distgnn.graph.store import digest
from distgnn.system.errors import UserError


@dataclass(frozen=True)
class Scannable:
    """The user's file `original`, the file `path` that is scanned for it, and what its format says about the graph."""

    original: Path
    path: Path
    format: str
    directed: bool | None = None
    is_bipartite: bool = False  # the two ends of an edge are numbered apart, as the rows and columns of a matrix are
    dialect: dict[str, Any] = field(default_factory=dict)  # the fields of Reading that are fixed for a copy


def scannable(path: Path, reading: Reading, scratch: Path) -> Scannable:
    """The file itself, or its copy in the folder `scratch`."""
    copy = scratch / f"copy-{digest([str(path), reading.of_nodes])}"
    file_format = format_of(path)
    file_format = _format_of_zip(path) if file_format == "zip" else file_format
    is_utf8 = codecs.lookup(reading.encoding).name in ("utf-8", "utf-8-sig")
    encoding = "utf-8-sig" if is_utf8 else reading.encoding
    if file_format == "Parquet":
        return Scannable(path, path, file_format)
    if file_format == "NumPy":
        return Scannable(path, _parquet(_edge_array(path), copy), "matrix")
    if file_format in ("SciPy", "Matrix Market"):
        is_text = file_format == "Matrix Market"
        columns, shape = _matrix_market(_utf8(path, encoding, copy), path) if is_text else _sparse_matrix(path)
        return Scannable(path, _parquet(columns, copy), "matrix", is_bipartite=shape[0] != shape[1])
    if file_format in GRAPH_FORMATS:
        from distgnn.data.io.graph_files import read_graph
        from distgnn.data.io.networkx_tables import edge_table, node_table

        graph = read_graph(path, file_format, encoding)
        table = node_table(graph) if reading.of_nodes else edge_table(graph)
        return Scannable(path, _parquet(table, copy), file_format, graph.is_directed())
    if file_format == "workbook":
        from distgnn.data.io.workbooks import write_csv

        dialect = {"separator": ",", "quotes": True, "lists": False} if write_csv(path, copy, reading) > 1 else {}
        return Scannable(path, copy, file_format, dialect=dialect)
    with open_text(path, encoding) as text:
        is_konect_bipartite = re.match(r"% bip\s", text.read(6)) is not None
    scanned = path if is_utf8 else _utf8(path, encoding, copy)
    return Scannable(path, scanned, file_format, is_bipartite=is_konect_bipartite)


def _format_of_zip(path: Path) -> str:
    """ "SciPy" or "workbook". Any other zip archive is refused."""
    try:
        with ZipFile(path) as archive:
            names = archive.namelist()
    except BadZipFile as error:
        raise UserError(f"{path} is a workbook or a zip archive that is cut off or damaged. Copy it again.") from error
    if "format.npy" in names:
        return "SciPy"
    if any(name.startswith("xl/") or name == "content.xml" for name in names):
        return "workbook"
    if any(name.endswith("edge_index.npy") for name in names):
        raise UserError(f"{path} holds a whole graph, not a table. Give it as data.path with data=arrays.")
    raise UserError(f"{path} is a zip archive. Unpack it, and give the table inside.")


def _utf8(path: Path, encoding: str, copy: Path) -> Path:
    with open_text(path, encoding) as text, copy.open("w", encoding="utf-8") as written:
        shutil.copyfileobj(text, written)
    return copy


def _parquet(columns: dict[str, Any] | pa.Table, path: Path) -> Path:
    import pyarrow.parquet as pq

    pq.write_table(pa.table(columns), path)
    return path


def _edge_array(path: Path) -> dict[str, Any]:
    """The columns of an .npy file of shape [2, edges], as in PyG, or [edges, 2]."""
    array = open_array(path)
    if array.ndim != 2 or 2 not in array.shape or array.dtype.kind not in "iuU":
        raise UserError(
            f"{path} holds {array.dtype} of shape {list(array.shape)}. As a table, an array must be pairs of ids, "
            "[2, edges] or [edges, 2]. A matrix of features belongs in data.features_path."
        )
    src, dst = array if len(array) == 2 else array.T
    return {"src": np.ascontiguousarray(src), "dst": np.ascontiguousarray(dst)}


def _sparse_matrix(path: Path) -> tuple[dict[str, Any], tuple[int, int]]:
    """The entries and the shape of a file from scipy.sparse.save_npz."""
    from scipy import sparse

    try:
        matrix = sparse.load_npz(path).tocoo()
    except (ValueError, KeyError, NotImplementedError, BadZipFile) as error:
        raise UserError(f"{path} is not a file of scipy.sparse.save_npz: {error}.") from error
    matrix.eliminate_zeros()
    return {"src": matrix.row, "dst": matrix.col, "weight": matrix.data.real.astype(np.float64)}, matrix.shape


def _matrix_market(text: Path, path: Path) -> tuple[dict[str, Any], tuple[int, int]]:
    """The entries and the shape of `text`, which is a copy of `path`. The ids count from 1, as in the file."""
    from scipy import io, sparse

    try:
        if (entries := io.mminfo(text)[2]) > text.stat().st_size * 2:
            raise ValueError(f"It is too short for the {entries:,} entries that it announces.")
        matrix = sparse.coo_array(io.mmread(text))
    except (ValueError, OverflowError, RuntimeError) as error:
        raise UserError(f"{path} is not a whole Matrix Market file. {error}") from error
    src, dst = matrix.row.astype(np.int64) + 1, matrix.col.astype(np.int64) + 1
    return {"src": src, "dst": dst, "value": matrix.data.real}, matrix.shape
