"""The input layer: per node type, features, a learned embedding, or their sum at one width."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from distgnn.bounds import Count, Positive
from distgnn.distributed.world import World
from distgnn.errors import UserError
from distgnn.graph.graph import Graph
from distgnn.graph.schema import NodeType, Schema
from distgnn.models.features import Placement, place
from distgnn.ops import Gathered
from distgnn.ops.gathered import dense

Use = Literal["auto", "features", "embedding", "both"]


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    use: Use | dict[str, Use] = "auto"
    width: Count | None = None
    init: Positive = 0.05


@dataclass(frozen=True)
class InputLayout:
    """Which node types bring what. The table holds the `embedded` types' nodes, one type after another."""

    schema: Schema
    featured: tuple[NodeType, ...]
    embedded: tuple[NodeType, ...]
    width: int
    deviation: float  # of new embeddings, and at first of projected features that have deviation 1

    @property
    def raw(self) -> bool:
        """Whether the features go to the model as they are."""
        return len(self.schema.node_types) == 1 and not self.embedded

    @property
    def table_rows(self) -> int:
        return sum(kind.size for kind in self.embedded)

    def first_row(self, name: str) -> int:
        return sum(kind.size for kind in self.embedded if kind.start < self.schema.node_type(name).start)


def lay_out(schema: Schema, options: InputOptions, default_width: int, wants_embeddings: bool) -> InputLayout:
    names = [kind.name for kind in schema.node_types]
    uses = options.use if isinstance(options.use, dict) else dict.fromkeys(names, options.use)
    if unknown := sorted(uses.keys() - names):
        raise UserError(f"inputs.use names {unknown[0]}, but the node types are {', '.join(names)}.")
    featured, embedded = [], []
    for kind in schema.node_types:
        use = uses.get(kind.name, "auto")
        if use == "auto":
            use = "embedding" if not kind.feature_width else "both" if wants_embeddings else "features"
        if use != "embedding" and not kind.feature_width:
            raise UserError(f'inputs.use is {use}, but nodes of type "{kind.name}" have no features. Set it to auto.')
        featured += [kind] if use != "embedding" else []
        embedded += [kind] if use != "features" else []
    width = featured[0].feature_width if len(names) == 1 and not embedded else options.width or default_width
    return InputLayout(schema, tuple(featured), tuple(embedded), width, options.init)


@dataclass(frozen=True)
class InputBatch:
    """What is read for some nodes. `positions` says which nodes a part is for, None being all of them."""

    count: int
    features: list[Tensor | Gathered]  # per featured type
    feature_positions: list[Tensor | None]
    rows: Tensor  # of the table
    row_positions: Tensor | None

    def squared_lengths(self, embeddings: Tensor, positions: Tensor) -> Tensor:
        """Of the learned embeddings of the nodes at `positions`; zero for a node without one."""
        if self.row_positions is None:
            return embeddings.index_select(0, positions).square().sum(1)
        lengths = torch.zeros(self.count, device=positions.device)
        if len(self.row_positions):
            lengths = lengths.index_copy(0, self.row_positions, embeddings.square().sum(1))
        return lengths.index_select(0, positions)


class InputStore:
    """The read-only side of the inputs, which can be gathered before the step that needs them."""

    def __init__(self, layout: InputLayout, graph: Graph, placement: Placement, world: World) -> None:
        self._layout = layout
        self.features = []
        for kind in layout.featured:
            features = graph.features(kind.name)
            assert features is not None
            self.features.append(place(features, graph.out_degree[kind.start : kind.stop], placement, world))

    def gather(self, nodes: Tensor) -> InputBatch:
        """Collective where features are sharded."""
        located = [self._locate(nodes, [kind]) for kind in self._layout.featured]
        features = [store.view(rows) for store, (rows, _) in zip(self.features, located, strict=True)]
        rows, positions = self._locate(nodes, self._layout.embedded)
        return InputBatch(len(nodes), features, [positions for _, positions in located], rows, positions)

    def _locate(self, nodes: Tensor, kinds: Sequence[NodeType]) -> tuple[Tensor, Tensor | None]:
        """For the nodes of these types: their rows among all such nodes, and their positions in `nodes`."""
        if len(kinds) == len(self._layout.schema.node_types):
            return nodes, None
        if not kinds:
            return nodes[:0], nodes[:0]
        rows, first = torch.full_like(nodes, -1), 0
        for kind in kinds:
            rows = torch.where((nodes >= kind.start) & (nodes < kind.stop), nodes - kind.start + first, rows)
            first += kind.size
        positions = (rows >= 0).nonzero().squeeze(1)
        return rows[positions], positions


class InputLayer(nn.Module):
    def __init__(self, layout: InputLayout) -> None:
        super().__init__()
        self.layout = layout
        projected = () if layout.raw else layout.featured
        projections = [nn.Linear(kind.feature_width, layout.width) for kind in projected]
        for projection in projections:
            nn.init.normal_(projection.weight, std=layout.deviation / projection.in_features**0.5)
            nn.init.zeros_(projection.bias)
        self.projections = nn.ModuleList(projections)

    def forward(self, input_batch: InputBatch, embeddings: Tensor) -> Tensor | Gathered:
        if self.layout.raw:
            return input_batch.features[0]
        h = embeddings
        if input_batch.row_positions is not None:
            h = h.new_zeros(input_batch.count, self.layout.width).index_copy(0, input_batch.row_positions, embeddings)
        for project, x, positions in zip(
            self.projections, input_batch.features, input_batch.feature_positions, strict=True
        ):
            projected = project(dense(x)).to(h.dtype)
            h = h + projected if positions is None else h.index_add(0, positions, projected)
        return h
