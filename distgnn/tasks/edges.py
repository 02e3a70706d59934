"""Labelled edges, for `task=classify` and `task=regress` on a graph with `data.edge_label`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Split, StoredGraph
from distgnn.models.ages import AGE_WIDTH, age_features
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.edges import EdgeExamples, directions
from distgnn.tasks.labelled import Labelled, LabelledNodes
from distgnn.tasks.task import Outputs, distinct

_LEAST_HIDDEN = 64


def labelled_in(graph: StoredGraph) -> Labelled:
    return LabelledNodes(graph) if graph.rows is None else LabelledEdges(graph)


def head_for(trained_on: StoredGraph | Catalog, width: int, make_last: Callable[[int], nn.Module]) -> nn.Module:
    """The head: `make_last(width)` for nodes, and for edges an EdgeHead that ends in such a layer."""
    if trained_on.row_feature_width is None or trained_on.target_relation is None:
        return make_last(width)
    schema = trained_on.schema
    past = directions(schema, trained_on.target_relation) * (1 + schema.edge_feature_width + AGE_WIDTH)
    return EdgeHead(width, trained_on.row_feature_width + past, make_last)


class EdgeHead(nn.Module):
    """last(ReLU(W [h_u ‖ h_v ‖ x ‖ h_u ⊙ h_v] + b)) for an edge u→v, where x describes the edge and its past."""

    def __init__(self, width: int, own_width: int, make_last: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.width, hidden = width, max(width, _LEAST_HIDDEN)
        self.hidden, self.last = nn.Linear(3 * width + own_width, hidden), make_last(hidden)

    def forward(self, rows: Tensor) -> Tensor:
        product = rows[:, : self.width] * rows[:, self.width : 2 * self.width]
        return self.last(self.hidden(torch.cat([rows, product], 1)).relu())


def edge_inputs(ends: Tensor, own: Tensor, ages: Tensor) -> Tensor:
    """An EdgeHead's rows, from the ends' embeddings [2n, width] and what `EdgeExamples.described` gives."""
    past = [age_features(column) for column in ages.to(ends.device).unbind(1)]
    return torch.cat([ends.unflatten(0, (len(own), 2)).flatten(1), own.to(ends.device), *past], 1)


class LabelledEdges(Labelled):
    """The members are indices into `graph.rows`."""

    noun = "edges"
    splits = ("val", "test")  # without time, a training edge's own message is in the embeddings of its ends
    example_source: EdgeExamples

    def __init__(self, graph: StoredGraph) -> None:
        self._graph, self.example_source = graph, EdgeExamples(graph)

    def members(self, split: Split) -> np.ndarray:
        return self._graph.rows_of(split)

    def nodes(self, members: np.ndarray) -> np.ndarray:
        return distinct(self.example_source.rows.pairs[members], self._graph.num_nodes)

    def targets(self, members: np.ndarray) -> Tensor:
        return self.example_source.labels(members)

    def training_rows(self, examples: Examples, embeddings: Tensor) -> Tensor:
        return edge_inputs(embeddings, *examples.targets[1:])

    def rows(self, members: np.ndarray, outputs: Outputs) -> Tensor:
        examples = self.example_source
        pairs, times = examples.rows.pairs[members].astype(np.int64), examples.times(members)
        ends = outputs.fetch(torch.from_numpy(pairs.ravel()), None if times is None else torch.tensor(times.repeat(2)))
        return edge_inputs(ends, *examples.described(pairs, times, examples.rows.features[members]))
