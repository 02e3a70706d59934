"""Label columns, of nodes or of edges: classes, lists of classes, or numbers to predict."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.features.categories import categories
from distgnn.data.features.labels import NO_VALUE, check_classes, check_unsplit
from distgnn.data.io import values
from distgnn.data.io.database import literal
from distgnn.data.io.table import Check, Column, Selection, Table
from distgnn.data.raw_graph import RawNodes, Report
from distgnn.data.sources.feature_cells import without_missing
from distgnn.data.sources.specs import FileSource


def take_labels(
    selection: Selection,
    table: Table,
    columns: list[Column],
    as_values: bool,
    separator: str | None,
    source: FileSource,
) -> None:
    """As `label`. A list of nothing but values of `data.missing` is no label, where an empty list is no class."""
    if as_values or len(columns) > 1:
        selection.values["label"] = _take_targets(selection, table, columns, source)
        return
    values.take_category(selection, columns[0], "given", separator)
    table.taken["label"] = columns[0].name
    label = without_missing("given", source)
    if label != "given" and (columns[0].is_list or separator):
        kept = f"list_filter(given, lambda cell: {without_missing('cell', source)} IS NOT NULL)"
        label = f"CASE WHEN len(given) = 0 OR len({kept}) > 0 THEN {kept} END"
    selection.values["label"] = label


def set_labels(
    examples: RawNodes,
    cells: pa.ChunkedArray,
    table: Table,
    columns: list[Column],
    as_values: bool,
    key: str | None,
    report: Report,
    noun: str = "node",
) -> None:
    """From what `take_labels` selected. With the `key` that names the column, it is checked to hold classes."""
    several = pa.types.is_list(cells.type)
    if several and pa.types.is_floating(cells.type.value_type):
        examples.set_labels(_target_matrix(cells, len(columns)), as_values, table.name)
        examples.classes = [column.name for column in columns]
        return
    classes = categories(cells, f"The label column of {table.name}", report)
    if key and not several:
        place = f'The label column "{columns[0].name}" of {table.name}'
        check_unsplit(classes.names, place, f"{key}_separator" if noun == "node" else "data.label_separator", report)
        check_classes(classes.names, np.bincount(classes.codes), place, key, report, noun)
    examples.classes, examples.labels = classes.names, classes.labels(several)
    examples.labelled = cells.is_valid().to_numpy()


def _take_targets(selection: Selection, table: Table, columns: list[Column], source: FileSource) -> str:
    """SQL for a list with each column's number, which is NULL where the cell says that there is none."""
    table.taken["label"] = [column.name for column in columns]
    numbers, hint = [], "Mend it, list it in data.missing, or set data.skip_bad_rows=true."
    for column in columns:
        cell = without_missing(values.text(column), source)
        given = f"coalesce(lower({cell}) NOT IN ({', '.join(map(literal, NO_VALUE))}), false)"
        numbers.append(number := f"if({given}, {values.number(table, column)}, NULL)")
        unreadable = f"{given} AND NOT coalesce(isfinite({number}), false)"
        selection.checks.append(Check(unreadable, f'have no number under "{column.name}"', True, column.sql, hint))
    return f"[{', '.join(numbers)}]::DOUBLE[]"


def _target_matrix(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    """float64 [rows, width], with NaN for what is unknown."""
    matrix = np.full((len(lists), width), np.nan)
    matrix[lists.is_valid().to_numpy()] = pc.list_flatten(lists).to_numpy().reshape(-1, width)
    return matrix
