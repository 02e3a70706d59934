"""Models as PyG's users write them."""

import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.nn.functional import dropout
from torch_geometric.utils import degree, dropout_edge


class Tutorial(nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.first, self.second = pyg.GCNConv(in_channels, 8, cached=True), pyg.GCNConv(8, 6, improved=True)

    def forward(self, data):
        x = self.first(dropout(data.x, 0.2, self.training), data.edge_index).relu_()
        return self.second(dropout(x, training=self.training), data.edge_index).log_softmax(1)


class Residual(nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.start, self.drop = nn.Linear(in_channels, 8), nn.Dropout(0.3)
        self.layers = nn.ModuleList(
            [pyg.GraphConv(8, 8), pyg.TransformerConv(8, 4, 2, dropout=0.2), pyg.SAGEConv(8, 8)]
        )

    def forward(self, x, edge_index):
        x = self.start(x)
        for conv in self.layers:
            x = self.drop(x + conv(x, edge_index).relu_())
        return x


class Branches(nn.Module):
    """Two hops deep, with four graph layers."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d = (pyg.SAGEConv(-1, 5) for _ in range(4))

    def forward(self, x, edge_index):
        first = self.b(self.a(x, edge_index).relu(), edge_index)
        return torch.cat([x, first, self.d(self.c(x, edge_index).tanh(), edge_index)], 1)


class Propagating(nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.linear, self.steps = nn.Linear(in_channels, 6), pyg.APPNP(K=3, alpha=0.2)

    def forward(self, x, edge_index, edge_weight=None):
        return self.steps(self.linear(x), edge_index, edge_weight)


class Mean(nn.Linear):
    def forward(self, x, edge_index):
        index = edge_index[1, :, None].expand(-1, x.shape[1])
        return super().forward(x.scatter_reduce(0, index, x[edge_index[0]], "mean"))


class WithoutPyg(nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.first, self.second = Mean(in_channels, 8), Mean(8, 8)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


class Relational(nn.Module):
    def __init__(self, in_channels, metadata):
        super().__init__()
        self.convs = nn.ModuleList(pyg.RGCNConv(width, 8, len(metadata[1])) for width in (in_channels, 8))

    def forward(self, x, edge_index, edge_type):
        return self.convs[1](self.convs[0](x, edge_index, edge_type).relu(), edge_index, edge_type)


class Converted(nn.Module):
    def __init__(self, metadata):
        super().__init__()
        self.gnn = pyg.to_hetero(pyg.GraphSAGE((-1, -1), 8, 2, dropout=0.3), metadata)

    def forward(self, x, edge_index):
        return self.gnn(x, edge_index)


class HGT(nn.Module):
    def __init__(self, metadata):
        super().__init__()
        self.inputs = nn.ModuleDict({name: pyg.Linear(-1, 8) for name in metadata[0]})
        self.convs, self.last = nn.ModuleList(pyg.HGTConv(8, 8, metadata, 2) for _ in range(2)), nn.Linear(8, 5)

    def forward(self, x_dict, edge_index_dict):
        x_dict = {name: self.inputs[name](x).relu_() for name, x in x_dict.items()}
        for conv in self.convs:
            x_dict = conv(x_dict, edge_index_dict)
        return self.last(x_dict["user"])


class PerRelation(nn.Module):
    def __init__(self, metadata):
        super().__init__()

        def conv(src, _, dst):
            return pyg.GCNConv(-1, 8) if src == dst else pyg.GATConv((-1, -1), 8, add_self_loops=False, dropout=0.2)

        self.convs = nn.ModuleList(pyg.HeteroConv({key: conv(*key) for key in metadata[1]}) for _ in range(2))

    def forward(self, x_dict, edge_index_dict):
        for conv in self.convs:
            x_dict = {name: x.tanh() for name, x in conv(x_dict, edge_index_dict).items()}
        return x_dict


class Bare(nn.Module):
    readout = "concat"

    def __init__(self, in_channels):
        super().__init__()
        self.layers = nn.ModuleList([pyg.GCNConv(in_channels, 8), pyg.GATConv(8, 4, 2), pyg.SAGEConv(8, 8)])


class DropsEdges(Branches):
    def forward(self, x, edge_index):
        return super().forward(x, dropout_edge(edge_index, 0.3, training=self.training)[0])


class Centered(Branches):
    def forward(self, x, edge_index):
        return super().forward(x - x.mean(0), edge_index)


class CountsDegrees(Branches):
    def forward(self, x, edge_index):
        return super().forward(x / (1 + degree(edge_index[0], len(x)))[:, None], edge_index)


class AlwaysDrops(Branches):
    def forward(self, x, edge_index):
        return dropout(super().forward(x, edge_index))


class ScoresEdges(Branches):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index)[edge_index].prod(0).sum(1)


class OtherWidth(Tutorial):
    def __init__(self):
        super().__init__(1433)


class Misspelt(PerRelation):
    def __init__(self):
        super().__init__((None, [("user", "folows", "user")]))


class OnlyItems(PerRelation):
    def forward(self, x_dict, edge_index_dict):
        return super().forward(x_dict, edge_index_dict)["item"]


def converted(metadata):
    return pyg.to_hetero(pyg.GraphSAGE(-1, 8, 2), metadata)
