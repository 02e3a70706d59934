"""One program for PyG's loaders and for those of distgnn.pyg. Only the module differs."""

from itertools import product
from types import ModuleType
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from benchmarks.sides import peer
from benchmarks.spec import FANOUTS, Cases, Spec

TYPES, TWO_HOPS = "abc", [10, 10]


def _typed(data: Data) -> HeteroData:
    """Node v becomes node v // 3 of type v mod 3, which gives nine edge types."""
    typed, count = HeteroData(), len(TYPES)
    for number, name in enumerate(TYPES):
        typed[name].update({key: data[key][number::count].contiguous() for key in ("x", "y", "train_mask")})
    kinds = (data.edge_index[0] % count * count + data.edge_index[1] % count).byte()
    for number, (src, dst) in enumerate(product(TYPES, TYPES)):
        typed[src, "to", dst].edge_index = data.edge_index[:, kinds == number] // count
    return typed


def cases(spec: Spec, loaders: ModuleType, **options: Any) -> Cases:
    """The edges are sorted, which spares PyG a look-up for each one that it draws."""
    x, y, trains = peer.node_data(spec)
    destinations = torch.repeat_interleave(peer.tensor(spec, "indptr").diff())
    data = Data(x, torch.stack([peer.tensor(spec, "indices").long(), destinations]), y=y, train_mask=trains)
    typed = _typed(data).to(spec.device, "x", "y")
    data = data.to(spec.device, "x", "y")
    options |= {"batch_size": spec.batch, "shuffle": True, "is_sorted": True}
    links = {"edge_label_index": data.edge_index[:, ::100], "neg_sampling": "binary"}
    made = {
        "homogeneous": loaders.NeighborLoader(data, list(reversed(FANOUTS)), trains, **options),
        "heterogeneous": loaders.NeighborLoader(typed, TWO_HOPS, ("a", typed["a"].train_mask), **options),
        "links": loaders.LinkNeighborLoader(data, TWO_HOPS, **links, **options),
    }
    return {name: peer.counting(loader, lambda batch: batch.to(spec.device).num_edges) for name, loader in made.items()}
