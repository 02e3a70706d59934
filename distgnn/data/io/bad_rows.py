"""Counting the rows that a table loses, and the errors that name them."""

import re
from dataclasses import dataclass
from itertools import islice

from distgnn.data.io.columns import Columns
from distgnn.data.io.database import literal
from distgnn.data.io.dialect import SPACES, line_of, open_text
from distgnn.data.io.names import override
from distgnn.data.io.selection import BAD_ROW, Selection
from distgnn.data.io.table_files import TableFiles
from distgnn.system.errors import UserError

_SKIP_ADVICE = re.compile(r",? or set data\.skip_bad_rows=true")
_EMPTY, _MALFORMED = 1, 2  # fates


class StrayQuotes(UserError):
    """Quotation marks that are plain text have joined several rows into one."""


@dataclass(frozen=True)
class Counts:
    """The rows of each fate, and the lines that gave no row. `bad` counts those lines and the rows with a fault."""

    by_fate: dict[int, int]
    unparsed: int
    bad: int

    @property
    def total(self) -> int:
        return sum(self.by_fate.values()) - self.by_fate.get(_EMPTY, 0) + self.unparsed

    @property
    def too_many_are_bad(self) -> bool:
        """Over a tenth of the rows. A small file may lose five, unless that is most of it."""
        return self.bad > max(self.total / 10, min(5, self.total / 2))


def count(files: TableFiles, selection: Selection, skip: bool) -> Counts:
    """One pass over the rows. Unless bad rows are skipped, it fails at the first."""
    has_break = " OR ".join(f"contains({cell}, chr(10))" for cell in _text_cells(files)) or "false"
    rows = selection.query(files.scan(skip), stop=not skip)
    groups = files.database.rows(f"SELECT fate, count(*), bool_or({has_break}) FROM ({rows}) GROUP BY fate")
    if files.reading.quotes is None and files.first.format == "text" and any(breaks for _, _, breaks in groups):
        _refuse_stray_quotes(files, skip)
    by_fate = {fate: number for fate, number, _ in groups}
    unparsed = _unparsed_lines(files, _MALFORMED in by_fate) if skip else 0
    faults = sum(by_fate.get(fate, 0) for fate, check in selection.by_fate().items() if check.fault)
    return Counts(by_fate, unparsed, faults + unparsed)


def _text_cells(files: TableFiles) -> list[str]:
    """SQL for the cells of a row, if any file is text."""
    is_text = any(form.dialect for form in files.forms.values())
    return [f"c{place}::VARCHAR" for place in range(files.form.width if is_text else 0)]


def _refuse_stray_quotes(files: TableFiles, skip: bool) -> None:
    """Two stray quotation marks make one cell of all that lies between them.

    Then nearly each line of that row looks like a row itself. Text over several lines does so only by chance, so a few
    short rows of that kind among many are let pass.
    """
    for form in {form for form in files.forms.values() if form.dialect and form.dialect.quotes}:
        assert form.dialect is not None
        scan, mark = files.own_scan(form, skip), literal(form.dialect.separator)
        row = f"concat_ws({mark}, {', '.join(f'c{place}' for place in range(form.width))})"
        lines = f"list_filter(string_split({row}, chr(10)), lambda line: trim(line, ' ' || chr(13)) <> '')"
        # A line looks like a row if it has as many fields, and the first has a digit, or none, as some row's does.
        first_cells = files.database.rows(
            f"SELECT regexp_matches(c0, '[0-9]') FROM ({scan}) WHERE NOT blank LIMIT 1000"
        )
        has_digit = sorted({bool(each) for (each,) in first_cells}) or [False, True]
        fits = (
            f"len(string_split(line, {mark})) BETWEEN {form.width} AND {form.width + form.dialect.empty_fields} "
            f"AND regexp_matches(split_part(line, {mark}, 1), '[0-9]') IN {has_digit}"
        )
        joined = f"FILTER (len(list_filter(lines, lambda line: {fits})) >= 0.9 * len(lines))"
        all_lines, joined_lines, longest, first = files.database.rows(
            f"SELECT sum(len(lines)), sum(len(lines)) {joined}, max(len(lines)) {joined}, min(lines[1]) {joined} "
            f"FROM (SELECT {lines} AS lines FROM ({scan})) WHERE len(lines) > 1"
        )[0]
        if joined_lines and (2 * joined_lines > all_lines or longest >= 50 or form.dialect.separator == "\t"):
            raise StrayQuotes(
                f"In {files.name}, quotation marks join {joined_lines:,} lines that look like rows, as from "
                f'"{" ".join(first.split())[:60]}" on. Remove the stray marks, or set data.quotes=false to read '
                "them as plain text. If those lines do belong to one cell, set data.quotes=true."
            )


def _unparsed_lines(files: TableFiles, has_malformed: bool) -> int:
    """DuckDB counts an open quote and all lines after it as one bad row, so the files' own lines are counted too."""
    database, rejected = files.database, 0
    if database.rows("FROM duckdb_tables() WHERE table_name = 'reject_errors'"):
        paths = ", ".join(map(literal, files.forms))
        rejects = f"reject_errors JOIN reject_scans USING (scan_id, file_id) WHERE file_path IN ({paths})"
        rejected = database.rows(f"SELECT count(DISTINCT (file_path, line)) FROM {rejects}")[0][0]
    missing = 0
    for path, form in files.forms.items() if rejected or has_malformed else ():
        if form.dialect and form.dialect.quotes and not form.dialect.lists:
            with open_text(path, "latin-1") as file:
                missing += sum(line != "\n" for line in islice(file, form.dialect.skip, None))
            row = f"concat_ws(',', {', '.join(_text_cells(files))}, '')"
            lines = f"if(broken IS NULL, 1 + len(regexp_extract_all({row}, '\\n[^\\r\\n]')), 1)"
            missing -= database.rows(f"SELECT coalesce(sum({lines}), 0) FROM ({files.scan(True, path)})")[0][0]
    return max(rejected, missing)


def explain(table: Columns, selection: Selection, error: UserError) -> UserError:
    """The error for a query that a bad row stopped. It advises `data.skip_bad_rows` only where that would work."""
    files = table.files
    message = _first_fault(files, selection, skip=False) if BAD_ROW in str(error) else str(error)
    if not _SKIP_ADVICE.search(message or ""):
        return UserError(message or f"{files.name} changed while it was read. Try again when it is whole.")
    try:
        counts = files.attempt(lambda: count(files, selection, skip=True))
    except StrayQuotes as cause:
        return cause
    except UserError:
        return UserError(_SKIP_ADVICE.sub("", str(message)))
    return too_many(table, selection, counts, message) if counts.too_many_are_bad else UserError(message)


def too_many(table: Columns, selection: Selection, counts: Counts, first: str | None = None) -> UserError:
    """The error for a table that would lose much of itself. `first` is the message about its first bad row."""
    if first is None and 2 * counts.unparsed > counts.bad:
        first = (
            f"{table.name} has lines with too many fields, or after a quote that is not closed. "
            "Mend them, or set data.quotes=false if quotation marks are plain text in this file."
        )
    first = _SKIP_ADVICE.sub("", first or _first_fault(table.files, selection, skip=True) or "")
    share = f"{counts.bad:,} of the {counts.total:,} rows of {table.name} are bad, which is too many to skip."
    advice = _filter_advice(table, selection) if counts.bad < counts.total else ""
    return UserError(f"{first} {share} {advice}".strip())


def _filter_advice(table: Columns, selection: Selection) -> str:
    """A filter that drops the bad rows of an edge table, if most of them are empty in one column that has a role."""
    files, used = table.files, [column for column in table.columns if column.name in table.taken.values()]
    faults = [fate for fate, check in selection.by_fate().items() if check.fault and fate != _MALFORMED]
    has_filter_key = files.key.startswith("data.") and files.reading.has_keys and not files.reading.of_nodes
    if not (has_filter_key and used and faults):
        return ""
    shares = ", ".join(f"avg((coalesce(trim({column.sql}::VARCHAR), '') = '')::INTEGER)" for column in used)
    rows = selection.query(files.scan(True), stop=False)
    empty = files.attempt(lambda: files.database.rows(f"SELECT {shares} FROM ({rows}) WHERE fate IN {faults}"))[0]
    column = next((column for column, share in zip(used, empty, strict=True) if share and share > 0.5), None)
    key = re.sub(r"\w+$", "filter", files.key)
    example = f", as in {override(key, f'{table.reference(column)} !=')}" if column else ""
    return f"To leave rows out on purpose, use {key}{example}." if any(each is not None for each in empty) else ""


def _first_fault(files: TableFiles, selection: Selection, skip: bool) -> str | None:
    """A message with the file and line of the first bad row."""
    checks = selection.by_fate()
    faults = [fate for fate, check in checks.items() if check.fault]
    values = " ".join(f"WHEN {fate} THEN ({checks[fate].value})::VARCHAR" for fate in faults)

    def search() -> None:
        for path, form in files.forms.items():
            numbered = f"SELECT *, row_number() OVER () AS n FROM ({selection.query(files.scan(skip, path), False)})"
            query = f"SELECT n, fate, CASE fate {values} END FROM ({numbered}) WHERE fate IN {faults} LIMIT 1"
            for row, fate, value in files.database.rows(query):
                check, dialect = checks[fate], form.dialect
                place = f"line {line_of(path, dialect, row)}" if dialect and not dialect.lists else f"row {row}"
                if fate == _MALFORMED:
                    is_spaced = dialect is not None and dialect.separator == SPACES
                    lists = " For lines of `user item item …` set data.lists=true." if is_spaced else ""
                    raise UserError(f"{path}, {place}, {value}. {check.hint}{lists}")
                shown = "" if value is None else f': "{value[:80]}"'
                raise UserError(f"{path}, {place}, {re.sub('^have', 'has', check.reason)}{shown}. {check.hint}")

    files.database.keep_order(True)
    try:
        files.attempt(search)
    except UserError as error:  # raised within `attempt`, so that it names the user's file and not a copy
        return str(error)
    return None
