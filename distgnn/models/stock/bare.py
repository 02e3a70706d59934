"""PyG's and DGL's own layers in a model's `layers`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.models.layer import mean_weights, symmetric_weights
from distgnn.models.model import Model
from distgnn.models.stock.calling import is_from, is_typed, parameters_of, takes_edges
from distgnn.models.stock.model import MANUAL, Graphs, StockModel
from distgnn.models.stock.probe import ProbeGraph, agree
from distgnn.system.environment import import_dgl
from distgnn.system.errors import UserError

# For each `norm` of DGL's GraphConv, the edge weights that do the same with the whole graph's degrees.
_NORMS: dict[str, Callable[[Block], Tensor]] = {
    "both": symmetric_weights,
    "right": mean_weights,
    "left": lambda block: block.scale / block.src_degree[block.indices],
    "none": lambda block: block.scale,
}


def is_bare(layer: nn.Module) -> bool:
    cls = type(layer)
    return is_from("dgl", layer) or takes_edges(cls) or (is_from("torch_geometric", layer) and is_typed(layer))


def takes_block(layer: nn.Module) -> bool:
    """Whether the layer was written as `layer(block, h)`."""
    foreign = is_bare(layer) or is_from("torch", layer) or is_from("torch_geometric", layer)
    return not foreign and len(parameters_of(type(layer))) > 1


def wrap_bare_layers(model: Model, graphs: Graphs) -> None:
    for index, layer in enumerate(model.layers):
        if is_bare(layer):
            activation = getattr(model, "activation", torch.relu) if index + 1 < len(model.layers) else None
            model.layers[index] = BareLayer(layer, activation, graphs)


class BareLayer(nn.Module):
    """A library's layer, and the activation after it. The first call, which shows its input's width, checks it."""

    def __init__(self, layer: nn.Module, activation: Callable[[Tensor], Tensor] | None, graphs: Graphs) -> None:
        super().__init__()
        self.conv, self._graphs = layer, graphs
        self._activation = partial(activation or torch.as_tensor)  # a module stays the model's own

    def forward(self, block: Block, h: Tensor) -> Tensor:
        if not isinstance(self.conv, StockModel | _DglLayer):
            adapt = _DglLayer if is_from("dgl", self.conv) else _one_hop
            self.conv = adapt(self.conv, h.shape[1], self._graphs).train(self.training)
        return self._activation(self.conv.compute(0, block, h))  # type: ignore[operator]


def _one_hop(layer: nn.Module, in_width: int, graphs: Graphs) -> nn.Module:
    model = StockModel(layer, in_width, graphs)
    if len(model.layers) > 1:
        raise UserError(
            f"{model.name} takes {len(model.layers)} steps along the edges, and an entry of `layers` may take one. "
            f"Give the model a forward(x, edge_index) that calls it. See {MANUAL}."
        )
    return model


class _DglLayer(nn.Module):
    def __init__(self, module: nn.Module, in_width: int, graphs: Graphs) -> None:
        super().__init__()
        self.module, name = module.eval(), type(module).__name__
        self._weights: Callable[[Block], Tensor] | None = None
        if name == "GraphConv":
            self._weights, module._norm = _NORMS[str(module._norm)], "none"  # type: ignore[assignment]
        elif name == "GINConv" and module._aggregator_type == "sum":
            self._weights = _NORMS["none"]
        for part in module.modules():
            if hasattr(part, "set_allow_zero_in_degree"):  # a sampled node may have no edge
                part.set_allow_zero_in_degree(True)  # type: ignore[operator]
        probe, layer = ProbeGraph(graphs.evaluation, in_width), partial(self.compute, 0)
        way_out = "Wrap it in a module whose forward(block, h) calls it, as docs/from-dgl.md shows."
        try:
            with torch.no_grad():
                is_exact = agree(probe.layer_by_layer([layer]), layer(probe.block(), probe.x))
        except Exception as error:
            raise UserError(f"DGL's {name} fails on a block with {in_width} inputs: {error}\n{way_out}") from error
        if not is_exact:
            raise UserError(f"DGL's {name} gives other results on a block than on the whole graph. {way_out}")

    def compute(self, layer: int, block: Block, h: Tensor) -> Tensor:
        if type(self.module).__name__ == "HeteroGraphConv":
            by_type = self.module(block.to_dgl(), block.split(h))
            return block.merge({name: rows.flatten(1) for name, rows in by_type.items()})
        graph = import_dgl().create_block((block.indices.long(), block.destinations), block.num_src, block.num_dst)
        given: dict[str, Any] = {"edge_weight": self._weights(block)} if self._weights else {}
        if "etypes" in parameters_of(type(self.module)):
            given["etypes"] = torch.zeros_like(block.edges) if block.relation is None else block.relation.long()
        return self.module(graph, h, **given).flatten(1)
