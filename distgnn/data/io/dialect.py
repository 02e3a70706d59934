"""Detecting a text file's dialect: its separator, its preamble and its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Literal, TextIO

from distgnn.data.io.formats import open_bytes
from distgnn.data.io.names import KNOWN, UNMISTAKABLE, plain
from distgnn.system.errors import UserError

MAX_LINE = 2_000_000  # bytes
SPACES = " "
WHOLE_LINE = "\x1f"  # a separator that no line holds
TOKEN = r'"[^"]*"|\S+'
SAVE_AS_UTF8 = 'Save it as "CSV UTF-8"'
WRAPPED = (
    "has each line in quotes as one cell, as a spreadsheet saves a file that it opened with the wrong separator. "
    "Use the original file, or split the column (Data, Text to Columns) and save it again."
)
FENCE = r"```\w*"  # around a table copied from Markdown
_HEAD = 200
_REMARK = re.compile(rf"[#%]+( |$)|sep=.$|{FENCE}$")
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}[-./]\d{1,2}[-./]\d{1,4}.*")


@dataclass(frozen=True)
class Reading:
    """The data keys that say how files are read. What is None is detected."""

    separator: str | None = None
    header: bool | None = None
    lists: bool | None = None
    skip_bad_rows: bool = False
    names: frozenset[str] = frozenset()  # of columns, from the configuration
    encoding: str = "utf-8"
    quotes: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    missing: tuple[str, ...] = ()
    keep_ids: tuple[str, ...] = ()
    of_nodes: bool = False  # true for a node table, which a graph file or a workbook may hold beside the edges
    has_keys: bool = True  # false for a file that the data keys do not govern, so that no error advises one


@dataclass(frozen=True)
class Dialect:
    """How a text file is laid out.

    `skip` is the number of records before the first row, with the header. With `lists`, a line is `user item item …`.
    """

    separator: str
    skip: int
    width: int
    header: tuple[str, ...] | None
    lists: bool = False
    quotes: bool = True  # false: a quotation mark is a character like any other
    empty_fields: int = 0  # at the end of a row, beyond the header's names


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def is_time(text: str) -> bool:
    """Whether the text is a date, or a number with as many digits as a Unix time."""
    return is_date(text) or (is_number(text) and len(text.partition(".")[0]) >= 9)


def encoding_hint(start: bytes = b"") -> str:
    return f"{SAVE_AS_UTF8}, or name its encoding, as in data.encoding={'utf-16' if 0 in start else 'cp1252'}."


@contextmanager
def open_text(path: Path, encoding: str = "utf-8-sig") -> Iterator[TextIO]:
    try:
        with io.TextIOWrapper(open_bytes(path), encoding) as file:
            yield file
    except UnicodeError as error:
        name = "UTF-8" if encoding == "utf-8-sig" else encoding
        raise UserError(
            f"{path} is not {name} text or Parquet. {encoding_hint(getattr(error, 'object', b''))}"
        ) from error
    except OSError as error:
        raise UserError(f"Could not read {path}: {error}.") from error


def head(path: Path) -> list[str]:
    """The first lines of a text file."""
    with open_text(path) as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE), ""), _HEAD))
    if nuls := [number for number, line in enumerate(lines, start=1) if "\0" in line]:
        if 2 * len(nuls) < len(lines):  # UTF-16 has them on every line
            raise UserError(f"{path}, line {nuls[0]}, holds a NUL byte, which is no text. Remove it.")
        raise UserError(f"{path} holds NUL bytes, so it is not UTF-8 text or Parquet. {encoding_hint(bytes(1))}")
    return lines


def refuse_long_lines(path: Path) -> None:
    """DuckDB reports a line that is too long only if its buffer holds it. It may drop a longer one in silence."""
    with open_text(path) as file:
        blocks = iter(lambda: file.buffer.read(MAX_LINE + 1), b"")
        if all(len(block) <= MAX_LINE or b"\n" in block or b"\r" in block for block in blocks):
            return
    with open_text(path, "latin-1") as file:  # so that a character is a byte
        lines = enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), start=1)
        raise _too_long(path, next(number for number, line in lines if len(line) > MAX_LINE))


def _too_long(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}, is longer than the limit of {MAX_LINE:,} bytes.")


def _records(lines: Iterable[str], separator: str, quotes: bool) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its fields."""
    if separator == SPACES:
        for number, line in enumerate(lines, start=1):
            tokens = [token.strip('"') for token in re.findall(TOKEN, line)] if quotes else line.split()
            yield number, tokens or [""] * (line != "\n")
        return
    csv.field_size_limit(max(csv.field_size_limit(), _HEAD * MAX_LINE))
    marked = (line.replace(separator, WHOLE_LINE) for line in lines)  # the module takes no separator like ::
    reader = csv.reader(
        marked, delimiter=WHOLE_LINE, skipinitialspace=True, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    )
    first = 1
    for fields in reader:
        yield first, [field.replace(WHOLE_LINE, separator).strip() for field in fields]
        first = reader.line_num + 1


def line_of(path: Path, dialect: Dialect, row: int) -> int:
    """The line of the `row`-th row, counted from 1. Empty lines are no rows, and a quoted field may span lines."""
    with open_text(path) as file:
        records = _records(file, dialect.separator, dialect.quotes)
        lines = (line for line, fields in islice(records, dialect.skip, None) if fields)
        return next(islice(lines, row - 1, None), row + dialect.skip)


def _separator(lines: list[str], quotes: bool) -> str:
    """The separator that cuts the most lines into equally many fields; spaces if none cuts half of the lines.

    DuckDB's own detection is not used, because a title, one short row or a column of `a|b|c` misleads it.
    """

    def fit(separator: str) -> tuple[float, int]:
        widths = Counter(len(fields) for _, fields in _records(lines, separator, quotes) if any(fields))
        return max(((count / widths.total(), width) for width, count in widths.items() if width > 1), default=(0, 0))

    lines = [line for line in lines if not _REMARK.match(line)]
    best = max("\t;,|", key=fit)
    cut = sum(best in line for line in lines)
    return best if fit(best)[0] and 2 * cut >= sum(bool(line.strip()) for line in lines) else SPACES


def _named_header(rows: list[list[str]], width: int, names: set[str]) -> int | None:
    """The position of the row near the top that has the most known column names, if there is one.

    An id may be a word like `book` or `user`. So a cell that comes up in other rows is no name, one everyday word is
    not enough, and it takes more to call full rows above it a title.
    """
    seen = Counter(cell for row in set(map(tuple, rows)) for cell in set(row))
    one_column = 2 * sum(sum(map(bool, row)) > 1 for row in rows) < sum(map(any, rows))
    best, most, below_rows = None, 0, False
    for place, row in enumerate(rows[:30]):
        found = [plain(cell) for cell in row if seen[cell] == 1 and plain(cell) in KNOWN | names]
        sure = any(name in UNMISTAKABLE | names for name in found)
        filled = sum(map(bool, row))
        enough = (sure and len(found) > 1) if below_rows else (sure or len(found) > 1)
        if enough and len(found) > most and len(row) >= width - 1 and (one_column or filled > 1):
            best, most = place, len(found)
        below_rows = (below_rows or filled >= width) and (filled > 0 or not one_column)
    return best


def _looks_like_header(row: list[str], below: list[list[str]]) -> bool:
    """Whether the row has words above columns of numbers or dates, or is the `,0,1,…` that pandas writes."""
    if row == ["", *map(str, range(len(row) - 1))]:
        return True
    if any(is_number(cell) or is_date(cell) for cell in row):
        return False
    columns = [[cell for cell in column if cell] for column in zip(*below, strict=False)]
    return any(column and all(is_number(cell) or is_date(cell) for cell in column) for column in columns)


def find_dialect(path: Path, reading: Reading) -> Dialect | None:
    """The file's dialect, or None if it is empty. A file of one column gets the separator `WHOLE_LINE`."""
    lines = head(path)
    for number, line in enumerate(lines, start=1):
        if len(line) >= MAX_LINE:
            raise _too_long(path, number)
    if not any(line.strip() for line in lines):
        return None
    header, lists, quotes = reading.header, reading.lists, reading.quotes is not False
    separator = reading.separator or _separator(lines, quotes)
    if separator != WHOLE_LINE and _is_wrapped(lines):
        raise UserError(f"{path} {WRAPPED}")
    rows = [fields for _, fields in _records(lines, separator, quotes)]
    remarks = 0
    while remarks < len(rows) and (not any(rows[remarks]) or _REMARK.match(lines[remarks])):
        remarks += 1
    rows = [[] if len(row) == 1 and re.fullmatch(FENCE, row[0]) else row for row in rows]
    widths = Counter(len(row) for row in reversed(rows[remarks:]) if any(row))
    if not widths:
        return None
    width, usual = widths.most_common(1)[0]
    if separator == SPACES:
        numbered = all(cell.isdecimal() for row in rows[remarks + 1 :] for cell in row if cell)
        if lists or (lists is None and numbered and len(widths) > 2 and usual < 0.9 * widths.total()):
            named = header if header is not None else any(plain(cell) in UNMISTAKABLE for cell in rows[remarks])
            return Dialect(SPACES, remarks + named, 2, None, lists=True, quotes=quotes)
        if not reading.separator and (width == 1 or all("::" in line for line in lines[remarks:] if line.strip())):
            return find_dialect(path, replace(reading, separator=WHOLE_LINE, lists=False))
    elif lists:
        return Dialect(separator, remarks + bool(header), 2, None, lists=True, quotes=quotes)

    rows = rows[remarks:]
    filled = max(2, *map(_filled_width, rows))  # columns beyond it are empty
    trimmed = [row[:filled] for row in rows]
    skip, columns = _header(trimmed, min(width, filled), header, set(reading.names))
    _refuse_short_header(path, trimmed, columns, reading)
    if columns is None:
        return Dialect(separator, remarks + skip, width, None, quotes=quotes)
    padded = max(len(columns), *(len(row) for row in rows if _filled_width(row) <= len(columns)))
    return Dialect(separator, remarks + skip, len(columns), columns, quotes=quotes, empty_fields=padded - len(columns))


def _filled_width(row: list[str]) -> int:
    return max((place for place, cell in enumerate(row, start=1) if cell), default=0)


def _refuse_short_header(path: Path, rows: list[list[str]], columns: tuple | None, reading: Reading) -> None:
    """Refuse a header with fewer names than most rows have fields, which would else be called a bad row."""
    width = median_low(_filled_width(row) for row in rows if any(row))
    fix = "Give each field a name there"
    if columns is None or (reading.header and any(map(is_number, columns))):
        first = next(place for place, row in enumerate(rows) if len(row) >= width)
        above = rows[first - 1] if first else []
        is_header = reading.header or any(plain(cell) in KNOWN for cell in above)
        may_skip = reading.header is False or (reading.skip_bad_rows and not reading.header)
        columns = tuple(above) if len(above) > 1 and is_header and not may_skip else None
        fix += ", or set data.header=false data.skip_bad_rows=true and give the columns by position"
    if columns and len(columns) < width:
        raise UserError(f"The header of {path} has {len(columns)} names, but its rows have {width} fields. {fix}.")


def _is_wrapped(lines: list[str]) -> bool:
    """Whether most lines are one quoted cell, in which a separator is followed by a field's own quote."""
    filled = [line.rstrip(",;\n") for line in lines if line.strip()]
    whole = (line for line in filled if len(line) > 1 and line[0] == line[-1] == '"')
    wrapped = sum('"' not in line[1:-1].replace('""', "") and bool(re.search('[,;\t]""', line[:-1])) for line in whole)
    return 2 * wrapped > len(filled)


def rarely_quotes(path: Path) -> bool:
    """Whether the file's writer seems not to quote its fields."""
    lines = head(path)
    return 2 * sum('"' in line for line in lines) <= len(lines)


def _header(rows: list[list[str]], width: int, header: bool | None, names: set[str]) -> tuple[int, tuple | None]:
    """How many rows precede the data, and the column names."""
    place = None if header is False else _named_header(rows, width, names)
    if place is None and header is not False:
        full = (place for place, row in enumerate(rows) if len(row) == width and sum(map(bool, row)) >= width - 1)
        first = next(full, 0)
        below = [row for row in rows[first + 1 :] if len(row) == width]
        place = first if header or (width > 1 and _looks_like_header(rows[first], below)) else None
    if place is None:
        apart = len(rows) > 2 and not any(rows[1])
        short = sum(map(bool, rows[0])) < width
        return int(apart and (short or (width > 1 and _looks_like_header(rows[0][:1], rows[2:])))), None
    columns = rows[place]
    below = [row for row in rows[place + 1 :] if any(row)]
    is_numbered = len({row[0] for row in below}) == len(below)
    if len(columns) == width - 1 and is_numbered and all(len(row) == width and row[-1] for row in below):
        columns = ["", *columns]  # R leaves out the name of its row numbers
    return place + 1, tuple(columns[: _filled_width(columns)])
