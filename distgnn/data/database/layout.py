"""What is known of a database's tables: their keys, and where their rows' times come from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from distgnn.data.io.names import plain
from distgnn.system.errors import UserError


@dataclass(frozen=True)
class ForeignKey:
    columns: list[str]
    parent: str
    parent_columns: list[str]

    @property
    def name(self) -> str:
        return "+".join(self.columns)

    def __str__(self) -> str:
        return f"{self.name} -> {self.parent}.{'+'.join(self.parent_columns)}"


@dataclass
class TableLayout:
    """`time` names a column of times or, with `inherits`, the foreign key to the row whose time a row takes."""

    key: list[str] = field(default_factory=list)
    foreign: list[ForeignKey] = field(default_factory=list)
    time: str | None = None
    inherits: bool = False
    ignored: list[str] = field(default_factory=list)  # columns that are neither links nor features

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields: dict[str, Any] = stored | {"foreign": [ForeignKey(**each) for each in stored["foreign"]]}
        return cls(**fields)

    @property
    def owner(self) -> ForeignKey | None:
        return next((each for each in self.foreign if self.inherits and each.name == self.time), None)


Layout = dict[str, TableLayout]


def key_columns(layout: Layout, name: str) -> list[str]:
    """A table's columns that are part of its key or of a foreign key, or that another table refers to."""
    own = [column for each in layout[name].foreign for column in each.columns]
    foreign = (each for table in layout.values() for each in table.foreign if each.parent == name)
    return list(dict.fromkeys([*layout[name].key, *own, *(x for each in foreign for x in each.parent_columns)]))


def table_named(names: Iterable[str], given: str, key: str) -> str:
    names = list(names)
    found = [name for name in names if name == given] or [name for name in names if plain(name) == plain(given)]
    if not found:
        raise UserError(f'{key} names the table "{given}", and the tables are {", ".join(names)}.')
    return found[0]


def column_in(given: str, table: str, tables: Mapping[str, object]) -> str | None:
    """Of `column` or `table.column` in a key's value: the column, unless another table is meant."""
    prefix, _, column = given.rpartition(".")
    if plain(prefix) not in map(plain, tables):
        return given
    return column if plain(prefix) == plain(table) else None
