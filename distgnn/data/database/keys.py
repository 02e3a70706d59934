"""Finding a database's keys: those that it declares, those that `data.keys` gives, and else by names and values."""

import re
from collections.abc import Mapping

from distgnn.data.database.layout import ForeignKey, Layout, key_columns, table_named
from distgnn.data.io import values
from distgnn.data.io.columns import Column
from distgnn.data.io.names import plain, singulars, words_of
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.raw_graph import Report
from distgnn.data.source import require

_KEY_WORDS = ("id", "key", "uuid", "no", "number", "code")
_SAMPLE = 100_000  # filled cells of a column that are looked up in another table
_OVERWRITTEN = re.compile(r"last|latest|current|final|updated|modified|deleted|closed|resolved|cancell?ed")
_OWN_TABLE = {"parent", "manager", "supervisor", "reportsto", "referrer", "referredby", "replyto"}
_ROLES = {  # words for a row of such a table
    ("employee", "staff"): {"rep", "agent", "manager", "salesperson"},
    ("user", "customer", "member"): {"buyer", "seller", "author", "owner", "sender", "receiver", "recipient"},
}


def settle_keys(
    tables: dict[str, Table],
    layout: Layout,
    given: Mapping[str, str | None],
    ignored: dict[str, set[str]],
    report: Report,
) -> None:
    """Complete `layout`, which has the declared keys. Foreign keys are inferred only where none is declared.

    A key that is overwritten later joins the `ignored` columns of its table, which link nothing.
    """
    for name, own in layout.items():  # SQLite ignores the case of names, and a user may lack a column's privilege
        table = tables[name]
        own.key = [column.name for column in table.columns if column.name in own.key]
        own.foreign = [
            ForeignKey(_spelled(table, key.columns), key.parent, _spelled(tables[key.parent], key.parent_columns))
            for key in own.foreign
            if key.parent in tables
            and all(map(table.has, key.columns))
            and all(map(tables[key.parent].has, key.parent_columns))
        ]
    infers, settled = not any(own.foreign for own in layout.values()), set()
    for name, own in layout.items():
        own.key = own.key or _primary_key(name, tables)
    for source, target in given.items():
        name, columns = _parsed(tables, source)
        require(
            columns, f'data.keys has "{source}". Write a table and its column, as in {{orders.buyer: customers.id}}.'
        )
        settled |= {(name, column) for column in columns}
        layout[name].foreign = [key for key in layout[name].foreign if key.columns != columns]
        if target is not None:
            parent, others = _parsed(tables, target)
            others = others or layout[parent].key
            require(
                len(others) == len(columns),
                f"data.keys links {source} to {target}. Name as many columns on each side, as in table.one+other.",
            )
            layout[name].foreign.append(ForeignKey(columns, parent, others))
            layout[parent].key = layout[parent].key or others
    for name, own in layout.items() if infers else ():
        for column in tables[name].data_columns:
            if (name, column.name) not in settled and (key := _foreign_key(name, column, tables, layout, report)):
                own.foreign.append(key)
    for name, own in layout.items():
        for part in (x for key in own.foreign for x in key.columns if (name, x) not in settled):
            if part not in ignored[name] and any(map(_OVERWRITTEN.fullmatch, words_of(part)[:1])):
                ignored[name].add(part)
                report.notes.append(
                    f"{name}.{part} links nothing, since its name says that it is written after its row. If it is "
                    f"not, give it as in 'data.keys={{{name}.{part}:<table>}}'."
                )
        settled |= {(name, column) for column in ignored[name]}
        own.foreign = [key for key in own.foreign if ignored[name].isdisjoint(key.columns)]
        names = [column.name for column in tables[name].columns]
        own.foreign.sort(key=lambda key: ([names.index(column) for column in key.columns], key.parent))
    _note_unlinked(tables, layout, settled, report)


def _spelled(table: Table, names: list[str]) -> list[str]:
    return [table.named("data.keys", name).name for name in names]


def _parsed(tables: dict[str, Table], text: str) -> tuple[str, list[str]]:
    """The table and the columns of `table`, `table.column` or `table.one+other`."""
    if plain(text) in map(plain, tables) and "." not in text:
        return table_named(tables, text, "data.keys"), []
    prefix, _, columns = text.rpartition(".")
    name = table_named(tables, prefix or text, "data.keys")
    return name, _spelled(tables[name], columns.split("+"))


def _ids_of(name: str) -> set[str]:
    return {word + suffix for word in singulars(name) for suffix in _KEY_WORDS}


def _primary_key(name: str, tables: dict[str, Table]) -> list[str]:
    """A column such as `id` or `order_id` in `orders`, or else a first column that is named like a key and unique."""
    table = tables[name]
    for names in ({"id"}, {word + "id" for word in singulars(name)}):
        if named := [column.name for column in table.columns if plain(column.name) in names]:
            return named[:1]
    first, others = table.data_columns[0], (other for other in tables if other != name)
    if words_of(first.name)[-1] not in (*_KEY_WORDS, "sku", "isbn") and plain(first.name) not in singulars(name):
        return []
    if any(plain(first.name) in _ids_of(other) for other in others):
        return []
    unique = f"SELECT count(DISTINCT {values.key_text(first)}) = count(*)"
    return [first.name] if table.rows(lambda rows: f"{unique} FROM ({rows}) WHERE fate = 0")[0][0] else []


def _foreign_key(
    name: str, column: Column, tables: dict[str, Table], layout: Layout, report: Report
) -> ForeignKey | None:
    """The name must point to a table, and most values must be its keys. Ids that are no numbers need no such name."""
    parents = {other: own.key[0] for other, own in layout.items() if len(own.key) == 1}
    own, words, is_own_key = plain(column.name), words_of(column.name), layout[name].key == [column.name]
    stem = words[:-1] if words[-1] in _KEY_WORDS else words
    endings = {"".join(words[start:]) for start in range(len(words))}
    others = {other: key for other, key in parents.items() if other != name or not is_own_key}
    if is_own_key and own in _ids_of(name) | {"id"}:
        return None

    def has_role(parent: str) -> bool:
        roles = (roles for kinds, roles in _ROLES.items() if singulars(parent) & set(kinds))
        return bool(stem) and (
            any(stem[-1] in each for each in roles) or (parent == name and "".join(stem) in _OWN_TABLE)
        )

    named = [other for other in others if endings & _ids_of(other)]
    tiers = [
        ([other for other in named if own in _ids_of(other)], 0.5),
        (named, 0.5),
        ([] if is_own_key else [other for other, key in others.items() if own == plain(key) != "id"], 0.5),
        ([other for other in others if endings & singulars(other)], 0.9),
        ([other for other in others if has_role(other)], 0.99),
        (list(others) if column.is_text and not column.is_numeric and stem != words and not is_own_key else [], 0.9),
    ]
    for candidates, least in tiers:
        shares = {x: _share_found(tables[name], column, tables[x], parents[x]) for x in candidates}
        if len(found := [other for other, share in shares.items() if share >= least]) == 1:
            return ForeignKey([column.name], found[0], [parents[found[0]]])
    if named:
        report.warn(
            f'"{column.name}" of {name} is named like a key of {named[0]}, and few of its values are one, so it '
            f"links nothing. If it should, set 'data.keys={{{name}.{column.name}:{named[0]}}}'."
        )
    return None


def _share_found(table: Table, column: Column, parent: Table, key: str) -> float:
    known = f"SELECT {values.key_text(parent.named('data.keys', key))} FROM ({parent.query(Selection())})"
    cell, filled = f"{values.key_text(column)} AS cell", f"lower(cell) NOT IN ({values.NO_KEY}) LIMIT {_SAMPLE}"
    share = f"avg(coalesce(cell IN ({known}), false)::INT)"
    return table.rows(lambda rows: f"SELECT {share} FROM (SELECT {cell} FROM ({rows}) WHERE {filled})")[0][0] or 0.0


def _note_unlinked(tables: dict[str, Table], layout: Layout, settled: set[tuple[str, str]], report: Report) -> None:
    loose = [
        f"{name}.{column.name}"
        for name, table in tables.items()
        for column in table.columns
        if words_of(column.name)[-1] == "id"
        and column.name not in key_columns(layout, name)
        and (name, column.name) not in settled
    ]
    if loose:
        report.notes.append(
            f"No table is known for {', '.join(loose)}. If such a column is a foreign key, give it as in "
            f"'data.keys={{{loose[0]}:<table>}}'."
        )
