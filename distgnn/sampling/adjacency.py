"""The graph's arrays as tensors on a device, and the Blocks that are cut from them."""

from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import Graph
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.pattern import pattern_of
from distgnn.ops.rowwise import shared_tensor, sum_rows, take

CPU = torch.device("cpu")
_copies: WeakValueDictionary[tuple[str, torch.device], "Adjacency"] = WeakValueDictionary()  # by the graph's key


class Adjacency:
    """A graph's edge arrays as tensors on a device. On the CPU they share the memory of the mapped files."""

    def __init__(self, graph: Graph, device: torch.device = CPU) -> None:
        def optional(array: np.ndarray | None) -> Tensor | None:
            return None if array is None else shared_tensor(array).to(device)

        self.schema = graph.schema
        self.indptr, self.indices, self.in_degree, self.out_degree = (
            shared_tensor(array).to(device)
            for array in (graph.indptr, graph.indices, graph.in_degree, graph.out_degree)
        )
        self.weight = optional(graph.weight)
        self.relation = optional(graph.relation)
        self.relation_degree = optional(graph.relation_degree)
        self.edge_features = optional(graph.edge_features)

    @staticmethod
    def shared(graph: Graph, device: torch.device) -> "Adjacency":
        """The device's one copy of the graph, which lives as long as a loader or an inference pass uses it."""
        if device.type == "cpu":
            return Adjacency(graph)
        return _copies.get((graph.key, device)) or _copies.setdefault((graph.key, device), Adjacency(graph, device))

    @staticmethod
    def is_on(graph: Graph, device: torch.device) -> bool:
        return (graph.key, device) in _copies

    def block(
        self, indptr: Tensor, indices: Tensor, nodes: Tensor, edges: Tensor, correction: Tensor, src_degree: bool = True
    ) -> Block:
        """A Block of the given structure, with the graph's degrees, weights, relations and edge features."""

        def of(values: Tensor | None, index: Tensor) -> Tensor | None:
            return None if values is None else take(values, index)

        destinations = nodes[: len(indptr) - 1]
        return Block(
            indptr,
            indices,
            nodes,
            edges,
            correction,
            src_degree=take(self.out_degree, nodes) if src_degree else correction[:0],
            dst_degree=take(self.in_degree, destinations),
            schema=self.schema,
            weight=of(self.weight, edges),
            relation=of(self.relation, edges),
            relation_degree=of(self.relation_degree, destinations),
            edge_features=of(self.edge_features, edges),
        )


def adjacency_bytes(graph: Graph) -> int:
    arrays = (graph.indptr, graph.indices, graph.weight, graph.relation, graph.relation_degree, graph.edge_features)
    return sum(array.nbytes for array in arrays if array is not None) + 12 * graph.num_nodes


def pair_keys(first: Tensor, second: Tensor) -> Tensor:
    """One int64 per pair of nodes, the same in both directions."""
    return torch.minimum(first, second).long() << 31 | torch.maximum(first, second)


def neighborhood_of_edges(block: Block) -> tuple[Tensor, int]:
    """Number the (destination, relation) groups of edges. Returns each edge's group, and the number of groups."""
    if block.relation is None:
        return block.destinations, block.num_dst
    relations = len(block.schema.relations)
    return block.destinations * relations + block.relation, block.num_dst * relations


def renormalised(block: Block) -> Block:
    """Scale the corrections so that a node's edges of each relation add up to its degree in the full graph."""
    if block.relation_degree is None:
        backend, pattern = backend_for(block.indptr), pattern_of(block)
        present = backend.weighted_sum(pattern.entries, block.scale[:, None, None], None).flatten()
        return replace(block, correction=block.correction * backend.repeat(pattern, block.dst_degree / present))
    group, count = neighborhood_of_edges(block)
    factors = block.relation_degree.flatten() / sum_rows(block.scale, group, count)
    return replace(block, correction=block.correction * factors.index_select(0, group))
