"""Fitting each table's encoder on the rows that training may see, and checking that no feature copies the label."""

import numpy as np

from distgnn.data.build.merging import mix
from distgnn.data.build.splits import node_keys
from distgnn.data.cells import Cells, take
from distgnn.data.features.encoder import Encoder, sample_size, smallest
from distgnn.data.features.leaks import check_head_features, check_node_features, sample_rows
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.raw_graph import TRAIN, RawEdges, RawGraph, RawNodes, Report, ends
from distgnn.data.source import TargetSpec


def fitted(cells: Cells, keys: np.ndarray, allowed: np.ndarray | None, report: Report, learns: bool = False) -> Encoder:
    """Fit on a sample of the `allowed` rows. `keys` hashes each node or pair, so the rows' order does not matter."""
    progress.begin(f"fitting the features of {cells.table}")
    sampled = [None] * len(cells.columns)
    if allowed is not None and (cells.options.plain_numbers or not allowed.any()):
        allowed = None
    if not all(cells.inherited):
        rows = cells.rows[smallest(keys, sample_size(cells.columns), allowed)]
        sampled = [take(values, rows) for values in cells.values]
    encoder = Encoder.fit(cells, sampled, report, learns)
    encoder.describe(cells, report)
    return encoder


def _trains(split: np.ndarray) -> np.ndarray:
    return chunked.computed(lambda own: own == TRAIN, split)


def _encode(rows: RawEdges | RawNodes, edges: RawEdges, allowed: np.ndarray | None, report: Report) -> Encoder:
    """Replace the cells of `rows`, which are `edges` or their examples, by features."""
    cells, rows.cells = rows.cells, None
    assert cells is not None
    encoder = fitted(cells, chunked.computed(mix, edges.pairs.view(np.uint64)), allowed, report)
    if encoder.width:
        rows.features = matrix = spill.zeros((len(cells.rows), encoder.width), np.float32)
        for part, features in encoder.encode(cells):
            matrix[part] = features
    return encoder


def encode_edges(edges: RawEdges, report: Report) -> Encoder:
    """Encode the edges' feature columns, before repeats are merged. Rows already marked as held out are not fitted."""
    assert edges.cells is not None
    trains = chunked.computed(lambda rows: rows >= 0, edges.cells.rows)
    if edges.split is not None:
        trains &= _trains(edges.split)
    return _encode(edges, edges, trains, report)


def encode_examples(edges: RawEdges, report: Report) -> Encoder | None:
    """Encode the `head_features` of labelled edges, and warn of any that gives the label away."""
    if (rows := edges.examples) is None or (cells := rows.cells) is None:
        return None
    encoder = _encode(rows, edges, None if edges.split is None else _trains(edges.split), report)
    if rows.labels is not None:
        chosen = labelled_sample(rows, _row_keys(edges))
        check_head_features(cells[chosen], encoder, rows.labels[chosen], report)
    return encoder


def fit_nodes(nodes: RawNodes, raw: RawGraph) -> Encoder:
    """Fit a node type's encoder: on all nodes or, under a split by time, on those of the training period."""
    assert nodes.cells is not None
    active = None
    if raw.order == "time" and nodes.time is not None and nodes.split is not None:
        active = _trains(nodes.split)
    elif raw.order == "time":
        active = spill.zeros(nodes.size, bool)
        for edges in raw.edges.values():
            for end, node_type in zip(ends(edges.pairs), (edges.src, edges.dst), strict=True):
                for part in chunked.chunks(len(end)) if node_type == nodes.name else ():
                    active[end[part] if edges.split is None else end[part][edges.split[part] == TRAIN]] = True
    return fitted(nodes.cells, node_keys(nodes, 0), active, raw.report)


def check_label_copies(
    raw: RawGraph, target: str, target_spec: TargetSpec, encoders: dict[str, Encoder], allows_deciding: bool
) -> None:
    """Stop where node features give the target's labels away. For columns that the user has named, only warn.

    A labelled edge is compared with the nodes at its ends, and each node with only one of its edges.
    """
    if target_spec.kind not in ("nodes", "values") or target_spec.everything:
        return
    if (edges := raw.edges.get(target)) and edges.examples and (labels := edges.examples.labels) is not None:
        rows = labelled_sample(edges.examples, _row_keys(edges))
        for name, end in zip((edges.src, edges.dst), ends(edges.pairs[rows]), strict=True):
            firsts = np.sort(np.unique(end, return_index=True)[1])
            check_node_features(raw, name, end[firsts], labels[rows[firsts]], encoders, allows_deciding)
    elif (labels := raw.nodes[target].labels) is not None:
        rows = labelled_sample(raw.nodes[target], node_keys(raw.nodes[target], 0))
        check_node_features(raw, target, rows, labels[rows], encoders, allows_deciding)


def _row_keys(edges: RawEdges) -> np.ndarray:
    rows = chunked.arange(len(edges.pairs), np.uint64)
    return chunked.computed(lambda pairs, row: mix(mix(pairs) + row), edges.pairs.view(np.uint64), rows)


def labelled_sample(examples: RawNodes, keys: np.ndarray) -> np.ndarray:
    """Some examples that have a label, in the order of their random keys."""
    assert examples.labels is not None
    size = sample_rows(examples.labels[:1].size)
    return smallest(keys, size, examples.has_label())[:size]
