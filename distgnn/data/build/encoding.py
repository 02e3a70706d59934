"""Fitting each table's encoder on the rows that training may see, and checking that no feature copies the label."""

from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build.merging import mix
from distgnn.data.build.splits import node_keys
from distgnn.data.cells import MATRIX, Cells, take
from distgnn.data.features.encoder import Encoder, sample_size, smallest
from distgnn.data.features.label_copies import copied_features, deciding_columns
from distgnn.data.io.names import override
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.raw_graph import TRAIN, RawEdges, RawGraph, RawNodes, Report, ends
from distgnn.data.source import TargetSpec
from distgnn.graph.encoders import write_encoders
from distgnn.system.errors import UserError

_LEAK_ROWS, _LEAK_VALUES = 20_000, 2**22  # at most, that are compared with the labels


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
    chosen = _labelled_sample(rows, _row_keys(edges))
    if rows.labels is not None and (names := _copies(cells[chosen], encoder, rows.labels[chosen])):
        report.warn(_giving_away(names, cells.table, f"take {_them(names)} out of data.head_features"))
    return encoder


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
    return _fitted(nodes.cells, node_keys(nodes, 0), active, raw.report)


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


def check_label_copies(raw: RawGraph, target: str, target_spec: TargetSpec, encoders: dict[str, Encoder]) -> None:
    """Stop where node features give the target's labels away. For columns that the user has named, only warn.

    A labelled edge is compared with the nodes at its ends, and each node with only one of its edges.
    """
    if target_spec.kind not in ("nodes", "values") or target_spec.everything:
        return
    if (edges := raw.edges.get(target)) and edges.examples and (labels := edges.examples.labels) is not None:
        rows = _labelled_sample(edges.examples, _row_keys(edges))
        for name, end in zip((edges.src, edges.dst), ends(edges.pairs[rows]), strict=True):
            firsts = np.sort(np.unique(end, return_index=True)[1])
            _check_nodes(raw, name, end[firsts], labels[rows[firsts]], encoders)
    elif (labels := raw.nodes[target].labels) is not None:
        rows = _labelled_sample(raw.nodes[target], node_keys(raw.nodes[target], 0))
        _check_nodes(raw, target, rows, labels[rows], encoders)


def _row_keys(edges: RawEdges) -> np.ndarray:
    rows = chunked.arange(len(edges.pairs), np.uint64)
    return chunked.computed(lambda pairs, row: mix(mix(pairs) + row), edges.pairs.view(np.uint64), rows)


def _labelled_sample(examples: RawNodes, keys: np.ndarray) -> np.ndarray:
    """Some examples that have a label, in the order of their random keys."""
    labels, labelled = examples.labels, examples.labelled
    assert labels is not None
    if labels.ndim == 1 and labels.dtype.kind != "f":
        labelled = chunked.computed(lambda own: own >= 0, labels)
    size = _sample_rows(labels[:1].size)
    return smallest(keys, size, labelled)[:size]


def _sample_rows(width: int) -> int:
    return min(max(_LEAK_VALUES // max(width, 1), 200), _LEAK_ROWS)


def _copies(cells: Cells, encoder: Encoder, labels: np.ndarray) -> list[str]:
    """The names of the columns that give `labels` away, alone or together."""
    if not len(labels):
        return []
    used = [(cells.columns[place], cells.values[place], encoding) for place, encoding in encoder.used]
    scalars = ((column.name, take(values, cells.rows)) for column, values, _ in used if column.kind != "vector")
    found = deciding_columns(scalars, labels)
    if used := [each for each in used if each[0].kind != "text"]:  # a text model would take too long
        owners = [column.name for column, _, encoding in used for _ in range(encoding.width)]
        rows = cells.rows[: _sample_rows(len(owners))]
        features = np.hstack([encoding.apply(take(values, rows)) for _, values, encoding in used], dtype=np.float32)
        found += [owners[place] for place in copied_features(features, labels[: len(rows)])]
    return [column.name for column in cells.columns if column.name in found]


def _check_nodes(raw: RawGraph, name: str, rows: np.ndarray, labels: np.ndarray, encoders: dict[str, Encoder]) -> None:
    """`labels` belong to the nodes `rows` of the type `name`."""
    matrix, cells = raw.nodes[name].features, raw.nodes[name].cells
    if matrix is not None:
        _check_matrix(matrix, rows, labels, f'The feature matrix of "{name}"')
    if cells is None:
        return
    for column, values in zip(cells.columns, cells.values, strict=True):
        if column.named == MATRIX:
            _check_matrix(values, cells.rows[rows], labels, f"The .npy file of {cells.table}")
    if not (names := _copies(cells[rows], encoders[name], labels)):
        return
    unnamed = [column.name for column in cells.columns if column.name in names and not column.named]
    if not unnamed:
        raw.report.warn(_giving_away(names, cells.table, f"take {_them(names)} out of the features"))
        return
    features = [
        encoder.columns[place].name
        for kind, encoder in encoders.items()
        for place, _ in encoder.used
        if (other := raw.nodes[kind].cells) and other.key == cells.key and not encoder.columns[place].named
    ]
    naming = f"set {override(cells.key, features)}" if len(features) <= 30 else f"list all features in {cells.key}"
    problem = _giving_away(unnamed, cells.table, f"set {override('data.ignore', [*cells.ignored, *unnamed])}")
    raise UserError(f"{problem} Otherwise {naming}.")


def _check_matrix(matrix: np.ndarray, rows: np.ndarray, labels: np.ndarray, place: str) -> None:
    """A matrix has no names by which to allow a column, so only a plain copy stops."""
    features = take(matrix, rows[: _sample_rows(matrix.shape[1])]).astype(np.float32)
    if features.size and (columns := copied_features(features, labels[: len(features)]).tolist()):
        raise UserError(
            f"{place} has a copy of the labels, so the metrics would be false. Take out its "
            f"column{'s' * (len(columns) > 1)} {', '.join(map(str, columns))}, counting from 0."
        )


def _them(names: list[str]) -> str:
    return "it" if len(names) == 1 else "them"


def _giving_away(names: list[str], table: str, remedy: str) -> str:
    shown = ", ".join(f'"{name}"' for name in names[:8]) + ", …" * (len(names) > 8)
    subject = f"column {shown} of {table} gives" if len(names) == 1 else f"columns {shown} of {table} give"
    return f"The {subject} the label away. If that is not known before the label is, the metrics are false: {remedy}."
