"""The keys that say which files hold a node type or a relation, and which columns mean what."""

import io
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distgnn.data.io.paths import Paths, content, expand
from distgnn.data.source import Source, added_key, identifying_keys, require
from distgnn.errors import UserError

ColumnKey = str | int  # a name, or a position from 0
_PATH_KEYS = ("path", "val_path", "test_path", "features_path")


@dataclass(frozen=True, kw_only=True)
class NodeTable:
    path: Paths | None = None
    id: ColumnKey | None = None
    label: ColumnKey | None = None
    label_separator: str | None = None
    features: ColumnKey | list[ColumnKey] | None = None
    categorical: ColumnKey | list[ColumnKey] | None = None
    features_path: str | None = None


@dataclass(frozen=True, kw_only=True)
class EdgeTable:
    path: Paths
    val_path: Paths | None = None
    test_path: Paths | None = None
    src_type: str = "node"
    dst_type: str = "node"
    src: ColumnKey | None = None
    dst: ColumnKey | None = None
    time: ColumnKey | None = None
    weight: ColumnKey = "auto"
    edge_features: ColumnKey | list[ColumnKey] | None = None
    filter: str | list[str] | None = None
    directed: bool | None = None


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class Keys:
    """What the configuration calls a table's fields, for messages."""

    prefix: str = "data"
    renamed: dict[str, str] = field(default_factory=dict)

    def __call__(self, name: str) -> str:
        return f"{self.prefix}.{self.renamed.get(name, name)}"


@dataclass(frozen=True)
class Plan:
    """A graph in files. Node types are in the order of `nodes`; one without a table has the ids that edges name."""

    nodes: dict[str, tuple[NodeTable, Keys]]
    edges: dict[str, tuple[EdgeTable, Keys]]
    main: str | None = None
    rating: ColumnKey | None = None
    min_rating: float | None = None
    shared_categorical: bool = False  # each name counts for the node tables that have it

    def paths(self) -> dict[str, Paths]:
        tables: list[tuple[Any, Keys]] = [*self.nodes.values(), *self.edges.values()]
        given = {keys(key): getattr(table, key, None) for table, keys in tables for key in _PATH_KEYS}
        return {key: paths for key, paths in given.items() if paths is not None}


@dataclass(frozen=True, kw_only=True)
class FileSource(Source):
    """A source that reads the user's tables."""

    val_path: Paths | None = None
    test_path: Paths | None = None
    split: str = "auto"
    time: ColumnKey | None = None
    time_format: str | None = None
    weight: ColumnKey = "auto"
    filter: str | list[str] | None = None
    categorical: ColumnKey | list[ColumnKey] | None = None
    category_width: int = 64
    encoding: str = added_key("utf-8", released="utf-8")
    separator: str | None = None
    header: bool | None = None
    lists: bool | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            0 <= self.category_width <= 1024, f"data.category_width is {self.category_width}. It must be 0 to 1024."
        )
        require(
            self.separator in (None, "space") or 1 <= len(str(self.separator).encode()) <= 4,
            f'data.separator is "{self.separator}". It must be 1 to 4 bytes, or tab or space.',
        )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError) as error:
            raise UserError(
                f'data.encoding is "{self.encoding}", which Python does not know as an encoding of text. '
                "Set it to one such as utf-8, cp1252 or utf-16."
            ) from error

    @abstractmethod
    def plan(self) -> Plan: ...

    def identity(self) -> dict[str, object]:
        plan = self.plan()
        blank: dict[str, Any] = dict.fromkeys(_PATH_KEYS)
        tables: list[tuple[str, tuple[Any, Keys]]] = [*plan.nodes.items(), *plan.edges.items()]
        shapes = [[name, identifying_keys(table) | blank] for name, (table, _) in tables]
        contents = {key: content(paths, key) for key, paths in plan.paths().items()}
        in_plan = {key.split(".")[1] for key in contents} | {"nodes", "edges"}
        options = {key: value for key, value in super().identity().items() if key not in in_plan}
        return options | {"tables": shapes, "contents": contents}

    def files(self) -> list[Path]:
        return [file for key, paths in self.plan().paths().items() for file in expand(paths, key)]

    def edge_table(self, path: Paths, **fields: Any) -> EdgeTable:
        """The one relation that the top-level keys describe."""
        table = EdgeTable(path=path, val_path=self.val_path, test_path=self.test_path, **fields)
        return replace(table, time=self.time, weight=self.weight, filter=self.filter)
