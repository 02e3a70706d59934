"""Rows of an edge table as labelled examples: their order, their split and the arrays that `ExampleTable` has."""

from pathlib import Path
from typing import Any

import numpy as np

from distgnn.data.build.examples import Facts, label_facts
from distgnn.data.build.files import save_arrays, write_ids
from distgnn.data.build.merging import row_digests
from distgnn.data.build.splits import members_of, split_rows
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.out_of_core.chunked import firsts
from distgnn.data.out_of_core.sorting import lexsort
from distgnn.data.raw_graph import TRAIN, UNUSED, VAL, RawEdges, RawGraph, ends
from distgnn.data.source import Source, TargetSpec, require
from distgnn.graph.graph import SPLITS


def _put_in_order(edges: RawEdges) -> None:
    """Sort the rows by pair, time and content, so that their order in the files has no effect, and number them."""
    rows = edges.examples
    assert rows is not None
    keys = [] if rows.ids is None else [_ranks(rows.ids)]
    keys.append(row_digests(len(edges.pairs), edges.weight, edges.features, rows.features, rows.labels, edges.split))
    order = lexsort([*keys, *([] if edges.time is None else [edges.time]), edges.pairs])
    edges.keep(order)
    rows.take(order)
    edges.row = chunked.arange(len(order))


def _ranks(ids: Any) -> np.ndarray:
    """Each id's rank in bytewise order. Equal ids keep their order, and missing ones come last."""
    from distgnn.data.io.database import connect

    order = spill.GrowingArray(np.int64, len(ids))
    with connect() as database:
        table = database.register({"id": ids, "place": chunked.arange(len(ids))})
        for batch in database.batches(f"SELECT place FROM {table} ORDER BY id NULLS LAST, place"):
            order.append(batch["place"].to_numpy())
    return chunked.inverse(order.array)


def _repeats(pairs: np.ndarray) -> np.ndarray:
    """For each of the sorted pairs, how often it has occurred before."""
    rows = chunked.arange(len(pairs))
    first = chunked.computed(np.multiply, rows, firsts(pairs))
    return np.subtract(rows, np.maximum.accumulate(first, out=first), out=rows)


def write_rows(raw: RawGraph, edges: RawEdges, source: Source, target_spec: TargetSpec, folder: Path) -> Facts:
    """Split and save the rows, and return facts for the report. Unlabelled rows are only split as messages."""
    require(
        not target_spec.inductive and source.labels_per_class is None,
        "task.inductive and data.labels_per_class are about labelled nodes, and data.edge_label is set. Drop them.",
    )
    _put_in_order(edges)
    rows, count = edges.examples, len(edges.pairs)
    assert rows is not None and rows.labels is not None and rows.labelled is not None
    if target_spec.everything:
        edges.split = spill.zeros(count, np.int8)
    elif raw.order != "time":
        apart = source.multigraph or target_spec.temporal
        repeat = _repeats(edges.pairs) if apart else np.broadcast_to(0, count)
        drawn = split_rows(edges, raw.nodes[edges.src], raw.nodes[edges.dst], repeat, source)
        given = np.broadcast_to(np.int8(TRAIN), count) if edges.split is None else edges.split
        edges.split = chunked.computed(np.where, rows.labelled, drawn, given)
    split = edges.split
    assert split is not None
    for own, labelled in chunked.pieces(split, rows.labelled):
        own[(own == UNUSED) & ~labelled] = TRAIN
    if target_spec.refit:
        chunked.replace_value(split, VAL, TRAIN)
    of_examples = chunked.computed(lambda own, labelled: np.where(labelled, own, UNUSED), split, rows.labelled)
    members = {name: members_of(of_examples, code) for code, name in enumerate(SPLITS)}
    require(
        target_spec.everything or len(members["train"]),
        f'No row of "{edges.name}" has a label and is in the training split.',
    )
    first_src, first_dst = raw.starts[edges.src], raw.starts[edges.dst]
    pairs = chunked.computed(lambda src, dst: np.stack([src + first_src, dst + first_dst], 1), *ends(edges.pairs))
    arrays = {"row_pairs": pairs, "row_split": split, "labels": rows.labels}
    arrays["row_features"] = np.empty((count, 0), np.float32) if rows.features is None else rows.features
    arrays |= {} if edges.time is None else {"row_time": edges.time}
    for name, own in members.items():
        arrays |= {f"{name}_rows": own, f"{name}_pairs": chunked.take(pairs, own)}
    save_arrays(folder, arrays)
    if rows.ids is not None:
        write_ids(rows, folder / "ids-rows.parquet")
    if not target_spec.everything and (unlabelled := count - np.count_nonzero(rows.labelled)):
        raw.report.notes.append(f"{unlabelled:,} rows of {edges.name} have no label. `predict` scores them too.")
    return label_facts(rows, members) | {"dated": edges.dated}


def edges_of_rows(row_of_edge: np.ndarray, count: int) -> np.ndarray:
    """int64 [rows, 2], from each message edge's row or -1: a row's edge in each direction, or -1."""
    edges = spill.full((count, 2), -1, np.int64)
    for part in chunked.chunks(len(row_of_edge)):
        own = part.start + np.flatnonzero(row_of_edge[part] >= 0)
        own = own[np.argsort(row_of_edge[own], kind="stable")]
        rows = row_of_edge[own]
        edges[rows, (~firsts(rows) | (edges[rows, 0] >= 0)).astype(int)] = own
    return edges
