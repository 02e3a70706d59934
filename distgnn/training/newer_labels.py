"""Newer labelled data as a test split for a trained model."""

import logging

import numpy as np

from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import SPLITS, Graph, Split
from distgnn.system.errors import UserError
from distgnn.training.warm_start.matching import Renumbering, among, keys_of

log = logging.getLogger(__name__)


def as_test_data(graph: Graph, trained_on: Catalog) -> Graph:
    """The graph with the run's classes. Its test split has the labelled examples that played no part in the run.

    The others are its training split, which the baseline is made from; if there are none, the test split serves.
    """
    on_edges = graph.rows is not None
    members = np.sort(np.concatenate([(graph.rows_of if on_edges else graph.nodes)(split) for split in SPLITS]))
    if graph.labels is None or not len(members):
        raise UserError("The newer data has no labels to measure against. For answers without them, use predict.")
    labels = _in_classes(graph, trained_on)
    first = 0 if on_edges else graph.schema.node_type(str(graph.target_type)).start
    if labels.ndim == 1 and labels.dtype.kind == "i":
        members = members[labels[members - first] >= 0]
    used = _used(graph, trained_on, members)
    if used.all():
        raise UserError(
            "The newer data has no labelled example that the run did not train or validate on, in a class that it "
            "knows. To measure the run on its own splits, leave the data keys out."
        )
    log.info(
        "%s",
        f"Measuring on {(~used).sum():,} examples; {used.sum():,} that the run trained or validated on are left out.",
    )
    splits: dict[Split, np.ndarray] = {"train": members[used] if used.any() else members, "val": members[:0]}
    return graph.relabelled(labels, trained_on.classes, splits | {"test": members[~used]})


def _in_classes(graph: Graph, trained_on: Catalog) -> np.ndarray:
    """The labels, numbered as the run's are. A class that it lacks becomes no label."""
    labels, known = graph.labels, {name: code for code, name in enumerate(trained_on.classes)}
    assert labels is not None
    if graph.multilabel != trained_on.multilabel or (labels.dtype.kind == "f" and graph.classes != trained_on.classes):
        raise UserError("The newer data's labels have other columns than the run's. Give it the same ones.")
    if labels.dtype.kind == "f":
        return labels
    codes = np.array([known.get(name, -1) for name in graph.classes], np.int32)
    if (unknown := np.flatnonzero(codes < 0)).size:
        count = int(labels[:, unknown].sum() if graph.multilabel else np.isin(labels, unknown).sum())
        log.warning(
            "%s label(s) are of classes that the run has never seen, such as %r. The model cannot get them right, and "
            "the metrics leave them out.",
            f"{count:,}",
            graph.classes[unknown[0]],
        )
    if not graph.multilabel:
        return np.append(codes, -1)[labels].astype(np.int32)
    flags = np.zeros((len(labels), len(known)), np.uint8)
    flags[:, codes[codes >= 0]] = labels[:, codes >= 0]
    return flags


def _used(graph: Graph, trained_on: Catalog, members: np.ndarray) -> np.ndarray:
    """Which members the run trained or validated on. A row counts by its pair, unless it is later than all of those."""
    train, val = trained_on.examples("train"), trained_on.examples("val")
    if train is None or val is None:
        raise UserError(
            "This run does not record which nodes it trained on, as the first release's do not. Start a run from it "
            "with train.init_from, or compare the answers of predict with the labels yourself."
        )
    renumbering, rows = Renumbering(trained_on, graph), graph.rows
    known = np.sort(renumbering(keys_of(np.concatenate([train, val]))))
    used = among(renumbering.keys(members if rows is None else rows.pairs[members]), known)
    if rows is not None and rows.time is not None and trained_on.last_time is not None:
        used &= rows.time[members] <= trained_on.last_time
    return used
