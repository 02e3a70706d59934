"""Label columns, of nodes or of edges: classes, lists of classes, or numbers to predict."""

import numpy as np
import pyarrow as pa

from distgnn.data.features.categories import CategoryReader
from distgnn.data.features.labels import check_class_names, check_class_sizes, warn_of_strays
from distgnn.data.io import values
from distgnn.data.io.columns import Column
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import RawNodes, Report
from distgnn.data.tables.feature_cells import is_missing, missing_numbers, without_missing
from distgnn.data.tables.feature_columns import missing_marks
from distgnn.data.tables.specs import FileSource


class LabelReader:
    """Reads classes, lists of classes or numbers: `select` adds them to a query, and `add` takes its batches."""

    def __init__(self, source: FileSource, separator: str | None, as_values: bool) -> None:
        self._source, self._separator, self._as_values = source, separator, as_values
        self._table, self._names = "", list[str]()  # of the first file that has labels, and of its label columns
        self._several, self._classes = False, CategoryReader()
        self._numbers: spill.GrowingArray | None = None
        self._given = spill.GrowingArray(bool)

    def select(self, selection: Selection, table: Table, columns: list[Column]) -> None:
        """Select "label". An empty list is a label with no class; a list of only `data.missing` values is no label."""
        if not self._names:
            self._table, self._names = table.name, [column.name for column in columns]
        if self._as_values or len(columns) > 1:
            selection.values["label"] = _take_targets(selection, table, columns, self._source)
            return
        values.take_category(selection, columns[0], "given", self._separator)
        table.taken["label"] = columns[0].name
        label = without_missing("given", self._source)
        if label != "given" and (columns[0].is_list or self._separator):
            kept = f"list_filter(given, lambda cell: {without_missing('cell', self._source)} IS NOT NULL)"
            label = f"CASE WHEN len(given) = 0 OR len({kept}) > 0 THEN {kept} END"
        selection.values["label"] = label

    def add(self, cells: pa.Array) -> None:
        """Cells of Arrow's null type are those of a file without labels."""
        given = cells.is_valid().to_numpy(zero_copy_only=False)
        self._given.append(given)
        self._several |= pa.types.is_list(cells.type)
        if pa.types.is_list(cells.type) and pa.types.is_floating(cells.type.value_type):
            if self._numbers is None:
                self._numbers = spill.GrowingArray(np.float64)
            self._numbers.append(cells.flatten().to_numpy(zero_copy_only=False))
        else:
            self._classes.add(cells.cast(pa.string()) if cells.type == pa.null() else cells)

    def set_labels(self, examples: RawNodes, key: str | None, report: Report, noun: str = "node") -> None:
        """Give `examples` their labels. If `key`, the column's configuration key, is given, check the classes too."""
        given = self._given.array
        if self._numbers is not None:
            places = chunked.cumsum(given)
            rows = chunked.computed(lambda own, place: np.where(own, place - 1, -1), given, places)
            matrix = chunked.take_or(self._numbers.array.reshape(-1, len(self._names)), rows, np.nan)
            if self._as_values:
                examples.set_values(matrix)
            else:
                examples.set_numeric_labels(matrix, self._table)
            examples.classes = self._names
            return
        classes = self._classes.categories(f"The label column of {self._table}", report)
        if key:
            place, keep = f'The label column "{self._names[0]}" of {self._table}', self._source.keep_classes
            separator_key = f"{key}_separator" if noun == "node" else "data.label_separator"
            missing = missing_marks(self._source)
            check_class_names(classes.names, place, None if self._several else separator_key, keep, missing)
            if not self._several:
                sizes = chunked.bincount(classes.codes, len(classes.names)).tolist()
                check_class_sizes(by_name := dict(zip(classes.names, sizes, strict=True)), place, key, keep, noun)
                warn_of_strays(by_name, place, keep, report)
        examples.classes, examples.labels, examples.labelled = classes.names, classes.labels(self._several), given


def _take_targets(selection: Selection, table: Table, columns: list[Column], source: FileSource) -> str:
    """SQL for a list with each column's number, which is NULL where the cell says that there is none."""
    table.taken["label"] = [column.name for column in columns]
    numbers, hint = [], "Mend it, list it in data.missing, or set data.skip_bad_rows=true."
    listed = "".join(f", '{number}'::DOUBLE" for number in missing_numbers(source))
    for column in columns:
        amount = values.amount(table, column)
        is_listed = f"coalesce({amount} IN ('nan'::DOUBLE{listed}), false)"
        gap = f"({is_missing(f'{column.sql}::VARCHAR', source)} OR {is_listed})"
        numbers.append(f"if({gap}, NULL, {amount})")
        unreadable = f"NOT ({gap} OR coalesce(isfinite({amount}), false))"
        reason = f'have no number under "{column.name}"'
        selection.refuse(unreadable, reason, column.sql, values.number_hint(table, [column], hint))
    return f"[{', '.join(numbers)}]::DOUBLE[]"
