"""GraphSAGE (Hamilton et al. 2017), with weights per relation on a heterogeneous graph."""

from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize as unit_rows

from distgnn.graph.block import Block
from distgnn.graph.schema import Schema
from distgnn.models.ages import edge_width_of, with_ages
from distgnn.models.layer import Dropout, mean_weights
from distgnn.models.model import Model
from distgnn.models.residual import residual_layers
from distgnn.models.typed import Aggregator, Combine, RelationalConv, TypedConv
from distgnn.ops import Gathered, aggregate_linear, spmm
from distgnn.ops.gathered import dense
from distgnn.system.bounds import Computed, Depth, DropRate, Whole, Width
from distgnn.system.errors import UserError

_LAST_GAIN = 0.2  # on the last layer's initial weights; with large dot products, a loss on pairs collapses all outputs
_MANY_RELATIONS, _USUAL_BASES = 256, 16


class SAGEConv(nn.Module):
    """h'_v = W [h_v ‖ a_v] + b, where with edge weights w and the weighted degree d:

    mean  a_v = Σ_u w h_u / d_v
    sum   a_v = Σ_u w h_u
    pool  a_v = max_u w ReLU(P h_u + c)
    gcn   h'_v = W (h_v + Σ_u w h_u) / (d_v + 1) + b

    With an `edge_width`, U Σ_u w e_uv / d_v is added for the edge features e, under "sum" without the division. The sum
    is taken first, so no per-edge tensor is wider than the features.
    """

    def __init__(self, in_width: int, width: int, aggregator: Aggregator, edge_width: int = 0) -> None:
        super().__init__()
        self.aggregator = aggregator
        self.linear = nn.Linear(in_width if aggregator == "gcn" else 2 * in_width, width)
        self.pool = nn.Linear(in_width, in_width) if aggregator == "pool" else None
        # Both halves start equal, so that a node and its neighbors start in one space, as recommending needs.
        start = nn.init.xavier_uniform_(torch.empty(width, in_width), gain=2**0.5 if aggregator == "gcn" else 1)
        self.linear.weight.data = start.repeat(1, self.linear.in_features // in_width)
        nn.init.zeros_(self.linear.bias)
        self.edge_linear = nn.Linear(edge_width, width, bias=False) if edge_width else None
        if self.edge_linear is not None:
            nn.init.xavier_uniform_(self.edge_linear.weight)

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        out = self._of_nodes(block, h)
        if self.edge_linear is None or block.edge_features is None:
            return out
        summed = spmm(block, "copy", "sum", w=block.edge_features * self._weights(block)[:, None])
        return out + self.edge_linear(summed)

    def _of_nodes(self, block: Block, h: Tensor | Gathered) -> Tensor:
        if self.aggregator in ("mean", "sum"):
            return aggregate_linear(block, h, self._weights(block), self.linear.weight, self.linear.bias)
        own = dense(h[: block.num_dst])
        if self.pool is not None:
            op: Literal["copy", "mul"] = "copy" if block.weight is None else "mul"
            x = torch.cat([own, spmm(block, op, "max", self.pool(dense(h)).relu(), block.weight)], 1)
        else:
            x = (own + spmm(block, "mul", "sum", h, block.scale)) / (block.dst_degree[:, None] + 1)
        return self.linear(x)

    def _weights(self, block: Block) -> Tensor:
        return block.scale if self.aggregator == "sum" else mean_weights(block)


def conv_for(
    schema: Schema, in_width: int, width: int, aggregator: Aggregator, combine: Combine, bases: int, edge_width: int
) -> nn.Module:
    conv = SAGEConv(in_width, width, aggregator, edge_width)
    if len(schema.relations) == len(schema.node_types) == 1:
        return conv
    start = conv.linear, conv.pool, conv.edge_linear  # the same for all relations: the types start in one space
    if combine == "present":
        return RelationalConv(start, aggregator, schema, bases)
    if bases:
        raise UserError(f"model.combine={combine} has a whole layer per relation. For model.bases, set it to present.")
    return TypedConv(start, aggregator, schema, combine)


class SAGELayer(nn.Module):
    def __init__(self, before: Dropout, conv: nn.Module, norm: nn.Module, after: Dropout) -> None:
        super().__init__()
        self.before, self.conv, self.norm, self.after = before, conv, norm, after

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        return self.after(block, self.norm(self.conv(block, self.before(block, h))))


class SAGE(Model):
    """LayerNorm, ReLU and dropout follow each layer but the last. `normalize` scales the output to length one.

    With `residual`, the same convolutions are arranged as `residual_layers` describes.
    """

    takes_gathered = True
    embeds_weak_features = True

    def __init__(
        self,
        in_width: int,
        schema: Schema,
        hidden: Width,
        layers: Depth,
        dropout: DropRate,
        input_dropout: DropRate,
        aggregator: Aggregator,
        combine: Combine,
        layer_norm: bool,
        normalize: bool,
        edge_features: bool = False,
        residual: bool = False,
        bases: Computed[Whole] = None,
    ) -> None:
        super().__init__()
        if bases is None:
            bases = _USUAL_BASES if len(schema.relations) > _MANY_RELATIONS and combine == "present" else 0
        self.computed = {"bases": bases}  # which a run stores
        edge_width = edge_width_of(schema, edge_features)

        def conv(width: int) -> nn.Module:
            return conv_for(schema, width, hidden, aggregator, combine, bases, edge_width)

        def plain_layers() -> Iterator[SAGELayer]:
            for index in range(layers):
                last = index == layers - 1
                layer = SAGELayer(
                    Dropout(0 if index else input_dropout, name="input"),
                    conv(hidden if index else in_width),
                    nn.LayerNorm(hidden) if layer_norm and not last else nn.Identity(),
                    Dropout(0) if last else Dropout(dropout, negative_slope=0),
                )
                for name, weight in layer.named_parameters() if last else ():
                    if name.endswith("linear.weight"):
                        weight.data *= _LAST_GAIN
                yield layer

        shape = in_width, hidden, layers, dropout, input_dropout
        own = residual_layers(conv, *shape, skips_input=aggregator == "gcn") if residual else plain_layers()
        self.layers = nn.ModuleList(with_ages(layer, schema, edge_features) for layer in own)
        self.readout = _normalized_last if normalize else "last"

    @staticmethod
    def reads_in_place(options: dict[str, Any], in_width: int) -> bool:
        """Not under dropout or "pool", nor if the layer narrows its inputs, since it may then project them first."""
        aggregator, narrows = options["aggregator"], in_width > options["hidden"]
        return not options["input_dropout"] and (aggregator == "gcn" or (aggregator != "pool" and not narrows))


def _normalized_last(outputs: list[Tensor]) -> Tensor:
    return unit_rows(outputs[-1])
