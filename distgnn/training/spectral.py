"""The spectral start: embeddings that begin near the graph's leading eigenvectors, by subspace iteration.

With Â the adjacency as LightGCN normalises it, each round is X ← whiten((Â + Â²) X). The sum has the eigenvalues
λ + λ², which favour the smooth vectors over their mirror images on a bipartite graph. Whitening keeps the columns
apart. It runs as the layer-wise pass does: sharded as the table is, in chunks, spilling to disk.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from distgnn.distributed.columns import whole_rows
from distgnn.distributed.embedding import ShardedEmbedding
from distgnn.distributed.world import World
from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.inference.layerwise import LayerwisePass
from distgnn.inference.scratch import Scratch
from distgnn.loader.features import SampleOn
from distgnn.models.layer import symmetric_weights
from distgnn.ops import Gathered, spmm
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.dense import linear

ROUNDS = 4
_RANDOM_SHARE = 0.02  # of each random row is kept, so that a node without edges has a direction too
_NEGLIGIBLE = 1e-4  # times the largest variance; directions far below that are rounding errors, and are dropped


@torch.no_grad()
def start_spectrally(
    table: ShardedEmbedding, graph: StoredGraph, scratch: Scratch, sample_on: SampleOn = "auto"
) -> None:
    """Collective: give each node's random row in `table` a new direction, in place. Its length stays."""
    x, width, grid = table.rows, table.embedding_dim, table.grid
    shape = graph.num_nodes, width
    layerwise = LayerwisePass(graph, table.world, scratch, -(-width // grid.slices), sample_on)
    for _ in range(ROUNDS):
        x = layerwise.run(x, [_propagate, _propagate], lambda outputs: outputs[1] + outputs[2])
        whitening = _whitening(whole_rows(x.shard, shape, grid), width, graph.num_nodes, grid.world)
        for rows in whole_rows(x.shard, shape, grid, write=True):
            rows.copy_(linear(rows.to(whitening.device), whitening))
    own = whole_rows(table.rows.shard, shape, grid, write=True)
    for random, smooth in zip(own, whole_rows(x.shard, shape, grid), strict=True):
        direction = normalize(smooth.to(random.device) + _RANDOM_SHARE * normalize(random))
        random.copy_(direction * random.norm(dim=1, keepdim=True))


def _propagate(block: Block, h: Tensor | Gathered) -> Tensor:
    return spmm(block, "mul", "sum", h, symmetric_weights(block))


def _whitening(chunks: Iterator[Tensor], width: int, count: int, world: World) -> Tensor:
    """(XᵀX)^-½, scaled so that rows get a length of about 1. Being symmetric, it depends on no choice of basis."""
    gram = torch.zeros(width, width, dtype=torch.float64, device=world.device)
    for rows in chunks:
        exact = rows.to(gram)
        gram += backend_for(exact).product(exact, exact, transposed=True)
    variances, axes = torch.linalg.eigh(world.all_reduce(gram).cpu() * (width / count))
    gains = variances.clamp(min=0).sqrt() / (variances + _NEGLIGIBLE * variances[-1]).clamp(min=1e-30)
    return linear(axes * gains, axes.contiguous()).float().to(gram.device)
