"""`data=tables`: edge lists and node tables, of one type or several."""

import re
from collections import Counter
from dataclasses import dataclass, fields, replace
from typing import Any, cast

from distgnn.data.io.formats import is_graph_file
from distgnn.data.io.paths import Paths, remembered
from distgnn.data.raw_graph import RawGraph
from distgnn.data.source import Learnable, TargetSpec, require
from distgnn.data.tables.specs import (
    ColumnKey,
    EdgeTable,
    FileSource,
    GraphTables,
    Keys,
    NodeKeys,
    NodeTable,
    WithExamples,
    listed,
)


def check_names(names: list[str], kind: str) -> None:
    """Refuse names that cannot name a file, even where the file system ignores case, or a model's parameter."""
    counts = Counter(name.casefold() for name in names)
    for name in names:
        require(
            re.fullmatch(r"\w[\w-]{0,59}", name),
            f'The {kind} "{name}" needs another name: at most 60 letters, digits, _ and -.',
        )
        require(counts[name.casefold()] == 1, f'Two {kind}s are called "{name}".')


def label_kind(source: FileSource, of_nodes: bool) -> Learnable | None:
    """What the edges' labels are or else, with `of_nodes`, the nodes'. None without labels. The answer is cached."""
    plan = source.tables()
    on_edges = any(table.edge_label is not None for table, _ in plan.edges.values())
    if not on_edges and not (of_nodes and any(table.path for table, _ in plan.nodes.values())):
        return None

    def look() -> str:
        from distgnn.data.tables.loading import read_label_kind

        return read_label_kind(source) or ""

    return cast(Learnable | None, remembered(["labels", source.identity()], look) or None)


@dataclass(frozen=True, kw_only=True)
class Tables(NodeKeys, WithExamples):
    """`nodes` and `edges` are paths, whose columns the other keys name; or mappings whose entries have such keys."""

    nodes: Paths | dict[str, Paths | NodeTable] | None = None
    edges: Paths | dict[str, Paths | EdgeTable] | None = None
    src: ColumnKey | None = None
    dst: ColumnKey | None = None
    relation: ColumnKey | None = None
    directed: bool | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.edges, "data=tables needs a list of edges. Set data.edges.")
        require(self.examples or not self.entity, "data.entity says what the examples are about. Set data.examples.")
        plan = self.tables()
        for table, keys in plan.edges.values() if self.examples else ():
            require(table.edge_label is None, f"The labels are in data.examples, so drop {keys('edge_label')}.")

    def _entries(self, key: str, kind: type) -> dict[str, tuple[Any, Keys]]:
        also_above = ("directed", "path", *(("categorical", "text") if kind is EdgeTable else ()))
        for field in fields(kind):
            require(
                field.name in also_above or getattr(self, field.name, field.default) == field.default,
                f"data.{key} is a mapping, so {field.name} belongs in its entries: data.{key}.<name>.{field.name}.",
            )
        entries = {}
        for name, entry in getattr(self, key).items():
            if isinstance(entry, dict):
                unknown = entry.keys() - {field.name for field in fields(kind)}
                require(not unknown, f"data.{key}.{name} has no key {', '.join(sorted(unknown))}.")
                require("path" in entry or kind is NodeTable, f"data.{key}.{name} needs a path.")
                entry = kind(**entry)
            entries[name] = entry if isinstance(entry, kind) else kind(path=entry), Keys(f"data.{key}.{name}")
        return entries

    def tables(self) -> GraphTables:
        if self.examples is not None:  # some keys are then about that table alone
            own: dict[str, Any] = dict.fromkeys(("examples", "entity", "label", "head_features"))
            for key in ("categorical", "text") if self.head_features else ():
                own[key] = [x for x in listed(getattr(self, key)) if x not in listed(self.head_features)] or None
            return replace(replace(self, **own).tables(), others={"data.examples": self.examples})
        if isinstance(self.edges, dict):
            edges = self._entries("edges", EdgeTable)
        else:
            assert self.edges is not None
            table = self.edge_table(self.edges, src=self.src, dst=self.dst, relation=self.relation)
            edges = {"edge": (table, Keys(renamed={"path": "edges"}))}
        if isinstance(self.nodes, dict):
            nodes = self._entries("nodes", NodeTable)
        else:
            own = {field.name: getattr(self, field.name) for field in fields(NodeKeys)}
            own |= self.kinds_of_columns(on_edges=False)
            stray = [key for key, value in own.items() if value is not None and key != "features_path"]
            path = self.edges if self.nodes is None and is_graph_file(self.edges) else self.nodes
            require(path or not stray, f"data.{''.join(stray[:1])} is about a node table. Set data.nodes.")
            nodes = {}
            if path is not None or self.features_path is not None:
                nodes["node"] = NodeTable(path=cast(Paths, path), **own), Keys(renamed={"path": "nodes"})
        linked = list(dict.fromkeys(name for table, _ in edges.values() for name in (table.src_type, table.dst_type)))
        for name in nodes:
            require(
                name in linked,
                f'No relation has the node type "{name}" at an end; they have {", ".join(linked)}. '
                "Set src_type and dst_type in the entries of data.edges.",
            )
        check_names(linked, "node type")
        check_names(list(edges), "relation")
        # By name, so that the numbering does not depend on the order in which a configuration was merged or stored.
        return GraphTables(
            {name: nodes.get(name, (NodeTable(), Keys())) for name in sorted(linked)}, dict(sorted(edges.items()))
        )

    def learnable(self) -> Learnable:
        if self.examples is not None:
            return self.kind_of_labels()
        return label_kind(self, of_nodes=True) or "pairs within a type"

    def read(self, target_spec: TargetSpec) -> RawGraph:
        from distgnn.data.tables.loading import load

        return load(self, self.tables(), target_spec)
