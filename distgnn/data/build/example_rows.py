"""Placing a table of examples in a graph: finding their nodes, putting their times on its scale, and splitting them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn.data.build.context import END_OF_DAY
from distgnn.data.build.merging import mix, row_digests
from distgnn.data.build.splits import split_nodes
from distgnn.data.build.time_scales import DAY, SECONDS, Times, as_date, require_one_scale
from distgnn.data.build.time_splits import period_of, split_in_time
from distgnn.data.build.timing import cannot_split
from distgnn.data.io.database import connect
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.out_of_core.sorting import lexsort
from distgnn.data.raw_graph import TRAIN, UNUSED, VAL, RawNodes, Report, counted
from distgnn.data.source import Source, TargetSpec, require
from distgnn.graph.graph import StoredGraph, positions_in
from distgnn.system.errors import UserError


@dataclass
class RawExamples:
    """`rows` has their own ids, times, labels, splits and cells. `ids` has those of their one or two nodes.

    `columns` says how they were read: the node `types`, and the names of the columns of `ids`, `time` and `labels`.
    """

    rows: RawNodes
    ids: list[pa.Array]
    columns: dict[str, Any]


@dataclass
class Placed:
    """Examples in order of time. `rows.hashes` identify each by its ids and time. `until` is the last in training."""

    rows: RawNodes
    ends: np.ndarray  # int32 [m, 1 or 2]
    columns: dict[str, Any]
    until: float
    report: Report


def locate(graph: StoredGraph, examples: RawExamples, drops_unknown: bool, advice: str) -> np.ndarray:
    """int32 [m, 1 or 2]: the examples' nodes, with -1 for an unknown id if `drops_unknown`."""
    ends = spill.zeros((examples.rows.size, len(examples.ids)), np.int32)
    for place, (name, ids) in enumerate(zip(examples.columns["types"], examples.ids, strict=True)):
        positions = positions_in(graph.ids(name).cast(pa.large_string()).combine_chunks(), ids)
        unknown = positions < 0
        if unknown.any() and (unknown.all() or not drops_unknown):
            raise UserError(
                f"{examples.rows.name} has {counted(int(unknown.sum()), 'example')} about an id that {name} lacks, "
                f'such as "{ids[int(unknown.argmax())]}". {advice}'
            )
        ends[:, place] = np.where(unknown, -1, positions + graph.schema.node_type(name).start)
    return ends


def settle_times(graph: StoredGraph, rows: RawNodes, ends: np.ndarray, of_own_row: bool) -> None:
    """Put the examples' times on the graph's scale.

    Without any, they are as of the end of the data or, with `of_own_row`, of their own rows' times where they have any.
    """
    if rows.time is not None:
        scales = [Times(rows)]
        if graph.history is not None:
            times = np.array(graph.report.get("period", [graph.history.end]))
            scales.append(Times(RawNodes("the graph", len(times), time=times, dated=graph.report.get("dated", False))))
        if require_one_scale(scales, lambda _: ""):
            scales[0].convert(scales[1].unit if scales[1:] else SECONDS)
            rows.dated = not scales[1:] or scales[1].unit == SECONDS
    elif graph.history is not None:
        rows.time, rows.dated = spill.full(rows.size, graph.history.end, np.float64), graph.report.get("dated", False)
        if of_own_row and graph.node_time is not None:
            for time, own in chunked.pieces(rows.time, ends):
                latest = graph.node_time[own].max(1)
                np.copyto(time, latest - END_OF_DAY * _is_whole_day(latest, rows.dated), where=np.isfinite(latest))


def _is_whole_day(time: np.ndarray, dated: bool) -> np.ndarray:
    return (np.nan_to_num(time, posinf=0, neginf=0) % DAY == END_OF_DAY) & dated


def too_early(graph: StoredGraph, rows: RawNodes, ends: np.ndarray, drops: bool, advice: str) -> np.ndarray:
    """bool [m]: the examples that are earlier than their own row, whose columns they would see. Stops unless `drops`.

    Where either time is a whole day, only the days are compared.
    """
    node_time = graph.node_time
    if node_time is None or rows.time is None:
        return spill.zeros(rows.size, bool)

    def is_early(time: np.ndarray, own: np.ndarray) -> np.ndarray:
        created = np.nan_to_num(node_time[own].max(1), posinf=-np.inf, neginf=-np.inf)
        by_day = _is_whole_day(created, rows.dated) | ((time % DAY == 0) & rows.dated)
        return np.where(by_day, time // DAY < np.floor(created / DAY), time < created) & (own.min(1) >= 0)

    early = chunked.computed(is_early, rows.time, ends)
    if early.any() and (early.all() or not drops):
        first = int(early.argmax())
        node = int(ends[first][node_time[ends[first]].argmax()])
        kind = graph.schema.type_of(node)
        asked, created = (as_date(x) if rows.dated else f"{x:g}" for x in (rows.time[first], node_time[node]))
        raise UserError(
            f"{rows.name} has {counted(int(early.sum()), 'example')} about a row that did not exist yet, such as "
            f'{kind.name} "{graph.ids(kind.name)[node - kind.start]}" at {asked}, whose time is {created}. {advice}'
        )
    return early


def _hashes(ids: list[pa.Array]) -> np.ndarray:
    hashes = spill.GrowingArray(np.uint64, len(ids[0]))
    with connect() as database:
        table = database.register({f"id{place}": each for place, each in enumerate(ids)})
        names = ", ".join(f"id{place}" for place in range(len(ids)))
        for batch in database.batches(f"SELECT ('0x' || md5(concat_ws(chr(31), {names}))[:16])::UBIGINT FROM {table}"):
            hashes.append(batch.column(0).to_numpy())
    return hashes.array


def place(
    graph: StoredGraph, examples: RawExamples, source: Source, target_spec: TargetSpec, report: Report, delay: float
) -> Placed:
    """`delay` is how long after an example its label is known."""
    rows, serving, has_times = examples.rows, target_spec.everything, examples.rows.time is not None
    drops, skip = serving or source.skip_bad_rows, "or set data.skip_bad_rows=true to drop those examples."
    ends = locate(graph, examples, drops, f"Write the ids alike, name their table with data.entity, {skip}")
    settle_times(graph, rows, ends, examples.columns["time"] is None)
    known = chunked.computed(lambda own: own.min(1) >= 0, ends)
    early = too_early(graph, rows, ends, drops, f"Leave them out, change that table's entry in data.times, {skip}")
    for reason, count in (("an unknown id", rows.size - known.sum()), ("a row that did not exist yet", early.sum())):
        report.drop(f"{rows.name}: examples about {reason}", count)
        if count and serving:
            report.warn(f"{rows.name} has {counted(int(count), 'example')} about {reason}, which are left out.")
    if rows.labels is None:
        rows.labels = spill.full(rows.size, -1, np.int32)
    rows.hashes = _hashes(examples.ids)
    time = [] if rows.time is None else [rows.time]
    order = lexsort([row_digests(rows.size, rows.labels, rows.split), *ends.T[::-1], *time])
    rows.take(order := chunked.take(order, chunked.take(known & ~early, order)))
    ends = chunked.take(ends, order)
    if not serving:
        _require_sampler(graph, rows, has_times, source, target_spec, report)
        _split(rows, source, delay, report)
    else:
        rows.split = chunked.computed(lambda has: np.where(has, TRAIN, UNUSED).astype(np.int8), rows.has_label())
    assert rows.split is not None and rows.hashes is not None
    until = np.inf
    if rows.time is not None:
        until = float(rows.time.max(where=rows.split == TRAIN, initial=-np.inf))
        if has_times:
            rows.hashes = chunked.computed(lambda own, x: mix(own ^ (x + 0.0).view(np.uint64)), rows.hashes, rows.time)
    return Placed(rows, ends, examples.columns, until, report)


def _require_sampler(
    graph: StoredGraph, rows: RawNodes, has_times: bool, source: Source, target_spec: TargetSpec, report: Report
) -> None:
    if graph.history is None:
        require(target_spec.temporal is not True, "sampler.temporal=true needs times, and the graph has none.")
        if has_times:
            message = f"The examples of {rows.name} have times and the graph has none, so each sees all of its rows."
            require(
                not graph.report["layout"] or getattr(source, "times", None),
                f"{message} Name the tables' columns of times, or null for a table without, with data.times.",
            )
            report.warn(message)
        return
    assert rows.time is not None
    at_the_end = not has_times and rows.time.min() == graph.history.end
    require(
        target_spec.temporal or at_the_end,
        "Each example must see only its past, which needs temporal sampling. Set sampler=neighbor, and drop "
        "sampler.temporal=false and sampler.weighted=true.",
    )
    if at_the_end:
        report.warn(
            f"The examples of {rows.name} have no time, so each sees all rows up to the last. If a label comes from "
            "some of those rows, the metrics are false: add a column with the time of each prediction."
        )
    elif not has_times:
        report.notes.append("The examples have no time, so each is seen as of the time of its own row.")


def _split(rows: RawNodes, source: Source, delay: float, report: Report) -> None:
    """By the table's own column, and else by time. At random, all examples about one node or pair share a split."""
    require(source.order != "last", "data.split=last is for pairs. Split examples by time, by a column, or at random.")
    require(
        rows.time is not None or source.wants_times(TargetSpec("nodes")) != "yes",
        f"A split by time needs a time for each example, and {rows.name} has none.",
    )
    by_time = rows.time is not None and source.order != "random" and not cannot_split(rows, source)
    if not by_time:
        rows.split = split_nodes(rows, source, report)
    else:
        split_in_time(rows, source, report, fill_all=True)
        assert rows.split is not None
        np.copyto(rows.split, UNUSED, where=~rows.has_label())
    assert rows.split is not None
    if rows.time is not None and rows.time.min() < rows.time.max():
        period = period_of(rows)
        if not period.is_in_order:
            report.warn(
                "Some held-out examples are earlier than training examples, so the metrics may be higher than those of "
                "real predictions. For a split by time, set data.split=time."
            )
        elif delay:
            unknown = (rows.split == TRAIN) & (rows.time + delay > period.first_from[VAL])
            report.drop(f"{rows.name}: training examples whose label comes after the first held-out one", unknown.sum())
            rows.split[unknown] = UNUSED
    require((rows.split == TRAIN).any(), f"No example of {rows.name} has a label and is in the training split.")
