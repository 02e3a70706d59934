"""Batch, which a DataLoader yields."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.loader.features import TypeFeatures
from distgnn.ops.gathered import dense
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.nodes import output_labels
from distgnn.sampling.examples.pairs import PairExamples


@dataclass(frozen=True)
class Batch:
    """One rank's share of a step's batch."""

    blocks: list[Block]  # one per layer, the input layer's first
    examples: list[Examples]
    features: list[TypeFeatures]
    world_size: int

    @property
    def input_nodes(self) -> Tensor:
        """int64: the first block's sources, as indices in the graph."""
        return self.blocks[0].nodes

    @property
    def output_nodes(self) -> Tensor:
        """int64: the last block's destinations, as indices in the graph."""
        return self.blocks[-1].nodes[: self.blocks[-1].num_dst]

    @cached_property
    def x(self) -> Tensor | dict[str, Tensor] | None:
        """The input nodes' features. With several node types, by type, in the order of `blocks[0].positions`."""
        by_type = {part.node_type: dense(part.x) for part in self.features}
        return by_type if len(self.blocks[0].schema.node_types) > 1 else next(iter(by_type.values()), None)


@dataclass(frozen=True)
class NodeBatch(Batch):
    graph: StoredGraph

    @cached_property
    def y(self) -> Tensor | None:
        """A label per output node: int64 classes, or float32 0/1 rows or values.

        Under a subgraph sampler some output nodes are not examples. Their classes and rows are -100, which
        `cross_entropy` ignores. Float labels are the true ones, or NaN for a node that has none.
        """
        return output_labels(self.graph, self.output_nodes, self.examples)

    @cached_property
    def weight(self) -> Tensor:
        """float32, per output node: averaged over the ranks, Σ weight · loss is the mean loss of the global batch."""
        weights = torch.cat([examples.weight for examples in self.examples]) * self.world_size
        positions = torch.cat([examples.nodes for examples in self.examples])
        return weights.new_zeros(self.blocks[-1].num_dst).index_copy_(0, positions, weights)


@dataclass(frozen=True)
class PairBatch(Batch):
    pair_examples: PairExamples

    @cached_property
    def _positions(self) -> list[Tensor]:
        parts = (self.pair_examples.parts(examples, examples.nodes) for examples in self.examples)
        return [torch.cat(part) for part in zip(*parts, strict=True)]

    @property
    def src(self) -> Tensor:
        """int64 [pairs]: positions among the output nodes, as are `dst` and `negatives`."""
        return self._positions[0]

    @property
    def dst(self) -> Tensor:
        return self._positions[1]

    @property
    def negatives(self) -> Tensor:
        """int64 [pairs, negatives]: for each source, nodes that it has no edge to."""
        return self._positions[2]

    @cached_property
    def weight(self) -> Tensor:
        """float32 [pairs]: averaged over the ranks, Σ weight · loss is the mean loss of the global batch."""
        return torch.cat([examples.weight for examples in self.examples]) * self.world_size
