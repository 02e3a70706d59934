"""Graph attention networks (Veličković et al. 2018), and their terms for relations and types (Lv et al. 2021)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu

from distgnn.graph.block import Block
from distgnn.graph.schema import Schema
from distgnn.models.ages import edge_width_of, with_ages
from distgnn.models.layer import Dropout, relation_mean_weights
from distgnn.models.model import Model
from distgnn.models.residual import residual_layers
from distgnn.models.typed import Linears, by_type
from distgnn.ops import Gathered, dropout, edge_softmax, sddmm, select_rows, spmm
from distgnn.ops.activation import named_key
from distgnn.ops.aggregate import aggregate_heads, reduce_pattern
from distgnn.ops.dense import linear
from distgnn.ops.gathered import dense
from distgnn.ops.pattern import Pattern
from distgnn.system.bounds import Count, Depth, DropRate, Width
from distgnn.system.errors import UserError


class TypedTerms(nn.Module):
    """What a layer adds on a graph with several relations or node types, after Simple-HGN.

    An edge of relation r adds `scores[r]` inside LeakyReLU, and `messages[r]` to z_u. A node's edge to itself counts as
    a relation for each node type. The output also gets the node's own input, through its type's linear map.
    """

    def __init__(self, schema: Schema, in_width: int, width: int, heads: int) -> None:
        super().__init__()
        kinds = len(schema.relations) + len(schema.node_types)
        self.scores = nn.Parameter(torch.randn(kinds, heads))  # so that the heads begin with different favourites
        self.messages = nn.Parameter(torch.zeros(kinds, heads, width // heads))
        start = nn.init.xavier_uniform_(torch.empty(width, in_width))
        self.own = Linears.copies(start, torch.zeros(width), len(schema.node_types))

    def forward(self, looped: Block, attention: Tensor, x: Tensor) -> Tensor:
        """[D, heads, F]: what is added to the sums."""
        assert looped.relation is not None
        pattern = Pattern(looped.indptr, looped.relation, self.messages.shape[0])
        summed = reduce_pattern(pattern, "mul", "sum", self.messages, attention[:, :, None])
        return summed + by_type(looped, x[: looped.num_dst], self.own.weight, self.own.biases).view(summed.shape)


class GATLayer(nn.Module):
    """Per head, with z = W h: h'_v = Σ_u α_uv z_u + b, where α_uv ∝ scale_uv · exp(LeakyReLU_0.2(a·z_u + a'·z_v)).

    The sum is over v's neighbors and v itself, which needs no loop in the graph. The heads are concatenated.

    With a `schema` it has `TypedTerms`, and an edge's scale is divided by v's degree in its relation. So before the
    scores each of v's relations weighs as much as v itself, and a frequent one does not drown a rare one.
    """

    def __init__(
        self, in_width: int, width: int, heads: int, p: float, attention_p: float, last: bool, schema: Schema | None
    ) -> None:
        super().__init__()
        self.heads, self.attention_p, self.last = heads, attention_p, last
        self.dropout = Dropout(p)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, in_width)))
        self.attend_src = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.attend_dst = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.bias = nn.Parameter(torch.zeros(width))
        self.typed = None if schema is None else TypedTerms(schema, in_width, width, heads)

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        return self._activated(self._attend(block, h)[2])

    def _attend(
        self, block: Block, h: Tensor | Gathered, of_edges: Tensor | None = None
    ) -> tuple[Block, Tensor, Tensor]:
        """The block with self-loops, α [E + D, heads], and the sums [D, heads, F]. `of_edges` adds to the scores."""
        typed = self.typed
        block = block.memo(("looped", typed is None), lambda: _with_loops(block, typed is not None)).keyed(block.key)
        x, weight = dense(self.dropout(block, h)), self.weight.unflatten(0, (self.heads, -1))
        # a·z is (aᵀW) h, which spares four passes over z, and more over its gradient.
        attend = torch.stack([self.attend_src, self.attend_dst])[..., None] * weight
        src, dst = linear(x, attend.sum(2).flatten(0, 1)).split(self.heads, 1)
        scores = sddmm(block, "add", src, dst[: block.num_dst])
        if typed is not None and block.relation is not None:
            scores = scores + select_rows(typed.scores, block.relation)
        scores = leaky_relu(scores if of_edges is None else scores + of_edges, 0.2)
        attention = edge_softmax(block, scores + block.correction.log()[:, None])
        if self.training and self.attention_p:
            attention = dropout(attention, self.attention_p, named_key(block.key, "attention"), block.edges)
        sums = aggregate_heads(block, x, attention, weight)
        return block, attention, sums if typed is None else sums + typed(block, attention, x)

    def _activated(self, sums: Tensor) -> Tensor:
        h = sums.flatten(1) + self.bias
        return h if self.last else elu(h)


class EdgeGATLayer(GATLayer):
    """With edge features e, each head adds c·e_uv inside LeakyReLU, and U Σ_u α_uv e_uv to its output.

    A node's edge to itself has e = 0. No per-edge tensor is wider than the features or the number of heads.
    """

    def __init__(self, in_width: int, width: int, heads: int, *others: Any, edge_width: int) -> None:
        """`others` are the remaining arguments of GATLayer."""
        super().__init__(in_width, width, heads, *others)
        self.attend_edge = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, edge_width)))
        self.edge_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, edge_width)))

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        assert block.edge_features is not None
        places = torch.arange(block.num_edges, device=h.device) + block.destinations
        e = block.edge_features.new_zeros(block.num_edges + block.num_dst, block.edge_features.shape[1])
        e.index_copy_(0, places, block.edge_features)
        block, attention, of_nodes = self._attend(block, h, e @ self.attend_edge.T)
        summed = torch.stack([spmm(block, "copy", "sum", w=e * head[:, None]) for head in attention.unbind(1)], 1)
        of_edges = torch.einsum("dhf,hof->dho", summed, self.edge_weight.unflatten(0, (self.heads, -1)))
        return self._activated(of_nodes + of_edges)


def _with_loops(block: Block, typed: bool) -> Block:
    """Add a self-loop, with edge index -1 - v, to each destination v. Edge weights are folded into `correction`.

    If `typed`, so are the degrees by relation, and `relation` is int32 with R + v's node type for a loop.
    """
    own = torch.arange(block.num_dst, device=block.nodes.device)
    old, new = torch.arange(block.num_edges, device=own.device) + block.destinations, block.indptr[1:] + own

    def merged(of_edges: Tensor, of_loops: Tensor) -> Tensor:
        values = of_edges.new_empty(block.num_edges + block.num_dst)
        return values.index_copy_(0, old, of_edges).index_copy_(0, new, of_loops.to(values.dtype))

    relation = None
    if typed:
        relation = torch.zeros_like(block.indices) if block.relation is None else block.relation.int()
        relation = merged(relation, len(block.schema.relations) + block.dst_types)
    return Block(
        torch.cat([block.indptr[:1], new + 1]),
        merged(block.indices, own),
        block.nodes,
        merged(block.edges, -1 - block.nodes[: block.num_dst]),
        merged(relation_mean_weights(block) if typed else block.scale, torch.ones_like(own)),
        block.src_degree,
        block.dst_degree,
        block.schema,
        relation=relation,
    )


class GAT(Model):
    """`hidden` is the width of all heads together. Dropout comes before each layer, and ELU after all but the last.

    With `residual`, the same attention is arranged as `residual_layers` describes.
    """

    embeds_weak_features = True
    takes_gathered = True

    def __init__(
        self,
        in_width: int,
        hidden: Width,
        layers: Depth,
        heads: Count,
        dropout: DropRate,
        attention_dropout: DropRate,
        edge_features: bool = False,
        schema: Schema | None = None,
        residual: bool = False,
        typed: bool = False,
    ) -> None:
        super().__init__()
        if hidden % heads:
            raise UserError(f"model.hidden ({hidden}) must be a multiple of model.heads ({heads}).")
        edge_width = edge_width_of(schema, edge_features)
        layer = partial(EdgeGATLayer, edge_width=edge_width) if edge_width else GATLayer
        types = schema if typed and schema and len(schema.relations) + len(schema.node_types) > 2 else None

        def conv(width: int, p: float = 0.0, last: bool = True) -> nn.Module:
            return layer(width, hidden, heads, p, attention_dropout, last, types)

        plain = (conv(hidden if index else in_width, dropout, index == layers - 1) for index in range(layers))
        own = residual_layers(conv, in_width, hidden, layers, dropout, dropout, skips_input=True) if residual else plain
        self.layers = nn.ModuleList(with_ages(each, schema, edge_features) for each in own)
