"""Deciding what a graph does with its times: how the examples are split, and what each of them may see.

Where examples have times, the latest ones are held out, and the graph gets a History so that each sees only its past.
Where the sampler or a key rules a History out, the graph is cut instead: later edges pass no messages at all.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from distgnn.data.build.events import date_appended_rows, holds_out_the_past
from distgnn.data.build.splits import to_hold_out
from distgnn.data.build.time_scales import DAY, Times, require_one_scale
from distgnn.data.build.time_splits import Period, cut_other_relations, labelled_in, period_of, split_in_time
from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import TEST, TRAIN, VAL, RawEdges, RawGraph, RawNodes
from distgnn.data.source import Source, TargetSpec, require
from distgnn.system.errors import UserError


@dataclass(frozen=True)
class Timing:
    target_spec: TargetSpec  # whose `temporal` is now true or false
    period: Period | None = None  # of the splits, if later edges must pass no messages
    earlier: frozenset[str] = frozenset()  # the relations whose training rows all precede the held-out examples


def settle_times(raw: RawGraph, target: RawNodes | RawEdges, source: Source, target_spec: TargetSpec) -> Timing:
    """Set `raw.order`, put all times on the examples' scale, split the examples by time, and forget unused times."""
    tables: list[RawNodes | RawEdges] = [target, *raw.nodes.values(), *raw.edges.values()]
    tables = [each for place, each in enumerate(tables) if each.time is not None and (each is not target or not place)]
    for edges in raw.edges.values() if target_spec.everything else ():
        edges.split = None
    raw.order, wanted = _order(source, target_spec), source.wants_times(target_spec)
    if target_spec.events and isinstance(target, RawEdges):
        date_appended_rows(target)
        if wanted == "if present" and holds_out_the_past(target, raw.nodes[target.src].size):
            raw.order, wanted = "random", "no"
            raw.report.notes.append("Most held-out pairs are older than their user's last, so no times are used.")
    if wanted == "if present" and (target.time is None or _all_at_once(tables)):
        raw.order, wanted = "random", "no"
        if tables and target.time is None and target_spec.kind != "given" and not target_spec.everything:
            raw.report.notes.append(f"The examples, of {target.name}, have no times, so no other times are used.")
    if wanted == "no" or (raw.order == "last" and not target_spec.temporal):
        for each in tables:
            each.time = each.time if each is target and raw.order == "last" else None
        return Timing(replace(target_spec, temporal=False))

    _require_times(target, bool(tables), raw, target_spec)
    _put_on_one_scale(raw, tables, source, target_spec)
    if target_spec.until is not None:
        limits = dict.fromkeys((VAL, TEST), target_spec.until)
        return Timing(replace(target_spec, temporal=False), Period(limits, limits, has_all_times=True))
    if raw.order != "time":
        return Timing(replace(target_spec, temporal=bool(target_spec.temporal)))
    has_own_split = target.split is not None
    if wanted == "if present" and cannot_split(target, source):
        raw.order = "random"
        raw.report.notes.append("The examples all have the same time, so they are split at random.")
    else:
        split_in_time(target, source, raw.report, fill_all=target_spec.by_time)
    period = period_of(target)
    temporal = bool(target_spec.temporal)
    if target_spec.kind == "pairs" and temporal and (raw.order != "time" or not period.is_in_order):
        require(
            target_spec.temporal == "auto",
            f'Some held-out pairs of "{target.name}" are older than pairs of an earlier split, and sampler.temporal='
            "true needs the splits to follow each other in time. Set data.split=time, with no files of held-out pairs.",
        )
        temporal = False
        raw.report.notes.append(
            f"The held-out pairs of {target.name} are not known to be later than the training pairs, so sampling is "
            "not temporal."
        )
    if isinstance(target, RawEdges) and raw.order == "time":
        cut_other_relations(raw, target, period, temporal)
    timed = frozenset(name for name, edges in raw.edges.items() if edges.time is not None)
    in_order = raw.order == "time" and not has_own_split
    return Timing(replace(target_spec, temporal=temporal), period, timed if in_order else frozenset())


def _order(source: Source, target_spec: TargetSpec) -> Literal["random", "last", "time"]:
    """How the examples are split, if they have times, where the data has no split of its own."""
    if target_spec.everything or source.wants_times(target_spec) == "no":
        return "random"
    order = "time" if source.order == "auto" else source.order
    require(
        target_spec.kind == "pairs" or order != "last",
        "data.split=last holds out each user's last pairs. Split labelled examples by time, by a column, or at random.",
    )
    require(
        target_spec.temporal is not True or target_spec.kind != "pairs" or order == "time",
        f"With sampler.temporal=true, pairs must be split by time, and data.split is {order}. Set data.split=time.",
    )
    return order


def _all_at_once(tables: list[RawNodes | RawEdges]) -> bool:
    """Whether the whole graph has one time, as that of an export, so that nothing in it is later than anything else."""
    ranges = [Times(table) for table in tables]
    return min(times.first for times in ranges) >= max(times.last for times in ranges)


def cannot_split(target: RawNodes | RawEdges, source: Source) -> bool:
    """Whether some examples are to be held out, and all that could be have the same time."""
    assert target.time is not None
    free = labelled_in(target)
    if target.split is not None:
        free = chunked.computed(lambda has, split: has & (split == TRAIN), free, target.split)
    times = chunked.take(target.time, free)
    return any(to_hold_out(target.split, source)) and len(times) > 0 and times.min() == times.max()


def _require_times(target: RawNodes | RawEdges, any_times: bool, raw: RawGraph, target_spec: TargetSpec) -> None:
    if target.time is None:
        if any_times and raw.order != "time" and (target_spec.everything or target_spec.kind == "given"):
            return
        asker = "sampler.temporal=true" if target_spec.temporal is True else "A split by time"
        raise UserError(
            f'{asker} needs a time for each example, and "{target.name}" has none. In tables, name their column with '
            "data.time for edges or data.node_time for labelled nodes."
        )
    if isinstance(target, RawNodes) and target.labels is not None and not target_spec.everything:
        lacking = chunked.count(lambda has, time: has & ~np.isfinite(time), labelled_in(target), target.time)
        require(
            not lacking,
            f'{lacking:,} labelled nodes of "{target.name}" have no time, and others have one. Give each a time, or '
            "set data.split=random to ignore all times.",
        )


def _put_on_one_scale(
    raw: RawGraph, tables: list[RawNodes | RawEdges], source: Source, target_spec: TargetSpec
) -> None:
    """The scale is that of the first table, which is the examples' if they have times.

    A time that is coarser than the examples' counts from the end of its day or second. Otherwise an edge that is
    dated 16 March would be in the past of every example of that day. Nodes need this only where edges lack times.
    """
    times = [Times(table) for table in tables]
    raw.report.notes += [f"Times of {each.table.name}: {each}" for each in times]

    def way_out(table: RawNodes | RawEdges) -> str:
        return f"Or ignore them, with {source.ignoring_times(None if table is tables[0] else table, target_spec)}."

    if not require_one_scale(times, way_out):
        return
    at_timeless_edges = {end for edges in raw.edges.values() if edges.time is None for end in (edges.src, edges.dst)}
    unit, resolution = times[0].unit, times[0].resolution
    for each in times:
        matters = isinstance(each.table, RawEdges) or each.table.name in at_timeless_edges
        delay = each.resolution if matters and each.counts and each.resolution > resolution else 0
        each.convert(unit, delay)
        if delay == DAY:
            raw.report.notes.append(
                f"The times of {each.table.name} are whole days, so each counts from its day's end."
            )
