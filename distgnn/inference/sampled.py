"""Sampled inference: each node's embedding is computed on demand, from its own subgraph with a fixed seed."""

from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import normalize

from distgnn.distributed.routing import ShardedRows
from distgnn.distributed.world import World
from distgnn.graph.block import Block
from distgnn.inference.infer import evaluating
from distgnn.inference.scratch import Scratch
from distgnn.loader.prefetch import ahead
from distgnn.models.inputs import InputStore
from distgnn.models.network import Network
from distgnn.ops.keyed import key_of
from distgnn.sampling.batch import SampledBatch
from distgnn.sampling.per_example import Seeds, SeedSubgraphs

SAMPLE_KEY = key_of("sampled pass")
_LARGEST_CHUNK = 2**16  # nodes of all subgraphs together; a larger chunk would not fit in the processor's cache


class SampledPass:
    def __init__(
        self,
        network: Network,
        subgraphs: SeedSubgraphs,
        store: InputStore,
        world: World,
        scratch: Scratch,
        lengths: Tensor | None,
        workers: int = 0,
    ) -> None:
        """With `lengths`, one per node, each embedding is rescaled to its node's length.

        `workers` threads sample ahead; only one for a user's sampler, which need not be safe in several.
        """
        self._workers = workers if type(subgraphs).__module__.startswith("distgnn.") else min(workers, 1)
        self.network, self.world, self.scratch = network, world, scratch
        self._subgraphs, self._store, self._lengths = subgraphs, store, lengths
        widest = max(network.width, network.inputs.layout.model_width)
        self._chunk = max(1, min(scratch.budget // (64 * widest), _LARGEST_CHUNK) // subgraphs.size)

    def embeddings(self, table: ShardedRows) -> "SampledEmbeddings":
        """`table` holds the learned input embeddings. They and the network must not change while this is in use."""
        return SampledEmbeddings(self, table)

    def compute(self, seeds: Seeds, table: ShardedRows) -> Tensor:
        """Collective: float32 [seeds, width], on the rank's device. Seeds without `draws` get the mean of several."""
        count, device = len(seeds.nodes), self.world.device
        result = torch.zeros(count, self.network.width, device=device)
        repeats = self._subgraphs.eval_draws if seeds.draws is None else 1
        chunks = [slice(start, start + self._chunk) for start in range(0, max(self.world.gather(count)), self._chunk)]

        def sample(turn: tuple[slice, int]) -> tuple[slice, list[Block], Tensor]:
            part = seeds.part(rows := turn[0])
            part = part if repeats == 1 else replace(part, draws=torch.full_like(part.nodes, turn[1]))
            return rows, *self._subgraphs.sample(part, SAMPLE_KEY)

        with (
            evaluating(self.network),
            closing(ahead(sample, product(chunks, range(repeats)), self._workers)) as sampled,
        ):
            for rows, blocks, positions in sampled:
                result[rows] += self._forward(blocks, positions, table)
        if self._lengths is not None:
            return normalize(result) * self._lengths[seeds.nodes, None].to(device)
        return result.div_(repeats)

    def _forward(self, blocks: list[Block], positions: Tensor, table: ShardedRows) -> Tensor:
        device = self.world.device
        blocks = SampledBatch(blocks, []).apply(lambda x: x.to(device)).blocks
        inputs = self._store.gather(blocks[0].nodes)
        rows = table.fetch(inputs.rows) if self.network.inputs.layout.embedded else table.shard.to(device)
        return self.network(blocks, inputs, rows).index_select(0, positions.to(device))


class SampledEmbeddings:
    """Embeddings that are computed when they are fetched. Those as of the end of the data are cached if they fit."""

    def __init__(self, sampled_pass: SampledPass, table: ShardedRows) -> None:
        self._pass, self._table, self._used = sampled_pass, table, 0
        self.world, self.width = sampled_pass.world, sampled_pass.network.width
        self._num_nodes = sampled_pass.network.inputs.layout.schema.num_nodes

    @cached_property
    def _cache(self) -> tuple[Tensor, Tensor]:
        """Each node's row in the cache or -1, and the cached rows."""
        scratch = self._pass.scratch
        rows = scratch.matrix(max(1, min(self._num_nodes, scratch.budget // (16 * self.width))), self.width)
        return torch.full((self._num_nodes,), -1, dtype=torch.int32), rows

    def fetch(self, nodes: Tensor, times: Tensor | None = None, draws: Tensor | None = None) -> Tensor:
        """Any nodes' embeddings, on this rank's device. Every rank must call this, if only with no nodes."""
        nodes = nodes.cpu().long()
        if times is not None or draws is not None:
            times, draws = (None if x is None else x.cpu() for x in (times, draws))
            return self._pass.compute(Seeds(nodes, times, draws), self._table)
        (slots, kept), device = self._cache, self.world.device
        wanted = slots[nodes]
        absent = (wanted < 0).nonzero().squeeze(1)
        missing, places = nodes[absent].unique(return_inverse=True)
        computed = self._pass.compute(Seeds(missing), self._table)
        result = kept.index_select(0, wanted.clamp(min=0).to(kept.device)).to(device)
        result.index_copy_(0, absent.to(device), computed.index_select(0, places.to(device)))

        count = min(len(missing), len(kept) - self._used)
        slots[missing[:count]] = torch.arange(self._used, self._used + count, dtype=torch.int32)
        kept[self._used : self._used + count] = computed[:count]
        self._used += count
        return result
