"""Exact outputs for all nodes: one layer at a time, over whole neighborhoods. Each rank computes the rows it owns."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from distgnn.distributed.world import World
from distgnn.embedding.rows import ShardedRows, own_rows
from distgnn.graph.graph import Graph
from distgnn.inference.scratch import Scratch
from distgnn.models.features import Features
from distgnn.models.inputs import InputStore
from distgnn.models.network import Network
from distgnn.ops.gathered import dense
from distgnn.sampling.neighbor import Neighborhoods
from distgnn.tasks.task import Outputs

_EDGES_PER_NODE = 8  # what a node counts as in a chunk, for the rows that a layer makes of it
_LARGEST_CHUNK = 2**20  # edges


class LayerwisePass:
    def __init__(
        self, network: Network, graph: Graph, store: InputStore, world: World, scratch: Scratch, lengths: Tensor | None
    ) -> None:
        """With `lengths`, one per node, the network gives an embedding only its direction."""
        self._network, self._store, self._world, self._scratch = network, store, world, scratch
        self._lengths = None if lengths is None else lengths[world.rank :: world.size, None].clone()
        self._neighborhoods = Neighborhoods(graph)
        self._count = len(own_rows(graph.num_nodes, world))
        widest = max(network.width, network.inputs.layout.width)
        self._chunks = _chunks(graph, world, min(scratch.budget // (32 * widest), _LARGEST_CHUNK))

    @torch.no_grad()
    def embeddings(self, table: ShardedRows) -> ShardedRows:
        """Collective. `table` holds the learned embeddings."""
        network, was_training = self._network, self._network.training
        network.eval()
        layers: list[Features] = [self._inputs(table)]
        for index in range(network.depth):
            h = self._layer(index, layers[-1])
            layers = [*layers, h] if network.reads_all else [h]
        if network.reads_all:
            h = self._each_node(lambda nodes: network.readout([self._own(layer, nodes) for layer in layers]))
        network.train(was_training)
        if self._lengths is not None:
            for start, stop in self._chunks:
                rows = h.shard[start:stop]
                normalize(rows, out=rows).mul_(self._lengths[start:stop].to(rows.device))
        return h

    def outputs(self, embeddings: ShardedRows) -> Outputs:
        """The embeddings under the task's head."""
        return Outputs(torch.no_grad()(lambda nodes: self._network.head(embeddings.fetch(nodes))), self._world)

    def _inputs(self, table: ShardedRows) -> Features:
        layout = self._network.inputs.layout
        if layout.raw:
            return self._store.features[0]
        if not layout.featured:
            return table

        def compute(nodes: Tensor) -> Tensor:
            input_batch = self._store.gather(nodes.to(self._world.device))
            return dense(self._network.inputs(input_batch, table.fetch(input_batch.rows)))

        return self._each_node(compute)

    def _layer(self, index: int, h: Features) -> ShardedRows:
        def compute(nodes: Tensor) -> Tensor:
            block = self._neighborhoods.whole(nodes)
            return self._network.layer(index, block.apply(lambda x: x.to(self._world.device)), h.view(block.nodes))

        return self._each_node(compute)

    def _own(self, layer: Features, nodes: Tensor) -> Tensor:
        if isinstance(layer, ShardedRows) and layer.world is self._world:
            return layer.shard[nodes // self._world.size].to(self._world.device)
        return dense(layer.view(nodes))

    def _each_node(self, compute: Callable[[Tensor], Tensor]) -> ShardedRows:
        shard = None
        for start, stop in self._chunks:
            rows = compute(torch.arange(start, stop) * self._world.size + self._world.rank)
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
