"""Pretraining without labels (GCC, Qiu et al. 2020): tell which two ego subgraphs were drawn around one node."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from distgnn.data import TargetSpec
from distgnn.distributed.world import World
from distgnn.graph.graph import Split, StoredGraph
from distgnn.ops.keyed import key_of, permuted
from distgnn.sampling.batch import Examples, SampledExamples, Sampler, Subgraph
from distgnn.sampling.ego import EgoSampler
from distgnn.system.bounds import DropRate, Positive
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory
from distgnn.tasks.task import Metrics, Objective, Outputs, Penalty, Task

CANDIDATES = 256  # a held-out node's second subgraph is ranked among at most this many
_TIE = 1e-5  # equal subgraphs get scores that differ by rounding


@dataclass(frozen=True, kw_only=True)
class Contrast(Task):
    """Without `feature_dropout` a seed's own features, the same in both draws, would give the answer away."""

    temperature: Positive = 0.1
    feature_dropout: DropRate = 0.5

    def target_spec(self) -> TargetSpec:
        return TargetSpec(kind="unlabelled")

    def check_sampler(self, sampler: Sampler) -> None:
        if not isinstance(sampler, EgoSampler):
            raise UserError("task=contrast compares two subgraphs that are drawn around one node. Set sampler=ego.")

    def hidden_features(self) -> float:
        return self.feature_dropout

    def bind(self, graph: StoredGraph) -> "InfoNCE":
        return InfoNCE(self.temperature, graph)

    def lengths(self, graph: StoredGraph, head: nn.Module | None = None) -> Tensor:
        return torch.ones(graph.num_nodes)


@dataclass(frozen=True)
class TwoDraws:
    """Examples are the nodes of all types that have an edge and are not held out. Each is drawn twice.

    targets[0] has the examples' places in the global batch. targets[1] is [global batch, 0], and gives only its size.
    """

    graph: StoredGraph

    @cached_property
    def _seeds(self) -> np.ndarray:
        trains = self.graph.in_degree > 0
        trains[self.graph.nodes("val")] = trains[self.graph.nodes("test")] = False
        return np.flatnonzero(trains)

    @property
    def num_examples(self) -> int:
        return len(self._seeds)

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        nodes, draws = _twice(self._seeds[indices[share]])
        places = torch.arange(len(indices))[share]
        weight, targets = torch.full((len(places),), 1 / len(indices)), (places, torch.empty(len(indices), 0))
        return SampledExamples(Examples(nodes, weight, targets, draws=draws))

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        raise UserError("task=contrast draws its own subgraphs. Set sampler=ego.")


def _twice(nodes: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each node twice in a row, and the numbers of its draws, 0 and 1."""
    return torch.from_numpy(nodes.astype(np.int64).repeat(2)), torch.arange(2 * len(nodes)) % 2


class InfoNCE(Objective):
    """A draw's loss is the cross-entropy of its cosines / τ with the global batch's opposite draws."""

    splits: tuple[Split, ...] = ("val", "test")
    metrics: tuple[str, ...] = ("loss", "accuracy", "mrr")

    def __init__(self, temperature: float, graph: StoredGraph) -> None:
        self._temperature, self.graph, self.example_source = temperature, graph, TwoDraws(graph)

    def loss(self, examples: Examples, embeddings: Tensor, head: nn.Module, penalty: Penalty) -> Tensor:
        places, batch = examples.targets
        if embeddings.is_cpu:  # two matrices of log-probabilities, and the gradient of one
            what = f"Comparing each of {len(places):,} examples with {len(batch):,}"
            require_memory(12 * len(places) * len(batch), what, "Lower train.batch_size.")
        own = normalize(embeddings).unflatten(0, (len(places), 2))
        every = AllReduce.apply(own.new_zeros(len(batch), *own.shape[1:]).index_copy(0, places, own), self.world)
        logits = (own[:, draw] @ every[:, 1 - draw].T / self._temperature for draw in (0, 1))
        first, second = (cross_entropy(x, places, reduction="none") for x in logits)
        return ((first + second) / 2 * examples.weight).sum()

    def _nodes(self, split: Split) -> np.ndarray:
        nodes = self.graph.nodes(split)
        return nodes[self.graph.in_degree[nodes] > 0]

    def size(self, split: Split) -> int:
        """A split of one node counts as empty, since ranking needs a second."""
        count = len(self._nodes(split))
        return count if count > 1 else 0

    def evaluate(self, split: Split, outputs: Outputs, limit: int) -> Metrics:
        def cosines(group: np.ndarray) -> Tensor:
            nodes, draws = _twice(group)
            rows = normalize(outputs.fetch(nodes, draws=draws)).cpu()
            return rows[0::2] @ rows[1::2].T

        return self._ranked(split, outputs.world, limit, cosines)

    def baseline(self, split: Split, world: World, limit: int) -> tuple[str, Metrics]:
        """A random choice among the candidates that have the node's own degree."""

        def same_degree(group: np.ndarray) -> Tensor:
            degree = torch.from_numpy(self.graph.indptr[group + 1] - self.graph.indptr[group])
            return (degree[:, None] == degree).float()

        metrics = self._ranked(split, world, limit, same_degree)
        del metrics["loss"]
        return "same degree", metrics

    def _ranked(self, split: Split, world: World, limit: int, score: Callable[[np.ndarray], Tensor]) -> Metrics:
        """The nodes are divided into fixed groups, and ranked within those. Ties count as if broken at random."""
        nodes = self._nodes(split)
        nodes = nodes[permuted(key_of("groups"), 0, min(len(nodes), limit), len(nodes))]
        groups, totals = np.array_split(nodes, -(-len(nodes) // CANDIDATES)), torch.zeros(3, dtype=torch.float64)
        harmonic = torch.cat([torch.zeros(1), 1 / torch.arange(1, CANDIDATES + 1)]).double().cumsum(0)
        for part in world.chunks(len(groups), 1):
            scores = score(np.concatenate([nodes[:0], *groups[part]])).double()
            margins = scores - scores.diagonal()[:, None]
            above, tied = (margins > _TIE).sum(1), (margins.abs() <= _TIE).sum(1)
            losses, first = (margins / self._temperature).logsumexp(1), (above == 0) / tied
            reciprocal = (harmonic[above + tied] - harmonic[above]) / tied
            totals += torch.stack([losses.sum(), first.sum(), reciprocal.sum()])
        return dict(zip(self.metrics, (world.all_reduce(totals) / len(nodes)).tolist(), strict=True))

    def counts(self, split: Split, limit: int) -> dict[str, int]:
        return {"nodes": self.size(split), "ranked": min(self.size(split), limit)}


class AllReduce(torch.autograd.Function):
    """The sum over the ranks. Every rank's loss uses it, so its gradient is a sum over the ranks too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, world: World) -> Tensor:
        ctx.world = world
        return world.all_reduce(x.clone())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.world.all_reduce(grad.clone(memory_format=torch.contiguous_format)), None
