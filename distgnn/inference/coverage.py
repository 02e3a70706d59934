"""Which nodes a layer is computed for, and in which chunks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from distgnn.distributed.routing import ShardedRows, own_rows
from distgnn.distributed.world import World
from distgnn.graph.graph import StoredGraph
from distgnn.ops.gathered import Gathered

EDGES_PER_NODE = 8  # computing a node's own row costs about as much as this many edges
_BLOCK = 2**22  # nodes whose degrees are read at a time


@dataclass(frozen=True)
class SomeRows:
    """A matrix with rows for some nodes only. Asking for another node is an error."""

    rows: ShardedRows
    places: Tensor  # int32 [N]: each node's row, or -1

    @property
    def width(self) -> int:
        return self.rows.width

    @property
    def world(self) -> World:
        return self.rows.world

    def fetch(self, nodes: Tensor) -> Tensor:
        return self.rows.fetch(self._places(nodes))

    def view(self, nodes: Tensor) -> Tensor | Gathered:
        return self.rows.view(self._places(nodes))

    def _places(self, nodes: Tensor) -> Tensor:
        return self.places.index_select(0, nodes.to(self.places.device)).long()


class Coverage:
    """The nodes that a layer computes: all, or the sorted `nodes`. Node v belongs to rank v mod the world size.

    `chunks` are ranges of this rank's nodes that cost about `edges` each, where a node costs its in-degree plus
    `per_node`. All ranks have equally many chunks, so making a Coverage is collective.
    """

    def __init__(
        self,
        graph: StoredGraph,
        world: World,
        device: torch.device,
        edges: int,
        per_node: int,
        nodes: np.ndarray | None,
    ) -> None:
        self._world, self._device, self._places = world, device, None
        self._own = own_rows(graph.num_nodes, world) if nodes is None else nodes[nodes % world.size == world.rank]
        self.is_whole, self.num_own = nodes is None, len(self._own)
        cuts = [0]
        for first in range(0, self.num_own, _BLOCK):
            cost = np.cumsum(_degrees(graph, self._own[first : first + _BLOCK]) + per_node)
            cuts += [*(first + np.searchsorted(cost, np.arange(edges, cost[-1], edges), "right")), first + len(cost)]
        self.chunks: list[tuple[int, int]] = list(pairwise(np.unique(cuts).tolist()))
        self.chunks += [(0, 0)] * (max(1, *world.gather(len(self.chunks))) - len(self.chunks))
        if nodes is not None:
            places = np.full(graph.num_nodes, -1, np.int32)
            for rank in range(world.size):
                own = nodes[nodes % world.size == rank]
                places[own] = np.arange(len(own), dtype=np.int32) * world.size + rank
            self._places = torch.from_numpy(places).to(device)

    def nodes(self, start: int, stop: int) -> Tensor:
        """int64: a chunk's nodes, on the device."""
        if isinstance(self._own, range):
            return torch.arange(start, stop, device=self._device) * self._world.size + self._world.rank
        return torch.from_numpy(self._own[start:stop].astype(np.int64)).to(self._device)

    def matrix(self, shard: Tensor) -> ShardedRows | SomeRows:
        """The matrix of all covered nodes, given this rank's rows of it."""
        rows = ShardedRows(shard, self._world)
        return rows if self._places is None else SomeRows(rows, self._places)


def share_of_work(graph: StoredGraph, nodes: np.ndarray) -> float:
    """The cost of computing a layer for these nodes, as a fraction of that for all nodes."""
    edges = sum(int(_degrees(graph, nodes[first : first + _BLOCK]).sum()) for first in range(0, len(nodes), _BLOCK))
    return (edges + EDGES_PER_NODE * len(nodes)) / (graph.num_edges + EDGES_PER_NODE * graph.num_nodes)


def _degrees(graph: StoredGraph, nodes: range | np.ndarray) -> np.ndarray:
    index = slice(nodes.start, nodes.stop, nodes.step) if isinstance(nodes, range) else nodes
    return graph.indptr[1:][index] - graph.indptr[:-1][index]
