"""Batches of either library's loaders: `python -m tests.pyg.batches MODULE FILE`.

PyG's own interpreter under .peers/ runs this too, so it needs nothing of distgnn.
"""

import importlib
import sys
from collections import Counter

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling

RATES, RATED, FOLLOWS = ("user", "rates", "item"), ("item", "rev_rates", "user"), ("user", "follows", "user")
NODE_FIELDS = "n_id", "batch", "x", "y", "mask", "tokens", "time"
EDGE_FIELDS = "e_id", "edge_attr", "edge_time", "edge_weight"
DRAWS = 2000


def _filled(store, random, count, edges=None, time="time"):
    """Attributes of several kinds. Times tie, and edges repeat and loop."""

    def whole(bound, *shape):
        return torch.from_numpy(random.integers(bound, size=shape))

    if edges is None:
        store.x, store.y = torch.from_numpy(random.random((count, 9), np.float32)), whole(3, count)
        store.mask, store.tokens, store[time] = whole(2, count).bool(), whole(99, count, 2, 2), whole(10, count)
    else:
        store.edge_index = torch.stack([whole(size, count) for size in edges])
        store.edge_attr, store.edge_time = whole(99, count, 3).float(), whole(10, count)
        store.edge_weight = whole(4, count).float() ** 2 + 1


def plain(nodes=30, edges=70):
    data, random = Data(title="kept as it is"), np.random.default_rng(0)
    _filled(data, random, nodes)
    _filled(data, random, edges, (nodes, nodes))
    return data


def typed(users=12, items=9, edges=25):
    """Tags have no times, nor have their edges, and nothing reaches a shop."""
    data, random = HeteroData(), np.random.default_rng(1)
    _filled(data["user"], random, users)
    _filled(data["item"], random, items)
    data["tag"].num_nodes, data["shop"].x = 3, torch.ones(2, 8)
    # Of two edge types from one node type, torch-sparse numbers the sources of the first by name, and pyg-lib by place.
    _filled(data[FOLLOWS], random, edges // 2, (users, users))
    _filled(data[RATES], random, edges, (users, items))
    data[RATED].update(data[RATES].to_dict() | {"edge_index": data[RATES].edge_index.flip(0)})
    data["tag", "marks", "item"].edge_index = torch.tensor([[0, 1, 2, 1], [0, 0, 2, 1]])
    return data


def by_destination(data):
    data = data.clone()
    for store in data.edge_stores:
        order = store.edge_index[1].argsort(stable=True)
        for name in store.edge_attrs():
            store[name] = store[name][:, order] if name == "edge_index" else store[name][order]
    return data


def whole_cases():
    """Name → (loader, data, arguments), where nothing is left to chance but the negatives, which torch draws.

    PyG's sort by destination is not stable, so edges come sorted unless they have times or the name says otherwise.
    """
    hops = {"num_neighbors": [-1, -1, -1]}
    nodes, pairs = torch.tensor([7, 2, 11, 5, 0, 9]), torch.tensor([[3, 3, 8, 1, 0, 5], [4, 7, 3, 1, 2, 8]])
    times = torch.tensor([4, 9, 0, 6, 5, 5])
    ways = {
        "all": hops,
        "ample": {"num_neighbors": [99, 99], "weight_attr": "edge_weight"},
        "no hop": {"num_neighbors": []},
        "disjoint": hops | {"disjoint": True},
        "bidirectional": hops | {"subgraph_type": "bidirectional"},
        "induced": {"num_neighbors": [-1], "subgraph_type": "induced"},
        "node time": hops | {"time_attr": "time"},
        "edge time": hops | {"time_attr": "edge_time"},
    }
    negatives = {
        "labels": {"edge_label": torch.tensor([0.0, 2, 1, 1, 0, 2])},
        "ratio": {"neg_sampling_ratio": 1.5},
        "labelled binary": {"neg_sampling": "binary", "edge_label": torch.tensor([0, 2, 1, 1, 0, 2])},
        "triplet": {"neg_sampling": NegativeSampling("triplet", 2)},
    }
    cases = {}
    for way, options in ways.items():
        timed = "time_attr" in options
        one, many = (plain(), typed()) if timed else (by_destination(plain()), by_destination(typed()))
        options = options | {"is_sorted": not timed}
        for name, data, seeds in (("plain", one, nodes), ("typed", many, ("user", nodes))):
            given = {"input_nodes": seeds} | ({"input_time": times} if timed else {})
            cases[f"{name} nodes, {way}"] = "NeighborLoader", data, options | given
        for name, data, seeds in (("plain", one, pairs), *((k[1], many, (k, pairs)) for k in (RATES, FOLLOWS))):
            for kind, drawn in negatives.items():
                given = {"edge_label_index": seeds} | ({"edge_label_time": times} if timed else {})
                cases[f"{name} links, {way}, {kind}"] = "LinkNeighborLoader", data, options | given | drawn
    one, many = plain(), typed()
    by_type = {kind: [-1, -1] for kind in many.edge_types} | {FOLLOWS: [0, -1]}
    latest = {"num_neighbors": [2, 1], "time_attr": "edge_time", "temporal_strategy": "last"}
    return cases | {
        "unsorted, a mask": ("NeighborLoader", one, hops | {"input_nodes": one.mask}),
        "unsorted, all nodes": ("NeighborLoader", one, hops),
        "unsorted, all edges": ("LinkNeighborLoader", one, hops),
        "unsorted, by edge type": ("NeighborLoader", many, {"num_neighbors": by_type, "input_nodes": "item"}),
        "own times": ("NeighborLoader", many, hops | {"input_nodes": ("item", many["item"].mask), "time_attr": "time"}),
        "latest": ("NeighborLoader", one, latest | {"input_nodes": nodes, "input_time": times}),
        "typed latest": (
            "NeighborLoader",
            many,
            latest | {"num_neighbors": [2, 2], "input_nodes": ("user", nodes), "input_time": times},
        ),
        "unsorted, repeated and disjoint": (
            "NeighborLoader",
            one,
            hops | {"input_nodes": [4, 4, 1, 4], "disjoint": True},
        ),
    }


def drawn_cases():
    """The same for small graphs, so that each whole subgraph comes up often."""
    one, many = plain(4, 15), typed(3, 3, 7)
    hub = int(one.edge_index[1].bincount().argmax())
    seed = {"input_nodes": [hub]}
    at = {"time_attr": "edge_time", "input_time": torch.tensor([8])}
    options = {
        "subsets": seed | {"num_neighbors": [3]},
        "two hops": seed | {"num_neighbors": [2, 1]},
        "replace": seed | {"num_neighbors": [3], "replace": True},
        "weights": seed | {"num_neighbors": [3], "weight_attr": "edge_weight"},
        "weights and replace": seed | {"num_neighbors": [3], "weight_attr": "edge_weight", "replace": True},
        "copies": {"input_nodes": [hub, hub], "num_neighbors": [1], "disjoint": True},
        "earlier": seed | at | {"num_neighbors": [2, 1]},
    }
    cases = {name: ("NeighborLoader", one, each) for name, each in options.items()}
    cases["typed"] = "NeighborLoader", many, {"input_nodes": ("user", [0, 1]), "num_neighbors": [1, 1]}
    pair = {"edge_label_index": torch.tensor([[0], [1]]), "num_neighbors": [1], "neg_sampling": "triplet"}
    return cases | {"negatives": ("LinkNeighborLoader", one, pair)}


def in_order_of_ids(batch):
    """The batch with its edges ordered by id, and the nodes after the seeds by subgraph and id."""
    many = isinstance(batch, HeteroData)
    orders = {}
    for kind, store in batch.node_items() if many else [(None, batch)]:
        keys = store.n_id + 1000 * (store.batch if "batch" in store else 0)
        keys[: store.num_sampled_nodes[0]] = -1
        orders[kind] = keys.argsort(stable=True)
        store.update({name: store[name][orders[kind]] for name in NODE_FIELDS if name in store})
    for (src, _, dst), store in batch.edge_items() if many else [((None,) * 3, batch)]:
        ends = [orders[kind].argsort()[end] for kind, end in zip((src, dst), store.edge_index, strict=True)]
        order = (store.e_id * 1000 + ends[1]).argsort()
        store.update({name: store[name][order] for name in EDGE_FIELDS if name in store})
        store.edge_index = torch.stack(ends)[:, order]
    return batch


def comparable(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.tolist()
    return {key: comparable(each) for key, each in value.items()} if isinstance(value, dict) else value


def loader_of(module, case, **more):
    name, data, options = case
    return getattr(module, name)(data, **options, **{"batch_size": 4} | more)


def whole_batches(module, name, case):
    loader, batches = loader_of(module, case), []
    for first in range(0, len(loader.dataset), 4):
        torch.manual_seed(first)
        batch = loader(list(loader.dataset[first : first + 4]))
        batches.append((in_order_of_ids(batch) if name.startswith("unsorted") else batch).to_dict())
    return batches


def subgraph_counts(module, case):
    """How often each multiset of edges is drawn."""
    torch.manual_seed(0)
    loader = loader_of(module, case)
    batches = (loader(list(loader.dataset)) for _ in range(DRAWS))
    return Counter(str([sorted(store.e_id.tolist()) for store in batch.edge_stores]) for batch in batches)


if __name__ == "__main__":
    loaders = importlib.import_module(sys.argv[1])
    whole = {name: whole_batches(loaders, name, case) for name, case in whole_cases().items()}
    drawn = {name: dict(subgraph_counts(loaders, case)) for name, case in drawn_cases().items()}
    torch.save({"whole": whole, "drawn": drawn}, sys.argv[2])
