"""Finding where each table's rows get their times: from a column, or from the row that they belong to."""

import re
import shlex
from collections.abc import Mapping

from distgnn.data.database.layout import ForeignKey, Layout, key_columns, table_named
from distgnn.data.io.columns import Column
from distgnn.data.io.names import EVIDENT, plain, singulars, words_of
from distgnn.data.io.table import Table
from distgnn.data.io.times import NO_TIME
from distgnn.data.source import require
from distgnn.data.tables.time_columns import other_dates
from distgnn.system.errors import UserError

_BIRTH = re.compile(r"birth|^dob$|^born")
_LATER = re.compile(r"(updat|modif|chang|delet|cancel|clos|expir|sync|export)\w*|last\w*|due|ends?|ended|until|to")


def is_birth_date(name: str) -> bool:
    return any(map(_BIRTH.search, words_of(name)))


def dates_of(table: Table, keys: list[str]) -> list[Column]:
    """The columns of dates that are neither keys nor birth dates."""
    return [column for column in other_dates(table, [list(keys)]) if not is_birth_date(column.name)]


def settle_times(tables: dict[str, Table], layout: Layout, given: Mapping[str, str | None]) -> None:
    """Set each table's `time`. Where that is not certain, raise a UserError with the `data.times` to set."""
    dates = {name: dates_of(table, key_columns(layout, name)) for name, table in tables.items()}
    if not any(dates.values()):  # times may then be steps
        evident = set().union(*EVIDENT["time"])
        dates = {
            x: [c for c in table.columns if plain(c.name) in evident and c.is_numeric] for x, table in tables.items()
        }
    settled = {table_named(tables, name, "data.times"): column for name, column in given.items()}
    doubts: dict[str, list[str]] = {}
    for name, own in layout.items():
        starts = [column.name for column in dates[name] if not any(map(_LATER.fullmatch, words_of(column.name)))]
        if name in settled and (column := settled[name]) not in (None, NO_TIME):
            links = [key.name for key in own.foreign if plain(str(column)) in (plain(key.name), plain(key.parent))]
            own.time, own.inherits = (
                links[0] if links else tables[name].named("data.times", str(column)).name,
                bool(links),
            )
        elif name not in settled and starts:
            own.time = starts[0]
            doubts |= {name: starts} if len(starts) > 1 else {}
    open_tables = [name for name, own in layout.items() if own.time is None and name not in settled]
    for name in _parents_first(layout, open_tables):
        timed = [key for key in layout[name].foreign if key.parent != name and layout[key.parent].time]
        owners = _owners(name, timed, layout)
        is_leaf = not any(key.parent == name for own in layout.values() for key in own.foreign)
        if owners:
            layout[name].time, layout[name].inherits = owners[0].name, True
        if len(owners) > 1:
            doubts[name] = [key.name for key in owners]
        elif not owners and is_leaf and (timed or dates[name]):
            doubts[name] = [*(column.name for column in dates[name]), *(key.name for key in timed)]
    if doubts:
        raise _ambiguous(doubts, given)
    for name in layout:
        _require_source(name, layout)


def _parents_first(layout: Layout, names: list[str]) -> list[str]:
    ordered: list[str] = []
    while rest := [name for name in names if name not in ordered]:
        ready = [x for x in rest if not any(key.parent in rest and key.parent != x for key in layout[x].foreign)]
        ordered += ready or rest[:1]
    return ordered


def _owners(name: str, timed: list[ForeignKey], layout: Layout) -> list[ForeignKey]:
    """The keys to rows that a row may be part of: an event, such as an invoice, or what the table is named after.

    An event refers to another table. A customer does not, and a review is no older for naming an early customer.
    """
    events = [key for key in timed if any(each.parent != key.parent for each in layout[key.parent].foreign)]
    named = [key for key in timed if plain(name).startswith(tuple(singulars(key.parent)))]
    one_to_one = [key for key in timed if key.columns == layout[name].key]
    return one_to_one or [key for key in named if key in events] or events


def _require_source(name: str, layout: Layout) -> None:
    """A time that is inherited must lead to a column."""
    seen = [name]
    while owner := layout[seen[-1]].owner:
        require(
            owner.parent not in seen and layout[owner.parent].time,
            f"data.times lets {seen[-1]} take the times of {owner.parent}, which has none of its own. Name a column.",
        )
        seen.append(owner.parent)


def _ambiguous(doubts: dict[str, list[str]], given: Mapping[str, str | None]) -> UserError:
    listed = "".join(f"\n  {name}: {' or '.join(choices)}" for name, choices in doubts.items())
    times = {**given, **{name: choices[0] for name, choices in doubts.items()}}
    value = ",".join(f"{name}:{'null' if column is None else _quoted(column)}" for name, column in times.items())
    return UserError(
        f"It is not certain when the rows of these tables came to be:{listed}\nFor each, name the column of that time, "
        "or the foreign key of the row whose time it shares, or null if every example may see all of its rows. "
        f"For example: {shlex.quote(f'data.times={{{value}}}')}"
    )


def _quoted(column: str) -> str:
    return column if re.fullmatch(r"[A-Za-z_][\w+]*", column, re.ASCII) else '"' + column.replace('"', '\\"') + '"'
