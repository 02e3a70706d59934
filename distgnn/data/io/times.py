"""SQL that parses cells as times, and the advice for dates that can be read in several ways."""

import re
from collections.abc import Callable
from dataclasses import replace

from distgnn.data.io.columns import Column
from distgnn.data.io.database import literal
from distgnn.data.io.names import override
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.io.values import number, text
from distgnn.system.errors import UserError

NO_TIME = "none"  # the value of `data.time` and `data.node_time` for a table whose rows have always existed
_DAYS = (
    r"\d{4}[-./]\d\d?[-./]\d\d?",
    r"\d\d?[-./]\d\d?[-./]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    r"(\d\d?[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -](\d\d?,? )?\d{4}",
)
_DATE = re.compile(f"({'|'.join(_DAYS)})([ ,T].*)?", re.IGNORECASE)
_ISO_OR_UNIX = re.compile(r"\d{4}-\d\d-\d\d.*|\d{9,}(\.\d*)?")
_SHORT_DATE = re.compile(r"\d\d?([-./])(\d\d?|[A-Za-z]{3})\1\d\d?(,? .*)?")
_NAMED_MONTHS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
_CLOCKS = ["", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"]
_ORDERS = {
    "day first": ("%d", "%m", "{year}"),
    "month first": ("%m", "%d", "{year}"),
    "year first": ("{year}", "%m", "%d"),
    "day, month's name": ("%d", "%b", "{year}"),
}


def with_cells(table: Table, column: Column) -> Column:
    """The column with a sample to judge it by, which a table has only of text, and only from its first rows."""
    if column.sample or column.is_list:
        return column
    cells = table.rows(lambda rows: f"SELECT {text(column)} AS cell FROM ({rows}) WHERE cell IS NOT NULL LIMIT 100")
    return replace(column, sample=[cell for (cell,) in cells])


def mostly(column: Column, fits: Callable[[str], object]) -> bool:
    """Whether most of the column's first cells fit."""
    return 2 * sum(bool(fits(str(cell).strip())) for cell in column.sample) > len(column.sample)


def holds_dates(column: Column) -> bool:
    return mostly(column, _DATE.fullmatch) if column.is_text else column.type.startswith(("DATE", "TIMESTAMP"))


def is_dated(table: Table, column: Column, time_format: str | None) -> bool:
    """Whether the times are read from dates, and are not numbers as they stand."""
    return not with_cells(table, column).is_numeric or _own_format(table, column, time_format) is not None


def _own_format(table: Table, column: Column, time_format: str | None) -> str | None:
    """`data.time_format`, unless it is meant for another table: it reads no cell here, and these need no format."""
    if time_format is None or not mostly(column := with_cells(table, column), _ISO_OR_UNIX.fullmatch):
        return time_format
    tries = (f"try_strptime({literal(str(cell))}, {literal(time_format)}) IS NOT NULL" for cell in column.sample[:20])
    return time_format if table.rows(lambda _: f"SELECT {' OR '.join(tries)}")[0][0] else None


def seconds(table: Table, column: Column, time_format: str | None) -> str:
    """SQL for a date as seconds since 1970, and for a number as it is. A date without a zone is in UTC."""
    cell, time_format = text(column), _own_format(table, column, time_format)
    if time_format is not None:
        return f"epoch(try_strptime({cell}, {literal(time_format)}))"
    if not column.is_text:
        return number(table, column) if column.is_numeric else f"epoch(TRY_CAST({column.sql} AS TIMESTAMPTZ))"
    words = f"regexp_replace(regexp_replace({cell}, '^(\\w+)[-./]\\s*(\\w+)[-./]\\s*', '\\1 \\2 '), ',', '', 'g')"
    formats = [day + clock for day in [*_day_and_month(table, column), *_NAMED_MONTHS] for clock in _CLOCKS]
    iso = f"if(regexp_matches({column.sql}, '^\\s*\\d{{4}}[-/]'), epoch(TRY_CAST({cell} AS TIMESTAMPTZ)), NULL)"
    spelled = f"if(regexp_matches({words}, '^\\w+ \\w+ \\d{{4}}'), epoch(try_strptime({words}, {formats})), NULL)"
    readings = [number(table, column), iso] if column.is_numeric else [iso, number(table, column)]  # the likely first
    return f"coalesce({', '.join(readings)}, {spelled})"


def _day_and_month(table: Table, column: Column) -> list[str]:
    """The format of dates like 01/02/2024, which a day after the 12th shows. Dates with dots have the day first."""
    pattern = r"^(\d\d?)([-./])\s*(\d\d?)[-./]\s*\d{4}"
    examples = [match for value in column.sample if (match := re.match(pattern, value))]
    if not examples:
        return []
    most = ", ".join(f"max(TRY_CAST(regexp_extract({text(column)}, '{pattern}', {group}) AS INT))" for group in (1, 3))
    first, second = table.rows(lambda query: f"SELECT {most} FROM ({query})")[0]
    if first > 12 or second > 12 or examples[0][2] == ".":
        return ["%m %d %Y" if second > 12 >= first else "%d %m %Y"]
    advice = _advise_format(table, text(column), examples[0].string, "%Y") or "Set data.time_format."
    raise UserError(
        f'{table.name} has dates like "{examples[0].string}" under "{column.name}", and none shows whether the day or '
        f"the month comes first. {advice}"
    )


def take_time(selection: Selection, table: Table, column: Column, time_format: str | None) -> None:
    """Select the column as "time", and check that every row has one."""
    selection.values["time"] = seconds(table, column, time_format)
    hint = "Mend it, set data.time_format, or set data.skip_bad_rows=true. Or ignore all times, with data.split=random."
    short = [value for value in column.sample if _SHORT_DATE.fullmatch(value)] if time_format is None else []
    if 2 * len(short) > len(column.sample) and (advice := _advise_format(table, text(column), short[0], "%y")):
        hint = f"A year of two digits does not show the order of a date. {advice}"
    selection.refuse("NOT coalesce(isfinite(time), false)", f'have no time under "{column.name}"', column.sql, hint)


def _advise_format(table: Table, cell: str, example: str, year: str) -> str | None:
    """Advise the values of `data.time_format` that read the most cells. `cell` is their SQL; `year` is %y or %Y."""
    orders = {name: order for name, order in _ORDERS.items() if year == "%y" or name != "year first"}
    meanings = {
        mark.join(order).format(year=year) + clock: name
        for name, order in orders.items()
        for mark in ("/", "-", ".", ". ", " ")
        for clock in (*_CLOCKS, *(f",{clock}" for clock in _CLOCKS[1:]))
    }
    tries = ", ".join(f"try_strptime({literal(example)}, {literal(form)}) IS NOT NULL" for form in meanings)
    forms = [form for form, fits in zip(meanings, table.database.rows(f"SELECT {tries}")[0], strict=True) if fits]
    if not forms:
        return None
    counts = ", ".join(f"count(try_strptime({cell}, {literal(form)}))" for form in forms)
    read = table.rows(lambda query: f"SELECT {counts} FROM ({query})")[0]
    best = {meanings[form]: form for form, count in reversed(list(zip(forms, read, strict=True))) if count == max(read)}
    choices = [f"{override('data.time_format', best[name])} ({name})" for name in orders if name in best]
    return f"Set {' or '.join(choices)}."
