"""DDP over DGL: each rank samples around its share of the pairs, and the embedding table is a dense parameter.

On Gowalla a step reaches nearly every node, so a sparse gradient would be no smaller. The softmax here does not mask a
user's known items, and BPR does not reject them, which spares this side some work.
"""

import os
from collections.abc import Callable

import dgl
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import dropout, leaky_relu, normalize, softplus

from benchmarks import spec as s
from benchmarks.sides import peer
from benchmarks.spec import Cases, Spec

VERSION = f"DGL {dgl.__version__}"
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


class Recommender(nn.Module):
    """LightGCN, or with `layers` of weights NGCF, in the form that sums over edges before it multiplies."""

    def __init__(self, nodes: int, width: int, layers: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.05 * torch.randn(nodes, width))
        self.weights = nn.ModuleList(nn.Linear(2 * width, width, bias=False) for _ in range(layers))

    def forward(self, blocks: list[dgl.DGLGraph], degree: Tensor) -> Tensor:
        h, seeds = self.table.index_select(0, blocks[0].srcdata[dgl.NID]), blocks[-1].num_dst_nodes()
        outputs = [h[:seeds]]
        for index, block in enumerate(blocks):
            root = degree[block.srcdata[dgl.NID], None].sqrt()
            own = h[: block.num_dst_nodes()]
            h = dgl.ops.copy_u_mean(block, h / root) * root[: len(own)]
            if self.weights:
                h = dropout(leaky_relu(self.weights[index](torch.cat([own + h, own * h], 1)), 0.2), s.NGCF_DROPOUT)
            outputs.append(h[:seeds])
        return torch.cat(outputs, 1) if self.weights else sum(outputs) / len(outputs)


def _training(spec: Spec, model: Recommender, fanouts: list[int], batch: int, shared: int, loss_of: Loss) -> Cases:
    """With `shared` negatives for the whole batch, or else one for each pair."""
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    indptr, pairs = peer.tensor(spec, "indptr"), peer.tensor(spec, "train_pairs").long()
    graph = dgl.graph(("csc", (indptr, peer.tensor(spec, "indices").long(), [])))
    sampler, degree = dgl.dataloading.NeighborSampler(fanouts), indptr.diff().float().clamp(min=1)
    if ranks > 1:
        dist.init_process_group("gloo")
        torch.manual_seed(dist.get_rank())
    network = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True) if ranks > 1 else model

    def batch_loss(_: object) -> Tensor:
        chosen = pairs[torch.randint(len(pairs), (batch // ranks,))]
        negatives = pairs[torch.randint(len(pairs), (shared or len(chosen),)), 1]
        seeds, places = torch.cat([*chosen.T, negatives]).unique(return_inverse=True)
        rows = network(sampler.sample(graph, seeds)[2], degree).index_select(0, places)
        return loss_of(*rows.tensor_split([len(chosen), 2 * len(chosen)]))

    return {"DDP over DGL": peer.training(spec, network, [None], batch_loss)}


def divided_defaults(spec: Spec) -> Cases:
    """The default recommender's settings on Gowalla."""

    def softmax(*parts: Tensor) -> Tensor:
        users, items, negatives = map(normalize, parts)
        return softplus((10 * users @ negatives.T).logsumexp(1) - 10 * (users * items).sum(1)).mean()

    return _training(spec, Recommender(len(spec.array("indptr")) - 1, 256, 0), [30, 30], 16384, 1024, softmax)


def divided_ngcf(spec: Spec) -> Cases:
    def bpr(users: Tensor, items: Tensor, negatives: Tensor) -> Tensor:
        return softplus((users * (negatives - items)).sum(1)).mean()

    model = Recommender(len(spec.array("indptr")) - 1, s.NGCF_WIDTH, len(s.NGCF_FANOUTS))
    return _training(spec, model, list(s.NGCF_FANOUTS), spec.batch, 0, bpr)
