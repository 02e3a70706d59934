"""PyG with pyg-lib, with the speed-ups that its documentation advises: sparse adjacency and trimmed layers."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch_geometric
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch_geometric import loader as loaders
from torch_geometric.data import Data
from torch_geometric.nn import RGCNConv, SAGEConv
from torch_sparse import SparseTensor

from benchmarks.sides import peer, pyg_loaders
from benchmarks.spec import BUDGET, FANOUTS, PARTS_PER_SUBGRAPH, RELATIONS, TYPED_WIDTH, WALK_LENGTH, Cases, Spec, Step

VERSION = f"PyG {torch_geometric.__version__}"


class SAGE(peer.SAGE):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, SAGEConv, "lin_r", "lin_l")

    def forward(self, adjacencies: Sequence[SparseTensor], h: Tensor) -> Tensor:
        for index, (layer, adjacency) in enumerate(zip(self.layers, adjacencies, strict=True)):
            h = self.after(index, layer((h, h[: adjacency.size(0)]), adjacency))
        return self.head(h)


def _data(spec: Spec) -> Data:
    indptr = peer.tensor(spec, "indptr")
    edges = torch.stack([peer.tensor(spec, "indices").long(), torch.repeat_interleave(indptr.diff())])
    return Data(edge_index=edges, num_nodes=len(indptr) - 1)


def _workers(spec: Spec) -> dict[str, Any]:
    """It samples on the host, so beside a GPU the cores are its loader's."""
    return {"num_workers": spec.threads, "persistent_workers": True} if spec.device == "cuda" else {}


def _loader(spec: Spec, seeds: Tensor | None, fanouts: Sequence[int], batch: int) -> Any:
    # Its fanouts start at the seeds.
    options = {"batch_size": batch, "shuffle": seeds is not None, "is_sorted": True, **_workers(spec)}
    return loaders.NeighborLoader(_data(spec), list(reversed(fanouts)), input_nodes=seeds, **options)


def _neighbors(spec: Spec) -> Any:
    return _loader(spec, peer.tensor(spec, "train_nodes").long(), FANOUTS, spec.batch)


def _trimmed(batch: Data, hops: int) -> SparseTensor:
    """The edges of the first hops, from the nodes that those reach to the nodes that they start from."""
    source, destination = batch.edge_index[:, : sum(batch.num_sampled_edges[:hops])]
    sizes = sum(batch.num_sampled_nodes[:hops]), sum(batch.num_sampled_nodes[: hops + 1])
    return SparseTensor(row=destination, col=source, sparse_sizes=sizes, is_sorted=True, trust_data=True)


def _subgraphs(spec: Spec) -> dict[str, Any]:
    """Its edge sampler is left out: it draws a number per edge of the graph and edge of the budget, all at once."""

    class SharedPartition(loaders.ClusterData):
        def _metis(self, edge_index: Tensor, num_nodes: int) -> Tensor:
            return part

    part, data, workers = torch.from_numpy(spec.arrays("partition")["part"]).long(), _data(spec), _workers(spec)
    data.n_id = torch.arange(data.num_nodes)
    parts = SharedPartition(data, int(part.max()) + 1, log=False)
    return {
        "cluster": loaders.ClusterLoader(parts, batch_size=PARTS_PER_SUBGRAPH, shuffle=True, drop_last=True, **workers),
        "node": loaders.GraphSAINTNodeSampler(data, BUDGET, num_steps=1000, **workers),
        "walk": loaders.GraphSAINTRandomWalkSampler(data, BUDGET // (WALK_LENGTH + 1), WALK_LENGTH, 1000, **workers),
    }


def sampling(spec: Spec) -> Cases:
    return {"": peer.counting(_neighbors(spec), lambda batch: batch.num_sampled_edges[0])}


def loader(spec: Spec) -> Cases:
    x, labels, _ = (x.to(spec.device) for x in peer.node_data(spec))

    def fetch(batch: Data) -> int:
        nodes = batch.to(spec.device).n_id
        x.index_select(0, nodes), labels[nodes[: batch.batch_size]]
        return batch.num_sampled_edges[0]

    return {"": peer.counting(_neighbors(spec), fetch)}


def typed(spec: Spec, at_once: bool | None = None) -> Cases:
    """RGCNConv chooses between a loop over the relations and pyg-lib's segment_matmul, unless `at_once` says which.

    The loop gives the sum of the relations' means. The other way gives the mean over all edges, which is nearly our
    mean of those means.
    """
    torch_geometric.backend.use_segment_matmul = at_once
    make = partial(RGCNConv, TYPED_WIDTH, TYPED_WIDTH, RELATIONS, root_weight=False, bias=False)
    model = peer.RGCN(spec, make, lambda layer: layer.weight)
    x, labels, _ = (each.to(spec.device) for each in peer.node_data(spec))
    kinds, present = peer.tensor(spec, "relation").long().to(spec.device), peer.relation_counts(spec)[1].to(spec.device)

    def loss_of(batch: Data) -> Tensor:
        h, types = x.index_select(0, batch.to(spec.device).n_id), kinds[batch.e_id]
        for index, layer in enumerate(model.layers):
            nodes, edges = sum(batch.num_sampled_nodes[: 2 - index]), sum(batch.num_sampled_edges[: 2 - index])
            summed = layer((h, h[:nodes]), batch.edge_index[:, :edges], types[:edges])
            looped = not (at_once or layer._use_segment_matmul_heuristic_output)
            h = model.after(index, h, summed / present[batch.n_id[:nodes], None] if looped else summed)
        return cross_entropy(model.head(h), labels[batch.n_id[: batch.batch_size]])

    batches = _loader(spec, peer.tensor(spec, "train_nodes").long(), (-1, -1), spec.batch)
    return {"": peer.training(spec, model, batches, loss_of)}


def typed_at_once(spec: Spec) -> Cases:
    return typed(spec, at_once=True)


def drop_in(spec: Spec) -> Cases:
    return pyg_loaders.cases(spec, loaders)


def drop_in_with_workers(spec: Spec) -> Cases:
    return pyg_loaders.cases(spec, loaders, num_workers=spec.threads, persistent_workers=True)


def temporal(spec: Spec) -> Cases:
    """On the same edges in the same order. Its bound includes the seed's time, so that is given as one less."""
    offsets, seeds = peer.tensor(spec, "history_offsets"), peer.tensor(spec, "train_nodes").long()
    edges = torch.stack([peer.tensor(spec, "history_indices").long(), torch.repeat_interleave(offsets.diff())])
    data = Data(edge_index=edges, edge_time=peer.tensor(spec, "history_time").long(), num_nodes=len(offsets) - 1)
    options = {"input_nodes": seeds, "input_time": peer.tensor(spec, "node_time")[seeds].long() - 1}
    options |= {"time_attr": "edge_time", "batch_size": spec.batch, "shuffle": True, "is_sorted": True}

    def case(strategy: str) -> Step:
        loader = loaders.NeighborLoader(data, list(reversed(FANOUTS)), temporal_strategy=strategy, **options)
        return peer.counting(loader, lambda batch: batch.num_sampled_edges[0])

    return {"uniform": case("uniform"), "latest": case("last")}


def sage(spec: Spec) -> Cases:
    model, (x, labels, _) = SAGE(spec), (x.to(spec.device) for x in peer.node_data(spec))

    def loss_of(batch: Data) -> Tensor:
        batch = batch.to(spec.device)
        adjacencies = [_trimmed(batch, hops) for hops in range(len(FANOUTS), 0, -1)]
        return cross_entropy(model(adjacencies, x.index_select(0, batch.n_id)), labels[batch.n_id[: batch.batch_size]])

    return {"": peer.training(spec, model, _neighbors(spec), loss_of)}


def subgraphs(spec: Spec) -> Cases:
    return {kind: peer.counting(loader, lambda batch: batch.num_edges) for kind, loader in _subgraphs(spec).items()}


def subgraph_sage(spec: Spec) -> Cases:
    x, labels, trains = (x.to(spec.device) for x in peer.node_data(spec))

    def case(loader: Any, model: SAGE) -> Step:
        def loss_of(batch: Data) -> Tensor:
            nodes, ends = batch.n_id.to(spec.device), batch.edge_index.to(spec.device)
            # The graph is undirected, so edges sorted by source serve as edges sorted by destination.
            sizes = len(nodes), len(nodes)
            adjacency = SparseTensor(row=ends[0], col=ends[1], sparse_sizes=sizes, is_sorted=True, trust_data=True)
            logits = model([adjacency] * len(model.layers), x.index_select(0, nodes))
            return cross_entropy(logits[trains[nodes]], labels[nodes][trains[nodes]])

        return peer.training(spec, model, loader, loss_of)

    return {kind: case(loader, SAGE(spec)) for kind, loader in _subgraphs(spec).items()}


def inference(spec: Spec) -> Cases:
    x, labels, _ = (x.to(spec.device) for x in peer.node_data(spec))
    loader = _loader(spec, None, [-1], peer.INFERENCE_BATCH)

    def chunks(layer: nn.Module, h: Tensor) -> Iterator[Tensor]:
        for batch in loader:
            batch = batch.to(spec.device)
            rows = h.index_select(0, batch.n_id)
            yield layer((rows, rows[: batch.batch_size]), _trimmed(batch, 1))

    return {"": peer.layer_by_layer(SAGE(spec), x, labels, chunks)}
