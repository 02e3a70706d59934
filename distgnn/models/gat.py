"""Graph attention networks (Veličković et al. 2018)."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu

from distgnn.graph.block import Block
from distgnn.graph.schema import Schema
from distgnn.models.ages import edge_width_of, with_ages
from distgnn.models.layer import Dropout
from distgnn.models.model import Model
from distgnn.models.residual import residual_layers
from distgnn.ops import Gathered, dropout, edge_softmax, sddmm, spmm
from distgnn.ops.activation import named_key
from distgnn.ops.aggregate import aggregate_heads
from distgnn.ops.dense import linear
from distgnn.ops.gathered import dense
from distgnn.system.bounds import Count, Depth, DropRate, Width
from distgnn.system.errors import UserError


class GATLayer(nn.Module):
    """Per head, with z = W h: h'_v = Σ_u α_uv z_u + b, where α_uv ∝ scale_uv · exp(LeakyReLU_0.2(a·z_u + a'·z_v)).

    The sum is over v's neighbors and v itself, which needs no loop in the graph. The heads are concatenated.
    """

    def __init__(self, in_width: int, width: int, heads: int, p: float, attention_p: float, last: bool) -> None:
        super().__init__()
        self.heads, self.attention_p, self.last = heads, attention_p, last
        self.dropout = Dropout(p)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, in_width)))
        self.attend_src = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.attend_dst = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, width // heads)))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        return self._activated(self._attend(block, h)[2])

    def _attend(
        self, block: Block, h: Tensor | Gathered, of_edges: Tensor | None = None
    ) -> tuple[Block, Tensor, Tensor]:
        """The block with self-loops, α [E + D, heads], and the sums [D, heads, F]. `of_edges` adds to the scores."""
        block = block.memo("looped", lambda: _with_loops(block)).keyed(block.key)
        x, weight = dense(self.dropout(block, h)), self.weight.unflatten(0, (self.heads, -1))
        # a·z is (aᵀW) h, which spares four passes over z, and more over its gradient.
        attend = torch.stack([self.attend_src, self.attend_dst])[..., None] * weight
        src, dst = linear(x, attend.sum(2).flatten(0, 1)).split(self.heads, 1)
        scores = sddmm(block, "add", src, dst[: block.num_dst])
        scores = leaky_relu(scores if of_edges is None else scores + of_edges, 0.2)
        attention = edge_softmax(block, scores + block.correction.log()[:, None])
        if self.training and self.attention_p:
            attention = dropout(attention, self.attention_p, named_key(block.key, "attention"), block.edges)
        return block, attention, aggregate_heads(block, x, attention, weight)

    def _activated(self, sums: Tensor) -> Tensor:
        h = sums.flatten(1) + self.bias
        return h if self.last else elu(h)


class EdgeGATLayer(GATLayer):
    """With edge features e, each head adds c·e_uv inside LeakyReLU, and U Σ_u α_uv e_uv to its output.

    A node's edge to itself has e = 0. No per-edge tensor is wider than the features or the number of heads.
    """

    def __init__(
        self, in_width: int, width: int, heads: int, p: float, attention_p: float, last: bool, edge_width: int
    ) -> None:
        super().__init__(in_width, width, heads, p, attention_p, last)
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


def _with_loops(block: Block) -> Block:
    """Add a self-loop, with edge index -1 - v, to each destination v. Edge weights are folded into `correction`."""
    own = torch.arange(block.num_dst, device=block.nodes.device)
    old, new = torch.arange(block.num_edges, device=own.device) + block.destinations, block.indptr[1:] + own

    def merged(of_edges: Tensor, of_loops: Tensor) -> Tensor:
        values = of_edges.new_empty(block.num_edges + block.num_dst)
        return values.index_copy_(0, old, of_edges).index_copy_(0, new, of_loops.to(values.dtype))

    return Block(
        torch.cat([block.indptr[:1], new + 1]),
        merged(block.indices, own),
        block.nodes,
        merged(block.edges, -1 - block.nodes[: block.num_dst]),
        merged(block.scale, torch.ones_like(own)),
        block.src_degree,
        block.dst_degree,
        block.schema,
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
    ) -> None:
        super().__init__()
        if hidden % heads:
            raise UserError(f"model.hidden ({hidden}) must be a multiple of model.heads ({heads}).")
        edge_width = edge_width_of(schema, edge_features)
        layer = partial(EdgeGATLayer, edge_width=edge_width) if edge_width else GATLayer

        def conv(width: int, p: float = 0.0, last: bool = True) -> nn.Module:
            return layer(width, hidden, heads, p, attention_dropout, last)

        plain = (conv(hidden if index else in_width, dropout, index == layers - 1) for index in range(layers))
        own = residual_layers(conv, in_width, hidden, layers, dropout, dropout, skips_input=True) if residual else plain
        self.layers = nn.ModuleList(with_ages(each, schema, edge_features) for each in own)
