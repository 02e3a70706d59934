"""The graph's arrays as tensors on a device, and the Blocks that are cut from them."""

from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.graph.segments import Segments
from distgnn.graph.store import derived
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.pattern import pattern_of
from distgnn.ops.rowwise import shared_tensor, sum_rows, take
from distgnn.sampling.segment_kernels import find_segments

CPU = torch.device("cpu")
Owner = tuple[int, int]  # a rank and the world size: the rank owns the nodes that are equal to it modulo the size
_copies: WeakValueDictionary[tuple[str, torch.device, Owner | None], "Adjacency"] = WeakValueDictionary()
_NODES = 2**16  # whose edges are copied at a time


class Adjacency:
    """A graph's edge arrays as tensors on a device. On the CPU they share the memory of the mapped files.

    With an `owner`, only its nodes' in-edges are copied, and all other nodes seem to have none.
    """

    def __init__(self, graph: StoredGraph, device: torch.device = CPU, owner: Owner | None = None) -> None:
        self.schema, self._device, self._owner, self._whole_indptr = graph.schema, device, owner, graph.indptr
        self.indptr, self._skipped = self._of_nodes(graph.indptr), None
        if owner:  # per node, how many edges before its own were left out
            self._skipped = shared_tensor(graph.indptr).to(device) - self.indptr
        self.indices = self.of_edges(graph.indices)
        self.weight, self.relation, self.edge_features = (
            None if array is None else self.of_edges(array)
            for array in (graph.weight, graph.relation, graph.edge_features)
        )
        self.in_degree, self.out_degree = (shared_tensor(x).to(device) for x in (graph.in_degree, graph.out_degree))
        self.relation_degree = self.of_edges(_segments(graph)["degrees"]) if graph.schema.mixes_relations else None

    def _of_nodes(self, bounds: np.ndarray) -> Tensor:
        """Bounds [N + 1] of the nodes' edges or segments, as bounds among those that are on the device."""
        own = np.append(0, (np.diff(bounds) * self._is_own()).cumsum()) if self._owner else bounds
        return shared_tensor(own).to(self._device)

    def _is_own(self) -> np.ndarray:
        rank, size = self._owner or (0, 1)
        return np.arange(self.schema.num_nodes) % size == rank

    def segments(self, graph: StoredGraph) -> tuple[Tensor, Tensor, Tensor]:
        """The arrays of the `Segments` of the edges that are on the device."""
        offsets, first, relation = map(_segments(graph).__getitem__, Segments.__match_args__)
        if self._owner:
            own = self._is_own().repeat(np.diff(first))
            offsets, relation = np.append(0, np.diff(offsets)[own].cumsum()), relation[own]
        return shared_tensor(offsets).to(self._device), self._of_nodes(first), shared_tensor(relation).to(self._device)

    def of_edges(self, whole: np.ndarray) -> Tensor:
        """An array with a row per edge, for the edges that are on the device."""
        if not self._owner:
            return shared_tensor(whole).to(self._device)
        (rank, size), indptr, values = self._owner, self._whole_indptr, shared_tensor(whole)
        count, done = int(np.diff(indptr)[rank::size].sum()), 0
        result = torch.empty(count, *values.shape[1:], dtype=values.dtype, device=self._device)
        for first in range(0, len(indptr) - 1, _NODES):
            bounds = indptr[first : first + _NODES + 1]
            is_own = np.arange(first, first + len(bounds) - 1) % size == rank
            part = values[bounds[0] : bounds[-1]][torch.from_numpy(is_own.repeat(np.diff(bounds)))]
            result[done : (done := done + len(part))].copy_(part)
        return result

    @staticmethod
    def shared(graph: StoredGraph, device: torch.device, owner: Owner | None = None) -> "Adjacency":
        """The device's one copy of the graph, which lives as long as a loader or an inference pass uses it."""
        if device.type == "cpu":
            return Adjacency(graph)
        key = graph.key, device, owner
        return Adjacency.on(graph, device, owner) or _copies.setdefault(key, Adjacency(graph, device, owner))

    @staticmethod
    def on(graph: StoredGraph, device: torch.device, owner: Owner | None = None) -> "Adjacency | None":
        """A copy on the device that has all of the owner's edges, if there is one."""
        return _copies.get((graph.key, device, None)) or _copies.get((graph.key, device, owner))

    def block(
        self, indptr: Tensor, indices: Tensor, nodes: Tensor, edges: Tensor, correction: Tensor, src_degree: bool = True
    ) -> Block:
        """A Block of the given structure, with the graph's degrees, weights, relations and edge features."""

        def of(values: Tensor | None, index: Tensor) -> Tensor | None:
            return None if values is None else take(values, index)

        destinations = nodes[: indptr.shape[0] - 1]
        block = Block(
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
            relation_degree=of(self.relation_degree, edges),
            edge_features=of(self.edge_features, edges),
        )
        if self._skipped is None:
            return block
        return replace(block, edges=edges + take(self._skipped, destinations).index_select(0, block.destinations))


def _segments(graph: StoredGraph) -> dict[str, np.ndarray]:
    """The arrays of `Segments` by name, and as "degrees" each edge's destination's degree in its relation."""

    def compute() -> dict[str, np.ndarray]:
        weight = graph.in_degree[:0] if graph.weight is None else graph.weight
        found = find_segments(graph.indptr, graph.relation, weight)
        return dict(zip((*Segments.__match_args__, "degrees"), found, strict=True))

    return derived(graph, "segments", {"format": 1}, compute)


def adjacency_bytes(graph: StoredGraph, owner: Owner | None = None) -> int:
    """What sampling on a device keeps there. With a history, it may read that in place of the other edges."""
    per_edge = sum(
        x.nbytes for x in (graph.indices, graph.weight, graph.relation, graph.edge_features) if x is not None
    )
    per_node = graph.indptr.nbytes + 12 * graph.num_nodes
    if graph.schema.mixes_relations:
        per_edge += sum(x.nbytes for name, x in _segments(graph).items() if name != "first")
        per_node += graph.indptr.nbytes
    own = per_edge // owner[1] + per_node + graph.indptr.nbytes if owner else per_edge + per_node
    return max(own, 0 if graph.history is None else graph.history.nbytes)


def pair_keys(first: Tensor, second: Tensor) -> Tensor:
    """One int64 per pair of nodes, the same in both directions."""
    return torch.minimum(first, second).long() << 31 | torch.maximum(first, second)


def neighborhood_of_edges(block: Block) -> tuple[Tensor, int]:
    """Number the (destination, relation) groups of edges. Returns each edge's group, and a bound on those numbers."""
    if block.relation is None or block.relation_degree is None:
        return block.destinations, block.num_dst
    keys = block.destinations << 16 | block.relation
    return (keys.diff(prepend=keys[:1]) != 0).cumsum(0), block.num_edges


def renormalised(block: Block) -> Block:
    """Scale the corrections so that a node's edges of each relation add up to its degree in the full graph."""
    if block.relation_degree is None:
        backend, pattern = backend_for(block.indptr), pattern_of(block)
        present = backend.weighted_sum(pattern.entries, block.scale[:, None, None], None).flatten()
        return replace(block, correction=block.correction * backend.repeat(pattern, block.dst_degree / present))
    return replace(block, correction=block.correction * (block.relation_degree / relation_totals(block)))


def relation_totals(block: Block) -> Tensor:
    """float32 [E]: the sum of `scale` over the block's edges that share an edge's destination and relation."""
    group, count = neighborhood_of_edges(block)
    return sum_rows(block.scale, group, count).index_select(0, group)
