"""How a text file is laid out: its separator, what stands above its rows, and its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import duckdb
import pyarrow as pa

from distgnn.data.database import Database, literal
from distgnn.data.names import KNOWN, plain
from distgnn.errors import UserError

MAX_LINE = 2_000_000  # bytes
SPACES = " "
WHOLE_LINE = "\x1f"  # a separator that no line holds
TOKEN = r'"[^"]*"|\S+'
_HEAD = 200
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}.*")


@dataclass(frozen=True)
class Layout:
    """`skip` records, the header among them, precede the rows. `lists` are lines of `user item item …`."""

    separator: str
    skip: int
    width: int
    header: tuple[str, ...] | None
    lists: bool = False


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def compression(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(4)
    return "gzip" if start[:2] == b"\x1f\x8b" else "zstd" if start == b"\x28\xb5\x2f\xfd" else None


@contextmanager
def _text(path: Path) -> Iterator[TextIO]:
    try:
        with io.TextIOWrapper(pa.input_stream(str(path), compression=compression(path)), "utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise UserError(f'{path} is not UTF-8 text or Parquet. Save it as "CSV UTF-8".') from error
    except OSError as error:
        raise UserError(f"Could not read {path}: {error}.") from error


def head(path: Path) -> list[str]:
    with _text(path) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE), ""), _HEAD))
    if any("\0" in line for line in lines):
        raise UserError(f'{path} holds NUL bytes, so it is not UTF-8 text or Parquet. Save it as "CSV UTF-8".')
    return lines


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's last line and its fields."""
    if separator == SPACES:
        for number, line in enumerate(lines, start=1):
            yield number, [token.strip('"') for token in re.findall(TOKEN, line)] or [""] * (line != "\n")
        return
    csv.field_size_limit(max(csv.field_size_limit(), _HEAD * MAX_LINE))
    reader = csv.reader((line.replace(separator, WHOLE_LINE) for line in lines), delimiter=WHOLE_LINE)
    for fields in reader:
        yield reader.line_num, [field.replace(WHOLE_LINE, separator).strip() for field in fields]


def line_of(path: Path, layout: Layout, row: int) -> int:
    """The line of the `row`-th row, counted from 1. Empty lines are no rows, and a quoted field may span lines."""
    with _text(path) as file:
        lines = (line for line, fields in islice(_records(file, layout.separator), layout.skip, None) if fields)
        return next(islice(lines, row - 1, None), row + layout.skip)


def _sniff(database: Database, lines: list[str]) -> str:
    """DuckDB's choice for the lines well below any title, or spaces where that splits few of them."""
    lines = [line for line in lines if line.strip()]
    lines = lines[len(lines) // 3 :] if not any(line.count('"') % 2 for line in lines) else lines
    sample = database.scratch / "sample.csv"
    sample.write_text("".join(lines), encoding="utf-8")
    options = "quote = '\"', escape = '\"', comment = '', all_varchar = true, null_padding = true, strict_mode = false"
    try:
        separator = database.rows(f"SELECT Delimiter FROM sniff_csv({literal(sample)}, {options})")[0][0]
    except duckdb.InvalidInputException:
        separator = ","
    widths = [len(fields) for _, fields in _records(lines, separator)]
    if separator == "," and all(len(fields) == max(widths) > 1 for _, fields in _records(lines, ";")):
        return ";"  # the commas are decimal
    return separator if 2 * sum(width > 1 for width in widths) >= len(widths) else SPACES


def _named_header(rows: list[list[str]], width: int, names: set[str]) -> int | None:
    """The first full row that holds a column's name. An id that happens to be one comes up again in the rows below."""
    for place, row in enumerate(rows[:30]):
        found = {cell for cell in row if plain(cell) in KNOWN | names}
        again = any(cell in found for later in rows[place + 1 :] if later != row for cell in later)
        filled = sum(map(bool, row))
        if found and not again and len(row) >= width - 1 and filled >= min(width, 2):
            return place
        if len(row) == filled == width and any(map(is_number, row)) and place + 3 < len(rows) and width > 2:
            break  # the rows have begun
    return None


def _looks_like_header(row: list[str], below: list[list[str]]) -> bool:
    """Words above columns of numbers or dates, or the `,0,1,…` that pandas writes."""
    if row == ["", *map(str, range(len(row) - 1))]:
        return True
    if any(is_number(cell) or is_date(cell) for cell in row):
        return False
    columns = [[cell for cell in column if cell] for column in zip(*below, strict=False)]
    return any(column and all(is_number(cell) or is_date(cell) for cell in column) for column in columns)


def find_layout(
    database: Database, path: Path, separator: str | None, header: bool | None, lists: bool | None, names: set[str]
) -> Layout | None:
    """None for a file without text. `names` are column names that the user gave; one column is `WHOLE_LINE`."""
    lines = head(path)
    for number, line in enumerate(lines, start=1):
        if len(line) >= MAX_LINE:
            raise UserError(f"{path}, line {number}, is longer than the limit of {MAX_LINE:,} bytes.")
    if not any(line.strip() for line in lines):
        return None
    given = separator is not None
    separator = separator or _sniff(database, lines)
    rows = [fields for _, fields in _records(lines, separator)]
    remarks = 0
    while remarks < len(rows) and (not any(rows[remarks]) or re.match(r"[#%]+(\s|$)|sep=.$", lines[remarks])):
        remarks += 1
    widths = Counter(len(row) for row in reversed(rows[remarks:]) if any(row))
    if not widths:
        return None
    width, usual = widths.most_common(1)[0]
    if separator == SPACES:
        foreign = any(re.search(r"[,;|]|::", line) for line in lines[remarks:])
        ragged = len(widths) > 2 and usual < 0.9 * widths.total()
        if lists or (lists is None and ragged and not foreign):
            named = header if header is not None else any(plain(cell) in KNOWN for cell in rows[remarks])
            return Layout(SPACES, remarks + named, 2, None, lists=True)
        if not given and (width == 1 or all("::" in line for line in lines[remarks:] if line.strip())):
            return find_layout(database, path, WHOLE_LINE, header, False, names)
    elif lists:
        return Layout(separator, remarks + bool(header), 2, None, lists=True)

    rows = rows[remarks:]
    place = None if header is False else _named_header(rows, width, names)
    if place is None and header is not False:
        first = next(
            place
            for place, row in enumerate(rows)
            if (len(row) == width and sum(map(bool, row)) >= width - 1) or place == len(rows) - 1
        )
        below = [row for row in rows[first + 1 :] if len(row) == width]
        place = first if header or (width > 1 and _looks_like_header(rows[first], below)) else None
    if place is None:
        titled = len(rows) > 2 and sum(map(bool, rows[0])) < min(width, 2) and not any(rows[1])
        return Layout(separator, remarks + titled, width, None)
    columns = rows[place]
    if len(columns) == width - 1 and all(len(row) == width and row[-1] for row in rows[place + 1 :] if any(row)):
        columns = ["", *columns]  # R leaves out the name of its row numbers
    while columns and not columns[-1]:
        columns.pop()
    return Layout(separator, remarks + place + 1, len(columns), tuple(columns))
