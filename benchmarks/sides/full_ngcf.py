"""NGCF on the whole graph at every step, which is how the peers train it: on DGL, and on `torch.sparse`."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import dgl
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, leaky_relu, softplus

from benchmarks.sides import peer
from benchmarks.spec import NGCF_DROPOUT, NGCF_FANOUTS, NGCF_INIT, NGCF_L2, NGCF_WIDTH, Cases, Spec

VERSION = f"DGL {dgl.__version__}"
Propagate = Callable[[nn.Module, nn.Module, Tensor], Tensor]


def _adjacency(spec: Spec) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """indptr, sources, destinations, and 1 / √(d_u d_v)."""
    indptr, sources = peer.tensor(spec, "indptr").to(spec.device), peer.tensor(spec, "indices").long().to(spec.device)
    degrees = indptr.diff()
    destinations = torch.repeat_interleave(degrees)
    return indptr, sources, destinations, (degrees[sources] * degrees[destinations]).float().rsqrt()


def _training(spec: Spec, propagate: Propagate) -> Cases:
    _, items = json.loads((Path(spec.graph) / "graph.json").read_text())["schema"]["node_types"]
    pairs = peer.tensor(spec, "train_pairs").long()
    model = nn.Module()
    model.table = nn.Parameter(torch.randn(items["stop"], NGCF_WIDTH) * NGCF_INIT)
    model.w1, model.w2 = (nn.ModuleList(nn.Linear(NGCF_WIDTH, NGCF_WIDTH, False) for _ in NGCF_FANOUTS) for _ in "12")
    for w1, w2 in zip(model.w1, model.w2, strict=True):
        nn.init.eye_(w1.weight)
        nn.init.zeros_(w2.weight)
    model.to(spec.device)

    def triples() -> Iterator[Tensor]:
        """Negatives are not checked against a user's items, which spares this side that work."""
        for chosen in torch.randperm(len(pairs)).split(spec.batch):
            negatives = torch.randint(items["start"], items["stop"], (len(chosen), 1))
            yield torch.cat([pairs[chosen], negatives], 1).T.to(spec.device)

    def loss_of(nodes: Tensor) -> Tensor:
        outputs = [model.table]
        for w1, w2 in zip(model.w1, model.w2, strict=True):
            outputs.append(dropout(leaky_relu(propagate(w1, w2, outputs[-1]), 0.2), NGCF_DROPOUT))
        own = [h.index_select(0, nodes.flatten()) for h in outputs]
        users, positives, negatives = torch.cat(own, 1).chunk(3)
        penalty = NGCF_L2 / 2 * own[0].square().sum() / len(users)
        return softplus(((negatives - positives) * users).sum(1)).mean() + penalty

    return {"": peer.training(spec, model, triples(), loss_of)}


def on_edges(spec: Spec) -> Cases:
    """Both linear layers are applied to each edge's own row, as in DGL's NGCF example."""
    indptr, sources, destinations, norm = _adjacency(spec)
    graph = dgl.graph((sources, destinations), num_nodes=len(indptr) - 1)

    def propagate(w1: nn.Module, w2: nn.Module, h: Tensor) -> Tensor:
        messages = norm[:, None] * (w1(h[sources]) + w2(h[sources] * h[destinations]))
        return w1(h) + dgl.ops.copy_e_sum(graph, messages)

    return _training(spec, propagate)


def on_sparse(spec: Spec) -> Cases:
    """One sparse product a layer, as in the authors' code."""
    indptr, sources, _, norm = _adjacency(spec)
    matrix = torch.sparse_csr_tensor(indptr, sources, norm, (len(indptr) - 1,) * 2)

    def propagate(w1: nn.Module, w2: nn.Module, h: Tensor) -> Tensor:
        gathered = torch.sparse.mm(matrix, h)
        return w1(h + gathered) + w2(h * gathered)

    return _training(spec, propagate)
