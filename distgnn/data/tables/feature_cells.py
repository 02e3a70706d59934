"""Parsing a table's feature columns into `Cells`."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.cells import MATRIX, NO_SEPARATOR, Cells, FeatureColumn
from distgnn.data.features.labels import NO_VALUE
from distgnn.data.io import values
from distgnn.data.io.columns import Column
from distgnn.data.io.database import literal
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core.spill import GrowingArray
from distgnn.data.out_of_core.strings import GrowingStrings
from distgnn.data.tables.feature_columns import Chosen, missing_marks, same_columns, seconds
from distgnn.data.tables.specs import FileSource, listed

_HINT = (
    "Mend it, list the value in data.missing, list the column in data.categorical or data.ignore, "
    "or set data.skip_bad_rows=true."
)


def without_missing(cell: str, source: FileSource) -> str:
    """SQL for a text that is NULL where `data.missing` lists it."""
    marks = ", ".join(map(literal, missing_marks(source)))
    return f"if(lower({cell}) IN ({marks}), NULL, {cell})" if marks else cell


def is_missing(cell: str, source: FileSource) -> str:
    """SQL that says whether a text stands for no number or date: it is empty, a word like NA, or in `data.missing`."""
    marks = ", ".join(map(literal, ["", *NO_VALUE, *missing_marks(source)]))
    return f"lower(trim(coalesce({cell}, ''), ' \t\xa0')) IN ({marks})"


def missing_numbers(source: FileSource) -> list[float]:
    """The values of `data.missing` that are numbers. They count in any spelling, such as -999.00."""
    numbers = []
    for mark in missing_marks(source):
        with suppress(ValueError):
            numbers.append(float(mark))
    return numbers


class CellReader:
    """Reads feature columns: `select` adds them to a query, `add` takes its batches, and `cells` returns them.

    `table` is the one in which they were chosen. Other files with the same columns may follow it.
    """

    def __init__(self, table: Table, chosen: Chosen, source: FileSource, prefix: str = "") -> None:
        """Two readers of one query need different prefixes."""
        self.table, self.chosen, self.source = table, chosen, source
        self.columns = [feature for _, feature, _ in chosen.columns]
        self.width = sum(feature.width for feature in self.columns)
        self.used: dict[Table, list[str]] = {}  # the columns' names in each file that has any
        self._numbers, self._numeric = f"{prefix}numbers", sum(each.kind == "number" for each in self.columns)
        self._others = {
            f"{prefix}feature{place}": each for place, each in enumerate(self.columns) if each.kind != "number"
        }
        self.names = [*self._others, *[self._numbers] * bool(self._numeric)]  # of the values that `add` needs
        self.expect(0)

    def expect(self, rows: int) -> None:
        """Before `add`, make room for so many rows. Numeric columns share a matrix, which keeps a row on one page."""
        self._parts: dict[str, Any] = {self._numbers: GrowingArray(np.float64, rows, (self._numeric,))}
        for name, feature in self._others.items():
            if feature.kind == "vector":
                self._parts[name] = GrowingArray(np.float32, rows, (feature.width,))
            else:
                self._parts[name] = GrowingArray(np.float64, rows) if feature.kind == "date" else GrowingStrings(rows)

    def select(self, selection: Selection, table: Table, key: str = "", gaps: bool = False) -> None:
        """`key` and `gaps` are for another file than the first, as in `same_columns`."""
        source, options = self.source, self.chosen.options
        columns = [column for column, _, _ in self.chosen.columns]
        columns = columns if table is self.table else same_columns(table, self.chosen, key, source, gaps)
        numbers = [column for column, each in zip(columns, self.columns, strict=True) if each.kind == "number"]
        others = [column for column, each in zip(columns, self.columns, strict=True) if each.kind != "number"]
        for column, (name, feature) in zip(others, self._others.items(), strict=True):
            if feature.kind == "vector":
                _take_vector(selection, table, column, name, feature.width, source)
            elif feature.kind == "date":
                _take_date(selection, table, column, name, source)
            elif column.is_list:
                entries = f"coalesce(TRY_CAST({column.sql} AS VARCHAR[]), [{column.sql}::VARCHAR])"
                known = f"list_transform({entries}, lambda cell: {without_missing('trim(cell)', source)})"
                selection.values[name] = f"nullif(array_to_string({known}, {literal(options.separator)}), '')"
            elif options.plain_numbers and options.separator != NO_SEPARATOR:
                selection.values[name] = values.text(column)  # here the category 3.0 is not 3
            else:
                values.take_category(selection, column, name, None)
                selection.values[name] = without_missing(selection.values[name], source)
        if numbers:
            _take_numbers(selection, table, numbers, self._numbers, source)
        if columns:
            self.used[table] = [column.name for column in columns]

    def add(self, batch: pa.RecordBatch) -> None:
        if self._numeric:
            numbers = batch[self._numbers].flatten().to_numpy(zero_copy_only=False).reshape(-1, self._numeric)
            self._parts[self._numbers].append(np.where(np.isin(numbers, missing_numbers(self.source)), np.nan, numbers))
        for name, feature in self._others.items():
            cells, part = batch[name], self._parts[name]
            if feature.kind == "vector":
                matrix, known = part.extend(len(batch)), cells.is_valid().to_numpy(zero_copy_only=False)
                matrix[known], matrix[~known] = cells.flatten().to_numpy().reshape(-1, feature.width), np.nan
            elif feature.kind == "date":
                dates = cells.to_numpy(zero_copy_only=False)
                part.append(np.where(np.isfinite(dates), dates, np.nan))
            else:
                part.append(cells)

    def cells(self, rows: np.ndarray, matrix: np.ndarray | None = None) -> Cells | None:
        """The columns that were read, whose rows `rows` indexes. `matrix` is an .npy file with the same rows."""
        taken = {name for names in [*self.table.taken.values(), self.used.get(self.table)] for name in listed(names)}
        lines = [["unused", name, why] for name, why in self.chosen.unused.items() if name not in taken]
        self.table.taken["described"] = lines
        numbers = iter(self._parts.pop(self._numbers).array.T)
        others = (self._parts.pop(name).array for name in self._others)
        columns, found = (
            list(self.columns),
            [next(numbers if each.kind == "number" else others) for each in self.columns],
        )
        inherited = [entry for _, _, entry in self.chosen.columns]
        if matrix is not None:
            place, stored = sum(each.kind not in ("category", "text") for each in columns), self.chosen.matrix
            columns.insert(place, FeatureColumn("the .npy file", "vector", MATRIX, matrix.shape[1]))
            found.insert(place, matrix)
            inherited.insert(place, stored if stored and stored["width"] == matrix.shape[1] else None)
        return Cells(self.table.name, columns, found, rows, self.chosen.options, inherited, lines) if columns else None


def _take_date(selection: Selection, table: Table, column: Column, name: str, source: FileSource) -> None:
    cell = f"{column.sql}::VARCHAR"
    gap = f"({is_missing(cell, source)} OR {cell} = 'NaT' OR starts_with({cell}, '0000-00-00'))"  # pandas, MySQL
    selection.values[name] = f"if({gap}, NULL, {seconds(table, column, source)})"
    hint = "Mend it, list the value in data.missing, list the column in data.ignore, or set data.skip_bad_rows=true."
    if column.is_text:
        reason = f'have no date under "{column.name}"'
        selection.refuse(f"{name} IS NULL AND NOT {gap}", reason, column.sql, hint)


def _take_vector(selection: Selection, table: Table, column: Column, name: str, width: int, source: FileSource) -> None:
    """Select a column whose cells are missing, or lists of `width` finite numbers."""
    cells, gap, parsed = column.sql, f"{column.sql} IS NULL", f"{name}_parsed"
    if column.is_text:
        entries = f"regexp_extract_all({cells}, '{values.list_entries(table, column)}')"
        if "," not in values.list_entries(table, column):
            entries = f"list_transform({entries}, lambda entry: replace(entry, ',', '.'))"
        cells, gap = entries, is_missing(cells, source)
    selection.values[parsed] = f"TRY_CAST({cells} AS FLOAT[])"
    selection.values[name] = f"CASE WHEN NOT {gap} THEN {parsed} END"
    whole = f"len({parsed}) = {width} AND list_count({parsed}) = {width} AND isfinite(list_sum({parsed}))"
    reason = f'have no list of {width} finite numbers under "{column.name}"'
    selection.refuse(f"NOT ({gap} OR coalesce({whole}, false))", reason, column.sql)


def _take_numbers(selection: Selection, table: Table, columns: list[Column], name: str, source: FileSource) -> None:
    """Select all numbers as one list, as DuckDB plans a thousand expressions slowly. Infinity marks a bad cell."""
    cells = f"[{', '.join(f'{column.sql}::VARCHAR' for column in columns)}]"
    if any(column.is_text for column in columns):
        amount = values.amount(table, Column("", "cell", "VARCHAR", []))
        each = f"coalesce({amount}, if({is_missing('cell', source)}, 'nan', 'inf')::DOUBLE)"
        if any(mark.lstrip("+-") in ("inf", "infinity") for mark in missing_marks(source)):
            each = f"if({is_missing('cell', source)}, NULL, {each})"
        selection.values[name] = f"list_transform({cells}, lambda cell: {each})"
    else:
        selection.values[name] = f"[{', '.join(values.number(table, column) for column in columns)}]"
    listed_marks = "".join(f" AND x <> '{mark}'::DOUBLE" for mark in missing_numbers(source))
    bad = f"abs(x) > 3e38 AND NOT isnan(x){'' if any(each.is_text for each in columns) else listed_marks}"
    place = f"list_position(list_transform({name}, lambda x: {bad}), true)"
    shown = f"concat([{', '.join(literal(column.name) for column in columns)}][{place}], ' = ', {cells}[{place}])"
    reason = "have a feature that is no finite number"
    selection.refuse(f"coalesce({place}, 0) > 0", reason, shown, values.number_hint(table, columns, _HINT))
