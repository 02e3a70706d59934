"""The table reader: it reads files of rows as one table, finds columns by role, and reports bad rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from distgnn.data.io.columns import Column, Columns
from distgnn.data.io.copies import scannable
from distgnn.data.io.database import Database, is_out_of_memory, literal
from distgnn.data.io.dialect import WHOLE_LINE, Reading, line_of, rarely_quotes
from distgnn.data.io.explaining import SKIP_HINT, explaining
from distgnn.data.io.names import plain
from distgnn.data.io.paths import Paths, check_no_log, expand
from distgnn.data.io.scan import RETRIES, Form, find_form
from distgnn.data.out_of_core import progress
from distgnn.data.raw_graph import Report
from distgnn.system.errors import UserError

Result = TypeVar("Result")
_SAMPLE = 100
_STOP = "a bad row"


@dataclass(frozen=True)
class Check:
    """Rows where `condition` holds are left out for `reason`. A `fault` is an error unless bad rows are skipped."""

    condition: str
    reason: str
    fault: bool = True
    value: str = "NULL"
    hint: str = SKIP_HINT


@dataclass
class Selection:
    """Named SQL expressions over a table's columns, and the checks on them. The first check that holds counts."""

    values: dict[str, str] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)


class Table(Columns):
    def __init__(self, database: Database, paths: Paths, key: str, reading: Reading) -> None:
        self.database, self.reading = database, reading
        self.name = ", ".join(map(str, paths)) if isinstance(paths, list) else str(paths)
        self._needs: dict[str, duckdb.Error] = {}  # the keys of RETRIES that the files ran into, and how
        self.warnings: list[str] = []
        given = expand(paths, key)
        check_no_log(paths, given, key)
        self._originals: dict[Path, Path] = {}  # by the files that are scanned
        with self._translating(None):
            self._originals = {scannable(path, reading, database.scratch): path for path in given}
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
        names = self.form.names or [f"column{place}" for place in range(self.form.width)]
        self._names = [*names, *(name for name in self._files[first] if name not in names)]

        def look() -> tuple[Any, list[Any]]:
            query = f"SELECT * EXCLUDE (broken, blank) FROM ({self._scan(list(self._forms))}) WHERE NOT blank"
            result = database.connection.sql(f"{query} LIMIT {_SAMPLE}")
            return result.to_arrow_table(), result.types

        sample, types = self._attempt(look, None)
        self.is_empty, self._row_bytes = not len(sample), sample.nbytes // max(len(sample), 1)
        columns = [
            Column(name, f"c{place}", str(types[place]), _filled(sample.column(place)))
            for place, name in enumerate(self._names)
        ]
        super().__init__(self.name, first, self.form, columns, self.reading)

    def query(self, selection: Selection) -> str:
        """The values, and `fate`: 0 for a row to keep, else 1 + the place of its check. A fault stops the query."""
        return self._query(selection, list(self._forms), stop=not self.reading.skip_bad_rows)

    def run(self, selection: Selection, use: Callable[[str], Result]) -> Result:
        """`use(query)`, with whatever is wrong in the files as a UserError."""
        return self._attempt(lambda: use(self.query(selection)), selection)

    def check(self, selection: Selection, report: Report) -> int:
        """A first pass, which names or counts the bad rows. Returns how many are kept."""
        progress.begin(f"checking the rows of {self.name}")
        dialect = self.form.dialect
        cells = self.columns[: self.form.width] if dialect else []
        has_break = " OR ".join(f"contains({column.sql}, chr(10))" for column in cells) or "false"
        facts = f"fate, count(*), bool_or({has_break})"
        groups = self.run(selection, lambda query: self.database.rows(f"SELECT {facts} FROM ({query}) GROUP BY 1"))
        if dialect and any(breaks for _, _, breaks in groups):
            self._warn_of_swallowed_rows(dialect.separator)
        fates = {fate: count for fate, count, _ in groups}
        self.account(selection, fates, report)
        return fates.get(0, 0)

    def range_of(self, column: Column) -> tuple[Any, Any]:
        """The least and the greatest value, over all rows."""
        query = f"SELECT min({column.sql}), max({column.sql}) FROM ({self._scan(list(self._forms))})"
        return self._attempt(lambda: self.database.rows(query)[0], None)

    def batches(self, selection: Selection, values: Sequence[str], kept: int) -> Iterator[pa.RecordBatch]:
        """The second pass: the SQL `values` of the rows that `check` kept."""
        progress.begin(f"reading {self.name}", kept)
        query = f"SELECT {', '.join(values)} FROM ({self.query(selection)}) WHERE fate = 0"
        with self._translating(None):
            try:
                for batch in self.database.batches(query, self._row_bytes):
                    if (kept := kept - len(batch)) < 0:
                        break
                    progress.advance(len(batch))
                    yield batch
            except OSError as error:  # which is how Arrow hands on DuckDB's errors
                raise error if is_out_of_memory(error) else duckdb.Error(str(error)) from None
        if kept:
            raise UserError(f"{self.name} changed while it was read. Try again when it is whole.")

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
        if self.form.kind == "parquet" and (first := next(iter(self._forms))) != self._originals[first]:
            form = "matrix"
        if dialect:
            separator = {"\t": "tabs", " ": "spaces", WHOLE_LINE: "lines"}.get(
                dialect.separator, f'"{dialect.separator}"'
            )
            form = f"{'lists' if dialect.lists else 'text'} separated by {separator}"
            form += ", with a header" if self.has_header else ", no header"
            form += f", after {dialect.skip - self.has_header} other lines" if dialect.skip > self.has_header else ""
            form += "" if dialect.quotes else ", quotation marks as text"
        for warning in self.warnings:
            report.warn(warning)
        entry = {"name": self.name, "files": len(self._forms), "form": form, "rows": sum(fates.values())}
        report.read.append(entry | {"columns": self.taken})

    def _warn_of_swallowed_rows(self, separator: str) -> None:
        """Two stray quotation marks make one cell of all between them. Each line of such a row has a row's fields."""
        mark, width = literal(separator), self.form.width
        row = f"concat_ws({mark}, {', '.join(column.sql for column in self.columns[:width])})"
        fits = f"list_bool_and(list_transform(lines, lambda line: len(string_split(line, {mark})) = {width}))"
        facts = f"count(*), count(*) FILTER ({fits}), sum(len(lines)) FILTER ({fits}), min(lines[1]) FILTER ({fits})"

        def count(query: str) -> list[tuple]:
            lines = f"SELECT string_split({row}, chr(10)) AS lines FROM ({query})"
            return self.database.rows(f"SELECT {facts} FROM ({lines}) WHERE len(lines) > 1")

        broken, fitting, rows, first = self.run(Selection(), count)[0]
        if 2 * fitting > broken or (fitting and separator == "\t"):
            self.warnings.append(
                f"In {self.name}, quotation marks join {rows:,} lines that look like rows into {fitting:,}, as from "
                f'"{" ".join(first.split())[:60]}" on. If the marks are plain text, set data.quotes=false.'
            )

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
                    if self._needs.setdefault(need, error) is not error and not self._give_up_quotes():
                        raise self._needs[need] from None
                    return self._attempt(work, selection)
                if _STOP in str(error) and selection is not None:
                    raise self._attempt(lambda: self._first_fault(selection), None) from None
                raise

    def _give_up_quotes(self) -> bool:
        """Tab-separated files and lists of lines often have no quoting. Returns whether any is now read without."""
        before = dict(self._forms)
        for path, form in before.items() if self.reading.quotes is None else ():
            if form.dialect and form.dialect.separator in ("\t", WHOLE_LINE) and rarely_quotes(path):
                self._forms[path] = replace(form, dialect=replace(form.dialect, quotes=False))
        self.form = next(iter(self._forms.values()))
        return self._forms != before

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
            with explaining(path or self.name):
                yield
        except UserError as error:
            for copy, original in self._originals.items():
                error.args = (str(error).replace(str(copy), str(original)),)
            if not self.reading.has_keys:
                error.args = (re.sub(r", or (set data\.|name its encoding).*", ".", str(error)),)
            raise


def _filled(values: Any) -> list[Any]:
    if not any(kind in str(values.type) for kind in ("string", "list")):
        return []
    stripped = (value.strip() if isinstance(value, str) else value for value in values.to_pylist())
    return [value for value in stripped if value is not None and value != ""]
