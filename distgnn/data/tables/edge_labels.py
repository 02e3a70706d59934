"""Reading labelled edges: their labels, their ids and their head features."""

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
from distgnn.data.tables.feature_columns import Chosen, choose_columns, named_columns, same_columns
from distgnn.data.tables.specs import EdgeTable, FileSource, Keys, listed
from distgnn.data.tables.targets import LabelReader, take_labels
from distgnn.system.errors import UserError


def edge_columns(table: Table, spec: EdgeTable, keys: Keys, group: str) -> dict[str, list[Column]]:
    """The columns of `edge_features` or of `head_features`, by the key that names them, for `choose_columns`."""
    given = {"edge_features": spec.edge_features, "head_features": spec.head_features}
    named = named_columns(table, keys, given | {"categorical": spec.categorical, "text": spec.text})
    own, for_head, on_messages = named.get(group, []), named.get("head_features", []), group == "edge_features"
    found = {group: own} if group in named else {}
    for key, name in (("categorical", "edge_categorical"), ("text", "text")):
        if key in named:
            found[name] = [each for each in named[key] if each in own or (on_messages and each not in for_head)]
    return found


def holds_amounts(table: Table, spec: EdgeTable, keys: Keys) -> bool:
    """Whether the labels are numbers to predict: fractions, or more than 20 different whole numbers."""
    columns = [table.named(keys("edge_label"), each) for each in listed(spec.edge_label)]
    if not all(column.is_numeric for column in columns):
        return False
    numbers = f"unnest([{', '.join(values.amount(table, column) for column in columns)}]) AS x"
    summary = "SELECT count(DISTINCT x) > 20 OR bool_or(x % 1 <> 0)"
    return bool(table.rows(lambda rows: f"{summary} FROM (SELECT {numbers} FROM ({rows})) WHERE isfinite(x)")[0][0])


class ExampleReader:
    """Reads labelled edges: `select` adds their columns to a query, `add` takes its batches, `rows` returns them."""

    def __init__(self, name: str, spec: EdgeTable, keys: Keys, source: FileSource, target_spec: TargetSpec) -> None:
        self.name, self.spec, self.keys, self.source, self.target_spec = name, spec, keys, source, target_spec
        self.separator = source.label_separator
        self.labels: dict[Table, list[Column]] = {}
        self.cells: dict[Table, CellReader] = {}
        self._chosen: Chosen | None = None  # the head's columns in the first table
        self._labels, self._ids = LabelReader(source), GrowingStrings()

    def label_columns(self, table: Table) -> list[Column]:
        """The table's label columns. New data that is only to be scored may have none."""
        names = listed(self.spec.edge_label)
        if self.target_spec.everything and not all(map(table.has, names)):
            return []
        return [table.named(self.keys("edge_label"), each) for each in names]

    def _head_columns(self, table: Table) -> Chosen:
        key, source = self.keys("head_features"), self.source
        if self._chosen is not None:
            return same_columns(table, self._chosen, key, source)
        named = edge_columns(table, self.spec, self.keys, "head_features")
        if own := [each.name for each in self.labels[table] if each in named.get("head_features", [])]:
            raise UserError(f'{key} names "{own[0]}", which is the label: the head would see the answer. Take it out.')
        stored = source.stored_encoder("heads", self.name)
        self._chosen = choose_columns(table, named, [], source, self.separator, stored, self.target_spec.everything)
        return self._chosen

    def select(self, table: Table, selection: Selection) -> list[str]:
        """Returns the names of the values that `add` needs."""
        names, self.labels[table] = [], self.label_columns(table)
        if self.labels[table]:
            as_values = self.target_spec.kind == "values"
            take_labels(selection, table, self.labels[table], as_values, self.separator, self.source)
            names.append("label")
        if self.spec.edge_id is not None:
            column = table.named(self.keys("edge_id"), self.spec.edge_id)
            selection.values["edge_id"], table.taken["id"] = values.text(column), column.name
            names.append("edge_id")
        if (chosen := self._head_columns(table)).columns:
            self.cells[table] = CellReader(table, chosen, self.source, "head_")
            table.taken["head features"] = [column.name for column, _, _ in chosen.columns]
            names += self.cells[table].select(selection)
        return names

    def add(self, table: Table, batch: pa.RecordBatch) -> None:
        self._labels.add(batch["label"] if "label" in batch.column_names else pa.nulls(len(batch)))
        if self.spec.edge_id is not None:
            self._ids.append(batch["edge_id"])
        if table in self.cells:
            self.cells[table].add(batch)

    def rows(self, count: int, report: Report) -> RawNodes:
        rows, (table, columns) = RawNodes(self.name, count), next(iter(self.labels.items()))
        rows.ids = None if self.spec.edge_id is None else self._ids.array
        checked = self.target_spec.kind == "nodes" and not self.target_spec.everything
        key = self.keys("edge_label") if checked else None
        self._labels.set_labels(rows, table, columns, self.target_spec.kind == "values", key, report, "row")
        if self.cells and count:
            lines, (first, *others) = table.taken.pop("described", []), self.cells.values()
            cells = first.cells(chunked.arange(count), others)
            table.taken["described"] = lines  # one list describes the messages' columns and the head's
            rows.cells = cells and replace(cells, lines=lines)
        return rows

    def advise(self, report: Report) -> None:
        """Point out `head_features` if it is not set and the table has unused columns."""
        table = next(iter(self.labels))
        unused = [] if self.target_spec.everything else listed(table.taken.get("unused"))
        if unused and self.spec.head_features is None:
            report.notes.append(
                "No column of a row is used to predict its own label. Name those that are known by then, as in "
                f"{override(self.keys('head_features'), unused[-1])}."
            )
