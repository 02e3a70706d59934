"""What the two tasks on pairs of nodes share: positives, negatives and the layout of their examples.

An Examples' nodes are n anchors, their n positives, and then the negatives: `negatives` per anchor, or one set that
all anchors of the global batch (or of the subgraph) share.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.graph.block import Block
from distgnn.graph.graph import Graph, Split
from distgnn.ops.keyed import below_tensor, key_of, unit_tensor
from distgnn.sampling.adjacency import pair_keys
from distgnn.sampling.batch import Examples, SampledExamples, Subgraph
from distgnn.sampling.negatives import TargetEdges, draw_negatives, known_among, target_edges, walk_on
from distgnn.tasks.task import Metrics, Outputs

NegativeSampling = Literal["uniform", "popularity"]
_CHUNK = 2**22


@dataclass(frozen=True)
class PairSampling:
    negatives: int
    shared: bool
    negative_sampling: NegativeSampling
    positive_fraction: float
    walk_length: int = 1
    hide: bool = False


class PairObjective(ABC):
    num_outputs: int | None = None
    splits: tuple[Split, ...] = ("val", "test")

    def __init__(self, options: object, graph: Graph, sampling: PairSampling) -> None:
        assert graph.target_relation is not None
        self._options, self._sampling, self.graph = options, sampling, graph
        relation = graph.schema.relations[graph.target_relation]
        self.src, self.dst = graph.schema.node_type(relation.src), graph.schema.node_type(relation.dst)
        self.undirected = relation.reverse == graph.target_relation
        self.edges = target_edges(graph)
        self.num_examples = len(graph.pairs("train"))

    def __reduce__(self) -> tuple[type, tuple[object, Graph]]:
        return type(self), (self._options, self.graph)

    def size(self, split: Split) -> int:
        return len(self.graph.pairs(split))

    @cached_property
    def all_destinations(self) -> np.ndarray:
        return np.arange(self.dst.start, self.dst.stop, dtype=np.int32)

    def pick(self, key: int, chosen: np.ndarray, share: slice) -> SampledExamples:
        pairs = self.graph.pairs("train")
        anchors, positives = self._positives(key, pairs[chosen].astype(np.int64), self.edges)
        if self._sampling.negative_sampling == "uniform":
            pool = self.all_destinations
        else:
            pool = pairs.reshape(-1) if self.undirected else pairs[:, 1]
        weight = np.full(len(anchors[share]), 1 / len(chosen), np.float32)
        examples = self._with_negatives(key, anchors[share], positives[share], weight, share.start, pool)
        return SampledExamples(examples, self._hidden(anchors, positives))

    def pick_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        block, fraction = subgraph.block, self._sampling.positive_fraction
        nodes, src, dst = block.nodes.numpy(), block.indices.numpy(), block.destinations.numpy()
        eligible = src < dst if self.undirected else src != dst
        if block.relation is not None:
            eligible &= block.relation.numpy() == self.graph.target_relation
        edges = np.flatnonzero(eligible)
        kept = edges[unit_tensor(key_of(key, "positives"), block.edges[edges]).numpy() < fraction]
        local = self._positives(key, np.stack([src[kept], dst[kept]], 1), self._edges_of(block))
        anchors, positives = (nodes[positions] for positions in local)
        if self._sampling.negative_sampling == "uniform":
            pool = nodes[(nodes >= self.dst.start) & (nodes < self.dst.stop)]
        else:
            pool = nodes[np.concatenate([src[edges], dst[edges]]) if self.undirected else dst[edges]]
        weight = subgraph.edge_weight[kept] / np.float32(fraction * self.num_examples)
        examples = self._with_negatives(key, anchors, positives, weight, 0, pool.astype(np.int32))
        positions = torch.searchsorted(block.nodes, examples.nodes)
        return SampledExamples(Examples(positions, examples.weight, examples.targets), self._hidden(anchors, positives))

    def _edges_of(self, block: Block) -> TargetEdges:
        relation = np.empty(0, np.uint8) if block.relation is None else block.relation.numpy()
        return self.edges._replace(indptr=block.indptr.numpy(), indices=block.indices.numpy(), relation=relation)

    def _positives(self, key: int, pairs: np.ndarray, edges: TargetEdges) -> tuple[np.ndarray, np.ndarray]:
        if self.undirected:  # either end may be the anchor
            transposed = unit_tensor(key_of(key, "turn"), torch.arange(len(pairs))).numpy() < 0.5
            pairs = np.where(transposed[:, None], pairs[:, ::-1], pairs)
        anchors, positives = pairs.T.copy()
        if self._sampling.walk_length > 1:
            positives = walk_on(key_of(key, "walk"), edges, anchors, positives, self._sampling.walk_length)
        return anchors, positives

    def _hidden(self, anchors: np.ndarray, positives: np.ndarray) -> Tensor | None:
        if not self._sampling.hide:
            return None
        return pair_keys(torch.from_numpy(anchors), torch.from_numpy(positives)).sort().values

    def _with_negatives(
        self, key: int, anchors: np.ndarray, positives: np.ndarray, weight: np.ndarray, first: int, pool: np.ndarray
    ) -> Examples:
        """Shared negatives come with two targets: the log of how often each was drawn, and the known pairs to mask."""
        key, count = key_of(key, "negatives"), self._sampling.negatives
        targets: tuple[Tensor, ...] = ()
        if self._sampling.shared:
            drawn = pool[below_tensor(key, torch.arange(count if len(anchors) else 0), len(pool)).numpy()]
            negatives, repeats = np.unique(drawn.astype(np.int64), return_counts=True)
            known = known_among(self.edges, anchors, negatives)
            targets = (torch.from_numpy(repeats).float().log(), torch.from_numpy(known))
        else:
            negatives = draw_negatives(key, self.edges, anchors, first, count, pool)
            weight = weight * (negatives[:, 0] >= 0)  # an anchor that knows every node teaches nothing
            negatives = np.where(negatives < 0, positives[:, None], negatives).ravel()
        nodes = torch.from_numpy(np.concatenate([anchors, positives, negatives]))
        return Examples(nodes, torch.from_numpy(weight), targets)

    def parts(self, examples: Examples, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Anchors [n, …], positives [n, …], and negatives: [n, negatives, …], or [distinct, …] if shared."""
        n = len(examples.weight)
        anchors, positives, negatives = rows.split([n, n, len(rows) - 2 * n])
        if not self._sampling.shared:
            negatives = negatives.view(n, self._sampling.negatives, *rows.shape[1:])
        return anchors, positives, negatives

    def l2(self, examples: Examples, strength: float, penalty: Callable[[], Tensor]) -> Tensor | float:
        """Per example: half the squared length of its embeddings, its own negatives counting as one."""
        if not strength:
            return 0.0
        anchors, positives, negatives = self.parts(examples, penalty())
        return strength / 2 * (anchors + positives + (0 if self._sampling.shared else negatives.mean(1)))

    @cached_property
    def degrees(self) -> np.ndarray:
        """How many training pairs each node is in."""
        return pair_counts(self.graph.pairs("train"), self.graph.num_nodes)

    @abstractmethod
    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics: ...

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        """A pair's score is the product of its nodes' degrees plus one."""
        degrees = torch.from_numpy(self.degrees + 1).float()[:, None]
        return "popularity", self.evaluate(split, Outputs(lambda nodes: degrees[nodes.cpu()], world), limit)

    def cold(self, split: Split) -> tuple[int, int]:
        """How many of the split's sources and destinations are in no training pair."""
        sources, destinations = (np.unique(column) for column in self.graph.pairs(split).T)
        return int((self.degrees[sources] == 0).sum()), int((self.degrees[destinations] == 0).sum())


def pair_counts(pairs: np.ndarray, num_nodes: int) -> np.ndarray:
    counts = np.zeros(num_nodes, np.int64)
    for start in range(0, len(pairs), _CHUNK):
        counts += np.bincount(pairs[start : start + _CHUNK].ravel(), minlength=num_nodes)
    return counts


def partners(sources: np.ndarray, splits: list[np.ndarray], undirected: bool) -> np.ndarray:
    """The pairs that start at the ascending `sources`, as ascending keys: position there << 31 | destination."""
    keys = [np.empty(0, np.int64)]
    for pairs in splits if len(sources) else ():
        if not undirected:  # the pairs ascend, so all but a range of them can be left unread
            pairs = pairs[bisect_left(pairs[:, 0], sources[0]) : bisect_right(pairs[:, 0], sources[-1])]
        for start in range(0, len(pairs), _CHUNK):
            src, dst = pairs[start : start + _CHUNK].T
            for first, second in [(src, dst), (dst, src)] if undirected else [(src, dst)]:
                places = np.searchsorted(sources, first).clip(max=len(sources) - 1)
                found = sources[places] == first
                keys.append(places[found] << 31 | second[found])
    return np.sort(np.concatenate(keys), kind="stable")
