"""The embeddings of a run's network: by the layer-wise pass or, if the sampler asks for it, by sampled inference."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from distgnn.distributed.columns import Grid, ShardedColumns
from distgnn.distributed.routing import ShardedRows
from distgnn.distributed.world import World
from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.inference.coverage import SomeRows
from distgnn.inference.infer import evaluating
from distgnn.inference.layer_files import LayerFiles
from distgnn.inference.layerwise import LayerwisePass
from distgnn.inference.sampled import SampledEmbeddings, SampledPass
from distgnn.inference.scratch import Scratch
from distgnn.loader.features import Features, SampleOn
from distgnn.models.inputs import InputStore
from distgnn.models.network import Network
from distgnn.ops.gathered import Gathered, dense
from distgnn.sampling.batch import Sampler
from distgnn.sampling.per_example import seed_subgraphs
from distgnn.tasks.task import Outputs


class NetworkPass:
    def __init__(
        self,
        network: Network,
        graph: StoredGraph,
        store: InputStore,
        grid: Grid,
        scratch: Scratch,
        lengths: Tensor | None,
        sample_on: SampleOn,
        wanted: np.ndarray | None = None,
        files: LayerFiles | None = None,
    ) -> None:
        """Collective. With `lengths`, each node's embedding is rescaled to its length.

        With the sorted nodes `wanted`, only those nodes' embeddings may be fetched.
        """
        self._network, self._store, self._grid = network, store, grid
        self._lengths = None if lengths is None else lengths.to(grid.world.device)
        layout = network.inputs.layout
        self._projects = bool(layout.featured) and not layout.raw
        features = max((kind.feature_width for kind in layout.featured), default=0)
        widest, only_sums = max(network.width, layout.width), network.model.only_sums
        self._pass = LayerwisePass(
            graph, grid.down, scratch, -(-widest // grid.slices), sample_on, features, files, only_sums
        )
        self._coverages = self._pass.coverages(wanted, network.depth + self._projects)

    @torch.no_grad()
    def embeddings(
        self, table: ShardedRows, change: Callable[[Block], Block] = lambda block: block
    ) -> ShardedRows | SomeRows | ShardedColumns:
        """Collective. `table` holds the learned input embeddings, or this rank's columns of them.

        Each block goes through `change` first.
        """
        network = self._network

        def layer(index: int, block: Block, h: Tensor | Gathered) -> Tensor:
            return network.layer(index, change(block), h)

        layers = [partial(layer, index) for index in range(network.depth)]
        coverages, readout = self._coverages[-network.depth :], network.model.read_out if network.reads_all else None
        with evaluating(network):
            run = partial(self._pass.run_on, coverages, partial(self._inputs, table), layers, readout)
            if self._grid.slices == 1:
                return run(self._scaled)
            return ShardedColumns(run(), network.width, self._grid, self._scaled)  # a length needs all columns

    def _scaled(self, nodes: Tensor, rows: Tensor) -> Tensor:
        if self._lengths is None:
            return rows
        return normalize(rows).mul_(self._lengths.index_select(0, nodes.to(rows.device))[:, None])

    def _inputs(self, table: ShardedRows) -> Features:
        if not self._projects:
            return self._store.features.matrices[0] if self._network.inputs.layout.raw else table

        def compute(nodes: Tensor) -> Tensor:
            input_batch = self._store.gather(nodes.to(self._grid.world.device))
            return dense(self._network.inputs(input_batch, table.fetch(input_batch.rows)))

        return self._pass.each_node("inputs", compute, self._coverages[0])


@dataclass(frozen=True)
class Exported:
    """A task's `Export` of some embeddings."""

    fetch: Callable[[Tensor], Tensor]
    note: dict[str, Any]
    width: int
    world: World


Pass = NetworkPass | SampledPass
# All have `width`, `world` and `fetch(nodes)`.
Embeddings = ShardedRows | SomeRows | ShardedColumns | SampledEmbeddings | Exported


def pass_for(
    sampler: Sampler,
    network: Network,
    graph: StoredGraph,
    store: InputStore,
    grid: Grid,
    scratch: Scratch,
    lengths: Tensor | None,
    sample_on: SampleOn = "auto",
    wanted: Callable[[], np.ndarray | None] = lambda: None,
    files: LayerFiles | None = None,
    workers: int = 0,
) -> Pass:
    """`wanted()` gives the only nodes that will be fetched. The sampled pass needs neither that nor `files`."""
    if subgraphs := seed_subgraphs(sampler, graph, network.depth):
        return SampledPass(network, subgraphs, store, grid.world, scratch, lengths, workers)
    return NetworkPass(network, graph, store, grid, scratch, lengths, sample_on, wanted(), files)


def outputs_of(embeddings: Embeddings, head: nn.Module) -> Outputs:
    return Outputs(embeddings.fetch, embeddings.world, head, sampled=isinstance(embeddings, SampledEmbeddings))
