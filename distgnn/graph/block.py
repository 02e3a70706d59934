"""Block: the sampled edges along which one layer passes messages, from source nodes to destination nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import torch
from torch import Tensor

from distgnn.graph.schema import Schema
from distgnn.graph.tracing import is_tracing
from distgnn.system.environment import import_dgl
from distgnn.system.errors import UserError

if TYPE_CHECKING:
    import dgl

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Block:
    """One layer's sampled bipartite graph: E edges from S sources to D destinations, which are the first D sources.

    Σ_e correction_e · x_e over a destination's edges estimates that sum over its edges in the full graph.

    A destination's edges are ordered by relation.

    A layer finds an edge's source through `indices`, never by its node index, because `nodes` may repeat a node:

    - Temporal, ego and subgraph samplers give each time, seed or subgraph its own copy of it. No edge crosses over.
    - A layer that only sums its sources' rows, and whose Model says so, may get a block with *a source per edge*, which
      is quicker to make. Edge e then comes from source D + e, and `src_degree` is empty. No other layer gets one.
    """

    indptr: Tensor  # int64 [D + 1]: destination i has edges indptr[i]:indptr[i + 1]
    indices: Tensor  # int32 [E]: each edge's source, as a position in `nodes`
    nodes: Tensor  # int64 [S]: global node indices
    edges: Tensor  # int64 [E]: global edge indices
    correction: Tensor  # float32 [E]
    src_degree: Tensor  # float32 [S]: weighted out-degrees in the full training graph
    dst_degree: Tensor  # float32 [D]: weighted in-degrees there
    schema: Schema
    weight: Tensor | None = None  # float32 [E]: the user's edge weights
    relation: Tensor | None = None  # uint8 or int16 [E]: indices into schema.relations, where there are several
    # float32 [E]: the destination's degree in each edge's relation; None where no node has edges of several relations
    relation_degree: Tensor | None = None
    edge_features: Tensor | None = None  # float32 [E, width]
    key: int = 0  # seeds this step's and layer's random numbers, such as dropout's
    owner: Tensor | None = None  # int64 [S]: under ego sampling, the position of the seed whose subgraph has the node
    num_seeds: int = 0  # under ego sampling, how many of the first nodes are seeds
    copies: Tensor | None = None  # int64 [S]: a number per copy of a node, so that each gets its own dropout mask
    structure: Tensor | None = None  # float32 [S, width]: the sampler's own input features, such as positions
    age: Tensor | None = None  # float32 [E]: under temporal sampling, how long before its seed; inf without a time
    first_column: int = 0  # of the layer's rows among the whole rows, if a step is divided by columns
    _memo: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def num_src(self) -> int:
        return self.nodes.shape[0]

    @property
    def num_dst(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.indices.shape[0]

    @property
    def destinations(self) -> Tensor:
        """int64 [E]: each edge's destination, as a position in `nodes`."""
        size = self.num_edges
        return self.memo("destinations", lambda: torch.repeat_interleave(self.indptr.diff(), output_size=size))

    @property
    def edge_index(self) -> Tensor:
        """int64 [2, E]: sources and destinations as positions, for PyG's `layer((h, h[:num_dst]), edge_index)`."""
        return self.memo("edge_index", lambda: torch.stack([self.indices.long(), self.destinations]))

    @property
    def scale(self) -> Tensor:
        """float32 [E]: the correction times the edge's weight, which is what a weighted sum multiplies by."""
        return self.correction if self.weight is None else self.correction * self.weight

    def memo(self, name: object, compute: Callable[[], T]) -> T:
        """Compute something that depends only on the edges, once. Copies made by `keyed` share the result."""
        if is_tracing():  # a trace must not depend on what earlier calls have left here
            return compute()
        if name not in self._memo:
            self._memo[name] = compute()
        return self._memo[name]

    def keyed(self, key: int) -> Self:
        """The same block with another key, for another step or layer."""
        block = replace(self, key=key)
        object.__setattr__(block, "_memo", self._memo)
        return block

    def apply(self, function: Callable[[Tensor], Tensor]) -> Self:
        """The block with `function` applied to each tensor, to pin or move it."""
        values = {part.name: getattr(self, part.name) for part in fields(self)}
        changed: dict[str, Any] = {name: function(x) for name, x in values.items() if isinstance(x, Tensor)}
        return replace(self, **changed)

    def select(self, keep: Tensor) -> Self:
        """The same nodes with only the edges where the bool [E] `keep` holds."""
        kept = keep.nonzero().squeeze(1)
        per_edge = ("indices", "edges", "correction", "weight", "relation", "relation_degree", "edge_features", "age")
        changed = {name: x.index_select(0, kept) for name in per_edge if (x := getattr(self, name)) is not None}
        return replace(self, indptr=torch.searchsorted(kept, self.indptr), **changed)

    def of_relation(self, relation: int) -> Self:
        """The same nodes with one relation's edges and in-degrees. A destination without such an edge has degree 0."""
        if (kinds := self.relation) is None:
            return self
        part = self.memo(("relation", relation), lambda: self.select(kinds == relation)._as_one_relation())
        return part.keyed(self.key)

    def _as_one_relation(self) -> Self:
        degree = self.dst_degree
        if self.relation_degree is not None:
            degree = torch.cat([self.relation_degree, degree.new_zeros(1)])[self.indptr[:-1]]
        return replace(self, dst_degree=degree * (self.indptr.diff() > 0), relation_degree=None)

    def positions(self, node_type: str, count: int) -> Tensor:
        """int64: the positions of a type's nodes among the first `count` nodes."""
        kind, nodes = self.schema.node_type(node_type), self.nodes[:count]
        return self.memo((kind, count), lambda: ((nodes >= kind.start) & (nodes < kind.stop)).nonzero().squeeze(1))

    @property
    def dst_types(self) -> Tensor:
        """int64 [D]: each destination's index in `schema.node_types`."""
        stops = torch.tensor([kind.stop for kind in self.schema.node_types]).to(self.nodes.device, non_blocking=True)
        return self.memo("dst_types", lambda: torch.searchsorted(stops, self.nodes[: self.num_dst], right=True))

    def split(self, h: Tensor) -> dict[str, Tensor]:
        """Source or destination rows by node type, in the order of `to_dgl`'s nodes."""
        return {kind.name: h.index_select(0, self.positions(kind.name, h.shape[0])) for kind in self.schema.node_types}

    def merge(self, by_type: dict[str, Tensor]) -> Tensor:
        """The inverse of `split` for destination rows. A type that is missing gets zeros."""
        rows = torch.cat(list(by_type.values()))
        positions = torch.cat([self.positions(name, self.num_dst) for name in by_type])
        return rows.new_zeros(self.num_dst, *rows.shape[1:]).index_copy(0, positions, rows)

    def to_dgl(self) -> "dgl.DGLGraph":
        """A DGL block with the same types and relations; edata has "scale", "weight" and "feat" where they exist."""
        return self.memo("dgl", lambda: _to_dgl(self))


def _to_dgl(block: Block) -> "dgl.DGLGraph":
    dgl = import_dgl()
    schema, device = block.schema, block.nodes.device
    sources = {kind.name: block.positions(kind.name, block.num_src) for kind in schema.node_types}
    num_dst = {name: len(block.positions(name, block.num_dst)) for name in sources}
    within_type = torch.empty_like(block.nodes)
    for positions in sources.values():
        within_type[positions] = torch.arange(len(positions), device=device)

    parts = {(r.src, r.name, r.dst): block.of_relation(index) for index, r in enumerate(schema.relations)}
    try:
        result = dgl.create_block(
            {name: (within_type[part.indices], within_type[part.destinations]) for name, part in parts.items()},
            num_src_nodes={name: len(positions) for name, positions in sources.items()},
            num_dst_nodes=num_dst,
            device=device,
        )
    except dgl.DGLError as error:
        if device.type == "cpu":
            raise
        raise UserError(
            f"The installed DGL cannot use {device}. Install a CUDA build from https://www.dgl.ai or conda-forge, "
            "or set launch.device=cpu."
        ) from error
    for triple, part in parts.items():
        values = {dgl.EID: part.edges, "scale": part.scale, "weight": part.weight, "feat": part.edge_features}
        result.edges[triple].data.update({field: x for field, x in values.items() if x is not None})
    for name, positions in sources.items():
        ids = block.nodes[positions] - schema.node_type(name).start
        result.srcnodes[name].data[dgl.NID] = ids
        result.dstnodes[name].data[dgl.NID] = ids[: num_dst[name]]
    return result
