"""The files of one table, which may differ in format and column order, as one DuckDB scan."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import duckdb

from distgnn.data.io.copies import Scannable, scannable
from distgnn.data.io.database import Database, literal
from distgnn.data.io.dialect import MAX_LINE, WHOLE_LINE, Reading, encoding_hint, rarely_quotes
from distgnn.data.io.names import plain
from distgnn.data.io.paths import Paths, check_no_log, expand
from distgnn.data.io.scan import RETRIES, Form, find_form
from distgnn.data.io.selection import SKIP_HINT
from distgnn.system.errors import UserError

Result = TypeVar("Result")
# What DuckDB's messages mean for the user.
_CAUSES = {
    "Invalid unicode": f"is not UTF-8. {encoding_hint()}",
    "Maximum line size": f"is longer than the limit of {MAX_LINE:,} bytes, or opens a quote that is not closed.",
    "maximum_object_size": f"has a JSON object that is longer than the limit of {2**24:,} bytes.",
    "Expected Number of Columns": f"has more fields than the others. {SKIP_HINT}",
    "unterminated quote": "has a quote that is not closed, or the file mixes Windows and Unix line ends. "
    "Mend it, or set data.quotes=false if quotation marks are plain text in this file.",
}


class TableFiles:
    """`forms` has the files that are not empty, by the path that DuckDB scans. The first one gives `column_names`."""

    def __init__(self, database: Database, paths: Paths, key: str, reading: Reading) -> None:
        self.database, self.key, self.reading = database, key, reading
        self.name = ", ".join(map(str, paths)) if isinstance(paths, list) else str(paths)
        self.forms: dict[Path, Form] = {}
        self._files: dict[Path, Scannable] = {}
        self._retries: dict[str, duckdb.Error] = {}  # the keys of RETRIES that the files ran into, with the error
        self._hive_columns = expand(paths, key)
        check_no_log(paths, self._hive_columns, key)
        for original in self._hive_columns:
            with self.translating_errors(original):
                file = scannable(original, reading, database.scratch)
                self._files[file.path] = file
                if form := find_form(database, file.path, replace(reading, **file.dialect)):
                    self.forms[file.path] = form
                    reading = replace(reading, names=reading.names | {plain(name) for name in form.names or ()})
        if not self.forms:
            raise UserError(f"{self.name} has no rows.")
        self.first = self._files[next(iter(self.forms))]
        names = self.form.names or [f"column{place}" for place in range(self.form.width)]
        self.column_names = [*names, *(name for name in self._hive_columns[self.first.original] if name not in names)]

    @property
    def form(self) -> Form:
        return self.forms[self.first.path]

    def scan(self, skip_bad_rows: bool, only: Path | None = None) -> str:
        """SQL for the rows of all files, or of one, with the columns in the first file's order."""
        groups: dict[tuple, list[Path]] = {}
        for path in [only] if only else self.forms:
            hive_columns = self._hive_columns[self._files[path].original]
            groups.setdefault((self.forms[path], *hive_columns.items()), []).append(path)
        scans, wanted = [], self.column_names
        for (form, *constants), members in groups.items():
            own = [f"c{place}" for place in range(form.width)] + [literal(value) for _, value in constants]
            names = [*(form.names or wanted[: self.form.width]), *(name for name, _ in constants)]
            if names[: len(wanted)] != wanted or (form.names is None and form.width != self.form.width):
                by_name = dict(zip(map(plain, reversed(names)), reversed(own), strict=False))
                if form.names is None or (form.kind != "json" and not set(map(plain, wanted)) <= set(by_name)):
                    raise UserError(f"{members[0]} does not have the columns of {self.first.original}.")
                own = [by_name.get(plain(name), "NULL") for name in wanted]
            columns = ", ".join(f"{own[place]} AS c{place}" for place in range(len(wanted)))
            scans.append(f"SELECT {columns}, broken, blank FROM ({form.scan(members, skip_bad_rows, self._retries)})")
        return " UNION ALL ".join(scans)

    def own_scan(self, form: Form, skip_bad_rows: bool) -> str:
        """SQL for the rows of the files that have this form, with the columns in their own order."""
        return form.scan([path for path, own in self.forms.items() if own == form], skip_bad_rows, self._retries)

    def attempt(self, work: Callable[[], Result]) -> Result:
        """Call `work`, which queries a scan. If DuckDB's strict reader gives up, call it again with a laxer one."""
        with self.translating_errors():
            try:
                return work()
            except duckdb.Error as error:
                retry = next((sign for sign in RETRIES if sign in str(error)), None)
                if retry is None:
                    raise
                if self._retries.setdefault(retry, error) is not error and not self._give_up_quotes():
                    raise self._retries[retry] from None
        return self.attempt(work)

    def _give_up_quotes(self) -> bool:
        """Tab-separated files and lists of lines often have no quoting. Returns whether any is now read without."""
        before = dict(self.forms)
        for path, form in before.items() if self.reading.quotes is None else ():
            if form.dialect and form.dialect.separator in ("\t", WHOLE_LINE) and rarely_quotes(path):
                self.forms[path] = replace(form, dialect=replace(form.dialect, quotes=False))
        return self.forms != before

    @contextmanager
    def translating_errors(self, path: Path | None = None) -> Iterator[None]:
        """Turn DuckDB's errors into UserErrors, which name the user's file where a copy of it was read."""
        try:
            yield
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise
        except duckdb.Error as error:
            raise UserError(self._for_user(_cause(str(error), path or self.name))) from error
        except UserError as error:
            error.args = (self._for_user(str(error)),)
            raise

    def _for_user(self, message: str) -> str:
        """The message without the names of copies, and without advice on keys that do not govern these files."""
        for copy, file in self._files.items():
            message = message.replace(str(copy), str(file.original))
        return message if self.reading.has_keys else re.sub(r", or (set data\.|name its encoding).*", ".", message)

    def describe(self) -> str:
        """How the files are read, for the report."""
        dialect, has_header = self.form.dialect, self.form.names is not None
        if dialect is None:
            return "JSON" if self.form.kind == "json" else self.first.format
        separator = {"\t": "tabs", " ": "spaces", WHOLE_LINE: "lines"}.get(dialect.separator, f'"{dialect.separator}"')
        text = f"{'lists' if dialect.lists else 'text'} separated by {separator}"
        parts = [text if self.first.format == "text" else self.first.format]
        parts += ["with a header" if has_header else "no header"]
        parts += [f"after {dialect.skip - has_header} other lines"] if dialect.skip > has_header else []
        return ", ".join(parts if dialect.quotes else [*parts, "quotation marks as text"])


def _cause(message: str, table: object) -> str:
    """DuckDB's message as one about the file and line that it names, or else about `table`, with the way out."""
    file, line = re.search(r"^  file = (.*)", message, re.M), re.search(r"on Line: (\d+)", message)
    place = f"{file[1] if file else table}{f', line {line[1]},' if line else ''}"
    cause = next((cause for sign, cause in _CAUSES.items() if sign in message), None)
    return f"{place} {cause or 'cannot be read. ' + message.splitlines()[0]}"
