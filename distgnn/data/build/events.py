"""What a recommender reads of a log beside its pairs: their times, order and weights."""

from functools import partial
from pathlib import Path

import numpy as np

from distgnn.data.build.files import save_arrays
from distgnn.data.build.splits import pair_draws
from distgnn.data.build.time_scales import Times
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.sorting import lexsort
from distgnn.data.raw_graph import TRAIN, UNUSED, RawEdges, RawGraph, ends
from distgnn.data.source import Source, TargetSpec
from distgnn.graph.events import file_of
from distgnn.graph.graph import SPLITS


def date_appended_rows(edges: RawEdges) -> None:
    """Rows that were appended without a time are the newest. Held-out pairs without one stay later still."""
    if edges.time is None or not chunked.count(np.isposinf, edges.time):
        return
    newest = Times(edges).just_after_last
    split = np.broadcast_to(np.int8(TRAIN), len(edges.time)) if edges.split is None else edges.split
    for time, own in chunked.pieces(edges.time, split):
        time[np.isposinf(time) & (own == TRAIN)] = newest


def holds_out_the_past(edges: RawEdges, sources: int) -> bool:
    """Whether the log's own split is no split in time: most held-out rows precede a training row of their source."""
    if edges.split is None or edges.time is None:
        return False
    latest, users = spill.full(sources, -np.inf, np.float64), ends(edges.pairs)[0]
    for user, time, split in chunked.pieces(users, edges.time, edges.split):
        trains = (split == TRAIN) & np.isfinite(time)
        np.maximum.at(latest, user[trains], time[trains])

    def is_held_out(split: np.ndarray) -> np.ndarray:
        return (split != TRAIN) & (split != UNUSED)

    def is_past(user: np.ndarray, time: np.ndarray, split: np.ndarray) -> np.ndarray:
        return is_held_out(split) & (time < latest[user])

    return 2 * chunked.count(is_past, users, edges.time, edges.split) > chunked.count(is_held_out, edges.split)


def write_events(raw: RawGraph, edges: RawEdges, source: Source, target_spec: TargetSpec, folder: Path) -> None:
    """Save the arrays of `Events` for the merged and split relation."""
    assert edges.split is not None
    if edges.time is None and target_spec.everything and target_spec.by_time:
        edges.time = spill.zeros(len(edges.pairs), np.float64)  # the run reads times, and its new data has none
    masks = {name: chunked.computed(partial(np.equal, np.int8(code)), edges.split) for code, name in enumerate(SPLITS)}
    if edges.weight is not None and edges.name in raw.report.graded:
        mean = np.float32(edges.weight.mean(dtype=np.float64, where=masks["train"]))
        weight = chunked.computed(lambda own: own / mean, edges.weight)
        save_arrays(folder, {file_of(name, "weight"): chunked.take(weight, mask) for name, mask in masks.items()})
    if edges.time is None:
        return
    progress.begin(f"ordering the pairs of {edges.name} in time")
    scale, draw = Times(edges), pair_draws(raw.nodes[edges.src], raw.nodes[edges.dst], source.seed)

    def in_seconds(time: np.ndarray) -> np.ndarray:
        time = time.clip(scale.first, scale.last)
        return scale.seconds(time) if scale.has_unit else time

    for name, mask in masks.items():
        pairs, time = chunked.take(edges.pairs, mask), chunked.take(edges.time, mask)
        order = lexsort((chunked.computed(draw, pairs), time, ends(pairs)[0]))
        arrays = {
            "time": chunked.computed(in_seconds, time),
            "order": chunked.computed(lambda own: own.astype(np.uint32), order),
        }
        save_arrays(folder, {file_of(name, field): array for field, array in arrays.items()})
