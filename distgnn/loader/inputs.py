"""A batch's inputs: the features of its input nodes, and their rows in the embedding table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from distgnn.distributed.embedding import Lookup
from distgnn.distributed.world import World
from distgnn.graph.graph import Graph
from distgnn.graph.schema import NodeType
from distgnn.loader.features import Placement, place
from distgnn.ops import Gathered, select_rows


@dataclass(frozen=True)
class InputBatch:
    """The inputs of `count` nodes. `positions` say which of the nodes a part is for, None being all of them."""

    count: int
    node_types: list[str]  # those with features
    features: list[Tensor | Gathered]  # per such type
    feature_positions: list[Tensor | None]
    rows: Tensor  # of the embedding table
    row_positions: Tensor | None
    lookup: Lookup | None = None  # of `rows`, where the loader was given the table

    def tensors(self) -> Iterator[Tensor]:
        """Those that were made for this batch."""
        for part in (*self.features, *self.feature_positions, self.rows, self.row_positions):
            if part is not None:
                yield part.index if isinstance(part, Gathered) else part
        yield from self.lookup.tensors() if self.lookup else ()

    def squared_lengths(self, embeddings: Tensor, positions: Tensor) -> Tensor:
        """Of the learned embeddings of the nodes at `positions`; zero for a node without one."""
        if self.row_positions is None:
            return select_rows(embeddings, positions).square().sum(1)
        lengths = torch.zeros(self.count, device=positions.device)
        if len(self.row_positions):
            lengths = lengths.index_copy(0, self.row_positions, embeddings.square().sum(1))
        return select_rows(lengths, positions)


class InputStore:
    """The features of the `featured` types. The table's rows are the `embedded` types' nodes, type after type."""

    def __init__(
        self,
        graph: Graph,
        featured: Sequence[NodeType],
        embedded: Sequence[NodeType],
        placement: Placement,
        world: World,
    ) -> None:
        self._featured, self._embedded, self._num_types = featured, embedded, len(graph.schema.node_types)
        self.features = []
        for kind in featured:
            features = graph.features(kind.name)
            assert features is not None
            self.features.append(place(features, graph.out_degree[kind.start : kind.stop], placement, world))

    def gather(self, nodes: Tensor) -> InputBatch:
        """Collective where features are sharded."""
        located = [self._locate(nodes, [kind]) for kind in self._featured]
        features = [store.view(rows) for store, (rows, _) in zip(self.features, located, strict=True)]
        names, positions = [kind.name for kind in self._featured], [positions for _, positions in located]
        return InputBatch(len(nodes), names, features, positions, *self._locate(nodes, self._embedded))

    def _locate(self, nodes: Tensor, kinds: Sequence[NodeType]) -> tuple[Tensor, Tensor | None]:
        """For the nodes of these types: their rows among all such nodes, and their positions in `nodes`."""
        if len(kinds) == self._num_types:
            return nodes, None
        if not kinds:
            return nodes[:0], nodes[:0]
        rows, first = torch.full_like(nodes, -1), 0
        for kind in kinds:
            rows = torch.where((nodes >= kind.start) & (nodes < kind.stop), nodes - kind.start + first, rows)
            first += kind.size
        positions = (rows >= 0).nonzero().squeeze(1)
        return rows[positions], positions
