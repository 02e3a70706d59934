"""What the input layer reads: the features of a batch's input nodes, and their row numbers in the embedding table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import NodeType
from distgnn.loader.features import FeatureStore, Placement, TypeFeatures, locate
from distgnn.ops import select_rows


@dataclass(frozen=True)
class InputBatch:
    """The inputs of `count` nodes."""

    count: int
    features: list[TypeFeatures]
    rows: Tensor  # int64: the table rows of the nodes that have a learned embedding
    row_positions: Tensor | None  # int64: where those nodes are among all `count`; None if all have one

    def tensors(self) -> Iterator[Tensor]:
        """The tensors that were allocated for this batch."""
        for part in self.features:
            yield from part.tensors()
        yield from (x for x in (self.rows, self.row_positions) if x is not None)

    def squared_lengths(self, embeddings: Tensor, positions: Tensor) -> Tensor:
        """The squared norm of the learned embedding of each node at `positions`; zero for a node without one."""
        if self.row_positions is None:
            return select_rows(embeddings, positions).square().sum(1)
        lengths = torch.zeros(self.count, device=positions.device)
        if len(self.row_positions):
            lengths = lengths.index_copy(0, self.row_positions, embeddings.square().sum(1))
        return select_rows(lengths, positions)


class InputStore:
    """Gives the inputs of any nodes. The table's rows are the nodes of the `embedded` types, type after type."""

    def __init__(
        self,
        graph: StoredGraph,
        featured: Sequence[NodeType],
        embedded: Sequence[NodeType],
        placement: Placement,
        world: World,
    ) -> None:
        self.features = FeatureStore(graph, featured, placement, world)
        self._embedded, self._schema = embedded, graph.schema

    def gather(self, nodes: Tensor) -> InputBatch:
        """Collective if the features are sharded."""
        return InputBatch(len(nodes), self.features.gather(nodes), *locate(nodes, self._embedded, self._schema))
