"""The base of the tasks on pairs of nodes: the L2 penalty, the popularity baseline, and lookups of pairs."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distgnn.distributed.routing import ShardedRows, own_rows
from distgnn.distributed.world import World
from distgnn.graph.events import Events, Stretch
from distgnn.graph.graph import Split, StoredGraph
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.pairs import PairExamples, PairOptions
from distgnn.tasks.task import Metrics, Objective, Outputs, Penalty, distinct

_CHUNK = 2**22
_FEW = 16  # up to this many values are quicker to look up one by one


class PairObjective(Objective):
    splits: tuple[Split, ...] = ("val", "test")
    example_source: PairExamples

    def __init__(self, graph: StoredGraph, sampling: PairOptions) -> None:
        assert graph.target_relation is not None
        self.graph, self._shared = graph, sampling.shared
        self.example_source = PairExamples(graph, sampling, graph.target_relation)
        relation = graph.schema.relations[graph.target_relation]
        self.src, self.dst = graph.schema.node_type(relation.src), graph.schema.node_type(relation.dst)
        self.undirected = relation.reverse == graph.target_relation

    def size(self, split: Split) -> int:
        return len(self.graph.pairs(split))

    def as_of(self, split: Split, outputs: Outputs) -> Outputs:
        """Collective. On a log with times, every node's embedding at the time when the split begins."""
        if outputs.before:
            return replace(outputs, embed=outputs.before(split), before=None)
        times, world = self.graph.pair_times(split), outputs.world
        if times is None or not outputs.sampled:
            return outputs
        nodes = torch.arange(len(own_rows(self.graph.num_nodes, world))) * world.size + world.rank
        shard = outputs.fetch(nodes, torch.full(nodes.shape, times.min(), dtype=torch.float64))
        return Outputs(ShardedRows(shard, world).fetch, world, outputs.head)

    def l2(self, examples: Examples, strength: float, penalty: Penalty) -> Tensor | float:
        """Per example: half the squared length of its embeddings, its own negatives counting as one."""
        if not strength:
            return 0.0
        anchors, positives, negatives = self.example_source.parts(examples, penalty())
        return strength / 2 * (anchors + positives + (0 if self._shared else negatives.mean(1)))

    @cached_property
    def degrees(self) -> np.ndarray:
        """How many training pairs each node is in."""
        return pair_counts(self.graph.pairs("train"), self.graph.num_nodes)

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        """A pair's score is the product of its nodes' degrees plus one."""
        degrees = torch.from_numpy(self.degrees)
        return "popularity", self.evaluate(split, Outputs(lambda nodes: degrees[nodes.cpu(), None] + 1.0, world), limit)

    def cold(self, split: Split) -> tuple[int, int]:
        """How many of the split's sources and destinations are in no training pair."""
        sources, destinations = (distinct(column, self.graph.num_nodes) for column in self.graph.pairs(split).T)
        return int((self.degrees[sources] == 0).sum()), int((self.degrees[destinations] == 0).sum())


def pair_counts(pairs: np.ndarray, num_nodes: int) -> np.ndarray:
    """int32 [N]: how many of the pairs each node is in."""
    counts = np.zeros(num_nodes, np.int32)
    for start in range(0, len(pairs), _CHUNK):
        np.add.at(counts, pairs[start : start + _CHUNK].ravel(), np.int32(1))
    return counts


def partners(sources: np.ndarray, splits: list[np.ndarray], undirected: bool) -> np.ndarray:
    """The pairs that start at the ascending `sources`, as ascending keys: place in `sources` << 31 | destination.

    Each split is sorted by source, so only the sources' own pairs are read, unless the graph is undirected.
    """
    keys = [np.empty(0, np.int64)]
    for pairs in (pairs for pairs in splits if len(sources) and len(pairs)):
        starts, stops = ranges_of(sources, pairs)
        places = np.repeat(np.arange(len(sources)), counts := stops - starts)
        keys.append(places << 31 | pairs[np.arange(len(places)) + (stops - counts.cumsum())[places], 1])
        if undirected:
            is_source = np.zeros(int(sources[-1]) + 2, bool)
            is_source[sources] = True
            for start in range(0, len(pairs), _CHUNK):
                part = pairs[start : start + _CHUNK]
                src, dst = part[is_source.take(part[:, 1], mode="clip")].T
                keys.append(np.searchsorted(sources, dst) << 31 | src)
    return np.sort(np.concatenate(keys), kind="stable")


def ranges_of(sources: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int64: where each source's pairs start and stop among the ascending `pairs`."""
    return _first_from(pairs[:, 0], sources), _first_from(pairs[:, 0], sources + 1)


def stretches_of(sources: np.ndarray, splits: Iterable[Events]) -> list[Stretch]:
    """All of the sources' pairs in each split."""
    return [Stretch(events, *ranges_of(sources, events.pairs)) for events in splits]


def _first_from(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.searchsorted` without the copy that it makes of a column."""
    if len(values) <= _FEW:
        return np.array([bisect_left(ascending, value) for value in values], np.int64)
    below = np.zeros(len(values), np.int64)  # how many entries are known to be smaller than each value
    for bit in reversed(range(len(ascending).bit_length())):
        more = np.minimum(below + (1 << bit), len(ascending))
        below = np.where(ascending[more - 1] < values, more, below)
    return below
