"""The one reader: any files of rows as one table, whose columns are found by role and whose bad rows are named."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from distgnn.data.io.database import Database, literal
from distgnn.data.io.dialect import ENCODING_HINT, MAX_LINE, WHOLE_LINE, is_number, line_of
from distgnn.data.io.names import is_index, override, plain
from distgnn.data.io.paths import Paths, expand
from distgnn.data.io.scan import RETRIES, Form, Reading, find_form, readable
from distgnn.data.raw_graph import Report
from distgnn.errors import UserError

Result = TypeVar("Result")
_SAMPLE = 100
_STOP = "a bad row"
_SKIP_HINT = "Mend it, or set data.skip_bad_rows=true."
# What DuckDB's messages mean for the user.
_CAUSES = {
    "Invalid unicode": f"is not UTF-8. {ENCODING_HINT}",
    "Maximum line size": f"is longer than the limit of {MAX_LINE:,} bytes, or opens a quote that is not closed.",
    "Expected Number of Columns": f"has more fields than the others. {_SKIP_HINT}",
    "unterminated quote": "has a quote that is not closed, or the file mixes Windows and Unix line ends.",
}


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    sql: str
    type: str
    sample: list[Any]  # of the values that are not empty

    @property
    def is_text(self) -> bool:
        return self.type == "VARCHAR"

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


@dataclass(frozen=True)
class Check:
    """Rows where `condition` holds are left out for `reason`. A `fault` is an error unless bad rows are skipped."""

    condition: str
    reason: str
    fault: bool = True
    value: str = "NULL"
    hint: str = _SKIP_HINT


@dataclass
class Selection:
    """Named SQL expressions over a table's columns, and the checks on them. The first check that holds counts."""

    values: dict[str, str] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)


class Table:
    def __init__(self, database: Database, paths: Paths, key: str, reading: Reading) -> None:
        self.database, self.reading = database, reading
        self.name = ", ".join(map(str, paths)) if isinstance(paths, list) else str(paths)
        self.taken: dict[str, Any] = {}
        self._needs: dict[str, duckdb.Error] = {}  # the keys of RETRIES that the files ran into, and how
        given = expand(paths, key)
        self._originals = {readable(database, path, reading.encoding): path for path in given}
        self._files = {path: given[original] for path, original in self._originals.items()}
        self._forms: dict[Path, Form] = {}
        for path in self._files:
            with self._translating(path):
                if form := find_form(database, path, reading):
                    self._forms[path] = form
                    reading = replace(reading, names=reading.names | {plain(name) for name in form.names or ()})
        if not self._forms:
            raise UserError(f"{self.name} has no rows.")
        first, self.form = next(iter(self._forms.items()))
        self.has_header = self.form.names is not None
        names = self.form.names or [f"column{place}" for place in range(self.form.width)]
        self._names = [*names, *(name for name in self._files[first] if name not in names)]

        def look() -> tuple[Any, list[Any]]:
            query = f"SELECT * EXCLUDE (broken, blank) FROM ({self._scan(list(self._forms))}) WHERE NOT blank"
            result = database.connection.sql(f"{query} LIMIT {_SAMPLE}")
            return result.to_arrow_table(), result.types

        sample, types = self._attempt(look, None)
        self.is_empty = not len(sample)
        self.columns = [
            Column(name, f"c{place}", str(types[place]), _filled(sample.column(place)))
            for place, name in enumerate(self._names)
        ]

    @cached_property
    def has_decimal_commas(self) -> bool:
        texts = (value for column in self.columns if column.is_text and column.is_numeric for value in column.sample)
        return any(re.fullmatch(r"-?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)([eE].*)?", value) for value in texts)

    def find(self, key: str, given: str | int | None, evident: Sequence[set[str]] = ()) -> Column | None:
        """The column that the user named or numbered under `key`, or else the only one with an evident name."""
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
            raise self.lacks(f'column "{given}"', key, evident)
        return None

    def named(self, key: str, given: str | int) -> Column:
        column = self.find(key, given)
        assert column is not None
        return column

    def lacks(self, what: str, key: str, evident: Sequence[set[str]] = ()) -> UserError:
        if len(self.columns) == 1 and self.form.dialect and self.columns[0].sample:
            return UserError(
                f'{self.name} reads as one column, with rows like "{self.columns[0].sample[0][:60]}". '
                "Set data.separator, as in data.separator=::"
            )
        free = [
            column for column in self.columns if not is_index(column.name) and column.name not in self.taken.values()
        ]
        likely = [column for names in evident for column in free if plain(column.name) in names]
        example = (likely or free or self.columns)[0]
        if not self.has_header:
            return UserError(
                f"{self.name} has no {what}. It has {len(self.columns)} columns and no header that was recognised. "
                f"Give a position from 0, as in {key}={self.columns.index(example)}, or set data.header=true."
            )
        listed = ", ".join(column.name or "(unnamed)" for column in self.columns[:30])
        more = ", …" if len(self.columns) > 30 else ""
        return UserError(
            f"{self.name} has no {what}. Its columns are {listed}{more}. "
            f"Set {key}, as in {override(key, example.name)}."
        )

    def query(self, selection: Selection) -> str:
        """The values, and `fate`: 0 for a row to keep, else 1 + the place of its check. A fault stops the query."""
        return self._query(selection, list(self._forms), stop=not self.reading.skip_bad_rows)

    def run(self, selection: Selection, use: Callable[[str], Result]) -> Result:
        """`use(query)`, with whatever is wrong in the files as a UserError."""
        return self._attempt(lambda: use(self.query(selection)), selection)

    def account(self, selection: Selection, fates: dict[int, int], report: Report) -> None:
        """Put into the report how the table was read and what became of its rows."""
        for fate, check in enumerate(self._checks(selection), start=1):
            report.drop(f"{self.name}: rows that {check.reason}", fates.get(fate))
        if self.reading.skip_bad_rows and self.database.rows("FROM duckdb_tables() WHERE table_name = 'reject_errors'"):
            files = ", ".join(literal(path) for path in self._forms)
            rejects = f"reject_errors JOIN reject_scans USING (scan_id, file_id) WHERE file_path IN ({files})"
            unparsed = self.database.rows(f"SELECT count(DISTINCT (file_path, line)) FROM {rejects}")[0][0]
            report.drop(f"{self.name}: rows that cannot be parsed", unparsed)
        form, dialect = {"parquet": "Parquet", "json": "JSON", "text": "text"}[self.form.kind], self.form.dialect
        if dialect:
            separator = {"\t": "tabs", " ": "spaces", WHOLE_LINE: "lines"}.get(
                dialect.separator, f'"{dialect.separator}"'
            )
            form = f"{'lists' if dialect.lists else 'text'} separated by {separator}"
            form += ", with a header" if self.has_header else ", no header"
            form += f", after {dialect.skip - self.has_header} other lines" if dialect.skip > self.has_header else ""
        entry = {"name": self.name, "files": len(self._forms), "form": form, "rows": sum(fates.values())}
        report.read.append(entry | {"columns": self.taken})

    def _scan(self, files: list[Path]) -> str:
        """The files' rows, with the columns in the first file's order."""
        groups: dict[tuple, list[Path]] = {}
        for path in files:
            groups.setdefault((self._forms[path], *self._files[path].items()), []).append(path)
        scans = []
        for (form, *constants), members in groups.items():
            own = [f"c{place}" for place in range(form.width)] + [literal(value) for _, value in constants]
            names = [*(form.names or self._names[: self.form.width]), *(name for name, _ in constants)]
            if names[: len(self._names)] != self._names or (form.names is None and form.width != self.form.width):
                by_name = dict(zip(map(plain, reversed(names)), reversed(own), strict=False))
                wanted = [plain(name) for name in self._names]
                if form.names is None or (form.kind != "json" and not set(wanted) <= set(by_name)):
                    raise UserError(f"{members[0]} does not have the columns of {next(iter(self._forms))}.")
                own = [by_name.get(name, "NULL") for name in wanted]
            columns = ", ".join(f"{own[place]} AS c{place}" for place in range(len(self._names)))
            scan = form.scan(members, self.reading.skip_bad_rows, set(self._needs))
            scans.append(f"SELECT {columns}, broken, blank FROM ({scan})")
        return " UNION ALL ".join(scans)

    @staticmethod
    def _checks(selection: Selection) -> list[Check]:
        shape = [Check("blank", "are empty", fault=False), Check("broken IS NOT NULL", "are malformed", value="broken")]
        return shape + selection.checks

    def _query(self, selection: Selection, files: list[Path], stop: bool) -> str:
        fates = " ".join(
            f"WHEN {check.condition} THEN {f'error({_STOP!r})' if stop and check.fault else fate}"
            for fate, check in enumerate(self._checks(selection), start=1)
        )
        values = "".join(f", {sql} AS {name}" for name, sql in selection.values.items())
        return f"SELECT *, CASE {fates} ELSE 0 END::INTEGER AS fate FROM (SELECT *{values} FROM ({self._scan(files)}))"

    def _attempt(self, work: Callable[[], Result], selection: Selection | None) -> Result:
        with self._translating(None):
            try:
                return work()
            except duckdb.Error as error:
                if need := next((sign for sign in RETRIES if sign in str(error)), None):
                    if self._needs.setdefault(need, error) is not error:
                        raise self._needs[need] from None
                    return self._attempt(work, selection)
                if _STOP in str(error) and selection is not None:
                    raise self._attempt(lambda: self._first_fault(selection), None) from None
                raise

    def _first_fault(self, selection: Selection) -> UserError:
        checks = self._checks(selection)
        faults = [fate for fate, check in enumerate(checks, start=1) if check.fault]
        values = " ".join(f"WHEN {fate} THEN ({checks[fate - 1].value})::VARCHAR" for fate in faults)
        self.database.keep_order(True)
        for path, form in self._forms.items():
            numbered = f"SELECT *, row_number() OVER () AS n FROM ({self._query(selection, [path], stop=False)})"
            query = f"SELECT n, fate, CASE fate {values} END FROM ({numbered}) WHERE fate IN {faults} LIMIT 1"
            for row, fate, value in self.database.rows(query):
                check, dialect = checks[fate - 1], form.dialect
                place = f"line {line_of(path, dialect, row)}" if dialect and not dialect.lists else f"row {row}"
                if check.value == "broken":
                    spaced = " For lines of `user item item …` set data.lists=true." * (
                        dialect is not None and dialect.separator == " "
                    )
                    return UserError(f"{path}, {place}, {value}. {check.hint}{spaced}")
                shown = "" if value is None else f': "{value[:80]}"'
                return UserError(f"{path}, {place}, {re.sub('^have', 'has', check.reason)}{shown}. {check.hint}")
        return UserError(f"{self.name} changed while it was read. Try again when it is whole.")

    @contextmanager
    def _translating(self, path: Path | None) -> Iterator[None]:
        """Turn DuckDB's errors into the user's, and name the user's file where a copy of it was read."""
        try:
            with self._explaining(path):
                yield
        except UserError as error:
            for copy, original in self._originals.items():
                error.args = (str(error).replace(str(copy), str(original)),)
            raise

    @contextmanager
    def _explaining(self, path: Path | None) -> Iterator[None]:
        try:
            yield
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise
        except duckdb.Error as error:
            message = str(error)
            file, line = re.search(r"^  file = (.*)", message, re.M), re.search(r"on Line: (\d+)", message)
            place = f"{file[1] if file else path or self.name}{f', line {line[1]},' if line else ''}"
            cause = next((cause for sign, cause in _CAUSES.items() if sign in message), None)
            raise UserError(f"{place} {cause or 'cannot be read. ' + message.splitlines()[0]}") from error


def _means_number(cell: str) -> bool:
    return is_number(re.sub(r"\s(?=\d{3}\b)|\s?[$€£%]\s?|['()−]", "", cell)) or cell.lower() in ("true", "false")


def _filled(values: Any) -> list[Any]:
    if not any(kind in str(values.type) for kind in ("string", "list")):
        return []
    stripped = (value.strip() if isinstance(value, str) else value for value in values.to_pylist())
    return [value for value in stripped if value is not None and value != ""]
