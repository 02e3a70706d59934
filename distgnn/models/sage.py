"""GraphSAGE (Hamilton et al. 2017), with weights per relation on a heterogeneous graph."""

from collections.abc import Callable, Iterator
from copy import deepcopy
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
from distgnn.ops import Gathered, aggregate_linear, spmm
from distgnn.ops.gathered import dense
from distgnn.system.bounds import Depth, DropRate, Width

Aggregator = Literal["mean", "gcn", "sum", "pool"]
_LAST_GAIN = 0.2  # on the last layer's initial weights; with large dot products, a loss on pairs collapses all outputs
Combine = Literal["sum", "mean", "max"]
_REDUCE: dict[str, Callable[[Tensor, int], Tensor]] = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}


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

    def forward(self, block: Block, h: Tensor | Gathered, rows: Tensor | None = None) -> Tensor:
        """The outputs of all destinations, or of those at `rows`."""
        out = self._of_nodes(block, h, rows)
        if self.edge_linear is None or block.edge_features is None:
            return out
        summed = spmm(block, "copy", "sum", w=block.edge_features * self._weights(block)[:, None])
        return out + self.edge_linear(summed if rows is None else summed.index_select(0, rows))

    def _of_nodes(self, block: Block, h: Tensor | Gathered, rows: Tensor | None) -> Tensor:
        if rows is None and self.aggregator in ("mean", "sum"):
            return aggregate_linear(block, h, self._weights(block), self.linear.weight, self.linear.bias)
        own = dense(h[: block.num_dst])
        if self.pool is not None:
            op: Literal["copy", "mul"] = "copy" if block.weight is None else "mul"
            x = torch.cat([own, spmm(block, op, "max", self.pool(dense(h)).relu(), block.weight)], 1)
        elif self.aggregator == "gcn":
            x = (own + spmm(block, "mul", "sum", h, block.scale)) / (block.dst_degree[:, None] + 1)
        else:
            x = torch.cat([own, spmm(block, "mul", "sum", h, self._weights(block))], 1)
        return self.linear(x if rows is None else x.index_select(0, rows))

    def _weights(self, block: Block) -> Tensor:
        return block.scale if self.aggregator == "sum" else mean_weights(block)


class TypedConv(nn.Module):
    """A SAGEConv per relation, combined per node type. A type that no relation reaches is only projected."""

    def __init__(
        self, in_width: int, width: int, aggregator: Aggregator, combine: Combine, schema: Schema, edge_width: int = 0
    ) -> None:
        super().__init__()
        start = SAGEConv(in_width, width, aggregator, edge_width)  # the same for all: the types start in one space
        self.relations = nn.ModuleList(deepcopy(start) for _ in schema.relations)
        self.reaching = {
            kind.name: [index for index, relation in enumerate(schema.relations) if relation.dst == kind.name]
            for kind in schema.node_types
        }
        self.alone = nn.ModuleList(nn.Linear(in_width, width) for indices in self.reaching.values() if not indices)
        self.reduce = _REDUCE[combine]

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        outputs, alone = {}, iter(self.alone)
        for name, indices in self.reaching.items():
            rows = block.positions(name, block.num_dst)
            parts = [self.relations[index](block.of_relation(index), h, rows) for index in indices]
            parts = parts or [next(alone)(dense(h).index_select(0, rows))]
            outputs[name] = parts[0] if len(parts) == 1 else self.reduce(torch.stack(parts), 0)
        return block.merge(outputs)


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
    ) -> None:
        super().__init__()
        typed = len(schema.relations) > 1 or len(schema.node_types) > 1
        edge_width = edge_width_of(schema, edge_features)

        def conv(width: int) -> nn.Module:
            if typed:
                return TypedConv(width, hidden, aggregator, combine, schema, edge_width)
            return SAGEConv(width, hidden, aggregator, edge_width)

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
