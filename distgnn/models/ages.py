"""The encoding of edge ages that `sage` and `gat` use under temporal sampling."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from distgnn.graph.block import Block
from distgnn.graph.schema import Schema
from distgnn.ops import Gathered, select_rows
from distgnn.system.errors import UserError

_FREQUENCIES = 4
AGE_WIDTH = 2 * _FREQUENCIES
_ENCODED_WIDTH = 16


def age_features(age: Tensor) -> Tensor:
    """[E] → [E, 8]: sin and cos of ω log(age) for ω = 1, ½, ¼, ⅛, and zeros for an edge without a time.

    Changing the unit of time only shifts the phases, so any unit works, and nothing has to be fitted.
    """
    timed = age.isfinite()
    angles = age.where(timed, 1).clamp(min=1e-30).log()[:, None] * 0.5 ** torch.arange(_FREQUENCIES, device=age.device)
    return torch.cat([angles.sin(), angles.cos()], 1) * timed[:, None]


def edge_width_of(schema: Schema | None, edge_features: bool) -> int:
    """The width of the edge features that a layer gets, including the encoded ages that `with_ages` appends."""
    return 0 if schema is None else schema.edge_feature_width * edge_features + _ENCODED_WIDTH * schema.timed


def with_ages(layer: nn.Module, schema: Schema | None, edge_features: bool) -> nn.Module:
    return AgedLayer(layer, schema, edge_features) if schema is not None and schema.timed else layer


class AgedLayer(nn.Module):
    """Appends ReLU(W [age features ‖ relation ‖ e] + b) to each edge's features e, and then calls the layer.

    So an edge can count for more or less as it gets older.
    """

    def __init__(self, layer: nn.Module, schema: Schema, edge_features: bool) -> None:
        super().__init__()
        self.layer, self.edge_features = layer, edge_features and schema.edge_feature_width > 0
        self.relations = len(schema.relations) if len(schema.relations) > 1 else 0
        width = AGE_WIDTH + self.relations + schema.edge_feature_width * self.edge_features
        self.edge_encoder = nn.Linear(width, _ENCODED_WIDTH)

    def forward(self, block: Block, h: Tensor | Gathered) -> Tensor:
        if block.age is None:
            raise UserError("This model reads the ages of edges, so its blocks must come from temporal sampling.")
        own = [block.edge_features] if self.edge_features and block.edge_features is not None else []
        weight, bias = self.edge_encoder.parameters()
        of_age, of_relations, of_own = weight.tensor_split([AGE_WIDTH, AGE_WIDTH + self.relations], 1)
        encoded = linear(torch.cat([age_features(block.age), *own], 1), torch.cat([of_age, of_own], 1), bias)
        if block.relation is not None:  # the product with a one-hot row is a column of the weights
            encoded = encoded + select_rows(of_relations.T.contiguous(), block.relation.long())
        encoded = encoded.relu_().float()
        return self.layer(replace(block, edge_features=torch.cat([*own, encoded], 1)), h)
