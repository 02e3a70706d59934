"""The choice between the layer-wise and the sampled pass, which is the sampler's."""

from torch import Tensor, nn

from distgnn.distributed.world import World
from distgnn.embedding.rows import ShardedRows
from distgnn.graph.graph import Graph
from distgnn.inference.network import NetworkPass
from distgnn.inference.sampled import SampledEmbeddings, SampledPass
from distgnn.inference.scratch import Scratch
from distgnn.loader.features import SampleOn
from distgnn.loader.inputs import InputStore
from distgnn.models.network import Network
from distgnn.sampling.batch import Sampler
from distgnn.sampling.per_example import seed_subgraphs
from distgnn.tasks.task import Outputs

Pass = NetworkPass | SampledPass
Embeddings = ShardedRows | SampledEmbeddings  # both have `width`, `world` and `fetch(nodes)`


def pass_for(
    sampler: Sampler,
    network: Network,
    graph: Graph,
    store: InputStore,
    world: World,
    scratch: Scratch,
    lengths: Tensor | None,
    sample_on: SampleOn = "auto",
) -> Pass:
    if subgraphs := seed_subgraphs(sampler, graph, network.depth):
        return SampledPass(network, subgraphs, store, world, scratch, lengths)
    return NetworkPass(network, graph, store, world, scratch, lengths, sample_on)


def outputs_of(embeddings: Embeddings, head: nn.Module) -> Outputs:
    return Outputs(embeddings.fetch, embeddings.world, head, sampled=isinstance(embeddings, SampledEmbeddings))
