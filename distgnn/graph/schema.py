"""Node types and relations. All nodes share one index space, in which a type is a range."""

from dataclasses import asdict, dataclass
from typing import Any, Self

MAX_NODES = 2**31 - 1  # node indices are stored as int32
MAX_RELATIONS = 2**15 - 1  # an edge's relation is stored as int16


@dataclass(frozen=True)
class NodeType:
    name: str
    start: int
    stop: int
    feature_width: int = 0
    categories: tuple[int, ...] = ()  # the number of codes of each column that gets learned embeddings

    @property
    def size(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Relation:
    """Edges that carry messages from `src` nodes to `dst` nodes.

    `reverse` is the index of the relation that holds the same edges in the other direction. It is this relation's own
    index if it is undirected and within one type, and None if it is directed.
    """

    name: str
    src: str
    dst: str
    reverse: int | None = None


@dataclass(frozen=True)
class Schema:
    node_types: tuple[NodeType, ...]
    relations: tuple[Relation, ...]
    edge_feature_width: int = 0
    timed: bool = False  # whether the graph was prepared for temporal sampling, whose blocks have ages

    @property
    def num_nodes(self) -> int:
        return self.node_types[-1].stop

    @property
    def relation_dtype(self) -> str:
        """The type in which an edge's relation is stored."""
        return "uint8" if len(self.relations) <= 256 else "int16"

    @property
    def mixes_relations(self) -> bool:
        """Whether a node can have in-edges of several relations. In a user–item graph it cannot."""
        return len({relation.dst for relation in self.relations}) < len(self.relations)

    def node_type(self, name: str) -> NodeType:
        return {node_type.name: node_type for node_type in self.node_types}[name]

    def type_of(self, node: int) -> NodeType:
        return next(kind for kind in self.node_types if node < kind.stop)

    def types_of_examples(self, manifest: dict[str, Any]) -> tuple[NodeType, ...]:
        """The type of an example's node, or those of its source and destination, from a graph's manifest.

        For triples, these are the first relation's.
        """
        if (index := manifest.get("triple_relations", [manifest["target_relation"]])[0]) is not None:
            return self.node_type(self.relations[index].src), self.node_type(self.relations[index].dst)
        return tuple(self.node_type(name) for name in manifest.get("example_types", [manifest["target_type"]]) if name)

    def types_to_export(self, manifest: dict[str, Any]) -> tuple[NodeType, ...]:
        """With a table of examples, only theirs: the last layer learns nothing about the others, which are most."""
        own = manifest.get("example_types")
        return tuple(kind for kind in self.node_types if own is None or kind.name in own)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            tuple(
                NodeType(**kind | {"categories": tuple(kind.get("categories", ()))}) for kind in stored["node_types"]
            ),
            tuple(Relation(**relation) for relation in stored["relations"]),
            stored["edge_feature_width"],
            stored.get("timed", False),
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
