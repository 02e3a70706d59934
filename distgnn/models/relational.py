"""A model for the rows of a database, whose layers compute what hand-made features do: counts, recency and means."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.graph.schema import Schema
from distgnn.models.ages import AGE_WIDTH, age_features
from distgnn.models.layer import Dropout
from distgnn.models.model import Model
from distgnn.system.bounds import Depth, DropRate, Width

_SUMMARY_WIDTH = 2 + AGE_WIDTH


@dataclass(frozen=True)
class _Groups:
    """A block's edges in G groups, one for each relation and destination that has any, ordered by relation."""

    of_edge: Tensor  # int64 [E]
    destination: Tensor  # int64 [G]
    sizes: list[int]  # the number of groups of each relation
    weights: Tensor  # float32 [E, 2]: an edge's share in its group's plain mean, and in its mean by recency
    summary: Tensor  # float32 [G, _SUMMARY_WIDTH]: 1, ½ log(1 + degree), and the latest edge's age


def _groups(block: Block) -> _Groups:
    count, relations = max(block.num_dst, 1), len(block.schema.relations)
    relation = 0 if block.relation is None else block.relation.long()
    keys, group = (relation * count + block.destinations).unique(return_inverse=True)
    destination, kind = keys % count, keys // count
    age = torch.full_like(block.scale, torch.inf) if block.age is None else block.age
    latest = age.new_full((len(keys),), torch.inf).scatter_reduce_(0, group, age, "amin")
    weights = torch.stack([block.scale, block.scale * (latest[group] / age).nan_to_num(1)], 1)
    weights = weights / weights.new_zeros(len(keys), 2).index_add_(0, group, weights)[group]
    degree = block.dst_degree[destination]
    if block.relation_degree is not None:
        degree = degree.scatter_reduce(0, group, block.relation_degree, "amax", include_self=False)
    summary = torch.cat([torch.stack([torch.ones_like(degree), degree.log1p() / 2], 1), age_features(latest)], 1)
    return _Groups(group, destination, kind.bincount(minlength=relations).tolist(), weights, summary)


class RelationalLayer(nn.Module):
    """h'_v = ReLU(LayerNorm(U h_v + Σ_r W_r [mean m ‖ recent m ‖ log(1 + degree) ‖ latest age])).

    The sum is over the relations that have an edge to v. An edge's message is m = ReLU(A h_u + B [age ‖ e]), with its
    features e. In `recent m`, an edge counts in inverse proportion to its age.
    """

    def __init__(self, in_width: int, width: int, dropout: float, schema: Schema) -> None:
        super().__init__()
        self.own, self.source = nn.Linear(in_width, width), nn.Linear(in_width, width)
        edge_width = AGE_WIDTH * schema.timed + schema.edge_feature_width
        self.edge = nn.Linear(edge_width, width, bias=False) if edge_width else None
        self.relations = nn.ModuleList(
            nn.Linear(2 * width + _SUMMARY_WIDTH, width, bias=False) for _ in schema.relations
        )
        self.norm, self.after = nn.LayerNorm(width), Dropout(dropout, negative_slope=0)

    def forward(self, block: Block, h: Tensor) -> Tensor:
        groups = block.memo("groups", lambda: _groups(block))
        messages = self.source(h).index_select(0, block.indices)
        if self.edge is not None:
            described = [None if block.age is None else age_features(block.age), block.edge_features]
            messages = messages + self.edge(torch.cat([x for x in described if x is not None], 1))
        messages = messages.relu().float()
        empty = messages.new_zeros(len(groups.destination), messages.shape[1])
        means = [empty.index_add(0, groups.of_edge, messages * weight[:, None]) for weight in groups.weights.T]
        parts = torch.cat([*means, groups.summary], 1).split(groups.sizes)
        combined = torch.cat([linear(part) for linear, part in zip(self.relations, parts, strict=True)])
        return self.after(block, self.norm(self.own(h[: block.num_dst]).index_add(0, groups.destination, combined)))


class Relational(Model):
    def __init__(self, in_width: int, schema: Schema, hidden: Width, layers: Depth, dropout: DropRate) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            RelationalLayer(hidden if i else in_width, hidden, dropout, schema) for i in range(layers)
        )
