"""The contract between samplers, tasks and the training loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import Graph


@dataclass(frozen=True)
class Examples:
    """What a task's loss is computed from. The step's loss is Σ weight · loss over all examples on all ranks."""

    nodes: Tensor  # int64: the nodes whose outputs the loss needs, in an order that the task knows
    weight: Tensor  # float32 [examples]
    targets: tuple[Tensor, ...] = ()

    def apply(self, function: Callable[[Tensor], Tensor]) -> Self:
        targets = tuple(map(function, self.targets))
        return replace(self, nodes=function(self.nodes), weight=function(self.weight), targets=targets)


@dataclass(frozen=True)
class Batch:
    """A rank's part of a step. The nodes of its examples are positions among the last block's destinations."""

    blocks: list[Block]  # the input layer's first
    examples: list[Examples]

    def apply(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        # Under a subgraph sampler the layers share their edges, and go on doing so.
        distinct = {id(block.indices): block for block in self.blocks}
        applied = {edges: block.apply(function) for edges, block in distinct.items()}
        blocks = [applied[id(block.indices)].keyed(block.key) for block in self.blocks]
        return Batch(blocks, [examples.apply(function) for examples in self.examples])

    def pin_memory(self) -> "Batch":
        return self.apply(Tensor.pin_memory)


@dataclass(frozen=True)
class Subgraph:
    """A block whose sources are its destinations, in ascending order, and the inverse chances of being in it."""

    block: Block
    node_weight: np.ndarray  # float32 [nodes]
    edge_weight: np.ndarray  # float32 [edges]


@dataclass(frozen=True)
class SampledExamples:
    examples: Examples
    hidden: Tensor | None = None  # ascending `pair_keys` of target edges that must carry no message


class ExampleSampler(Protocol):
    """The side of a task that samplers see."""

    @property
    def num_examples(self) -> int: ...

    def pick(self, key: int, chosen: np.ndarray, share: slice) -> SampledExamples:
        """A rank's share of the global batch `chosen`, with global nodes and weights that make the loss a mean."""

    def pick_within(self, key: int, subgraph: Subgraph) -> SampledExamples:
        """Examples among a subgraph's nodes, as positions, weighted to estimate the mean loss over the whole graph."""


@dataclass(frozen=True)
class Setting:
    """All that a sampler needs beside its own options."""

    graph: Graph
    example_sampler: ExampleSampler
    layers: int
    batch_size: int
    seed: int


class Batches(Protocol):
    """A sampler at work on one graph. A batch is a function of the step and the share alone."""

    device: torch.device  # of its batches
    summary: str  # for the log

    @property
    def steps_per_epoch(self) -> int: ...

    def draws(self, step: int) -> int:
        """How many examples or subgraphs the step has on all ranks together."""

    def sample(self, step: int, share: slice) -> Batch: ...


@runtime_checkable
class Sampler(Protocol):
    def bind(self, setting: Setting, device: torch.device) -> Batches:
        """`device` is where the graph fits; a sampler may stay on the CPU all the same."""
