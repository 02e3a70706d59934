"""Examples that are pairs of nodes, with negatives.

A pair's first node is its anchor, and the second its positive. `Examples.nodes` holds n anchors, their n positives, and
then the negatives: the same number for each anchor, or one set that the whole batch or subgraph shares.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import derived
from distgnn.ops.keyed import below_each, key_of, unit_tensor
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph
from distgnn.sampling.examples.negatives import (
    TargetEdges,
    draw_negatives,
    known_among,
    occurrences,
    target_edges,
    walk_on,
)
from distgnn.sampling.exclusion import ExcludedEdges
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory

NegativeSampling = Literal["uniform", "popularity"]
_CHUNK = 2**22  # edges


@dataclass(frozen=True)
class PairOptions:
    negatives: int
    shared: bool  # whether all anchors have the same negatives
    negative_sampling: NegativeSampling
    positive_fraction: float  # the share of a subgraph's edges that are examples
    walk_length: int = 1  # positives are the ends of walks of up to so many edges
    exclude: bool = False  # whether the examples' own edges are kept from carrying messages
    negative_power: float = 1.0  # negatives by popularity are drawn in proportion to their pairs to this power


class PairExamples:
    def __init__(
        self, graph: StoredGraph, options: PairOptions, relation: int, given: np.ndarray | None = None
    ) -> None:
        """`given` [m, 2] are the positives. By default they are the relation's edges in the training graph."""
        self._graph, self._options, self._relation, self._given = graph, options, relation, given
        kind = graph.schema.relations[relation]
        self._dst = graph.schema.node_type(kind.dst)
        self._undirected = kind.reverse == relation
        self.edges = target_edges(graph, relation)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return PairExamples, (self._graph, self._options, self._relation, self._given)

    @cached_property
    def _pairs(self) -> np.ndarray:
        graph = self._graph
        if self._given is not None:
            return self._given
        if self._relation == graph.target_relation:
            return graph.pairs("train")
        dst = np.arange(graph.num_nodes, dtype=np.int32).repeat(np.diff(graph.indptr))
        edges = self._eligible(graph.indices, dst, graph.relation)
        return np.stack([graph.indices[edges], dst[edges]], 1)

    def _eligible(self, src: np.ndarray, dst: np.ndarray, relation: np.ndarray | None) -> np.ndarray:
        """The edges that can be examples: those of the relation, each undirected one once, and no loop."""
        eligible = src < dst if self._undirected else src != dst
        return np.flatnonzero(eligible if relation is None else eligible & (relation == self._relation))

    @property
    def num_examples(self) -> int:
        return len(self._pairs)

    @cached_property
    def all_destinations(self) -> np.ndarray:
        return np.arange(self._dst.start, self._dst.stop, dtype=np.int32)

    @cached_property
    def _popular_destinations(self) -> np.ndarray:
        return self._flattened(self._pairs.reshape(-1) if self._undirected else self._pairs[:, 1])

    def _flattened(self, pool: np.ndarray) -> np.ndarray:
        """The pool with each node's count n changed to n^negative_power, rounded."""
        if self._options.negative_power == 1:
            return pool
        nodes, counts = _counted(pool, self._graph.num_nodes)
        return nodes.repeat(np.rint(counts**self._options.negative_power).astype(np.int64))

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        anchors, positives = self._positives(key, self._pairs.take(indices, 0).astype(np.int64), self.edges)
        pool = self.all_destinations if self._options.negative_sampling == "uniform" else self._popular_destinations
        weight = np.full(len(anchors[share]), 1 / len(indices), np.float32)
        weight = self._weighted(weight, anchors[share], positives[share])
        examples = self._with_negatives(key, anchors[share], positives[share], weight, share.start, pool)
        if self._times is not None:
            examples = replace(
                examples, times=torch.from_numpy(self._entry_times(self._times[indices], share, examples))
            )
        return SampledExamples(examples, self._excluded(anchors, positives))

    @cached_property
    def _pair_weights(self) -> dict[str, np.ndarray] | None:
        graph = self._graph
        graded = graph.schema.relations[self._relation].name in graph.report.get("graded", ())
        own = self._given is None and self._relation == graph.target_relation and self._options.walk_length == 1
        if not (graded and own) or graph.weight is None:
            return None
        return derived(graph, "pair-weights", {"format": 1}, lambda: _relative_weights(graph))

    def _weighted(self, weight: np.ndarray, anchors: np.ndarray, positives: np.ndarray) -> np.ndarray:
        """Weights by event or age say how much a pair matters, so they count in the loss as in the messages."""
        if (stored := self._pair_weights) is None:
            return weight
        return weight * stored["weights"][np.searchsorted(stored["keys"], _keys(anchors, positives))]

    @cached_property
    def _times(self) -> np.ndarray | None:
        own = self._given is None and self._relation == self._graph.target_relation
        return self._graph.pair_times("train") if own else None

    @property
    def in_order_of_time(self) -> np.ndarray | None:
        """The examples sorted by time, if they share negatives and a batch must therefore be close in time."""
        return np.argsort(self._times, kind="stable") if self._times is not None and self._options.shared else None

    def _entry_times(self, times: np.ndarray, share: slice, examples: Examples) -> np.ndarray:
        """A time for each of `examples.nodes`. Negatives get their anchor's, or the time would give them away."""
        if self._options.shared:
            return np.full(len(examples.nodes), times.min())
        return np.concatenate([times[share], times[share], times[share].repeat(self._options.negatives)])

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        if self._given is not None:
            raise UserError(
                "A subgraph sampler takes its pairs from the subgraph's own edges, so it cannot serve a list of other "
                "pairs. Use Pairs() with no list, or a NeighborSampler."
            )
        block, fraction = subgraph.block, self._options.positive_fraction
        nodes, src, dst = block.nodes.numpy(), block.indices.numpy(), block.destinations.numpy()
        edges = self._eligible(src, dst, None if block.relation is None else block.relation.numpy())
        kept = edges[unit_tensor(key_of(key, "positives"), block.edges[edges]).numpy() < fraction]
        local = self._positives(key, np.stack([src[kept], dst[kept]], 1), self._edges_of(block))
        anchors, positives = (nodes[positions] for positions in local)
        if self._options.negative_sampling == "uniform":
            pool = nodes[(nodes >= self._dst.start) & (nodes < self._dst.stop)]
        else:
            pool = self._flattened(nodes[np.concatenate([src[edges], dst[edges]]) if self._undirected else dst[edges]])
        weight = subgraph.edge_weight[kept] / np.float32(fraction * self.num_examples)
        weight = self._weighted(weight, anchors, positives)
        examples = self._with_negatives(key, anchors, positives, weight, 0, pool.astype(np.int32))
        examples = Examples(torch.searchsorted(block.nodes, examples.nodes), examples.weight, examples.targets)
        return SampledExamples(examples, self._excluded(anchors, positives))

    def _edges_of(self, block: Block) -> TargetEdges:
        relation = np.empty(0, np.uint8) if block.relation is None else block.relation.numpy()
        return self.edges._replace(indptr=block.indptr.numpy(), indices=block.indices.numpy(), relation=relation)

    def _positives(self, key: int, pairs: np.ndarray, edges: TargetEdges) -> tuple[np.ndarray, np.ndarray]:
        if self._undirected:  # either end may be the anchor
            flipped = unit_tensor(key_of(key, "turn"), torch.arange(len(pairs))).numpy() < 0.5
            pairs = np.where(flipped[:, None], pairs[:, ::-1], pairs)
        anchors, positives = pairs.T.copy()
        if self._options.walk_length > 1:
            positives = walk_on(key_of(key, "walk"), edges, anchors, positives, self._options.walk_length)
        return anchors, positives

    def _excluded(self, anchors: np.ndarray, positives: np.ndarray) -> ExcludedEdges | None:
        if not self._options.exclude:
            return None
        pairs = pair_keys(torch.from_numpy(anchors), torch.from_numpy(positives)).sort().values
        return ExcludedEdges(pairs, self._graph.relations_to_hide(self._relation))

    def _with_negatives(
        self, key: int, anchors: np.ndarray, positives: np.ndarray, weight: np.ndarray, first: int, pool: np.ndarray
    ) -> Examples:
        """Shared negatives come with two targets: the log of how often each was drawn, and the known pairs to mask."""
        key, count = key_of(key, "negatives"), self._options.negatives
        total = count if self._options.shared else count * len(anchors)
        require_memory(16 * total, f"Drawing {total:,} negatives for a step", "Lower negatives, or the batch size.")
        targets: tuple[Tensor, ...] = ()
        if self._options.shared:
            drawn = pool[below_each(key, count if len(anchors) else 0, len(pool))]
            negatives, repeats = np.unique(drawn.astype(np.int64), return_counts=True)
            known = known_among(self.edges, anchors, negatives)
            targets = (torch.from_numpy(repeats).float().log(), torch.from_numpy(known))
        else:
            negatives = draw_negatives(key, self.edges, anchors, first, count, pool)
            weight = weight * (negatives[:, :1] >= 0).all(1)  # an anchor that is paired with every node has no negative
            negatives = np.where(negatives < 0, positives[:, None], negatives).ravel()
        nodes = torch.from_numpy(np.concatenate([anchors, positives, negatives]))
        return Examples(nodes, torch.from_numpy(weight), targets)

    def parts(self, examples: Examples, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Anchors [n, …], positives [n, …], and negatives: [n, negatives, …], or [distinct, …] if shared."""
        n = len(examples.weight)
        anchors, positives, negatives = rows.split([n, n, len(rows) - 2 * n])
        if not self._options.shared:
            negatives = negatives.view(n, self._options.negatives, *rows.shape[1:])
        return anchors, positives, negatives


def _counted(nodes: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct nodes, ascending, and how often each occurs. A long `nodes` is counted without a sorted copy."""
    if len(nodes) < num_nodes:
        return np.unique(nodes, return_counts=True)
    counts = occurrences(nodes, num_nodes)
    return np.flatnonzero(counts).astype(nodes.dtype), counts[counts > 0]


def _keys(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    return src.astype(np.int64) << 32 | dst


def _relative_weights(graph: StoredGraph) -> dict[str, np.ndarray]:
    """Each pair's edge weight divided by the mean over its source's pairs, so that each user's total stays the same."""
    assert graph.weight is not None
    parts, weights = [], []
    for start in range(0, graph.num_edges, _CHUNK):
        edges = np.arange(start, min(start + _CHUNK, graph.num_edges))
        edges = edges if graph.relation is None else edges[graph.relation[edges] == graph.target_relation]
        parts.append(_keys(graph.indices[edges], np.searchsorted(graph.indptr, edges, "right") - 1))
        weights.append(graph.weight[edges])
    keys, pair_of_edge = np.unique(np.concatenate(parts), return_inverse=True)
    sums, sources = np.bincount(pair_of_edge, np.concatenate(weights)), keys >> 32
    means = np.bincount(sources, sums)[sources] / np.bincount(sources)[sources]
    return {"keys": keys, "weights": (sums / means).astype(np.float32)}
