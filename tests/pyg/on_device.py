"""`python -m tests.pyg.on_device`: the drop-in loaders on the pretend device, with Triton's kernels."""

import torch

from distgnn import pyg
from tests import pretend
from tests.pyg.batches import comparable, drawn_cases, loader_of, whole_cases
from tests.training.pretend_runs import use_pretend_device


def first_batch(name, data, options):
    torch.manual_seed(0)
    loader = loader_of(pyg, (name, data, options))
    return loader.neighbor_sampler.graph.device, next(iter(loader))


def main():
    setting = use_pretend_device()
    cases = {name: case for name, case in whole_cases().items() if "links" not in name or "time, triplet" in name}
    cases["repeated"] = (*cases["unsorted, a mask"][:2], {"num_neighbors": [2, 2], "input_nodes": [4, 4, 1, 4]})
    for name, (loader, data, options) in (cases | drawn_cases()).items():
        on_device = data.clone().to(pretend.DEVICE, "x", "edge_index")
        with pretend.recording() as record:
            device, batch = first_batch(loader, on_device, options)
        assert device == pretend.DEVICE and record.launches, name
        assert all(store.n_id.is_cpu for store in batch.node_stores), name
        assert all(store.edge_index.device == device for store in batch.edge_stores), name
        assert comparable(batch.cpu().to_dict()) == comparable(first_batch(loader, data, options)[1].to_dict()), name
    setting["room"] = 100
    assert first_batch(loader, on_device, options)[0].type == "cpu"


if __name__ == "__main__":
    main()
