"""Predicting stars on a user–item graph: python ratings.py RATINGS_CSV [RUNS]

The file has no header, and its first columns are user, item and stars.
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from distgnn.pyg import LinkNeighborLoader

RATES = "user", "rates", "item"


class Model(nn.Module):
    def __init__(self, data, width=16):
        super().__init__()
        self.tables = nn.ModuleDict({kind: nn.Embedding(data[kind].num_nodes, width) for kind in data.node_types})
        for table in self.tables.values():
            nn.init.normal_(table.weight, std=0.01)
        self.encoder = to_hetero(GraphSAGE(width, width, 2), data.metadata())
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, batch):
        h = self.encoder({kind: table(batch[kind].n_id) for kind, table in self.tables.items()}, batch.edge_index_dict)
        users, items = batch[RATES].edge_label_index
        return self.head(torch.cat([h["user"][users], h["item"][items]], 1)).view(-1)


def read(path):
    users, items, stars = np.loadtxt(path, str, delimiter=",", usecols=(0, 1, 2), unpack=True)
    data, ends = HeteroData(), [np.unique(ids, return_inverse=True)[1] for ids in (users, items)]
    data["user"].num_nodes, data["item"].num_nodes = (int(end.max()) + 1 for end in ends)
    data[RATES].edge_index = torch.from_numpy(np.stack(ends))
    data = ToUndirected()(data)
    data[RATES].edge_label = torch.from_numpy(stars.astype(np.float32))
    return data


def loader_of(split, **options):
    seeds = {"edge_label_index": (RATES, split[RATES].edge_label_index), "edge_label": split[RATES].edge_label}
    return LinkNeighborLoader(split, num_neighbors=[10, 5], batch_size=2048, **seeds, **options)


def main(path, runs=1):
    torch.manual_seed(0)
    reverse = "item", "rev_rates", "user"
    train, _, test = RandomLinkSplit(0, 0.1, neg_sampling_ratio=0, edge_types=RATES, rev_edge_types=reverse)(read(path))
    mean, loader = train[RATES].edge_label.mean(), loader_of(train, shuffle=True)
    for seed in range(int(runs)):
        torch.manual_seed(seed)
        model = Model(train)
        optimizer = torch.optim.Adam(model.parameters(), 0.005)
        for _ in range(2):
            for batch in loader:
                optimizer.zero_grad()
                mse_loss(mean + model(batch), batch[RATES].edge_label).backward()
                optimizer.step()
        errors = torch.cat([mean + model(batch).detach() - batch[RATES].edge_label for batch in loader_of(test)])
        print(f"test RMSE {errors.square().mean().sqrt():.4f}")
    print(f"the mean rating would give {(test[RATES].edge_label - mean).square().mean().sqrt():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
