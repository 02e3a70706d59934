"""A table of pairs to score, read as the run's own edge table was."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from distgnn.data.build.time_scales import Times, require_one_scale
from distgnn.data.features.encoder import Encoder
from distgnn.data.io import values
from distgnn.data.io.database import connect
from distgnn.data.io.names import EVIDENT, TRIPLE_ENDS
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Column, Table
from distgnn.data.io.times import is_dated, take_time
from distgnn.data.raw_graph import RawNodes, Report
from distgnn.data.source import Source, require
from distgnn.data.sources.tables import Tables
from distgnn.data.tables.feature_cells import CellReader
from distgnn.data.tables.feature_columns import choose_columns
from distgnn.data.tables.specs import EdgeTable, FileSource
from distgnn.data.tables.time_columns import other_dates
from distgnn.graph.graph import StoredGraph

_SAMPLE = 2**16  # of a graph's times, from which their unit is told


@dataclass(frozen=True)
class AskedPairs:
    """The n pairs that `score` was given, in their order."""

    src: pa.Array
    dst: pa.Array
    features: np.ndarray  # float32 [n, F]: what the head sees of each
    time: np.ndarray | None = None
    ids: pa.Array | None = None
    dated: bool = False  # whether the times were read from dates

    def times_for(self, graph: StoredGraph) -> np.ndarray | None:
        """The times on the scale of the graph's labelled rows. Raises a UserError if they are of another kind."""
        if self.time is None or graph.rows is None or graph.rows.time is None:
            return self.time
        sample = graph.rows.time[:: len(graph.rows.time) // _SAMPLE + 1]
        run = Times(RawNodes("the run's data", len(sample), time=sample, dated=graph.report["dated"]))
        pairs = Times(table := RawNodes("pairs", len(self.time), time=self.time, dated=self.dated))
        if require_one_scale(
            [run, pairs], lambda _: "Pairs without a column of times are scored as of the data's end."
        ):
            pairs.convert(run.unit)
        return table.time


class AskedTriples(NamedTuple):
    src: pa.Array
    relations: pa.Array | None  # None if the table has only pairs
    dst: pa.Array


def read_asked_triples(path: str, source: Source) -> AskedTriples:
    """Columns are found by the run's names or evident ones. Others are in the run's order, or else a sentence's."""
    files = source if isinstance(source, FileSource) else Tables(edges=path)
    specs = [spec for spec, _ in files.tables().edges.values()]
    spec = next((spec for spec in specs if spec.relation is not None), EdgeTable(path=path))
    reading = replace(files.reading(), separator=None, header=None, lists=False, skip_bad_rows=False)
    with connect() as database:
        table, selection = Table(database, path, "pairs", reading), Selection()
        relation, columns = _found(table, spec.relation, "relation"), table.data_columns
        ends = [_found(table, getattr(spec, x), x) or _found(table, name, None) for x, name in TRIPLE_ENDS.items()]
        if relation is None and len(columns) > 2 and not all(ends):
            at = [key if isinstance(key, int) and key < len(columns) else None for key in (spec.src, spec.dst)]
            fits = isinstance(spec.relation, int) and spec.relation < len(columns)
            relation = table.named("pairs", spec.relation) if fits and spec.relation is not None else columns[1]
            ends = [None if place is None or not fits else table.columns[place] for place in at]
        others = [each for each in columns if each is not relation and each not in ends]
        require(
            all(ends) or len(others) == ends.count(None) or (len(others) > 2 and not table.has_header),
            f"{table.name} has the columns {', '.join(each.name for each in columns)}. Give pairs a table with "
            "columns named src, relation and dst.",
        )
        for end, column in zip(("src", "dst"), ends, strict=True):
            values.take_id(selection, column or others.pop(0), end, end)
        if relation is not None:
            values.take_relation(selection, relation)
        rows = table.read_whole(selection, list(selection.values))
    require(len(rows), f"{table.name} has no rows.")
    found = {name: rows[name].cast(pa.large_string()).combine_chunks() for name in selection.values}
    return AskedTriples(found["src"], found.get("relation"), found["dst"])


def read_asked_pairs(path: str, source: Source, relation: str, head: dict[str, Any] | None, timed: bool) -> AskedPairs:
    """Columns are found by the run's names or evident ones. `head` is the stored encoder of `data.head_features`."""
    files = source if isinstance(source, FileSource) else Tables(edges=path)
    spec = files.tables().edges.get(relation, (EdgeTable(path=path),))[0]
    reading = replace(files.reading(), separator=None, header=None, lists=False, skip_bad_rows=False)
    with connect() as database:
        table, selection = Table(database, path, "pairs", reading), Selection()
        for end, column in zip(("src", "dst"), _ends(table, spec), strict=True):
            values.take_id(selection, column, end, end)
        if time := _time(table, spec) if timed else None:
            take_time(selection, table, time, files.time_format)
        dated = time is not None and is_dated(table, time, files.time_format)
        if own := _found(table, spec.edge_id, None):
            selection.values["id"] = values.text(own)
        names = list(selection.values)
        reader = CellReader(table, choose_columns(table, {}, [], files, None, head, True), files) if head else None
        if reader:
            reader.select(selection, table)
        rows = table.read_whole(selection, names + (reader.names if reader else []))
    require(len(rows), f"{table.name} has no rows.")
    features = np.empty((len(rows), 0), np.float32)
    if reader:
        for batch in rows.to_batches():
            reader.add(batch)
        if cells := reader.cells(np.arange(len(rows))):
            features = np.concatenate([part for _, part in Encoder.fit(cells, cells.values, Report()).encode(cells)])
    src, dst, ids = (
        rows[name].cast(pa.large_string()).combine_chunks() if name in names else None for name in ("src", "dst", "id")
    )
    times = rows["time"].cast(pa.float64()).to_numpy() if "time" in names else None
    return AskedPairs(src, dst, features, times, ids, dated)


def _time(table: Table, spec: EdgeTable) -> Column | None:
    """Found as in the run's own table: by the key, by an evident name, or as the only column of dates."""
    if column := _found(table, spec.time, "time"):
        return column
    named = [spec.src, spec.dst, spec.edge_id, spec.edge_label, spec.edge_features, spec.head_features]
    dates = [each for each in other_dates(table, named) if each not in _ends(table, spec)]
    return dates[0] if len(dates) == 1 and spec.time is None else None


def _found(table: Table, name: str | int | None, role: str | None) -> Column | None:
    if isinstance(name, str) and table.has(name):
        return table.named("pairs", name)
    return table.find("pairs", None, EVIDENT[role]) if role else None


def _ends(table: Table, spec: EdgeTable) -> list[Column]:
    """The columns of sources and destinations: by name or, without a header or a third column, by position."""
    found = [_found(table, spec.src, "src"), _found(table, spec.dst, "dst")]
    wanted = [name if isinstance(name, str) else end for name, end in ((spec.src, "src"), (spec.dst, "dst"))]
    return table.pair(found, "pairs", wanted)
