"""The embeddings of a run's network, by the layer-wise pass."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from distgnn.distributed.world import World
from distgnn.embedding.rows import ShardedRows
from distgnn.graph.block import Block
from distgnn.graph.graph import Graph
from distgnn.inference.infer import evaluating
from distgnn.inference.layerwise import LayerwisePass
from distgnn.inference.scratch import Scratch
from distgnn.loader.features import Features, SampleOn
from distgnn.loader.inputs import InputStore
from distgnn.models.network import Network
from distgnn.ops.gathered import Gathered, dense


class NetworkPass:
    def __init__(
        self,
        network: Network,
        graph: Graph,
        store: InputStore,
        world: World,
        scratch: Scratch,
        lengths: Tensor | None,
        sample_on: SampleOn,
    ) -> None:
        """With `lengths`, one per node, the network gives an embedding only its direction."""
        self._network, self._store, self._world = network, store, world
        self._lengths = None if lengths is None else lengths[world.rank :: world.size, None].clone()
        self._pass = LayerwisePass(graph, world, scratch, max(network.width, network.inputs.layout.width), sample_on)

    @torch.no_grad()
    def embeddings(self, table: ShardedRows, change: Callable[[Block], Block] = lambda block: block) -> ShardedRows:
        """Collective. `table` holds the learned input embeddings. Each block goes through `change` first."""
        network = self._network

        def layer(index: int, block: Block, h: Tensor | Gathered) -> Tensor:
            return network.layer(index, change(block), h)

        layers = [partial(layer, index) for index in range(network.depth)]
        with evaluating(network):
            h = self._pass.run(self._inputs(table), layers, network.readout if network.reads_all else None)
        if self._lengths is not None:
            for start, stop in self._pass.chunks:
                rows = h.shard[start:stop]
                normalize(rows, out=rows).mul_(self._lengths[start:stop].to(rows.device))
        return h

    def _inputs(self, table: ShardedRows) -> Features:
        layout = self._network.inputs.layout
        if layout.raw:
            return self._store.features[0]
        if not layout.featured:
            return table

        def compute(nodes: Tensor) -> Tensor:
            input_batch = self._store.gather(nodes.to(self._world.device))
            return dense(self._network.inputs(input_batch, table.fetch(input_batch.rows)))

        return self._pass.each_node(compute)
