"""Newer labelled data as a test split for a trained model."""

import logging
from collections.abc import Callable

import numpy as np

from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.system.errors import UserError
from distgnn.training.warm_start.matching import Renumbering, among, keys_of

log = logging.getLogger(__name__)


def as_test_data(
    graph: StoredGraph, trained_on: Catalog, until: Callable[[float], StoredGraph] | None = None
) -> StoredGraph:
    """The graph with the run's classes, whose test split is the examples that the run neither trained nor validated on.

    The others become its training split, from which the baseline is made. If there are none, all examples do.
    `until(time)` gives the graph without later edges, for a run that was split by time but not sampled by time.
    """
    if until and trained_on.last_time is not None and not (trained_on.schema.timed or graph.has_table):
        graph = until(_start_of_test(until(np.inf), trained_on))
    members = _examples(graph)
    if graph.labels is None or not len(members):
        raise UserError("The newer data has no labels to measure against. For answers without them, use predict.")
    labels = _in_classes(graph, trained_on)
    used = _used(graph, trained_on, members)
    if used.all():
        raise UserError(
            "The newer data has no labelled example that the run did not train or validate on. "
            "To measure the run on its own splits, leave the data keys out."
        )
    log.info(
        "%s",
        f"Measuring on {(~used).sum():,} examples; {used.sum():,} that the run trained or validated on are left out.",
    )
    train = members[used] if used.any() else members
    if labels.ndim == 1 and labels.dtype.kind == "i":
        train = train[labels[train - graph.first_member] >= 0]
        if not len(train):
            raise UserError(f"The newer data has none of the run's classes, such as {trained_on.classes[0]!r}.")
    splits: dict[Split, np.ndarray] = {"train": train, "val": members[:0], "test": members[~used]}
    return graph.relabelled(labels, trained_on.classes, splits)


def _examples(graph: StoredGraph) -> np.ndarray:
    return np.sort(np.concatenate([graph.members(split) for split in SPLITS]))


def _start_of_test(graph: StoredGraph, trained_on: Catalog) -> float:
    """The time of the earliest example that is new to the run, or infinity."""
    members, times = _examples(graph), graph.node_time if graph.rows is None else graph.rows.time
    return np.inf if times is None else float(times[members[~_used(graph, trained_on, members)]].min(initial=np.inf))


def _in_classes(graph: StoredGraph, trained_on: Catalog) -> np.ndarray:
    """The labels, numbered as the run's are. A class that the run lacks becomes -1, which counts as a mistake."""
    labels, known = graph.labels, {name: code for code, name in enumerate(trained_on.classes)}
    assert labels is not None
    if graph.multilabel != trained_on.multilabel or (labels.dtype.kind == "f" and graph.classes != trained_on.classes):
        raise UserError("The newer data's labels have other columns than the run's. Give it the same ones.")
    if labels.dtype.kind == "f":
        return labels
    codes = np.array([known.get(name, -1) for name in graph.classes], np.int32)
    if (unknown := np.flatnonzero(codes < 0)).size:
        count = int(labels[:, unknown].sum() if graph.multilabel else np.isin(labels, unknown).sum())
        fate = "The metrics are those of the run's own classes." if graph.multilabel else "They count as mistakes."
        example = graph.classes[unknown[0]]
        log.info("%s", f"{count:,} label(s) are of classes that the run has never seen, such as {example!r}. {fate}")
    if not graph.multilabel:
        return np.append(codes, -1)[labels].astype(np.int32)
    flags = np.zeros((len(labels), len(known)), np.uint8)
    flags[:, codes[codes >= 0]] = labels[:, codes >= 0]
    return flags


def _used(graph: StoredGraph, trained_on: Catalog, members: np.ndarray) -> np.ndarray:
    """Which members the run trained or validated on. A row counts by its pair, unless it is later than all of those."""
    if graph.has_table:
        keys = np.concatenate([graph.example_keys(split) for split in SPLITS])
        keys = keys[np.argsort(np.concatenate([graph.members(split) for split in SPLITS]))]
        return np.isin(keys, np.concatenate([trained_on.example_keys(split) for split in SPLITS[:2]]))
    train, val = trained_on.examples("train"), trained_on.examples("val")
    if train is None or val is None:
        raise UserError(
            "This run does not record which nodes it trained on. Start a run from it with train.init_from, "
            "or compare the answers of predict with the labels yourself."
        )
    renumbering, rows = Renumbering(trained_on, graph), graph.rows
    known = np.sort(renumbering(keys_of(np.concatenate([train, val]))))
    used = among(renumbering.keys(members if rows is None else rows.ends[members]), known)
    if rows is not None and rows.time is not None and trained_on.last_time is not None:
        used &= rows.time[members] <= trained_on.last_time
    return used
