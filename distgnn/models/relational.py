"""A model for the rows of a database, whose layers compute what hand-made features do: counts, recency and means."""

import torch
from torch import Tensor, nn

from distgnn.graph.block import Block
from distgnn.graph.schema import Schema
from distgnn.models.ages import AGE_WIDTH, age_features
from distgnn.models.layer import Dropout
from distgnn.models.model import Model
from distgnn.models.typed import Linears
from distgnn.ops import by_relation, select_rows
from distgnn.ops.aggregate import reduce_pattern
from distgnn.ops.groups import Groups
from distgnn.system.bounds import Depth, DropRate, Width

_SUMMARY_WIDTH = 2 + AGE_WIDTH


def _described(groups: Groups) -> tuple[Tensor, Tensor]:
    """[2, E]: an edge's share in its group's plain mean and in its mean by recency; and [G, _SUMMARY_WIDTH].

    The edges are in the groups' order. A group's summary is 1, ½ log(1 + degree), and its latest edge's age.
    """
    block, degree = groups.block, groups.degree
    age = torch.full_like(block.scale, torch.inf) if block.age is None else block.age
    latest = groups.spmm("copy", "min", w=age)
    weights = torch.stack([block.scale, block.scale * (groups.to_edges(latest) / age).nan_to_num(1)], 1)
    weights = weights / groups.to_edges(groups.spmm("copy", "sum", w=weights))
    summary = torch.cat([torch.stack([torch.ones_like(degree), degree.log1p() / 2], 1), age_features(latest)], 1)
    return groups.in_order(weights).T.contiguous(), summary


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
        maps = (nn.Linear(2 * width + _SUMMARY_WIDTH, width, bias=False) for _ in schema.relations)
        self.relations = Linears(torch.stack([each.weight.detach() for each in maps]))
        self.norm, self.after = nn.LayerNorm(width), Dropout(dropout, negative_slope=0)

    def forward(self, block: Block, h: Tensor) -> Tensor:
        groups = by_relation(block)
        weights, summary = block.memo("summaries", lambda: _described(groups))
        messages = select_rows(self.source(h), block.indices)
        if self.edge is not None:
            described = [None if block.age is None else age_features(block.age), block.edge_features]
            messages = messages + self.edge(torch.cat([x for x in described if x is not None], 1))
        messages = messages.relu().float()
        means = [reduce_pattern(groups.edges, "mul", "sum", messages, weight) for weight in weights]
        combined = groups.multiply(torch.cat([*means, summary], 1), self.relations.weight.mT, summed=True)
        return self.after(block, self.norm(self.own(h[: block.num_dst]) + combined))


class Relational(Model):
    def __init__(self, in_width: int, schema: Schema, hidden: Width, layers: Depth, dropout: DropRate) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            RelationalLayer(hidden if i else in_width, hidden, dropout, schema) for i in range(layers)
        )
