"""Finding where each table's rows get their times: from a column, or from the row that they belong to."""

import re
import shlex
from collections.abc import Mapping

from distgnn.data.database.layout import ForeignKey, Layout, key_columns, table_named
from distgnn.data.io.columns import Column
from distgnn.data.io.names import EVIDENT, plain, singulars, words_of
from distgnn.data.io.table import Table
from distgnn.data.io.times import NO_TIME, mostly, with_cells
from distgnn.data.source import require
from distgnn.data.tables.time_columns import other_dates
from distgnn.system.errors import UserError

_BIRTH = re.compile(r"birth|^dob$|^born")
_LATER = re.compile(r"(updat|modif|chang|delet|cancel|clos|expir|sync|export)\w*|last\w*|due|ends?|ended|until|to")

_UNIX = re.compile(r"1\d{9}(\d{3})?(\.\d*)?")
# Words for tables. Rows that refer to a party come long after it, as those about an outcome do after any row.
_PARTS = {"line", "item", "detail", "position", "entry", "lineitem"}
_PARTIES = {
    "user", "customer", "client", "member", "account", "person", "patient", "student", "employee", "staff", "seller",
    "supplier", "merchant", "company", "organization", "store", "shop", "product", "device", "subscription", "contract",
}  # fmt: skip
_OUTCOMES = {
    "refund", "return", "cancellation", "chargeback", "dispute", "complaint", "claim", "ticket", "review", "rating",
    "comment", "reply", "vote", "like", "click", "view", "payment", "shipment", "delivery", "event", "log", "history",
}  # fmt: skip


def is_birth_date(name: str) -> bool:
    return any(map(_BIRTH.search, words_of(name)))


def dates_of(table: Table, keys: list[str]) -> list[Column]:
    """The columns of dates that are neither keys nor birth dates. Unix times under a name such as `created` count."""
    dates = {column.name for column in other_dates(table, [list(keys)])}
    for column in table.data_columns:
        if column.name not in keys and column.is_numeric and words_of(column.name)[-1].endswith("ed"):
            dates |= {column.name} if mostly(with_cells(table, column), _UNIX.fullmatch) else set()
    return [column for column in table.columns if column.name in dates and not is_birth_date(column.name)]


def settle_times(
    tables: dict[str, Table], layout: Layout, given: Mapping[str, str | None], ignored: dict[str, set[str]]
) -> None:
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
        starts = [column for column in starts if column not in ignored[name]] or starts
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
        events = [key for key in timed if _is_event(key.parent, layout)]
        owners = [key for key in timed if _is_part_of(name, key, layout)]
        is_leaf = not any(key.parent == name for own in layout.values() for key in own.foreign)
        may_be_log = is_leaf or _refers_to_others(name, layout)
        is_certain = len(owners) == 1 and not dates[name]
        if not is_certain and (owners or events or (is_leaf and timed) or (may_be_log and dates[name])):
            doubts[name] = [*(column.name for column in dates[name]), *(key.name for key in owners or events or timed)]
        if owners or events:  # also if in doubt, so that one message names the tables below this one too
            layout[name].time, layout[name].inherits = (owners or events)[0].name, True
    if doubts:
        raise _ambiguous(doubts, given)
    for name in layout:
        _require_source(name, layout)


def require_times_around(kinds: list[str], layout: Layout, given: Mapping[str, str | None]) -> None:
    """For examples with times about these `kinds`. A table that refers to one may be its log, and so needs times."""
    settled = set(map(plain, given))
    for name, own in layout.items():
        if own.time is None and name not in kinds and plain(name) not in settled:
            for key in (key for key in own.foreign if key.parent in kinds):
                raise UserError(
                    f"The rows of {name} refer to {key.parent} and have no time, so an example would see those that "
                    f"were written after it. Name their column of times in data.times, or set data.ignore={name}. If "
                    f"they were all there before the first example, set {_key_with(given, {name: None})}."
                )


def _parents_first(layout: Layout, names: list[str]) -> list[str]:
    ordered: list[str] = []
    while rest := [name for name in names if name not in ordered]:
        ready = [x for x in rest if not any(key.parent in rest and key.parent != x for key in layout[x].foreign)]
        ordered += ready or rest[:1]
    return ordered


def _refers_to_others(name: str, layout: Layout) -> bool:
    return any(key.parent != name for key in layout[name].foreign)


def _nouns(name: str) -> set[str]:
    """`item` for `order_items`."""
    return singulars(words_of(name)[-1])


def _is_event(name: str, layout: Layout) -> bool:
    """Of a table with times. An order is an event, and a customer is none, even one that refers to a country."""
    return _refers_to_others(name, layout) and not _nouns(name) & _PARTIES


def _is_part_of(name: str, key: ForeignKey, layout: Layout) -> bool:
    """Whether a row is written with the row that `key` names: as its line, its link to a third table, or its extension.

    A wrong yes shows examples their future, so the names must agree, and others are left to the user.
    """
    own, is_named_after = layout[name], plain(name).startswith(tuple(singulars(key.parent)))
    if any(singulars(word) & _OUTCOMES for word in words_of(name) if not singulars(word) & _nouns(key.parent)):
        return False
    if key.columns == own.key:
        return is_named_after
    if not _is_event(key.parent, layout):
        return is_named_after and bool(_nouns(name) & _PARTS) and not _nouns(key.parent) & _PARTIES
    parents = {each.parent for each in own.foreign} - {name}
    if not is_named_after and any(plain(name).startswith(tuple(singulars(parent))) for parent in parents):
        return False
    return bool(_nouns(name) & _PARTS) or len(parents) > 1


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
    return UserError(
        f"It is not certain when the rows of these tables came to be:{listed}\nFor each, name the column of that time, "
        "or the foreign key of the row whose time it shares, or null if every example may see all of its rows. If they "
        "are written later than any of these, leave the table out with data.ignore. "
        f"For example: {_key_with(given, {name: choices[0] for name, choices in doubts.items()})}"
    )


def _key_with(given: Mapping[str, str | None], more: Mapping[str, str | None]) -> str:
    times = {**given, **more}
    value = ",".join(f"{name}:{'null' if column is None else _quoted(column)}" for name, column in times.items())
    return shlex.quote(f"data.times={{{value}}}")


def _quoted(column: str) -> str:
    return column if re.fullmatch(r"[A-Za-z_][\w+]*", column, re.ASCII) else '"' + column.replace('"', '\\"') + '"'
