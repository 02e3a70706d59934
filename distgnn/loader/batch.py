"""Batch, which a DataLoader yields."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.loader.features import TypeFeatures
from distgnn.ops.gathered import dense
from distgnn.sampling.batch import Examples, SampledBatch
from distgnn.sampling.examples.pairs import PairExamples

_NO_LABEL = -100  # the target that torch's cross_entropy ignores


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
    def _rows(self) -> list[Tensor]:
        return [dense(part.x) for part in self.features]

    @cached_property
    def x(self) -> Tensor | dict[str, Tensor] | None:
        """The input nodes' features. With several node types, by type, in the order of `blocks[0].positions`."""
        by_type = {part.node_type: x for part, x in zip(self.features, self._rows, strict=True)}
        return by_type if len(self.blocks[0].schema.node_types) > 1 else next(iter(by_type.values()), None)

    @property
    def categories(self) -> dict[str, Tensor]:
        """By node type, int32 [nodes, columns] in the order of `x`: the codes of the type's `categories`."""
        return {part.node_type: part.codes for part in self.features if part.codes is not None}

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """The batch on another device."""
        return self._apply(lambda x: x.to(torch.device(device), non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._apply(Tensor.pin_memory)

    def _apply(self, function: Callable[[Tensor], Tensor]) -> Self:
        """The features' rows are copied first, or their whole table would travel."""
        sampled = SampledBatch(self.blocks, self.examples).apply(function)
        features = [
            TypeFeatures(
                part.node_type, function(x), *(None if y is None else function(y) for y in (part.positions, part.codes))
            )
            for part, x in zip(self.features, self._rows, strict=True)
        ]
        return replace(self, blocks=sampled.blocks, examples=sampled.examples, features=features)


@dataclass(frozen=True)
class NodeBatch(Batch):
    graph: StoredGraph

    @property
    def seeds(self) -> Tensor:
        """int64: each of this rank's seeds, in the batch's order, as a position among the output nodes."""
        return torch.cat([examples.nodes for examples in self.examples])

    @cached_property
    def y(self) -> Tensor | None:
        """A label per output node: int64 classes, or float32 0/1 rows or values.

        Under a subgraph sampler some output nodes are not examples. Their classes and rows are -100, which
        `cross_entropy` ignores. Float labels are the true ones, or NaN for a node that has none.
        """
        if not self.examples[0].targets:
            return None
        nodes, labels = self.output_nodes, torch.cat([examples.targets[0] for examples in self.examples])
        positions = self.seeds
        if labels.is_floating_point() and len(positions) < len(nodes):
            return _values_of(self.graph, nodes.cpu().numpy()).to(nodes.device)
        labels = _for_losses(labels)
        return labels.new_full((len(nodes), *labels.shape[1:]), _NO_LABEL).index_copy_(0, positions, labels)

    @cached_property
    def weight(self) -> Tensor:
        """float32, per output node: averaged over the ranks, Σ weight · loss is the mean loss of the global batch."""
        weights = torch.cat([examples.weight for examples in self.examples]) * self.world_size
        positions = self.seeds
        return weights.new_zeros(self.blocks[-1].num_dst).index_add_(0, positions, weights)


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

    @property
    def rows(self) -> Tensor | None:
        """int64 [pairs]: each pair's row among the loader's pairs. None under a subgraph sampler, which has no list."""
        return next(iter(self.examples[0].targets), None)

    @cached_property
    def y(self) -> Tensor | None:
        """A label per pair, if the pairs have labels: int64 classes, or float32 0/1 rows or values."""
        return next(map(_for_losses, self.examples[0].targets[1:]), None)

    @cached_property
    def weight(self) -> Tensor:
        """float32 [pairs]: averaged over the ranks, Σ weight · loss is the mean loss of the global batch."""
        return torch.cat([examples.weight for examples in self.examples]) * self.world_size


def _for_losses(labels: Tensor) -> Tensor:
    return labels.float() if labels.dtype in (torch.uint8, torch.bool) or labels.is_floating_point() else labels.long()


def _values_of(graph: StoredGraph, nodes: np.ndarray) -> Tensor:
    """The graph's float labels, with NaN for nodes of other types. No finite number could mark a node as no example."""
    assert graph.labels is not None and graph.target_type is not None
    kind = graph.schema.node_type(graph.target_type)
    values = np.full((len(nodes), *graph.labels.shape[1:]), np.nan, np.float32)
    of_type = (nodes >= kind.start) & (nodes < kind.stop)
    values[of_type] = graph.labels[nodes[of_type] - kind.start]
    return torch.from_numpy(values)
