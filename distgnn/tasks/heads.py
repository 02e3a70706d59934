"""The layers between the embeddings of a labelled example's nodes and a task's last layer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph
from distgnn.models.ages import AGE_WIDTH, age_features
from distgnn.sampling.examples.labelled import directions

_LEAST_HIDDEN = 64


def head_for(trained_on: StoredGraph | Catalog, width: int, make_last: Callable[[int], nn.Module]) -> nn.Module:
    """`make_last(width)` for a node without columns of its own, and else an ExampleHead that ends in such a layer."""
    schema, own, ends = trained_on.schema, trained_on.row_feature_width, len(trained_on.example_types)
    if own is None or (ends == 1 and not own):
        return make_last(width)
    past = directions(schema, trained_on.target_relation) * (1 + schema.edge_feature_width + AGE_WIDTH)
    return ExampleHead(width, ends == 2, own + past, make_last)


class ExampleHead(nn.Module):
    """last(ReLU(W [h_u ‖ h_v ‖ x ‖ h_u ⊙ h_v] + b)) for a pair, and last(ReLU(W [h_u ‖ x] + b)) for a node.

    x has the example's own columns and, for an edge, its past.
    """

    def __init__(self, width: int, is_pair: bool, own_width: int, make_last: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.width, self.is_pair, hidden = width, is_pair, max(width, _LEAST_HIDDEN)
        self.hidden, self.last = nn.Linear((3 if is_pair else 1) * width + own_width, hidden), make_last(hidden)

    def forward(self, rows: Tensor) -> Tensor:
        if self.is_pair:
            rows = torch.cat([rows, rows[:, : self.width] * rows[:, self.width : 2 * self.width]], 1)
        return self.last(self.hidden(rows).relu())


def head_inputs(embeddings: Tensor, own: Tensor | None = None, ages: Tensor | None = None) -> Tensor:
    """A row per example, from its nodes' embeddings in turn and what `LabelledExamples.described` gives.

    Only pairs have `ages`.
    """
    if own is None:
        return embeddings
    if ages is None:
        return torch.cat([embeddings, own.to(embeddings.device)], 1)
    past = [age_features(column) for column in ages.to(embeddings.device).unbind(1)]
    return torch.cat([embeddings.unflatten(0, (len(own), 2)).flatten(1), own.to(embeddings.device), *past], 1)
