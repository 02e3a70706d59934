"""Triples: the edges of all relations, as the examples of typed link prediction."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distgnn.graph.schema import NodeType, Relation, Schema

_CHUNK = 2**20  # triples


class Queries(NamedTuple):
    """n questions (anchor, role, ?), each with one true answer. All three are int64 [n]."""

    anchors: np.ndarray
    roles: np.ndarray
    answers: np.ndarray


@dataclass(frozen=True, eq=False)
class Triples:
    """The training, validation and test triples of R relations.

    A *role* is a relation in one direction. Role 2r leads from relation r's sources to its destinations, and role
    2r + 1 back. An undirected relation has only the first, and lists each edge once.
    """

    schema: Schema
    relations: tuple[Relation, ...]  # those of the schema that are not added as another's reverse
    splits: dict[str, np.ndarray]  # int32 [m, 3]: source, place in `relations`, destination; by relation, then by pair

    @cached_property
    def undirected(self) -> np.ndarray:
        """bool [R]."""
        stored = self.schema.relations
        return np.array([each.reverse is not None and stored[each.reverse] == each for each in self.relations])

    @cached_property
    def role_types(self) -> np.ndarray:
        """int64 [2R, 2]: the positions in the schema of the node types of each role's anchors and answers."""
        position = {kind.name: place for place, kind in enumerate(self.schema.node_types)}
        ends = np.array([[position[each.src], position[each.dst]] for each in self.relations])
        return np.stack([ends, ends[:, ::-1]], 1).reshape(-1, 2)

    def types_of(self, role: int) -> tuple[NodeType, NodeType]:
        anchors, answers = (self.schema.node_types[place] for place in self.role_types[role])
        return anchors, answers

    @cached_property
    def roles(self) -> dict[str, int]:
        """By name. A relation's reverse is called as in the schema, or else rev_<name>."""
        roles = {each.name: 2 * place for place, each in enumerate(self.relations)}
        for place, each in enumerate(self.relations):
            name = f"rev_{each.name}" if each.reverse is None else self.schema.relations[each.reverse].name
            roles.setdefault(name, 2 * place + 1)
        return roles

    def queries(self, triples: np.ndarray) -> Queries:
        """Two for each of m triples: first the m that ask for a destination, and then the m that ask for a source."""
        src, relation, dst = triples.astype(np.int64).T
        roles = np.concatenate([2 * relation, 2 * relation + ~self.undirected[relation]])
        return Queries(np.concatenate([src, dst]), roles, np.concatenate([dst, src]))

    def all_queries(self) -> Iterator[Queries]:
        """Those of all splits, a chunk at a time."""
        for triples in self.splits.values():
            yield from (self.queries(triples[start : start + _CHUNK]) for start in range(0, len(triples), _CHUNK))

    def pairs(self, split: str, role: int) -> np.ndarray:
        """int32 [m, 2], ascending: a role's anchors and answers. An undirected edge is there in both directions."""
        triples, (relation, is_reverse) = self.splits[split], divmod(role, 2)
        start, stop = (bisect_left(triples[:, 1], place) for place in (relation, relation + 1))
        pairs = triples[start:stop, ::2]
        if not is_reverse and not self.undirected[relation]:
            return pairs
        pairs = pairs[:, ::-1] if is_reverse else np.concatenate([pairs, pairs[:, ::-1]])
        return pairs[np.lexsort(pairs.T[::-1])]


def triples_in(manifest: dict[str, Any], schema: Schema, array: Callable[[str], np.ndarray]) -> Triples | None:
    """Of a graph or a catalog, if it was prepared for them. `array(name)` gives a stored array."""
    if "triple_relations" not in manifest:
        return None
    relations = tuple(schema.relations[index] for index in manifest["triple_relations"])
    return Triples(schema, relations, {split: array(f"{split}_triples") for split in ("train", "val", "test")})
