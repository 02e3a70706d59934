"""Sampling in which each entry of `Examples.nodes` gets a subgraph of its own, with its own copies of the nodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.ops.keyed import key_of
from distgnn.sampling.adjacency import CPU
from distgnn.sampling.batch import BatchSpec, SampledBatch, Sampler
from distgnn.sampling.examples.epochs import ExampleBatches
from distgnn.sampling.exclusion import ExcludedEdges


@dataclass(frozen=True)
class Seeds:
    """The nodes to draw a subgraph around, on the host. A node may be there several times."""

    nodes: Tensor  # int64 [n]
    times: Tensor | None = None  # [n]: when each is looked at; None is the end of the data
    draws: Tensor | None = None  # int64 [n]: the same node gets independent subgraphs under different numbers
    excluded: ExcludedEdges | None = None  # edges that must pass no message

    def part(self, rows: slice) -> "Seeds":
        times, draws = (None if x is None else x[rows] for x in (self.times, self.draws))
        return replace(self, nodes=self.nodes[rows], times=times, draws=draws)


class SeedSubgraphs(Protocol):
    """A per-example sampler bound to one graph and one number of layers."""

    summary: str  # for the log
    size: int  # about the most nodes that a seed's subgraph has, from which inference sizes its chunks
    eval_draws: int  # inference averages a node's embedding over this many subgraphs

    def sample(self, seeds: Seeds, key: int) -> tuple[list[Block], Tensor]:
        """A block per layer, the input layer's first, and each seed's position among the last one's destinations.

        A seed's subgraph depends only on the key and on its own node, time and draw, never on the other seeds.
        `seeds` may be empty.
        """


def seed_subgraphs(sampler: Sampler, graph: StoredGraph, layers: int) -> SeedSubgraphs | None:
    """The result of the sampler's optional method `per_example(graph, layers)`. With one, inference samples too."""
    per_example: Callable[[StoredGraph, int], SeedSubgraphs | None] | None = getattr(sampler, "per_example", None)
    return per_example(graph, layers) if per_example else None


def structure_width(sampler: Sampler, graph: StoredGraph) -> int:
    """The width of `Block.structure`. A sampler that fills that field has a method `structure_width(graph)`."""
    width: Callable[[StoredGraph], int] | None = getattr(sampler, "structure_width", None)
    return width(graph) if width else 0


class PerExampleBatches(ExampleBatches):
    device = CPU

    def __init__(self, spec: BatchSpec, subgraphs: SeedSubgraphs) -> None:
        super().__init__(spec, subgraphs.summary)
        self._subgraphs = subgraphs

    def sample(self, step: int, share: slice) -> SampledBatch:
        sampled, seed = self.examples(step, share), self._spec.seed
        examples = sampled.examples
        seeds = Seeds(examples.nodes, examples.times, examples.draws, sampled.excluded)
        blocks, positions = self._subgraphs.sample(seeds, key_of(seed, step, "subgraphs"))
        blocks = [block.keyed(key_of(seed, step, "layer", layer)) for layer, block in enumerate(blocks)]
        return SampledBatch(blocks, [replace(examples, nodes=positions)])
