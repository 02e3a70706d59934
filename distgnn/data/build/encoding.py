"""Fitting each table's encoder on the rows that training may see."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build.merging import mix
from distgnn.data.build.splits import node_keys
from distgnn.data.cells import Cells, take
from distgnn.data.features.encoder import Encoder, sample_size, smallest
from distgnn.data.features.labels import gives_away
from distgnn.data.io.names import override
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.raw_graph import TRAIN, RawEdges, RawGraph, RawNodes, Report, ends
from distgnn.graph.encoders import write_encoders

_LEAK_SAMPLE = 20_000


def _fitted(cells: Cells, keys: np.ndarray, allowed: np.ndarray | None, report: Report) -> Encoder:
    """`keys` is a hash of each node or pair, so that the sample does not depend on the order of the rows."""
    progress.begin(f"fitting the features of {cells.table}")
    sampled = [None] * len(cells.columns)
    if allowed is not None and (cells.options.plain_numbers or not allowed.any()):
        allowed = None
    if not all(cells.inherited):
        rows = cells.rows[smallest(keys, sample_size(cells.columns), allowed)]
        sampled = [take(values, rows) for values in cells.values]
    encoder = Encoder.fit(cells, sampled, report)
    encoder.describe(cells, report)
    return encoder


def _trains(split: np.ndarray) -> np.ndarray:
    return chunked.computed(lambda own: own == TRAIN, split)


def _pair_keys(edges: RawEdges) -> np.ndarray:
    return chunked.computed(mix, edges.pairs.view(np.uint64))


def _encoded(encoder: Encoder, cells: Cells) -> np.ndarray:
    matrix = spill.zeros((len(cells.rows), encoder.width), np.float32)
    for part, features in encoder.encode(cells):
        matrix[part] = features
    return matrix


def encode_edges(edges: RawEdges, report: Report) -> Encoder:
    """Replace the rows' cells by their features, before repeats are merged. The fit omits rows known as held out."""
    cells, edges.cells = edges.cells, None
    assert cells is not None
    trains = chunked.computed(lambda rows: rows >= 0, cells.rows)
    if edges.split is not None:
        trains &= _trains(edges.split)
    encoder = _fitted(cells, _pair_keys(edges), trains, report)
    if encoder.width:
        edges.features = _encoded(encoder, cells)
    return encoder


def encode_examples(edges: RawEdges, report: Report) -> Encoder | None:
    """The same for the columns that the head sees of labelled rows, and a warning of any that gives the label away."""
    rows = edges.examples
    assert rows is not None
    if (cells := rows.cells) is None:
        return None
    keys, rows.cells = _pair_keys(edges), None
    encoder = _fitted(cells, keys, None if edges.split is None else _trains(edges.split), report)
    if encoder.width:
        rows.features = _encoded(encoder, cells)
    keys = chunked.computed(lambda key, row: mix(key + row), keys, chunked.arange(len(keys), np.uint64))
    for labels in _as_classes(rows.labels):
        chosen = _labelled_sample(labels, keys)
        _warn_of_leaks(cells[chosen], labels[chosen], encoder, report, "take it out of data.head_features")
    return encoder


def _labelled_sample(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return smallest(keys, _LEAK_SAMPLE, chunked.computed(lambda own: own >= 0, labels))[:_LEAK_SAMPLE]


def fit_nodes(nodes: RawNodes, raw: RawGraph) -> Encoder:
    """Under a split by time, on the nodes that train or have an edge in the training period; else on all."""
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
    keys = node_keys(nodes, 0)
    encoder = _fitted(nodes.cells, keys, active, raw.report)
    for labels in _as_classes(nodes.labels):
        chosen = _labelled_sample(labels, keys)
        _warn_of_leaks(nodes.cells[chosen], labels[chosen], encoder, raw.report)
    return encoder


def _as_classes(labels: np.ndarray | None) -> Iterator[np.ndarray]:
    """The classes, or each numeric target's deciles; -1 where there is none."""
    if labels is not None and labels.dtype.kind == "f":
        for values in labels.reshape(len(labels), -1).T:
            if len(known := chunked.take(values, chunked.computed(lambda own: ~np.isnan(own), values))):
                deciles = np.quantile(known, np.arange(1, 10) / 10, overwrite_input=True)
                yield chunked.computed(partial(_class_among, deciles), values)
    elif labels is not None and labels.ndim == 1:
        yield labels


def _class_among(bounds: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), -1, np.searchsorted(bounds, values))


def store_encoders(
    folder: Path,
    nodes: dict[str, Encoder],
    edges: dict[str, Encoder],
    heads: dict[str, Encoder],
    weak: list[str],
    inherited: dict[str, Any] | None,
) -> None:
    groups = {"nodes": nodes, "edges": edges} | ({"heads": heads} if heads else {})
    fitted = {group: {name: each.to_json() for name, each in tables.items()} for group, tables in groups.items()}
    if nodes or edges or heads or inherited:
        write_encoders(folder, fitted | {"weak": weak}, inherited)


def _warn_of_leaks(cells: Cells, labels: np.ndarray, encoder: Encoder, report: Report, remedy: str = "") -> None:
    for place, _ in encoder.used if len(labels) else ():
        column = cells.columns[place]
        if column.kind != "vector" and gives_away(take(cells.values[place], cells.rows), labels):
            advice = remedy or f"set {override('data.ignore', column.name)}"
            report.warn(
                f'The column "{column.name}" of {cells.table} alone gives the label away. If it is not known before '
                f"the label is, the metrics will flatter the model: {advice}."
            )
