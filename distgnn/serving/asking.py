"""The examples that a query asks about, as a table on the graph, with the columns that name them in the answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.build.example_rows import RawExamples, locate, settle_times, too_early
from distgnn.data.raw_graph import RawNodes
from distgnn.graph.examples import ExampleTable
from distgnn.graph.graph import SPLITS, StoredGraph
from distgnn.serving.arguments import Ids, as_read_back, ids_of
from distgnn.serving.ids import IdIndex, example_types, in_one_array
from distgnn.system.errors import UserError

NEW_NODES = " To ask about new nodes, pass data that has them."


@dataclass(frozen=True)
class Asked:
    table: ExampleTable
    ids: pa.Array | None = None  # the examples' own
    members: np.ndarray | None = None  # their numbers, if they are the graph's own examples


class Asking:
    """Finds examples in one graph. `indices` has the ids of each column: `id`, or the two ends of a pair."""

    def __init__(self, graph: StoredGraph) -> None:
        self._graph, self.types = graph, example_types(graph)
        by_type = {kind: IdIndex(kind.name, in_one_array(graph.ids(kind.name))) for kind in set(self.types.values())}
        self.indices = {column: by_type[kind] for column, kind in self.types.items()}

    def own(self, members: np.ndarray) -> Asked:
        ids = self._graph.row_ids()
        return Asked(self._graph.examples(members), None if ids is None else in_one_array(ids).take(members), members)

    def by_ids(self, ids: Ids) -> Asked:
        """Labelled nodes or rows by their ids, or all. Rows come in order of time if they have one."""
        graph = self._graph
        if graph.rows is None:
            _, positions = self.indices["id"].select(ids_of(ids, self.indices["id"]), NEW_NODES)
            return self.own(positions + graph.first_member)
        members = np.arange(len(graph.rows)) if ids is None else _rows_named(graph.row_ids(), ids)
        time = graph.rows.time
        return self.own(members if time is None else members[np.argsort(time[members], kind="stable")])

    def nodes(self, ids: Ids, columns: dict[str, Any]) -> Asked:
        """For a run on a table of examples: these nodes, as examples without a time."""
        if "id" not in self.indices or self._graph.row_feature_width:
            raise UserError("This run's examples are pairs, or have columns of their own. Give them as examples.")
        names, _ = self.indices["id"].select(ids_of(ids, self.indices["id"]), NEW_NODES)
        return self.placed(RawExamples(RawNodes("ids", len(names)), [names], columns), None)

    def placed(self, examples: RawExamples, path: object) -> Asked:
        """Examples that were read from `path`, in their order."""
        graph, rows = self._graph, examples.rows
        examples.ids = [
            as_read_back(x, path, index) for x, index in zip(examples.ids, self.indices.values(), strict=True)
        ]
        ends = locate(graph, examples, False, NEW_NODES.strip())
        settle_times(graph, rows, ends, examples.columns["time"] is None)
        too_early(graph, rows, ends, False, "Leave those out.")
        features = np.empty((rows.size, 0), np.float32) if rows.features is None else rows.features
        return Asked(ExampleTable(ends.astype(np.int64), features, rows.time), rows.ids)

    def columns(self, asked: Asked, rows: np.ndarray) -> dict[str, pa.Array]:
        """The columns that say which examples these `rows` of `asked` are."""
        graph, table = self._graph, asked.table
        own = (
            {}
            if asked.ids is None
            else {"example" if "id" in self.types else "id": asked.ids.take(rows).cast(pa.string())}
        )
        for (column, kind), nodes in zip(self.types.items(), table.ends[rows].T, strict=True):
            own[column] = self.indices[column].at(nodes - kind.start)
        if table.time is not None and (graph.rows is not None or asked.members is None):
            seconds = table.time[rows]
            own["time"] = pa.array(
                (seconds * 1e6).round().astype("datetime64[us]") if graph.report.get("dated") else seconds
            )
        if asked.members is not None and graph.rows is not None and any(len(graph.members(x)) for x in SPLITS[1:]):
            codes = np.select([_among(asked.members[rows], graph.members(x)) for x in SPLITS], range(3), -1)
            own["split"] = pa.array(SPLITS).take(pa.array(codes, mask=codes < 0))
        return own


def _among(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    return ascending.searchsorted(values) < ascending.searchsorted(values, "right")


def _rows_named(row_ids: pa.ChunkedArray | None, ids: Ids) -> np.ndarray:
    if row_ids is None:
        raise UserError("This run's rows have no ids. Name their column with data.edge_id, or give pairs to score.")
    index = IdIndex("row", pc.unique(known := in_one_array(row_ids)).drop_null())
    names, _ = index.select(ids_of(ids, index), "")
    return np.flatnonzero(pc.is_in(known, names).to_numpy(zero_copy_only=False))
