"""Detecting node features that are too weak to use without a learned embedding.

A graph without features gets embeddings, and learns its communities from them. One column such as a country would
replace them, and leave the model far worse off than no column.
"""

from pathlib import Path

import numpy as np

from distgnn.data.build.merging import mix
from distgnn.data.features.encoder import Encoder, smallest
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.source import Source, TargetSpec
from distgnn.graph.graph import mapped
from distgnn.graph.schema import Schema

_NODES, _NEIGHBORS, _CLASSES = 4096, 32, 32  # at most, that the comparison looks at
# Embeddings say nothing about a node that training never saw, so features that do fairly well are left alone.
_FACTOR, _MARGIN = 2, 0.05


def weakly_featured(
    schema: Schema, encoders: dict[str, Encoder], source: Source, target_spec: TargetSpec, target: str, folder: Path
) -> list[str]:
    """The node types with so few columns that they need a learned embedding too. To score pairs, all such types do."""
    if source.inherited:
        return [name for name in source.inherited.get("weak", []) if name in encoders]
    narrow = [name for name, encoder in encoders.items() if encoder.is_narrow]
    if target_spec.kind == "pairs":
        return [] if source.laplacian_positions else narrow
    if target_spec.kind != "nodes" or target not in narrow or target_spec.inductive or target_spec.temporal:
        return []
    return [target] if _neighbors_say_more(schema, target, folder) else []


def _neighbors_say_more(schema: Schema, target: str, folder: Path) -> bool:
    """Whether the neighbors' training labels explain far more of the labels' variance than the features do alone.

    Both are ridge regressions on a node's features and their mean over its neighbors, scored out of sample on training
    nodes of the graph in `folder`.
    """
    kind = schema.node_type(target)
    names = (f"features-{schema.node_types.index(kind)}", "labels", "train_nodes", "indptr", "indices")
    features, labels, train, indptr, indices = (mapped(folder / f"{name}.npy") for name in names)
    train, indptr = chunked.computed(lambda node: node - kind.start, train), indptr[kind.start : kind.stop + 1]
    nodes = train[smallest(chunked.computed(lambda own: mix(own.astype(np.uint64)), train), _NODES)]
    if len(nodes) < 50:
        return False
    sizes = np.bincount(labels[nodes]) if labels.ndim == 1 else labels[nodes].sum(0, dtype=np.int64)
    classes = np.argsort(-sizes, kind="stable")[:_CLASSES]
    trains = spill.zeros(len(labels), bool)
    for (own,) in chunked.pieces(train):
        trains[own] = True

    def flags(rows: np.ndarray) -> np.ndarray:
        return labels[rows, None] == classes if labels.ndim == 1 else labels[rows][:, classes] > 0

    degree = indptr[nodes + 1] - indptr[nodes]
    around, votes = np.zeros((len(nodes), features.shape[1])), np.zeros((len(nodes), len(classes)))
    for slot in range(_NEIGHBORS):
        rows = np.flatnonzero(degree > slot)
        neighbors = indices[indptr[nodes[rows]] + slot * np.maximum(degree[rows] // _NEIGHBORS, 1)] - kind.start
        usable = (neighbors >= 0) & (neighbors < len(labels)) & (neighbors != nodes[rows])
        rows, neighbors = rows[usable], neighbors[usable]
        around[rows] += features[neighbors]
        votes[rows] += flags(neighbors) & trains[neighbors, None]
    x = np.hstack([features[nodes], around / np.clip(degree, 1, _NEIGHBORS)[:, None]])
    shares, y = votes / np.maximum(votes.sum(1, keepdims=True), 1), flags(nodes).astype(np.float64)
    return _explained(shares, y) > _FACTOR * max(_explained(x, y), 0) + _MARGIN


def _explained(x: np.ndarray, y: np.ndarray) -> float:
    """R² of each half of the rows under the regression on the other half."""
    x, y, error = x - x.mean(0), y - y.mean(0), 0.0
    for fit, test in ((slice(0, None, 2), slice(1, None, 2)), (slice(1, None, 2), slice(0, None, 2))):
        weights = np.linalg.solve(x[fit].T @ x[fit] + 3 * np.eye(x.shape[1]), x[fit].T @ y[fit])
        error += ((x[test] @ weights - y[test]) ** 2).sum()
    return float(1 - error / (y**2).sum()) if y.any() else 0.0
