"""The contract between tasks, samplers and the loader.

A task's ExampleSource turns example numbers, or a subgraph, into Examples. A Sampler is a choice of `sampler=`: bound
to a BatchSpec, it gives Batches, which sample the Blocks around each step's Examples.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.sampling.adjacency import Owner
from distgnn.sampling.exclusion import ExcludedEdges


@dataclass(frozen=True)
class Examples:
    """What a task's loss is computed from. The step's loss is Σ weight · loss over all examples on all ranks."""

    nodes: Tensor  # int64: the nodes whose embeddings the loss needs, in an order that the task knows
    weight: Tensor  # float32 [examples]
    targets: tuple[Tensor, ...] = ()
    times: Tensor | None = None  # float64, per entry of `nodes`: temporal sampling sees only earlier edges
    draws: Tensor | None = None  # int64, per entry: a node gets an independent ego subgraph for each number

    def apply(self, function: Callable[[Tensor], Tensor]) -> Self:
        targets = tuple(map(function, self.targets))
        times, draws = (None if x is None else function(x) for x in (self.times, self.draws))
        nodes, weight = function(self.nodes), function(self.weight)
        return replace(self, nodes=nodes, weight=weight, targets=targets, times=times, draws=draws)


@dataclass(frozen=True)
class SampledBatch:
    """A rank's part of a step, before its features are read."""

    blocks: list[Block]  # one per layer, the input layer's first
    examples: list[Examples]  # at least one; their nodes are positions among the last block's destinations
    in_order: bool = False  # whether those positions are known to be 0, 1, 2, … up to the last

    def apply(self, function: Callable[[Tensor], Tensor]) -> "SampledBatch":
        # Under a subgraph sampler all layers have the same edges, which are moved or pinned only once.
        distinct = {id(block.indices): block for block in self.blocks}
        applied = {edges: block.apply(function) for edges, block in distinct.items()}
        blocks = [applied[id(block.indices)].keyed(block.key) for block in self.blocks]
        return SampledBatch(blocks, [examples.apply(function) for examples in self.examples], self.in_order)

    def tensors(self) -> Iterator[Tensor]:
        for part in (*self.blocks, *self.examples):
            yield from (x for x in (*vars(part).values(), *getattr(part, "targets", ())) if isinstance(x, Tensor))

    def pin_memory(self) -> "SampledBatch":
        return self.apply(Tensor.pin_memory)


@dataclass(frozen=True)
class Subgraph:
    """An induced subgraph: a block whose sources are its destinations, in ascending order."""

    block: Block
    node_weight: np.ndarray  # float32 [nodes]: 1 / the probability that a subgraph has this node
    edge_weight: np.ndarray  # float32 [edges]: the same for edges


@dataclass(frozen=True)
class SampledExamples:
    """A rank's examples for one step or subgraph."""

    examples: Examples
    excluded: ExcludedEdges | None = None  # edges that must pass no message in this step


class ExampleSource(Protocol):
    """The training examples of a task or a loader. It is pickled for the loader's workers."""

    @property
    def num_examples(self) -> int: ...

    def sample(self, key: int, indices: np.ndarray, share: slice) -> SampledExamples:
        """The examples `indices[share]`, with global nodes and weights that make the loss the mean over `indices`."""

    def sample_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        """Examples among a subgraph's nodes, as positions, weighted to estimate the mean loss over the whole graph."""


def no_examples(example_source: ExampleSource) -> Examples:
    """Empty tensors of the right types, for a rank without work."""
    return example_source.sample(0, np.zeros(1, np.int64), slice(0, 0)).examples


@dataclass(frozen=True)
class BatchSpec:
    """What batches are to be made: of which graph and examples, how deep, how large, and in which order."""

    graph: StoredGraph
    example_source: ExampleSource
    layers: int
    batch_size: int  # on all ranks together
    seed: int
    shuffle: bool = True
    owner: Owner | None = None  # if only one rank's own nodes are sampled, so that a GPU needs only their edges


class Batches(Protocol):
    """A sampler bound to one graph. A batch is a function of the step and the rank's share alone."""

    device: torch.device  # of its batches
    summary: str  # for the log

    @property
    def steps_per_epoch(self) -> int: ...

    def global_size(self, step: int) -> int:
        """How many examples or subgraphs the step has on all ranks together."""

    def sample(self, step: int, share: slice) -> SampledBatch: ...


@runtime_checkable
class Sampler(Protocol):
    """The options of a way to sample Blocks around examples. Only `bind` is required.

    A sampler may also have:

    computed(graph, layers, batch_size)   the values of its `auto` keys, which are stored with the run
    per_example(graph, layers)            if each example has its own subgraph, what samples those in inference
    structure_width(graph)                the width of the `Block.structure` that it gives the model
    temporal, weighted                    flags that say what the graph is prepared with

    If `bind` returns `NeighborBatches`, a step may be divided by nodes or columns, which call its `block` directly.
    """

    def bind(self, spec: BatchSpec, device: torch.device) -> Batches:
        """`device` has room for the graph's edges. A sampler may ignore it, and sample on the CPU."""
