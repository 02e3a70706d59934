"""The keys that say which files hold a node type or a relation, and which columns mean what."""

import io
import re
from abc import abstractmethod
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self, cast

from distgnn.data.cells import Scale
from distgnn.data.features.labels import KeepClasses
from distgnn.data.io.dialect import Reading
from distgnn.data.io.names import plain
from distgnn.data.io.paths import Paths, content, expand, remembered
from distgnn.data.raw_graph import RawGraph
from distgnn.data.source import Learnable, Source, TargetSpec, identifying_keys, require
from distgnn.graph.store import digest
from distgnn.system.bounds import NonNegative
from distgnn.system.errors import UserError

ColumnKey = str | int  # a name, or a position from 0
ColumnKeys = ColumnKey | list[ColumnKey] | None
_PATH_KEYS = ("path", "val_path", "test_path", "features_path", "append")
_OF_EXAMPLES = (
    "examples", "entity", "label", "id", "time", "head_features", "keep_classes", "split", "seed", "val_start",
    "test_start", "val_fraction", "test_fraction", "feature_dtype", "normalize_features",
)  # fmt: skip
_SECONDS = {"": 1, "s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_557_600}


@dataclass(frozen=True, kw_only=True)
class NodeKeys:
    """The keys of a node table that `data=tables` also has at its top level."""

    id: ColumnKey | None = None
    label: ColumnKeys = None
    label_separator: str | None = None
    features: ColumnKeys = None
    categorical: ColumnKeys = None
    text: ColumnKeys = None
    features_path: str | None = None
    node_time: ColumnKey | None = None


@dataclass(frozen=True, kw_only=True)
class NodeTable(NodeKeys):
    path: Paths | None = None


@dataclass(frozen=True, kw_only=True)
class EdgeKeys:
    """The keys of an edge table that every `FileSource` also has at its top level, for its one relation."""

    append: Paths | None = None
    val_path: Paths | None = None
    test_path: Paths | None = None
    time: ColumnKey | None = None
    weight: ColumnKey = "auto"
    event_weights: dict[str, NonNegative] | None = None
    half_life: float | str | None = None
    edge_features: ColumnKeys = None
    categorical: ColumnKeys = None
    text: ColumnKeys = None
    filter: str | list[str] | None = None
    edge_label: ColumnKeys = None
    edge_id: ColumnKey | None = None
    head_features: ColumnKeys = None


@dataclass(frozen=True, kw_only=True)
class EdgeTable(EdgeKeys):
    path: Paths
    src_type: str = "node"
    dst_type: str = "node"
    src: ColumnKey | None = None
    dst: ColumnKey | None = None
    relation: ColumnKey | None = None
    directed: bool | None = None


def duration_of(given: float | str, key: str) -> tuple[float, bool]:
    """Parse a length of time. Returns (seconds, True) if it has a unit, and else (the number, False)."""
    match = re.fullmatch(rf"(\d*\.?\d+(?:e[+-]?\d+)?) *({'|'.join(_SECONDS)})", str(given).strip())
    if not match or not float(match[1]):
        raise UserError(
            f'{key} is "{given}". Give a positive number with a unit (s, min, h, d, w or y), such as 30d, '
            "or a bare number in the unit of the times."
        )
    return float(match[1]) * _SECONDS[match[2]], bool(match[2])


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class Keys:
    """Gives the configuration key of a table's field, such as data.edges.buys.time, for messages."""

    prefix: str = "data"
    renamed: dict[str, str] = field(default_factory=dict)

    def __call__(self, name: str) -> str:
        return f"{self.prefix}.{self.renamed.get(name, name)}"


@dataclass(frozen=True)
class GraphTables:
    """The tables of a graph, by node type and relation. A node type without a file has the ids that edges name."""

    nodes: dict[str, tuple[NodeTable, Keys]]
    edges: dict[str, tuple[EdgeTable, Keys]]
    main: str | None = None
    rating: ColumnKey | None = None
    min_rating: float | None = None
    shared_columns: bool = False  # each name in a key counts for those node tables that have such a column
    others: dict[str, Paths | None] = field(default_factory=dict)  # further paths, by key

    def paths(self) -> dict[str, Paths]:
        tables: list[tuple[Any, Keys]] = [*self.nodes.values(), *self.edges.values()]
        given = {keys(key): getattr(table, key, None) for table, keys in tables for key in _PATH_KEYS}
        return {key: paths for key, paths in (given | self.others).items() if paths is not None}


@dataclass(frozen=True, kw_only=True)
class FileSource(Source, EdgeKeys):
    """A source that reads the user's tables."""

    time_format: str | None = None
    val_start: float | str | None = None
    test_start: float | str | None = None
    multigraph: bool = False
    reverse_edges: bool | None = None
    label_separator: str | None = None
    category_width: int = 64
    text_model: str | None = None
    ignore: str | list[str] | None = None
    scale: Scale = "auto"
    missing: str | list[str | None] | None = None  # YAML reads a bare NULL in the list as None
    keep_classes: KeepClasses = None
    keep_ids: str | list[str] | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    quotes: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    header: bool | None = None
    lists: bool | None = None
    skip_bad_rows: bool = False
    allows_deciding_columns: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            0 <= self.category_width <= 1024, f"data.category_width is {self.category_width}. It must be 0 to 1024."
        )
        require(
            self.separator in (None, "space") or 1 <= len(str(self.separator).encode()) <= 4,
            f'data.separator is "{self.separator}". It must be 1 to 4 bytes, or tab or space.',
        )
        val_start, test_start = self.split_starts()
        require(
            (val_start is None and test_start is None) or self.split in ("auto", "time"),
            f"data.val_start and data.test_start split by time, and data.split is {self.split}. Set it to time.",
        )
        require(
            val_start is None or test_start is None or val_start < test_start,
            f"data.val_start ({self.val_start}) must be before data.test_start ({self.test_start}).",
        )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError) as error:
            raise UserError(
                f'data.encoding is "{self.encoding}", which Python does not know as an encoding of text. '
                "Set it to one such as utf-8, cp1252 or utf-16."
            ) from error

    @abstractmethod
    def tables(self) -> GraphTables: ...

    @property
    def whole_graph_key(self) -> str | None:
        aged = (keys("half_life") for table, keys in self.tables().edges.values() if table.half_life is not None)
        return next(aged, super().whole_graph_key)

    def split_starts(self) -> tuple[float | None, float | None]:
        return _moment("data.val_start", self.val_start), _moment("data.test_start", self.test_start)

    def identity(self) -> dict[str, object]:
        plan = self.tables()
        blank: dict[str, Any] = dict.fromkeys(_PATH_KEYS)
        tables: list[tuple[str, tuple[Any, Keys]]] = [*plan.nodes.items(), *plan.edges.items()]
        shapes: list[Any] = [[name, identifying_keys(table) | blank] for name, (table, _) in tables]
        in_plan = {key.split(".")[1] for key in plan.paths()} | {"nodes", "edges"}
        options = {key: value for key, value in super().identity().items() if key not in in_plan}
        inherited = {"inherited": digest(self.inherited)} if self.inherited else {}
        return options | {"tables": shapes, "contents": self.contents()} | inherited

    def contents(self) -> dict[str, object]:
        """What stands for the files of the nodes and edges in the graph's identity."""
        return {key: content(paths, key) for key, paths in self.tables().paths().items() if key != "data.examples"}

    def inheriting(self, encoders: dict[str, Any] | None) -> Self:
        source = copy(self)
        object.__setattr__(source, "inherited", encoders)
        return source

    def stored_encoder(self, group: Literal["nodes", "edges", "heads"], name: str) -> dict[str, Any] | None:
        return (self.inherited or {}).get(group, {}).get(name)

    def kinds_of_columns(self, on_edges: bool) -> dict[str, Any]:
        """The part of `categorical` and `text` that names edge features or, without `on_edges`, node features."""
        on_rows = [*listed(self.edge_features), *listed(self.head_features)]
        edge_names, kinds = {plain(each) for each in on_rows if isinstance(each, str)}, {}
        for key, given in (("categorical", self.categorical), ("text", self.text)):
            shared = [each for each in listed(given) if plain(str(each)) in edge_names]
            others = [each for each in listed(given) if each not in shared] or None if shared else given
            kinds[key] = shared or None if on_edges else others
        return kinds

    def reading(self) -> Reading:
        """The keys that say how to parse the files."""
        plan = self.tables()
        tables: list[Any] = [table for table, _ in (*plan.nodes.values(), *plan.edges.values())]
        keys = [
            "id",
            "label",
            "features",
            "categorical",
            "text",
            "src",
            "dst",
            "relation",
            "time",
            "node_time",
            "edge_label",
        ]
        names = {name for table in tables for key in keys for name in listed(getattr(table, key, None))}
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)
        given = frozenset(plain(name) for name in names if isinstance(name, str))
        same = ("header", "lists", "skip_bad_rows", "encoding", "quotes", "decimal")
        marks: dict[str, Any] = {
            key: tuple(mark or "null" for mark in listed(getattr(self, key))) for key in ("missing", "keep_ids")
        }
        return Reading(separator, names=given, **{key: getattr(self, key) for key in same} | marks)

    def files(self) -> list[Path]:
        return [file for key, paths in self.tables().paths().items() for file in expand(paths, key)]

    def edge_table(self, path: Paths, **ends: Any) -> EdgeTable:
        """The one relation that the top-level keys describe."""
        keys = {each.name: getattr(self, each.name) for each in fields(EdgeKeys)}
        return EdgeTable(path=path, **ends, **keys | self.kinds_of_columns(on_edges=True))


@dataclass(frozen=True, kw_only=True)
class WithExamples(FileSource):
    """A source whose examples may be a table of their own. By itself it has no graph, and only reads such a table."""

    examples: Paths | None = None
    entity: str | list[str] | None = None
    label: ColumnKeys = None
    id: ColumnKeys = None
    names_example_columns = False  # whether `id` and `time` are about the examples alone

    def reads_examples(self, target_spec: TargetSpec) -> bool:
        """New data for a run on a table of examples may come without one."""
        return self.examples is not None or (target_spec.everything and "examples" in (self.inherited or {}))

    def identity(self) -> dict[str, object]:
        return super().identity() | {"examples": content(self.examples, "data.examples")}

    def context_identity(self) -> dict[str, object]:
        """`identity`, without what shapes only the examples and the nodes' features."""
        return {key: value for key, value in super().identity().items() if key not in _OF_EXAMPLES}

    def delay_of_labels(self, labels: list[str], delayed_types: list[str]) -> float:
        """How long after an example its label is known. `delayed_types` are the graph's types of delayed columns."""
        return 0.0

    def require_times_around(self, kinds: list[str], layout: dict[str, Any]) -> None:
        """Stop if examples about these node types would see rows that may be later. `layout` is a database's."""

    def kind_of_labels(self) -> Learnable:
        """The answer is cached."""

        def look() -> str:
            from distgnn.data.tables.example_tables import read_kind_of_labels

            return read_kind_of_labels(self)

        keys = [identifying_keys(self) | {"nodes": None, "edges": None}, content(self.examples, "data.examples")]
        return "classes" if self.examples is None else cast(Learnable, remembered(keys, look))

    def tables(self) -> GraphTables:
        return GraphTables({}, {})

    def learnable(self) -> Learnable:
        return self.kind_of_labels()

    def read(self, target_spec: TargetSpec) -> RawGraph:
        return RawGraph({}, {})


def _moment(key: str, given: float | str | None) -> float | None:
    """Parse a time: a number as it is, and a date as seconds since 1970. A date without a zone is in UTC."""
    if given is None:
        return None
    with suppress(ValueError):
        return float(given)
    try:
        moment = datetime.fromisoformat(str(given))
    except ValueError:
        raise UserError(f'{key} is "{given}", which is no number and no date like 2024-12-31T18:00.') from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
