"""The input layer: per node type, features, a learned embedding, or their sum at one width."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

import torch
from torch import Tensor, nn

from distgnn.distributed.world import World
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import NodeType, Schema
from distgnn.loader.features import FeatureStore, Placement, TypeFeatures, locate
from distgnn.ops import Gathered, select_rows
from distgnn.ops.gathered import dense
from distgnn.system.bounds import Computed, Positive, Width
from distgnn.system.errors import UserError

Use = Literal["auto", "features", "embedding", "both", "structure"]


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    use: Use | dict[str, Use] = "auto"
    width: Computed[Width] = None
    init: Positive = 0.05
    start: Literal["random", "spectral"] = "random"
    feature_gain: Literal["fit", 1] = 1


@dataclass(frozen=True)
class InputLayout:
    """Which node types give the model features, and which a learned embedding. The table has them type after type."""

    schema: Schema
    featured: tuple[NodeType, ...]
    embedded: tuple[NodeType, ...]
    width: int
    deviation: float  # the initial standard deviation of embeddings, and of projected standardised features
    structure: int = 0  # the width of `Block.structure`, which the model gets after the nodes' own inputs
    fits_gains: bool = False  # whether each type's projected features are scaled by a fitted gain

    @property
    def model_width(self) -> int:
        """The width of the first layer's input."""
        return (self.width if self.featured or self.embedded else 0) + self.structure

    @property
    def raw(self) -> bool:
        """Whether the features go to the model as they are."""
        return _is_raw(self.schema, self.featured, self.embedded)

    @property
    def table_rows(self) -> int:
        return sum(kind.size for kind in self.embedded)

    def first_row(self, name: str) -> int:
        return sum(kind.size for kind in self.embedded if kind.start < self.schema.node_type(name).start)


def _is_raw(schema: Schema, featured: Sequence[NodeType], embedded: Sequence[NodeType]) -> bool:
    return len(schema.node_types) == 1 and bool(featured) and not embedded and not featured[0].categories


def lay_out(
    schema: Schema, options: InputOptions, hidden: int, wants_embeddings: bool, structure: int, weak: Sequence[str]
) -> InputLayout:
    names = [kind.name for kind in schema.node_types]
    uses = options.use if isinstance(options.use, dict) else dict.fromkeys(names, options.use)
    if unknown := sorted(uses.keys() - names):
        raise UserError(f"inputs.use names {unknown[0]}, but the node types are {', '.join(names)}.")
    featured, embedded = [], []
    for kind in schema.node_types:
        use = uses.get(kind.name, "auto")
        if use == "auto":
            featureless: Use = "structure" if structure and not wants_embeddings else "embedding"
            both = wants_embeddings or kind.name in weak  # features that say little beside the edges
            use = featureless if not kind.feature_width else "both" if both else "features"
        if use == "structure":
            if not structure:
                raise UserError(
                    "inputs.use=structure needs a sampler that describes the nodes itself, such as sampler=ego."
                )
            continue
        if use != "embedding" and not kind.feature_width:
            raise UserError(f'inputs.use is {use}, but nodes of type "{kind.name}" have no features. Set it to auto.')
        featured += [kind] if use != "embedding" else []
        embedded += [kind] if use != "features" else []
    width = featured[0].feature_width if _is_raw(schema, featured, embedded) else options.width or hidden
    return InputLayout(
        schema, tuple(featured), tuple(embedded), width, options.init, structure, options.feature_gain == "fit"
    )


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
    """Gives what the input layer reads for any nodes: their features, and their row numbers in the embedding table."""

    def __init__(self, graph: StoredGraph, layout: InputLayout, placement: Placement, world: World) -> None:
        self.features = FeatureStore(graph, layout.featured, placement, world)
        self._embedded, self._schema = layout.embedded, graph.schema

    def gather(self, nodes: Tensor) -> InputBatch:
        """Collective if the features are sharded."""
        return InputBatch(len(nodes), self.features.gather(nodes), *locate(nodes, self._embedded, self._schema))


class GainedProjection(nn.Module):
    """gain · W (x - centre). Only W is learned: with a bias, a node without edges would drift away from its like."""

    gain: Tensor
    centre: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("centre", torch.zeros(weight.shape[1]))


def _weight_and_bias(projection: nn.Module, columns: slice) -> tuple[Tensor, Tensor]:
    if not isinstance(projection, GainedProjection):
        weight, bias = projection.parameters()
        return weight[columns], bias[columns]
    scaled = projection.weight[columns] * projection.gain
    return scaled, -(scaled * projection.centre).sum(1)


class InputLayer(nn.Module):
    def __init__(self, layout: InputLayout) -> None:
        super().__init__()
        self.layout = layout
        projected = () if layout.raw else layout.featured
        projections = [nn.Linear(kind.feature_width, layout.width) for kind in projected]
        for projection in projections:
            nn.init.normal_(projection.weight, std=layout.deviation / projection.in_features**0.5)
            nn.init.zeros_(projection.bias)
        self.projections = nn.ModuleList(GainedProjection(x.weight) if layout.fits_gains else x for x in projections)
        self.categories = nn.ModuleList(
            nn.ModuleList(nn.Embedding(size, layout.width, padding_idx=0) for size in kind.categories)
            for kind in projected
        )
        for table in self.categories.parameters():
            nn.init.zeros_(table)  # so a value that training hardly saw counts as a missing one
        self.columns = slice(0, layout.width)  # those that this rank computes

    def forward(self, input_batch: InputBatch, embeddings: Tensor) -> Tensor | Gathered:
        if self.layout.raw:
            return input_batch.features[0].x
        h = embeddings
        if input_batch.row_positions is not None:
            h = h.new_zeros(input_batch.count, h.shape[1]).index_copy(0, input_batch.row_positions, embeddings)
        for projection, tables, part in zip(self.projections, self.categories, input_batch.features, strict=True):
            weight, bias = _weight_and_bias(projection, self.columns)
            projected = nn.functional.linear(dense(part.x), weight, bias).to(h.dtype)
            for table, codes in zip(
                cast(nn.ModuleList, tables), () if part.codes is None else part.codes.T, strict=True
            ):
                projected = projected + table(codes)[:, self.columns]
            h = h + projected if part.positions is None else h.index_add(0, part.positions, projected)
        return h
