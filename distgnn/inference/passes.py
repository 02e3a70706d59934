"""Choosing between layer-wise and sampled inference, by the sampler."""

from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from distgnn.distributed.columns import Grid, ShardedColumns
from distgnn.distributed.routing import ShardedRows
from distgnn.graph.graph import StoredGraph
from distgnn.inference.coverage import SomeRows
from distgnn.inference.layer_files import LayerFiles
from distgnn.inference.network import NetworkPass
from distgnn.inference.sampled import SampledEmbeddings, SampledPass
from distgnn.inference.scratch import Scratch
from distgnn.loader.features import SampleOn
from distgnn.models.input_store import InputStore
from distgnn.models.network import Network
from distgnn.sampling.batch import Sampler
from distgnn.sampling.per_example import seed_subgraphs
from distgnn.tasks.task import Outputs

Pass = NetworkPass | SampledPass
Embeddings = ShardedRows | SomeRows | ShardedColumns | SampledEmbeddings  # all have `width`, `world` and `fetch(nodes)`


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
) -> Pass:
    """`wanted()` gives the only nodes that will be fetched. The sampled pass needs neither that nor `files`."""
    if subgraphs := seed_subgraphs(sampler, graph, network.depth):
        return SampledPass(network, subgraphs, store, grid.world, scratch, lengths)
    return NetworkPass(network, graph, store, grid, scratch, lengths, sample_on, wanted(), files)


def outputs_of(embeddings: Embeddings, head: nn.Module) -> Outputs:
    return Outputs(embeddings.fetch, embeddings.world, head, sampled=isinstance(embeddings, SampledEmbeddings))
