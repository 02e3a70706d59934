"""Reading the feature columns of edges and, of labelled edges, their labels, ids and head features."""

from dataclasses import replace

import pyarrow as pa

from distgnn.data.io import values
from distgnn.data.io.columns import Column
from distgnn.data.io.names import override
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import chunked
from distgnn.data.out_of_core.strings import GrowingStrings
from distgnn.data.raw_graph import RawNodes, Report
from distgnn.data.source import TargetSpec
from distgnn.data.tables.feature_cells import CellReader
from distgnn.data.tables.feature_columns import choose_columns, named_columns
from distgnn.data.tables.specs import EdgeTable, FileSource, Keys, listed
from distgnn.data.tables.targets import LabelReader
from distgnn.system.errors import UserError


def cell_reader(
    table: Table, name: str, spec: EdgeTable, keys: Keys, source: FileSource, serving: bool, group: str
) -> CellReader:
    """The reader of the `group` of columns, edge_features or head_features, that the relation's first table has."""
    given = {"edge_features": spec.edge_features, "head_features": spec.head_features}
    named = named_columns(table, keys, given | {"categorical": spec.categorical, "text": spec.text})
    own, for_head, on_messages = named.get(group, []), named.get("head_features", []), group == "edge_features"
    found = {group: own} if group in named else {}
    for key, role in (("categorical", "edge_categorical"), ("text", "text")):
        if key in named:
            found[role] = [each for each in named[key] if each in own or (on_messages and each not in for_head)]
    stored = source.stored_encoder("edges" if on_messages else "heads", name)
    chosen = choose_columns(table, found, [], source, source.label_separator, stored, serving)
    return CellReader(table, chosen, source, "" if on_messages else "head_")


def holds_amounts(table: Table, columns: list[Column]) -> bool:
    """Whether the labels are numbers to predict: fractions, or more than 20 different whole numbers."""
    if not all(column.is_numeric for column in columns):
        return False
    numbers = f"unnest([{', '.join(values.amount(table, column) for column in columns)}]) AS x"
    summary = "SELECT count(DISTINCT x) > 20 OR bool_or(x % 1 <> 0)"
    return bool(table.rows(lambda rows: f"{summary} FROM (SELECT {numbers} FROM ({rows})) WHERE isfinite(x)")[0][0])


class ExampleReader:
    """Reads labelled edges: `select` adds their columns to a query, `add` takes its batches, `rows` returns them."""

    def __init__(self, name: str, spec: EdgeTable, keys: Keys, source: FileSource, target_spec: TargetSpec) -> None:
        self.name, self.spec, self.keys, self.source, self.target_spec = name, spec, keys, source, target_spec
        self._head: CellReader  # set when the first table is selected
        self._labels = LabelReader(source, source.label_separator, target_spec.kind == "values")
        self._ids = GrowingStrings()

    def label_columns(self, table: Table) -> list[Column]:
        """The table's label columns. New data that is only to be scored may have none."""
        names = listed(self.spec.edge_label)
        if self.target_spec.everything and not all(map(table.has, names)):
            return []
        return [table.named(self.keys("edge_label"), each) for each in names]

    def select(self, table: Table, selection: Selection, is_first: bool) -> list[str]:
        """Returns the names of the values that `add` needs."""
        spec, key = self.spec, self.keys("head_features")
        if labels := self.label_columns(table):
            self._labels.select(selection, table, labels)
        if spec.edge_id is not None:
            column = table.named(self.keys("edge_id"), spec.edge_id)
            selection.values["edge_id"], table.taken["id"] = values.text(column), column.name
        if is_first:
            if own := [each.name for name in listed(spec.head_features) if (each := table.named(key, name)) in labels]:
                raise UserError(
                    f'{key} names "{own[0]}", which is the label: the head would see the answer. Take it out.'
                )
            serving = self.target_spec.everything
            self._head = cell_reader(table, self.name, spec, self.keys, self.source, serving, "head_features")
        self._head.select(selection, table, key)
        if table in self._head.used:
            table.taken["head features"] = self._head.used[table]
        return [name for name in ("label", "edge_id") if name in selection.values] + self._head.names

    def add(self, batch: pa.RecordBatch) -> None:
        self._labels.add(batch["label"] if "label" in batch.column_names else pa.nulls(len(batch)))
        if self.spec.edge_id is not None:
            self._ids.append(batch["edge_id"])
        self._head.add(batch)

    def rows(self, count: int, report: Report) -> RawNodes:
        """The examples. If `head_features` is not set and the table has unused columns, a note points that key out."""
        rows = RawNodes(self.name, count, None if self.spec.edge_id is None else self._ids.array)
        table, serving = self._head.table, self.target_spec.everything
        checked = self.target_spec.kind == "nodes" and not serving
        self._labels.set_labels(rows, self.keys("edge_label") if checked else None, report, "row")
        if self._head.columns and count:
            lines = table.taken.pop("described", [])
            cells = self._head.cells(chunked.arange(count))
            table.taken["described"] = lines  # one list describes the messages' columns and the head's
            rows.cells = cells and replace(cells, lines=lines)
        if (unused := table.taken.get("unused")) and self.spec.head_features is None and not serving:
            report.notes.append(
                "No column of a row is used to predict its own label. Name those that are known by then, as in "
                f"{override(self.keys('head_features'), unused[-1])}."
            )
        return rows
