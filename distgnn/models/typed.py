"""GraphSAGE's layer with weights per relation. Its number of calls does not depend on the number of relations."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.graph.schema import Schema
from distgnn.models.layer import relation_mean_weights
from distgnn.ops import Gathered, by_relation, gather_mm, select_rows
from distgnn.ops.aggregate import reduce_pattern
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.dense import linear, permuted, segment_outer, segment_product, with_inverse
from distgnn.ops.gathered import dense
from distgnn.ops.groups import Groups
from distgnn.ops.rowwise import sum_rows

Aggregator = Literal["mean", "gcn", "sum", "pool"]
Combine = Literal["present", "sum", "mean", "max"]


class Linears(nn.Module):
    """Linear maps of one shape: `weight` is [count, out, in], and `bias` has theirs one after another."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)

    @classmethod
    def copies(cls, weight: Tensor, bias: Tensor | None, count: int) -> "Linears":
        return cls(weight.detach().repeat(count, 1, 1), None if bias is None else bias.detach().repeat(count))

    @property
    def biases(self) -> Tensor:
        """[count, out]."""
        assert self.bias is not None
        return self.bias.view(self.weight.shape[:2])


def by_type(block: Block, own: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    """Each destination's row through its node type's map, from weights [types, out, in] and biases [types, out]."""
    if weights.shape[0] == 1:
        return linear(own, weights[0], biases[0])
    return gather_mm(own, weights.mT, kinds := block.dst_types) + select_rows(biases, kinds)


def _with_edge_sums(groups: Groups, aggregator: Aggregator, x: Tensor, edge_width: int) -> Tensor:
    block = groups.block
    if not edge_width or block.edge_features is None:
        return x
    weights = block.scale if aggregator == "sum" else relation_mean_weights(block)
    return torch.cat([x, groups.spmm("copy", "sum", w=block.edge_features * weights[:, None])], 1)


def _aggregates(groups: Groups, aggregator: Aggregator, h: Tensor | Gathered) -> Tensor:
    """[G, in]: a_v of `SAGEConv` in each relation; under "gcn" what W multiplies. Under "pool", h is already mapped."""
    block = groups.block
    if aggregator == "pool":
        return groups.spmm("copy" if block.weight is None else "mul", "max", h, block.weight)
    summed = groups.spmm("mul", "sum", h, relation_mean_weights(block) if aggregator == "mean" else block.scale)
    if aggregator != "gcn":
        return summed
    return (summed + select_rows(dense(h[: block.num_dst]), groups.destinations)) / (groups.degree[:, None] + 1)


class RelationalConv(nn.Module):
    """h'_v = U_t h_v + b_t + the mean of W_r a_vr over the relations r in which v has edges, for v of node type t.

    a_vr is `SAGEConv`'s aggregate over that relation, followed by its sum of edge features. Under "gcn" it includes
    h_v, so U applies only to nodes without edges. With B `bases`, W_r = Σ_b c_rb V_b (Schlichtkrull et al. 2018), and
    the aggregates are mixed before the product, so that no W_r is ever formed.
    """

    def __init__(
        self, start: Sequence[nn.Linear | None], aggregator: Aggregator, schema: Schema, bases: int = 0
    ) -> None:
        """`start` has a SAGEConv's `linear`, `pool` and `edge_linear`. All relations and types begin as that."""
        super().__init__()
        (main, self.pool, of_edges), relations = start, len(schema.relations)
        assert main is not None
        self.aggregator, self.edge_width = aggregator, 0 if of_edges is None else of_edges.in_features
        own, others = (main.weight,) * 2 if aggregator == "gcn" else main.weight.chunk(2, 1)
        self.own_linear = Linears.copies(own, main.bias, len(schema.node_types))
        others = others if of_edges is None else torch.cat([others, of_edges.weight], 1)
        self.linear, self.mix = Linears.copies(others, None, bases or relations), None
        if bases:
            for basis in self.linear.weight.data[1:]:
                nn.init.xavier_uniform_(basis)
            self.mix = nn.Parameter(torch.eye(1, bases).repeat(relations, 1))

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        groups, own, weights = by_relation(block), dense(h[: block.num_dst]), self.linear.weight
        x = _aggregates(groups, self.aggregator, h if self.pool is None else self.pool(dense(h)).relu())
        x = _with_edge_sums(groups, self.aggregator, x, self.edge_width)
        present = groups.to_destinations(own.new_ones(groups.count, 1, dtype=torch.float32))
        if self.mix is None:
            summed = groups.multiply(x, weights.mT, summed=True)
        else:
            of_nodes = backend_for(x).group(groups.destinations, block.num_dst)
            order, places = with_inverse(of_nodes.columns)
            shares = select_rows(self.mix, groups.relation.index_select(0, order))
            mixed = segment_outer(of_nodes.indptr, shares, permuted(x, order, places))
            summed = linear(mixed.flatten(1), weights.transpose(0, 1).flatten(1))
        own = own * (present == 0) if self.aggregator == "gcn" else own
        return by_type(block, own, self.own_linear.weight, self.own_linear.biases) + summed / present.clamp(min=1)


class TypedConv(nn.Module):
    """A whole SAGEConv per relation, and the sum, mean or maximum over all that lead to the node's type.

    That is DGL's HeteroGraphConv. A relation counts even where the node has no edge in it, so the maximum takes time in
    proportion to nodes × relations. A type that no relation reaches is only projected.
    """

    def __init__(
        self, start: Sequence[nn.Linear | None], aggregator: Aggregator, schema: Schema, combine: Combine
    ) -> None:
        """`start` is as for `RelationalConv`."""
        super().__init__()
        given = {name: x for name, x in zip(("linear", "pool", "edge_linear"), start, strict=True) if x is not None}
        self.relations = nn.ModuleDict(
            {name: Linears.copies(x.weight, x.bias, len(schema.relations)) for name, x in given.items()}
        )
        self.aggregator, self.combine = aggregator, combine
        self.edge_width = given["edge_linear"].in_features if "edge_linear" in given else 0
        number = {kind.name: index for index, kind in enumerate(schema.node_types)}
        reached = [number[relation.dst] for relation in schema.relations]
        unreached = sorted(set(number.values()) - set(reached))
        width, in_width = given["linear"].out_features, given["linear"].in_features // (1 + (aggregator != "gcn"))
        self.alone = nn.ModuleList(nn.Linear(in_width, width) for _ in unreached)
        self._types = reached + unreached  # of each relation, and then of each of `alone`

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        groups, own = by_relation(block), dense(h[: block.num_dst])
        parts: dict[str, Linears] = dict(self.relations.items())  # type: ignore[arg-type]
        both, gcn = parts["linear"].weight, self.aggregator == "gcn"
        of_own, of_others = (both, both) if gcn else both.chunk(2, 2)
        x = self._pooled(groups, h, parts["pool"]) if "pool" in parts else _aggregates(groups, self.aggregator, h)
        x = x - select_rows(own, groups.destinations) if gcn else x  # W h_v is added below, with or without edges
        if self.edge_width:
            of_others = torch.cat([of_others, parts["edge_linear"].weight], 2)
        x = _with_edge_sums(groups, self.aggregator, x, self.edge_width)

        types, count = torch.tensor(self._types).to(own.device, non_blocking=True), len(block.schema.node_types)
        weights = torch.cat([of_own, *(each.get_parameter("weight")[None] for each in self.alone)])
        biases = torch.cat([parts["linear"].biases, *(each.get_parameter("bias")[None] for each in self.alone)])
        if self.combine == "max":
            return _largest(groups, groups.multiply(x, of_others.mT), own, types, weights, biases)
        out = by_type(block, own, sum_rows(weights, types, count), sum_rows(biases, types, count))
        out = out + groups.multiply(x, of_others.mT, summed=True)
        if self.combine == "sum":
            return out
        return out / sum_rows(biases.new_ones(types.shape[0], 1), types, count).index_select(0, block.dst_types)

    @staticmethod
    def _pooled(groups: Groups, h: Tensor | Gathered, pool: Linears) -> Tensor:
        """Each relation has its own map before the maximum, so that is applied edge by edge."""
        block, bounds = groups.block, groups.edges.indptr.index_select(0, groups.bounds)
        relation = torch.repeat_interleave(bounds.diff(), output_size=block.num_edges)
        mapped = segment_product(bounds, select_rows(dense(h), groups.sources.columns), pool.weight.mT)
        mapped = (mapped + select_rows(pool.biases, relation)).relu()
        mapped = mapped if block.weight is None else mapped * groups.in_order(block.weight)[:, None]
        return reduce_pattern(groups.sources.entries, "copy", "max", mapped, None)


def _largest(groups: Groups, of_groups: Tensor, own: Tensor, types: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    """The maximum over a row for each destination and each relation that leads to its type."""
    block = groups.block
    relation, destination = (types[:, None] == block.dst_types).nonzero().T.contiguous()
    bounds = torch.searchsorted(relation, torch.arange(types.shape[0] + 1, device=own.device))
    places = torch.searchsorted(relation << 32 | destination, groups.relation << 32 | groups.destinations)
    rows = segment_product(bounds, select_rows(own, destination), weights.mT) + select_rows(biases, relation)
    rows = rows + sum_rows(of_groups, places, rows.shape[0])
    return reduce_pattern(backend_for(own).group(destination, block.num_dst), "copy", "max", rows, None)
