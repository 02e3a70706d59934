"""Parsing a table's feature columns into `Cells`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.cells import MATRIX, NO_SEPARATOR, Cells, FeatureColumn
from distgnn.data.features.labels import NO_VALUE
from distgnn.data.io import values
from distgnn.data.io.columns import Column
from distgnn.data.io.database import literal
from distgnn.data.io.selection import Check, Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core.spill import GrowingArray
from distgnn.data.out_of_core.strings import GrowingStrings
from distgnn.data.tables.feature_columns import Chosen, missing_marks, seconds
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
    """Reads feature columns: `select` adds them to a query, `add` takes its batches, and `cells` returns them."""

    def __init__(self, table: Table, chosen: Chosen, source: FileSource, prefix: str = "") -> None:
        """Two readers of one query need different prefixes."""
        self.table, self.chosen, self.source = table, chosen, source
        self._numbers, self._feature = f"{prefix}numbers", f"{prefix}feature"
        self.columns = [feature for _, feature, _ in chosen.columns]
        self.width = sum(feature.width for feature in self.columns)
        self._numeric = [place for place, feature in enumerate(self.columns) if feature.kind == "number"]
        self.expect(0)
        self._matrix: np.ndarray | None = None

    def expect(self, rows: int) -> None:
        """Before `add`, make room for so many rows. Numeric columns share a matrix, which keeps a row on one page."""
        self._parts: dict[str, Any] = {self._numbers: GrowingArray(np.float64, rows, (len(self._numeric),))}
        for place, feature in enumerate(self.columns):
            if feature.kind == "vector":
                self._parts[f"{self._feature}{place}"] = GrowingArray(np.float32, rows, (feature.width,))
            elif feature.kind != "number":
                is_date = feature.kind == "date"
                self._parts[f"{self._feature}{place}"] = (
                    GrowingArray(np.float64, rows) if is_date else GrowingStrings(rows)
                )

    def select(self, selection: Selection) -> list[str]:
        """Returns the names of the values that `add` needs."""
        names, numbers = [], []
        for place, (column, feature, _) in enumerate(self.chosen.columns):
            if feature.kind == "number":
                numbers.append(column)
                continue
            names.append(name := f"{self._feature}{place}")
            if feature.kind == "vector":
                self._take_vector(selection, column, name, feature.width)
            elif feature.kind == "date":
                self._take_date(selection, column, name)
            elif column.is_list:
                entries = f"coalesce(TRY_CAST({column.sql} AS VARCHAR[]), [{column.sql}::VARCHAR])"
                known = f"list_transform({entries}, lambda cell: {without_missing('trim(cell)', self.source)})"
                separator = literal(self.chosen.options.separator)
                selection.values[name] = f"nullif(array_to_string({known}, {separator}), '')"
            elif self.chosen.options.plain_numbers and self.chosen.options.separator != NO_SEPARATOR:
                selection.values[name] = values.text(column)  # here the category 3.0 is not 3
            else:
                values.take_category(selection, column, name, None)
                selection.values[name] = without_missing(selection.values[name], self.source)
        if numbers:
            self._take_numbers(selection, numbers)
        return names + [self._numbers] * bool(numbers)

    def _take_date(self, selection: Selection, column: Column, name: str) -> None:
        cell = f"{column.sql}::VARCHAR"
        gap = (
            f"({is_missing(cell, self.source)} OR {cell} = 'NaT' OR starts_with({cell}, '0000-00-00'))"  # pandas, MySQL
        )
        selection.values[name] = f"if({gap}, NULL, {seconds(self.table, column, self.source)})"
        hint = (
            "Mend it, list the value in data.missing, list the column in data.ignore, or set data.skip_bad_rows=true."
        )
        if column.is_text:
            reason = f'have no date under "{column.name}"'
            selection.checks.append(Check(f"{name} IS NULL AND NOT {gap}", reason, True, column.sql, hint))

    def _take_vector(self, selection: Selection, column: Column, name: str, width: int) -> None:
        """Select a column whose cells are missing, or lists of `width` finite numbers."""
        cells, gap, parsed = column.sql, f"{column.sql} IS NULL", f"{name}_parsed"
        if column.is_text:
            entries = f"regexp_extract_all({cells}, '{values.list_entries(self.table, column)}')"
            if "," not in values.list_entries(self.table, column):
                entries = f"list_transform({entries}, lambda entry: replace(entry, ',', '.'))"
            cells, gap = entries, is_missing(cells, self.source)
        selection.values[parsed] = f"TRY_CAST({cells} AS FLOAT[])"
        selection.values[name] = f"CASE WHEN NOT {gap} THEN {parsed} END"
        whole = f"len({parsed}) = {width} AND list_count({parsed}) = {width} AND isfinite(list_sum({parsed}))"
        reason = f'have no list of {width} finite numbers under "{column.name}"'
        selection.checks.append(Check(f"NOT ({gap} OR coalesce({whole}, false))", reason, True, column.sql))

    def _take_numbers(self, selection: Selection, columns: list[Column]) -> None:
        """Select all numbers as one list, as DuckDB plans a thousand expressions slowly. Infinity marks a bad cell."""
        cells = f"[{', '.join(f'{column.sql}::VARCHAR' for column in columns)}]"
        if any(column.is_text for column in columns):
            amount = values.amount(self.table, Column("", "cell", "VARCHAR", []))
            each = f"coalesce({amount}, if({is_missing('cell', self.source)}, 'nan', 'inf')::DOUBLE)"
            if any(mark.lstrip("+-") in ("inf", "infinity") for mark in missing_marks(self.source)):
                each = f"if({is_missing('cell', self.source)}, NULL, {each})"
            selection.values[self._numbers] = f"list_transform({cells}, lambda cell: {each})"
        else:
            selection.values[self._numbers] = f"[{', '.join(values.number(self.table, column) for column in columns)}]"
        listed_marks = "".join(f" AND x <> '{mark}'::DOUBLE" for mark in missing_numbers(self.source))
        bad = f"abs(x) > 3e38 AND NOT isnan(x){'' if any(each.is_text for each in columns) else listed_marks}"
        place = f"list_position(list_transform({self._numbers}, lambda x: {bad}), true)"
        shown = f"concat([{', '.join(literal(column.name) for column in columns)}][{place}], ' = ', {cells}[{place}])"
        reason = "have a feature that is no finite number"
        selection.checks.append(
            Check(f"coalesce({place}, 0) > 0", reason, True, shown, values.number_hint(self.table, columns, _HINT))
        )

    def add(self, batch: pa.RecordBatch) -> None:
        if self._numeric:
            numbers = batch[self._numbers].flatten().to_numpy(zero_copy_only=False).reshape(-1, len(self._numeric))
            self._parts[self._numbers].append(np.where(np.isin(numbers, missing_numbers(self.source)), np.nan, numbers))
        for place, feature in enumerate(self.columns):
            if feature.kind == "number":
                continue
            cells, part = batch[f"{self._feature}{place}"], self._parts[f"{self._feature}{place}"]
            if feature.kind == "vector":
                matrix, known = part.extend(len(batch)), cells.is_valid().to_numpy(zero_copy_only=False)
                matrix[known], matrix[~known] = cells.flatten().to_numpy().reshape(-1, feature.width), np.nan
            elif feature.kind == "date":
                dates = cells.to_numpy(zero_copy_only=False)
                part.append(np.where(np.isfinite(dates), dates, np.nan))
            else:
                part.append(cells)

    def add_matrix(self, matrix: np.ndarray) -> None:
        """An .npy file's rows, one for each row of the table."""
        self._matrix = matrix

    def cells(self, rows: np.ndarray, others: Sequence["CellReader"] = ()) -> Cells | None:
        """The columns that were read. `rows` indexes this reader's rows and then those of `others`."""
        taken = {name for names in self.table.taken.values() for name in listed(names)}
        taken |= {column.name for column, _, _ in self.chosen.columns}
        lines = [["unused", name, why] for name, why in self.chosen.unused.items() if name not in taken]
        self.table.taken["described"] = lines
        for other in others:
            for name, part in self._parts.items():
                part.append(other._parts.pop(name).array)
        arrays = {name: self._parts.pop(name).array for name in list(self._parts)}
        numbers = dict(zip(self._numeric, arrays[self._numbers].T, strict=True))
        columns = list(self.columns)
        found = [
            numbers[place] if place in numbers else arrays[f"{self._feature}{place}"] for place in range(len(columns))
        ]
        inherited = [entry for _, _, entry in self.chosen.columns]
        if self._matrix is not None:
            place, width = sum(each.kind not in ("category", "text") for each in columns), self._matrix.shape[1]
            stored = self.chosen.matrix
            columns.insert(place, FeatureColumn("the .npy file", "vector", MATRIX, width))
            found.insert(place, self._matrix)
            inherited.insert(place, stored if stored and stored["width"] == width else None)
        return Cells(self.table.name, columns, found, rows, self.chosen.options, inherited, lines) if columns else None
