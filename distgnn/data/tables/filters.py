"""`data.filter`: conditions on the rows of an edge table."""

import re
from datetime import UTC, datetime

from distgnn.data.io.columns import Column
from distgnn.data.io.database import literal
from distgnn.data.io.dialect import is_number
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.io.times import seconds
from distgnn.data.io.values import number, text
from distgnn.system.errors import UserError

_CONDITION = re.compile(r"\s*(.+?)\s*(==|!=|<=|>=|=|<|>|\snot in\s|\sin\s)\s*(.*?)\s*")


def take_filter(selection: Selection, table: Table, key: str, condition: str, time_format: str | None) -> None:
    """Drop the rows that fail a condition of the form `column operator value`.

    The value is never run as SQL. It is compared as text or, by <, <=, > and >=, as a number or a date.
    """
    match = _CONDITION.fullmatch(condition)
    if not match:
        raise UserError(f'{key} is "{condition}". Write it like "event = buy", "price >= 10" or "country in DE, FR".')
    name, operator, value = match[1], match[2].strip(), match[3]
    column = _filtered_column(table, key, name, condition[match.end(1) :])
    table.taken["filter"] = list(dict.fromkeys([*table.taken.get("filter", []), column.name]))
    if operator in ("<", "<=", ">", ">="):
        try:
            bound, cell = float(value), number(table, column)
        except ValueError:
            bound, cell = _as_seconds(value, key), seconds(table, column, time_format)
        unreadable = f"{text(column)} IS NOT NULL AND ({cell}) IS NULL"
        selection.refuse(unreadable, f'have a "{column.name}" that {key} cannot compare', column.sql)
        holds = f"({cell}) {operator} {literal(bound)}::DOUBLE"
    else:
        options = [_unquoted(each) for each in (value.split(",") if operator.endswith("in") else [value])]
        holds = f"coalesce({text(column)}, '') IN ({', '.join(map(literal, options))})"
        if decimals := [option for option in options if is_number(option) and "," not in option]:
            has_point = f"regexp_matches({text(column)}, '[.,]')"  # 5 is 5.0, but 7 is not 007
            numbers = ", ".join(f"TRY_CAST({literal(option)} AS DOUBLE)" for option in decimals)
            holds = f"({holds} OR coalesce({has_point} AND {number(table, column)} IN ({numbers}), false))"
        holds = f"NOT {holds}" if operator in ("!=", "not in") else holds
    selection.leave_out(f"NOT coalesce({holds}, false)", f"fail {condition.strip()}")


def _filtered_column(table: Table, key: str, name: str, rest: str) -> Column:
    """The column of that name, or else at that position. `rest` is the condition's operator and value."""
    if table.has(name):
        return table.named(key, name)
    if name.isdecimal() and int(name) < len(table.columns):
        return table.columns[int(name)]

    def has_value(column: Column) -> bool:
        return any(isinstance(cell, str) and cell in re.split(r"\s*[=,]\s*|\sin\s", rest) for cell in column.sample)

    fits = has_value if any(map(has_value, table.columns)) else lambda column: True
    raise table.lacks(
        f'column "{name}"', key, [table.names_like(name)], fits, lambda each: table.reference(each) + rest
    )


def _unquoted(value: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip())


def _as_seconds(value: str, key: str) -> float:
    try:
        moment = datetime.fromisoformat(_unquoted(value))
    except ValueError as error:
        raise UserError(f'{key} compares with "{value}", which is no number and no date like 2024-12-31.') from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
