"""How deep a model is under `model.layers=auto`, and when a step takes the whole graph."""

from dataclasses import replace

import numpy as np

from distgnn.graph.graph import StoredGraph
from distgnn.models.network import ModelSpec

_MOST_NODES, _MOST_EDGES = 50_000, 1_000_000  # of a small graph, which a batch reaches nearly all of in a few hops
_DEEP = 6
_RESIDUAL_FROM = 4  # layers
_LEAST_LABELS, _LEAST_PAIRS = 2000, 1000  # with fewer, a deep model overfits, and homophily is uncertain
_LOW_HOMOPHILY = 0.1
WHOLE_STEPS = 400  # the least that a run on the whole graph is allowed, if it has enough examples


def shaped(model: ModelSpec, graph: StoredGraph, by_neighbors: bool) -> ModelSpec:
    """The model with the values of its `auto` keys. `by_neighbors` says that the graph could be taken whole."""
    options = dict(model.options)
    if {"layers", "residual"} <= set(model.automatic) and by_neighbors and _needs_depth(graph):
        options["layers"] = _DEEP
    if "residual" in model.automatic:
        options["residual"] = options["layers"] >= _RESIDUAL_FROM
    return replace(model, options=options)


def is_taken_whole(model: ModelSpec, graph: StoredGraph) -> bool:
    """Whether the model is so deep that a step on all training nodes costs hardly more than one on a few."""
    is_deep = model.options.get("residual") is True and model.options.get("layers", 0) >= _RESIDUAL_FROM
    return is_deep and _is_small_with_labelled_nodes(graph)


def _is_small_with_labelled_nodes(graph: StoredGraph) -> bool:
    on_nodes = graph.labels is not None and graph.target_relation is None and graph.rows is None
    return on_nodes and graph.num_nodes <= _MOST_NODES and graph.num_edges <= _MOST_EDGES


def _needs_depth(graph: StoredGraph) -> bool:
    """Where neighbors share their class, two hops of smoothing do. Elsewhere a class may follow from a pattern."""
    is_plain = len(graph.schema.relations) == len(graph.schema.node_types) == 1
    if not (is_plain and _is_small_with_labelled_nodes(graph) and graph.classes and not graph.multilabel):
        return False
    return len(graph.nodes("train")) >= _LEAST_LABELS and homophily(graph) < _LOW_HOMOPHILY


def homophily(graph: StoredGraph) -> float:
    """How much more often than by chance an edge between training nodes stays in one class: 0 is chance, 1 always.

    NaN if there are too few such edges, or one class has them all.
    """
    assert graph.labels is not None
    labels, train = np.full(graph.num_nodes, -1), graph.nodes("train")
    labels[train] = graph.labels[train]
    dst = np.arange(graph.num_nodes).repeat(np.diff(graph.indptr))
    ends = np.stack([labels[graph.indices], labels[dst]])
    ends = ends[:, (ends >= 0).all(0) & (graph.indices != dst)]
    if ends.shape[1] < _LEAST_PAIRS:
        return np.nan
    chance = np.dot(*(np.bincount(own, minlength=len(graph.classes)) / len(own) for own in ends))
    return float(((ends[0] == ends[1]).mean() - chance) / (1 - chance)) if chance < 1 else np.nan
