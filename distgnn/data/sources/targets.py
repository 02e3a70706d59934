"""Columns of numbers to predict."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.features.labels import NO_VALUE
from distgnn.data.io import values
from distgnn.data.io.database import literal
from distgnn.data.io.table import Check, Column, Selection, Table
from distgnn.data.sources.feature_cells import without_missing
from distgnn.data.sources.specs import FileSource


def take_targets(selection: Selection, table: Table, columns: list[Column], source: FileSource) -> str:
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


def target_matrix(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    """float64 [rows, width], with NaN for what is unknown."""
    matrix = np.full((len(lists), width), np.nan)
    matrix[lists.is_valid().to_numpy()] = pc.list_flatten(lists).to_numpy().reshape(-1, width)
    return matrix
