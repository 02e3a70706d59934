"""Exact outputs for all nodes: one layer at a time, over whole neighborhoods. Each rank computes the rows it owns."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from distgnn.distributed.world import World
from distgnn.embedding.rows import ShardedRows, own_rows, rows_on
from distgnn.graph.block import Block
from distgnn.graph.graph import Graph
from distgnn.inference.scratch import Scratch
from distgnn.loader.features import Features, SampleOn, graph_device
from distgnn.ops.gathered import Gathered, dense
from distgnn.sampling.neighbor import Neighborhoods

Layer = Callable[[Block, Tensor | Gathered], Tensor]
Readout = Callable[[list[Tensor]], Tensor]
_EDGES_PER_NODE = 8  # what a node counts as in a chunk, for the rows that a layer makes of it
_LARGEST_CHUNK = 2**20  # edges


class LayerwisePass:
    """Every method is collective. `widest` is the most values per node that a layer reads or writes."""

    def __init__(self, graph: Graph, world: World, scratch: Scratch, widest: int, sample_on: SampleOn = "auto") -> None:
        self._world, self._scratch, self._graph_device = world, scratch, graph_device(graph, world.device, sample_on)
        self._neighborhoods = Neighborhoods(graph, self._graph_device)
        self._count = len(own_rows(graph.num_nodes, world))
        self.chunks = _chunks(graph, world, min(scratch.budget // (32 * widest), _LARGEST_CHUNK))

    @torch.no_grad()
    def run(self, inputs: Features, layers: Sequence[Layer], readout: Readout | None) -> ShardedRows:
        """The last layer's output or, given one, the readout of the inputs and every layer's output."""
        kept = [inputs]
        del inputs  # so that its memory is free after the first layer
        for layer in layers:
            h = self._layer(layer, kept[-1])
            kept = [*kept, h] if readout else [h]
        return self.each_node(lambda nodes: readout([self._own(x, nodes) for x in kept])) if readout else h

    def _layer(self, layer: Layer, h: Features) -> ShardedRows:
        def compute(nodes: Tensor) -> Tensor:
            block = self._neighborhoods.whole(nodes)
            return layer(block.apply(lambda x: x.to(self._world.device)), h.view(block.nodes))

        return self.each_node(compute)

    def _own(self, layer: Features, nodes: Tensor) -> Tensor:
        if isinstance(layer, ShardedRows) and layer.world.size == self._world.size:
            return rows_on(self._world.device, layer.shard, nodes // self._world.size)
        return dense(layer.view(nodes))

    def each_node(self, compute: Callable[[Tensor], Tensor]) -> ShardedRows:
        """The matrix whose rows are `compute(nodes)`. The nodes are where the graph is."""
        shard = None
        for start, stop in self.chunks:
            rows = compute(torch.arange(start, stop, device=self._graph_device) * self._world.size + self._world.rank)
            shard = self._scratch.matrix(self._count, rows.shape[1]) if shard is None else shard
            shard[start:stop] = rows
        assert shard is not None
        return ShardedRows(shard, self._world)


def _chunks(graph: Graph, world: World, edges: int) -> list[tuple[int, int]]:
    """Ranges of this rank's rows with about so many edges each, and as many ranges as the other ranks have."""
    starts, stops = graph.indptr[:-1][world.rank :: world.size], graph.indptr[1:][world.rank :: world.size]
    cost = stops - starts
    cost += _EDGES_PER_NODE
    cost = np.cumsum(cost, out=cost)
    cuts = np.searchsorted(cost, np.arange(0, cost[-1] if len(cost) else 0, max(edges, 1)), "right")
    chunks = list(pairwise(np.unique([0, *cuts, len(cost)]).tolist()))
    return chunks + [(0, 0)] * (max(world.gather(len(chunks))) - len(chunks))
