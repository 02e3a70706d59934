"""A table of pairs to score, read as the run's own edge table was."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.features.encoder import Encoder
from distgnn.data.io import values
from distgnn.data.io.database import connect
from distgnn.data.io.names import EVIDENT, is_index, plain
from distgnn.data.io.table import Column, Selection, Table
from distgnn.data.io.times import take_time
from distgnn.data.raw_graph import Report
from distgnn.data.source import Source, require
from distgnn.data.sources.tables import Tables
from distgnn.data.tables.feature_cells import CellReader
from distgnn.data.tables.feature_columns import choose_columns
from distgnn.data.tables.loading import reading_of
from distgnn.data.tables.specs import EdgeTable, FileSource


@dataclass(frozen=True)
class AskedPairs:
    """n pairs in the table's order."""

    src: pa.Array
    dst: pa.Array
    features: np.ndarray  # float32 [n, F]: what the head sees of each
    time: np.ndarray | None = None
    ids: pa.Array | None = None


def read_asked_pairs(path: str, source: Source, relation: str, head: dict[str, Any] | None, timed: bool) -> AskedPairs:
    """Columns have the run's names or evident ones. `head` is the stored encoder of the head's columns."""
    files = source if isinstance(source, FileSource) else Tables(edges=path)
    spec = files.plan().edges.get(relation, (EdgeTable(path=path),))[0]
    reading = replace(reading_of(files, files.plan()), separator=None, header=None, lists=False, skip_bad_rows=False)
    with connect() as database:
        table, selection = Table(database, path, "pairs", reading), Selection()
        for end, column in zip(("src", "dst"), _ends(table, spec), strict=True):
            values.take_id(selection, column, end, end)
        if timed and (time := _found(table, spec.time, "time")):
            take_time(selection, table, time, files.time_format)
        if own := _found(table, spec.edge_id, None):
            selection.values["id"] = values.text(own)
        names = list(selection.values)
        reader = CellReader(table, choose_columns(table, {}, [], files, None, head, True), files) if head else None
        names += reader.select(selection) if reader else []
        query = f"SELECT {', '.join(names)} FROM ({{}}) WHERE fate = 0"
        rows = table.run(selection, lambda selected: database.arrow(query.replace("{}", selected, 1)))
    require(len(rows), f"{table.name} has no rows.")
    features = np.empty((len(rows), 0), np.float32)
    for batch in rows.to_batches() if reader and reader.columns else ():
        assert reader is not None
        reader.add(batch)
    if reader and (cells := reader.cells(np.arange(len(rows)))):
        features = np.concatenate([part for _, part in Encoder.fit(cells, cells.values, Report()).encode(cells)])
    src, dst, ids = (
        rows[name].cast(pa.large_string()).combine_chunks() if name in names else None for name in ("src", "dst", "id")
    )
    return AskedPairs(src, dst, features, rows["time"].cast(pa.float64()).to_numpy() if "time" in names else None, ids)


def _found(table: Table, name: str | int | None, role: str | None) -> Column | None:
    if isinstance(name, str) and any(plain(column.name) == plain(name) for column in table.columns):
        return table.named("pairs", name)
    return table.find("pairs", None, EVIDENT[role]) if role else None


def _ends(table: Table, spec: EdgeTable) -> list[Column]:
    """By name or else, without a header or any third column, by place."""
    found = [_found(table, spec.src, "src"), _found(table, spec.dst, "dst")]
    columns = [column for column in table.columns if not is_index(column.name)]
    wanted = [name if isinstance(name, str) else end for name, end in ((spec.src, "src"), (spec.dst, "dst"))]
    require(
        (all(found) and found[0] is not found[1]) or len(columns) == 2 or (len(columns) > 2 and not table.has_header),
        f"{table.name} has the columns {', '.join(column.name for column in columns)}. Give pairs a table with two, "
        f"or with columns named {' and '.join(wanted)}.",
    )
    others = [column for column in columns if column not in found]
    return [column or others.pop(0) for column in found]
