"""What sampling needs of a `Data` or `HeteroData`. A `Data` has one node type and one edge type, with empty names."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from distgnn.loader.features import room_on
from distgnn.pyg.edges import InEdges, column, edge_index_of, in_edges
from distgnn.sampling.adjacency import CPU
from distgnn.system.errors import UserError

EdgeType = tuple[str, str, str]
NODE, EDGE = "", ("", "", "")


@dataclass(frozen=True)
class TypedGraph:
    num_nodes: dict[str, int]
    edges: dict[EdgeType, InEdges]
    node_time: dict[str, Tensor]  # on the host, for the types that have it
    device: torch.device


def typed_graph(data: Any, time_attr: str | None, weight_attr: str | None, replace: bool, on_host: bool) -> TypedGraph:
    """Unless `on_host`, the edges go to the GPU that holds any of the data's tensors, if they fit there."""
    if not isinstance(data, Data | HeteroData):
        given = "A (FeatureStore, GraphStore) pair" if isinstance(data, tuple | list) else f"A {type(data).__name__}"
        raise UserError(f"{given} is not supported as data. Give a Data or a HeteroData.")
    typed = isinstance(data, HeteroData)
    node_stores = dict(data.node_items()) if typed else {NODE: data.stores[0]}
    edge_stores = dict(data.edge_items()) if typed else {EDGE: data.stores[0]}
    num_nodes = {kind: store.num_nodes for kind, store in node_stores.items()}
    for kind in (*num_nodes, *(kind for src, _, dst in edge_stores for kind in (src, dst))):
        if num_nodes.get(kind) is None:
            raise UserError(f"The number of nodes of {_name(kind)} is unknown. Set {_name(kind)}.num_nodes.")

    node_time, edge_time = _times(node_stores, edge_stores, time_attr)
    weights = _weights(edge_stores, weight_attr)
    edges = {}
    for kind, store in edge_stores.items():
        src, _, dst = kind
        edge_index = edge_index_of(store, (num_nodes[src], num_nodes[dst]), _name(kind))
        time = node_time[src][edge_index[0]] if src in node_time else edge_time.get(kind)
        edges[kind] = in_edges(edge_index, num_nodes[dst], time, weights.get(kind), summed=replace)

    size = sum(each.nbytes for each in edges.values()) + 4 * sum(num_nodes.values())
    tensors = (x for store in data.stores for x in store.values() if isinstance(x, Tensor))
    device = next((x.device for x in tensors if x.device != CPU), CPU)
    device = CPU if on_host or size >= room_on(device) else device
    return TypedGraph(num_nodes, {kind: each.to(device) for kind, each in edges.items()}, node_time, device)


def _name(kind: str | EdgeType) -> str:
    return "data" if kind in (NODE, EDGE) else f"data[{kind!r}]"


def _times(
    node_stores: dict[str, Any], edge_stores: dict[EdgeType, Any], key: str | None
) -> tuple[dict[str, Tensor], dict[EdgeType, Tensor]]:
    if key is None:
        return {}, {}
    nodes = {kind: store for kind, store in node_stores.items() if key in store}
    edges = {kind: store for kind, store in edge_stores.items() if key in store}
    if NODE in nodes:  # a Data keeps both kinds of attribute in one store
        nodes, edges = (nodes, {}) if nodes[NODE].is_node_attr(key) else ({}, edges)
    if bool(nodes) == bool(edges):
        found = "both nodes and edges have" if nodes else "no nodes or edges have"
        raise UserError(f'time_attr is "{key}", which {found}. Name an attribute of the nodes, or one of the edges.')
    return (
        {kind: column(store[key], store.num_nodes, f"{_name(kind)}.{key}") for kind, store in nodes.items()},
        {kind: _of_edges(kind, store, key) for kind, store in edges.items()},
    )


def _weights(stores: dict[EdgeType, Any], key: str | None) -> dict[EdgeType, Tensor]:
    if key is None:
        return {}
    weights = {kind: _of_edges(kind, store, key) for kind, store in stores.items() if key in store}
    if not weights:
        raise UserError(f'weight_attr is "{key}", which no edges have. Name an attribute with a weight per edge.')
    for kind, weight in weights.items():
        if not ((weight >= 0) & weight.isfinite()).all():
            raise UserError(f"{_name(kind)}.{key} has a negative or infinite weight. Give weights from 0 up.")
    return weights


def _of_edges(kind: EdgeType, store: Any, key: str) -> Tensor:
    count = store.edge_index.shape[-1] if "edge_index" in store else 0
    return column(store[key], count, f"{_name(kind)}.{key}")
