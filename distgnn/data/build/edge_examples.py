"""Rows of an edge table as labelled examples: their order, their split and the arrays that `EdgeRows` describes."""

from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build.examples import label_facts
from distgnn.data.build.files import save_arrays, write_ids
from distgnn.data.build.merging import firsts, row_digests
from distgnn.data.build.splits import split_rows
from distgnn.data.raw_graph import TRAIN, UNUSED, VAL, RawEdges, RawGraph, ends
from distgnn.data.source import Source, TargetSpec, require
from distgnn.graph.graph import SPLITS


def _put_in_order(edges: RawEdges) -> None:
    """By pair, time and content, so that no order in the files shows. `row` then numbers the rows."""
    import pyarrow.compute as pc

    rows = edges.examples
    assert rows is not None
    keys = [] if rows.ids is None else [pc.rank(rows.ids, tiebreaker="min").to_numpy()]
    keys.append(row_digests(len(edges.pairs), edges.weight, edges.features, rows.features, rows.labels, edges.split))
    order = np.lexsort([*keys, *([] if edges.time is None else [edges.time]), edges.pairs])
    edges.keep(order)
    edges.row = np.arange(len(order))
    for name in ("ids", "features", "labels", "labelled"):
        if (values := getattr(rows, name)) is not None:
            setattr(rows, name, values.take(order) if name == "ids" else values[order])


def write_rows(
    raw: RawGraph, edges: RawEdges, source: Source, target_spec: TargetSpec, starts: dict[str, int], folder: Path
) -> dict[str, Any]:
    """Returns what the report says of them. Rows without a label are no examples, but are split too, as messages."""
    require(
        not target_spec.inductive and source.labels_per_class is None,
        "task.inductive and data.labels_per_class are about labelled nodes, and data.edge_label is set. Drop them.",
    )
    _put_in_order(edges)
    rows, count = edges.examples, len(edges.pairs)
    assert rows is not None and rows.labels is not None and rows.labelled is not None
    if target_spec.everything:
        edges.split = np.zeros(count, np.int8)
    elif raw.order != "time":
        first = np.flatnonzero(firsts(edges.pairs))
        repeat = np.arange(count) - first.repeat(np.diff(first, append=count))
        apart = source.keeps_repeats or target_spec.temporal
        drawn = split_rows(edges, raw.nodes[edges.src], raw.nodes[edges.dst], repeat * apart, source)
        edges.split = np.where(rows.labelled, drawn, TRAIN if edges.split is None else edges.split).astype(np.int8)
    split = edges.split
    assert split is not None
    split[(split == UNUSED) & ~rows.labelled] = TRAIN
    if target_spec.refit:
        split[split == VAL] = TRAIN
    members = {name: np.flatnonzero((split == code) & rows.labelled) for code, name in enumerate(SPLITS)}
    require(
        target_spec.everything or len(members["train"]),
        f'No row of "{edges.name}" has a label and is in the training split.',
    )
    pairs = np.stack(
        [end + starts[name] for end, name in zip(ends(edges.pairs), (edges.src, edges.dst), strict=True)], 1
    )
    arrays = {"row_pairs": pairs, "row_split": split, "labels": rows.labels}
    arrays["row_features"] = np.empty((count, 0), np.float32) if rows.features is None else rows.features
    arrays |= {} if edges.time is None else {"row_time": edges.time}
    for name, own in members.items():
        arrays |= {f"{name}_rows": own, f"{name}_pairs": pairs[own]}
    save_arrays(folder, arrays)
    if rows.ids is not None:
        write_ids(rows, folder / "ids-rows.parquet")
    if not target_spec.everything and (unlabelled := count - np.count_nonzero(rows.labelled)):
        raw.report.notes.append(f"{unlabelled:,} rows of {edges.name} have no label. `predict` scores them too.")
    return label_facts(rows, members) | {"dated": edges.dated}


def edges_of_rows(row_of_edge: np.ndarray, count: int) -> np.ndarray:
    """int64 [rows, 2], from each message edge's row or -1: a row's edge in each direction, or -1."""
    edges, own = np.full((count, 2), -1), np.flatnonzero(row_of_edge >= 0)
    own = own[np.argsort(row_of_edge[own], kind="stable")]
    edges[row_of_edge[own], (~firsts(row_of_edge[own])).astype(int)] = own
    return edges
