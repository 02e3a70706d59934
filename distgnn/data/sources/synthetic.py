"""`data=synthetic`: generated graphs of any size, with power-law degrees and planted communities."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from distgnn.data.build.merging import put_smaller_first
from distgnn.data.out_of_core.chunked import chunks, firsts
from distgnn.data.raw_graph import MAX_CLASSES, RawEdges, RawGraph, RawNodes, check_flags, check_size, pack
from distgnn.data.source import Learnable, Source, TargetSpec, require
from distgnn.system.memory import require_memory

_DRAWS = 2**18  # pairs at a time; another number would give other graphs
_INSIDE = 0.8  # the share of edges that stay within a community
_SIGNAL = 1.5  # the length of a community's mean feature vector, under noise of deviation 1 in each column


@dataclass(frozen=True, kw_only=True)
class Synthetic(Source):
    """The node of rank r is in community r mod `classes` and draws edges in proportion to 1/√r.

    Ranks are shuffled into indices, so that a sampler's reads are as scattered as on a real graph. A node's
    label is its community; under `multilabel` it also has the next one where its first feature's noise is positive.
    """

    kind: Literal["interactions", "nodes"] = "nodes"
    nodes: int = 10_000
    edges: int = 200_000
    features: int | None = None
    classes: int = 8
    multilabel: bool = False
    split: str = field(default="auto", init=False)  # no key: there are no times or columns to split by

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size(self.nodes, self.edges)
        require(2 <= self.classes <= MAX_CLASSES, f"data.classes is {self.classes}. It must be 2 to {MAX_CLASSES:,}.")
        require(
            self.nodes >= 2 * self.classes,
            f"data.nodes is {self.nodes}. It must be at least twice data.classes, which is {self.classes}.",
        )
        require((self.features or 0) >= 0, f"data.features is {self.features}. It must be 0 or more.")
        most = self.nodes * (self.nodes - 1) // (2 if self.kind == "nodes" else 4)
        most //= 2 if self.directed else 1
        require(
            2 <= self.edges <= most,
            f"data.edges is {self.edges:,}. With data.nodes={self.nodes} it must be 2 to {most:,}: half of all pairs.",
        )

    def learnable(self) -> Learnable:
        return "classes" if self.kind == "nodes" else "pairs between types"

    @property
    def _width(self) -> int:
        return self.features if self.features is not None else 32 if self.kind == "nodes" else 0

    def read(self, target_spec: TargetSpec) -> RawGraph:
        if self.multilabel:
            labelled = self.nodes if self.kind == "nodes" else self.nodes // 2
            check_flags(labelled, labelled, self.classes, "Lower data.classes.")
        require_memory(
            4 * self.nodes * (self._width + 2) + 16 * (self.edges if self.directed else self.edges // 2),
            f"Making up {self.nodes:,} nodes with {self._width:,} features, and {self.edges:,} edges,",
            "Lower data.nodes, data.features or data.edges.",
        )
        random = np.random.default_rng(self.seed)
        users = self.nodes // 2
        sizes = {"node": self.nodes} if self.kind == "nodes" else {"user": users, "item": self.nodes - users}
        index = {name: random.permutation(size).astype(np.int32) for name, size in sizes.items()}
        name, src, dst = ("edge", "node", "node") if self.kind == "nodes" else ("interacts", "user", "item")
        pairs = self._pairs(random, index[src], index[dst])
        nodes = {each: self._nodes(random, each, index[each], labelled=each == src) for each in sizes}
        return RawGraph(nodes, {name: RawEdges.of(name, src, dst, pairs, self.directed)})

    def _pairs(self, random: np.random.Generator, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Exactly as many distinct pairs as give `edges` message edges."""
        wanted = self.edges if self.directed else self.edges // 2
        pairs, surplus = np.empty(0, np.int64), 1.05
        while len(pairs) < wanted:
            parts = [pairs]
            count = int((wanted - len(pairs)) * surplus) + 16
            for start in range(0, count, _DRAWS):
                draws = random.random((3, min(_DRAWS, count - start)))
                src, dst = (draws[0] ** 2 * len(sources)).astype(int), (draws[1] ** 2 * len(targets)).astype(int)
                near = dst - dst % self.classes + src % self.classes
                dst = np.where((draws[2] < _INSIDE) & (near < len(targets)), near, dst)
                drawn = pack(sources[src], targets[dst])
                if sources is targets:
                    drawn = drawn[src != dst]
                    if not self.directed:
                        put_smaller_first(drawn)
                parts.append(drawn)
            pairs = np.concatenate(parts)
            del parts
            pairs.sort()
            pairs, surplus = pairs[firsts(pairs)], surplus * 2
        return np.delete(pairs, random.choice(len(pairs), len(pairs) - wanted, replace=False))

    def _nodes(self, random: np.random.Generator, name: str, index: np.ndarray, labelled: bool) -> RawNodes:
        nodes = RawNodes(name, len(index))
        community = np.empty(nodes.size, np.int32)
        community[index] = np.arange(nodes.size) % self.classes
        width = self._width
        noise = random.standard_normal((nodes.size, max(width, 1)), np.float32)
        if labelled:
            nodes.labels, nodes.classes = community, [str(label) for label in range(self.classes)]
        if labelled and self.multilabel:
            rows = np.arange(nodes.size)
            nodes.labels, nodes.labelled = np.zeros((nodes.size, self.classes), np.uint8), np.ones(nodes.size, bool)
            nodes.labels[rows, community] = 1
            nodes.labels[rows, (community + 1) % self.classes] = noise[:, 0] > 0
        if width:
            centres = np.random.default_rng([self.seed, 1]).standard_normal((self.classes, width), np.float32)
            centres *= _SIGNAL / width**0.5
            for part in chunks(nodes.size, width):
                noise[part] += centres[community[part]]
            nodes.features = noise
        return nodes


@dataclass(frozen=True, kw_only=True)
class Demo(Synthetic):
    """A small shop: 1,000 users and 1,000 items in 20 communities of taste."""

    kind: Literal["interactions", "nodes"] = "interactions"
    nodes: int = 2_000
    edges: int = 40_000
    classes: int = 20
