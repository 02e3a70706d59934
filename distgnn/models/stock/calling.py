"""Recognising a PyG-style module, and turning a Block into the arguments of its `forward`."""

import inspect
import sys
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor, fx, nn

from distgnn.graph.block import Block
from distgnn.graph.schema import Schema
from distgnn.system.errors import UserError

Kind = str | None  # a node type, or None for all nodes of a model that knows no types
EdgeType = tuple[str, str, str]
_EDGE_WIDTHS, _ANY_WIDTH = ("edge_dim", "in_edge_channels", "dim"), -1
_EDGES = ("edges", "adj", "adj_t")  # other names for edge_index
_WHOLE_GRAPH = (("data",), ("batch",))  # the parameters of a `forward` that takes a PyG `Data`


@lru_cache(maxsize=256)
def _parameters(forward: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(forward).parameters.items())[1:])


def parameters_of(cls: Any) -> tuple[str, ...]:
    """The names that the class's `forward` takes."""
    return tuple(_parameters(cls.forward))


def takes_pair(cls: Any) -> bool:
    """Whether a PyG layer's annotations say that it accepts (sources, destinations)."""
    return "tuple[" in str(next(iter(_parameters(cls.forward).values())).annotation).lower()


def takes_edges(cls: type) -> bool:
    names = parameters_of(cls)
    return "block" not in names and any(name.startswith("edge_index") or name in _EDGES for name in names[1:])


def has_stock_forward(cls: type) -> bool:
    return takes_edges(cls) or parameters_of(cls) in _WHOLE_GRAPH


def is_from(library: str, module: nn.Module) -> bool:
    return type(module).__module__.startswith(f"{library}.")


def is_conv(module: nn.Module) -> bool:
    """Whether it is one of PyG's message passing layers. This does not import PyG."""
    pyg = sys.modules.get("torch_geometric.nn")
    return pyg is not None and isinstance(module, pyg.MessagePassing)


def is_typed(module: nn.Module) -> bool:
    """Whether it takes dictionaries by type. `to_hetero` makes a GraphModule, and keeps its parameters' names."""
    parts = list(module.modules())
    by_name = any(name.endswith("_dict") for part in parts for name in parameters_of(type(part)))
    return by_name or any(isinstance(part, fx.GraphModule) for part in parts)


def metadata_of(schema: Schema) -> tuple[list[str], list[EdgeType]]:
    """The node types and edge types, as `HeteroData.metadata()` gives them."""
    return [kind.name for kind in schema.node_types], [(each.src, each.name, each.dst) for each in schema.relations]


def require_known_relations(module: nn.Module, schema: Schema) -> None:
    """PyG's HeteroConv skips an edge type that it is not given, so a misspelt one would go unnoticed."""
    known = metadata_of(schema)[1]
    for part in (part for part in module.modules() if type(part).__name__ == "HeteroConv"):
        if unknown := [key for key in dict(part.convs.items()) if key not in known]:  # type: ignore[operator, union-attr]
            raise UserError(
                f"{type(module).__name__} has a layer for the edge type {unknown[0]}, but the graph's are "
                f"{', '.join(map(str, known))}. Give its constructor the argument `metadata`, which lists them."
            )


def edge_arguments(module: nn.Module, block: Block) -> dict[str, Tensor]:
    """What the block has, and the module's `forward` takes, of weights, edge features and relations."""
    features, width = block.edge_features, _ANY_WIDTH
    if is_conv(module) or is_from("torch_geometric", module):
        # Many layers accept edge_attr whether or not they were built for it. These attributes say for how many columns.
        convs = filter(is_conv, module.modules())
        width = next((getattr(conv, name) for conv in convs for name in _EDGE_WIDTHS if hasattr(conv, name)), width)
    if not width:
        features = None
    elif features is None and width == 1 and block.weight is not None:
        features = block.weight[:, None]
    types = block.indices.new_zeros(block.num_edges) if block.relation is None else block.relation
    offered = {"edge_weight": block.weight, "edge_attr": features, "edge_type": types.long()}
    names = parameters_of(type(module))
    taken = offered if names in _WHOLE_GRAPH else {name.removesuffix("_dict") for name in names}
    return {name: value for name, value in offered.items() if value is not None and name in taken}


class Edges:
    """One relation's edges as a `forward` gets them, or all edges if `relation` is None."""

    def __init__(self, block: Block, index: Tensor, relation: int | None, src: Kind, dst: Kind) -> None:
        self.block, self.index, self.relation, self.src, self.dst = block, index, relation, src, dst

    def corrections(self, index: Tensor) -> Tensor:
        """The sampler's importance weights for `index`, from which the model may have dropped edges or added some."""
        if index is self.index:
            return self.block.correction
        if not self.block.num_edges:
            return self.block.correction.new_ones(index.shape[1])
        (known, order), keys = (self.index[1] << 31 | self.index[0]).sort(), index[1] << 31 | index[0]
        places = torch.searchsorted(known, keys).clamp_(max=len(known) - 1)
        return self.block.correction[order[places]].where(known[places] == keys, 1)


class Subgraph:
    """A block as PyG sees it: one graph over all of its sources, or a graph per node type and relation."""

    def __init__(self, block: Block, typed: bool) -> None:
        self.block, self.typed = block, typed
        self.kinds: list[Kind] = [kind.name for kind in block.schema.node_types] if typed else [None]
        self.nodes = self.split(block.nodes)
        self.num_dst = {kind: len(x) for kind, x in self.split(block.nodes[: block.num_dst]).items()}

    def split(self, h: Tensor) -> dict[Any, Tensor]:
        """Rows by node type. Within each, the destinations are still the first."""
        return self.block.split(h) if self.typed else {None: h}

    def merge(self, rows: dict[Any, Tensor]) -> Tensor:
        """Destination rows by type, as one matrix. Zeros fill up narrower types and missing ones."""
        if not self.typed:
            return rows[None]
        width = max(x.shape[1] for x in rows.values())
        return self.block.merge({kind: nn.functional.pad(x, (0, width - x.shape[1])) for kind, x in rows.items()})

    @cached_property
    def ids(self) -> dict[Kind, Tensor]:
        """What a node's random numbers are drawn from."""
        return self.nodes if self.block.copies is None else self.split(self.block.copies)

    @cached_property
    def edges(self) -> list[Edges]:
        block = self.block
        if not self.typed:
            return [Edges(block, block.edge_index, None, None, None)]
        within_type = torch.empty_like(block.nodes)
        for positions in self.split(torch.arange(block.num_src, device=block.nodes.device)).values():
            within_type[positions] = torch.arange(len(positions), device=positions.device)
        parts = [(block.of_relation(index), index, each) for index, each in enumerate(block.schema.relations)]
        return [Edges(part, within_type[part.edge_index], index, each.src, each.dst) for part, index, each in parts]

    def find(self, edge_index: object) -> Edges | None:
        """The relation that a layer was given, if that can be told."""
        edges = self.edges
        return edges[0] if len(edges) == 1 else next((each for each in edges if each.index is edge_index), None)

    def call(self, module: nn.Module, x: dict[Any, Tensor]) -> Any:
        """The module's forward pass on this graph, with `x` by node type."""
        names = parameters_of(type(module))
        given = [{"edge_index": each.index} | edge_arguments(module, each.block) for each in self.edges]
        by_type = dict(zip(metadata_of(self.block.schema)[1], given, strict=True)) if self.typed else {}
        if names in _WHOLE_GRAPH:
            from torch_geometric.data import Data, HeteroData

            nodes = {kind: {"x": rows} for kind, rows in x.items()}
            return module(HeteroData(nodes | by_type) if self.typed else Data(x=x[None], **given[0]))
        values: dict[str, Any] = given[0]
        if self.typed:
            values = {name: {key: each[name] for key, each in by_type.items()} for name in values}
        edge_index = values.pop("edge_index")
        named = {f"{name}_dict" if f"{name}_dict" in names else name: value for name, value in values.items()}
        return module(dict(x) if self.typed else x[None], edge_index, **named)
