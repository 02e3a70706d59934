"""A table's columns: their kinds, finding the one that a key names, and the error if there is none."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from distgnn.data.io.dialect import WRAPPED, is_number, rarely_quotes
from distgnn.data.io.names import is_index, override, plain
from distgnn.data.io.table_files import TableFiles
from distgnn.data.source import require
from distgnn.system.errors import UserError


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    sql: str
    type: str
    sample: list[Any]  # the cells of the first rows that are not empty, for a column of text or lists

    @property
    def is_text(self) -> bool:
        return self.type == "VARCHAR"

    @property
    def is_integer(self) -> bool:
        """Whether the type's values are all whole numbers that int64 holds."""
        return re.fullmatch(r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT", self.type) is not None

    @property
    def is_list(self) -> bool:
        if not self.is_text:
            return self.type.endswith("]")
        return 2 * sum(value[0] + value[-1] == "[]" for value in self.sample) > len(self.sample)

    @property
    def is_numeric(self) -> bool:
        """For text, the majority decides: one dirty cell is then reported, and does not hide the column."""
        if not self.is_text:
            return re.fullmatch(r"U?\w*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\)|BOOLEAN", self.type) is not None
        known = [value for value in self.sample if value.lower() not in ("na", "nan", "null", "n/a")]
        return 2 * sum(map(_means_number, known)) > len(known)


class Columns:
    """What a `Table` knows from its first rows. Readers note in `taken` which columns they use for which role."""

    def __init__(self, files: TableFiles) -> None:
        self.files, self.name, self.form, self.reading = files, files.name, files.form, files.reading
        self.columns: list[Column] = []
        self.has_header, self.taken = self.form.names is not None, dict[str, Any]()

    @property
    def _names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def data_columns(self) -> list[Column]:
        """All but the row numbers that pandas writes."""
        return [column for column in self.columns if not is_index(column.name)]

    def has(self, name: str | int) -> bool:
        """Whether a column has this name, in any spelling. A position always counts: `find` checks it."""
        return isinstance(name, int) or plain(name) in map(plain, self._names)

    def key_for(self, column: Column) -> str | int:
        """How a key names the column: by its name if no other has that, and else by its position."""
        return column.name if self.has_header and self._names.count(column.name) == 1 else self.columns.index(column)

    @property
    def is_matrix(self) -> bool:
        """Whether all columns after the first hold nothing but 0 and 1, or mostly zeros and gaps among numbers."""
        columns = self.columns[1:]
        if len(columns) < 4 or not all(each.is_text and all(map(is_number, each.sample)) for each in columns):
            return False
        rows = max(len(column.sample) for column in self.columns)
        entries = [[cell for cell in column.sample if cell.strip("0.,")] for column in columns]
        is_sparse = [2 * len(cells) <= rows or {cell.partition(".")[0] for cell in cells} == {"1"} for cells in entries]
        return rows > 3 and is_sparse[0] and 2 * sum(is_sparse) > len(is_sparse)

    @property
    def matrix_advice(self) -> str:
        return (
            f"{self.name} looks like a matrix, with a row and a column for each id. A table has a row for each pair. "
            "From a DataFrame of the matrix, `frame.stack().loc[lambda cell: cell > 0].rename_axis(['src', 'dst'])"
            ".to_csv('pairs.csv')` writes one."
        )

    @cached_property
    def has_decimal_commas(self) -> bool:
        texts = (value for column in self.columns if column.is_text and column.is_numeric for value in column.sample)
        return any(re.fullmatch(r"-?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)([eE].*)?", value) for value in texts)

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark, if `data.decimal` names it or a number like 1,234.5 shows it."""
        if self.reading.decimal:
            return "." if self.reading.decimal == "point" else ","
        texts = [value for column in self.columns if column.is_text and column.is_numeric for value in column.sample]
        shown = [
            mark
            for mark, other in (".,", ",.")
            if any(re.fullmatch(rf"-?[1-9]\d{{0,2}}([{other} \xa0]\d{{3}})+[{mark}]\d+", value) for value in texts)
        ]
        return shown[0] if shown == [","] or (shown == ["."] and not self.has_decimal_commas) else None

    def reference(self, column: Column) -> str:
        """How a condition of `data.filter` names the column."""
        name = str(self.key_for(column))
        return name if re.fullmatch(r"[\w.-]+", name) else str(self.columns.index(column))

    def find(self, key: str, given: str | int | None, evident: Sequence[set[str]] = ()) -> Column | None:
        """The column that the user named or numbered under `key`, or else the only one with a usual name.

        `evident` has sets of usual names, the most telling first.
        """
        if isinstance(given, int):
            if not 0 <= given < len(self.columns):
                raise self.lacks(f"column {given}, counting from 0", key)
            return self.columns[given]
        exact = [column for column in self.columns if column.name == given]
        for names in evident if given is None else [{plain(given)}]:
            found = exact or [column for column in self.columns if plain(column.name) in names]
            if len(found) > 1:
                same = len({column.name for column in found}) < len(found)
                choices = (override(key, self.columns.index(column) if same else column.name) for column in found)
                listed = " and ".join(f'"{column.name}"' for column in found)
                raise UserError(
                    f"{self.name} has several columns that fit {key}: {listed}. Set {' or '.join(choices)}."
                )
            if found:
                return found[0]
        if given is not None:
            raise self.lacks(f'column "{given}"', key, [*evident, self.names_like(given)])
        return None

    def named(self, key: str, given: str | int) -> Column:
        column = self.find(key, given)
        assert column is not None
        return column

    def pair(self, found: Sequence[Column | None], key: str, names: Sequence[str]) -> list[Column]:
        """The two columns of ids: those `found` by `names` or, without a header or a third column, the first two."""
        columns = self.data_columns
        require(
            (all(found) and found[0] is not found[1])
            or len(columns) == 2
            or (len(columns) > 2 and not self.has_header),
            f"{self.name} has the columns {', '.join(column.name for column in columns)}. "
            f"Give {key} a table with two, or with columns named {' and '.join(names)}.",
        )
        others = [column for column in columns if column not in found]
        return [column or others.pop(0) for column in found]

    def names_like(self, given: str) -> set[str]:
        return set(difflib.get_close_matches(plain(given), [plain(name) for name in self._names], 1, 0.8))

    def lacks(
        self,
        what: str,
        key: str,
        evident: Sequence[set[str]] = (),
        fits: Callable[[Column], bool] = lambda column: True,
        value: Callable[[Column], object] | None = None,
    ) -> UserError:
        """The error for a missing column.

        It advises a column with one of the `evident` names, or else lists those that `fits` accepts. `value` gives
        the key's value for a column, if that is not just its name.
        """
        if len(self.columns) == 1 and self.form.dialect and self.columns[0].sample:
            return self._one_column(self.columns[0].sample[0])
        if self.is_matrix and not self.reading.of_nodes and re.search(r"\.(user|item|src|dst)$", key):
            return UserError(f"{self.matrix_advice} If it does list pairs, name their columns, as with {key}.")

        def advice(column: Column) -> str:
            return override(key, (value or self.key_for)(column))

        free = [each for each in self.data_columns if each.name not in self.taken.values()]
        likely = [column for names in evident for column in free if plain(column.name) in names]
        choices = likely[:1] or [column for column in free if fits(column)]
        if len(choices) == 1:
            fix = f"Set {key}, as in {advice(choices[0])}."
        elif choices:
            examples = [f' (like "{str(each.sample[0])[:20]}")' if each.sample else "" for each in choices[:12]]
            listed = " or ".join(advice(each) + example for each, example in zip(choices, examples, strict=False))
            fix = f"Say which is meant: {listed}{' or another' * (len(choices) > 12)}."
        else:
            fix = f"None of them seems to fit {key}, so add that column to the file."
        if not self.has_header:
            return UserError(
                f"{self.name} has no {what}. It has {len(self.columns)} columns and no header that was recognised, so "
                f"they go by position from 0. {fix} If its first row does name them, set data.header=true."
            )
        listed = ", ".join(column.name or "(unnamed)" for column in self.columns[:30])
        return UserError(
            f"{self.name} has no {what}. Its columns are {listed}{', …' * (len(self.columns) > 30)}. {fix}"
        )

    def _one_column(self, row: str) -> UserError:
        if re.search("[,;\t]", row) and not rarely_quotes(self.files.first.path):
            return UserError(f"{self.name} {WRAPPED}")
        marks = re.findall(r"-*[^\w.-]+", row, re.ASCII)
        mark = max(marks, key=marks.count, default="")
        separator = mark.strip() or ("tab" if mark == "\t" else "space")
        fix = f"Set {override('data.separator', separator)}."
        has_mark = marks and len(mark.encode()) <= 4
        return UserError(
            f'{self.name} reads as one column, with rows like "{row[:60]}". '
            + (fix if has_mark else "It needs more columns. If it has a separator, name it in data.separator.")
        )


def _means_number(cell: str) -> bool:
    return is_number(re.sub(r"\s(?=\d{3}\b)|\s?[$€£%]\s?|['()−]", "", cell)) or cell.lower() in ("true", "false")
