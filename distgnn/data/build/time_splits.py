"""Splits by time: the latest examples are held out, and so are the edges that are later than the training examples."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distgnn.data.build.splits import to_hold_out
from distgnn.data.build.time_scales import as_date
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.out_of_core.sorting import sort_values
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, VAL, RawEdges, RawGraph, RawNodes, Report, ends
from distgnn.data.source import Source, TargetSpec, require

LATER_EDGES = "edges later than the training examples"


def _shown(time: float) -> str:
    return as_date(time) if 1e8 < time < 1e11 else f"time {time:.15g}"


def labelled_in(target: RawNodes | RawEdges) -> np.ndarray:
    """bool [n]: which of the nodes or rows are examples. Without labels, all are."""
    examples = target if isinstance(target, RawNodes) else target.examples
    if examples is None or examples.labels is None:
        return np.broadcast_to(True, target.size if isinstance(target, RawNodes) else len(target.pairs))
    return examples.has_label()


def split_in_time(target: RawNodes | RawEdges, source: Source, report: Report, fill_all: bool) -> None:
    """Hold out the latest of the examples that the data's own split, if it has one, leaves for training.

    Examples of one time stay together. Where that would leave a split empty, `fill_all` gives it the time before.
    Edges are split as rows, not pairs, so that a later repeat adds nothing to a training pair's weight.
    """
    assert target.time is not None
    val, test = to_hold_out(target.split, source)
    target.split = split = spill.zeros(len(target.time), np.int8) if target.split is None else target.split
    free = chunked.computed(lambda own: own == TRAIN, split)
    times = sort_values(chunked.take(target.time, chunked.computed(np.logical_and, free, labelled_in(target))))
    if not len(times):
        return
    starts = dict(zip((VAL, TEST), source.split_starts(), strict=True))
    before = _sizes_before(times, starts, val, test)
    notes, end = [], len(times)  # the examples from `end` on are in a later split
    for code, name, share in ((TEST, "Test", test), (VAL, "Validation", val)):
        if (first := starts[code]) is not None:
            notes.append(f"{name} begins at {_shown(first)}.")
        elif share:
            last = times[max(round(before[code]), 1) - 1]
            if fill_all and last >= times[end - 1] > times[0]:
                last = times[times.searchsorted(times[end - 1]) - 1]
            first = float(np.nextafter(last, np.inf))
            notes.append(f"{name} begins after {_shown(last)}.")
        else:
            continue
        end = int(times.searchsorted(first))
        for own, is_free, time in chunked.pieces(split, free, target.time):
            own[is_free & (time >= first) & (own < code)] = code
    report.notes += reversed(notes)


def _sizes_before(times: np.ndarray, starts: dict[int, float | None], val: float, test: float) -> dict[int, float]:
    """How many of the ascending `times` come before validation and before test. A given start overrides a share."""
    sizes: dict[int, float] = {VAL: len(times) * (1 - (val + test)), TEST: len(times) * (1 - test)}
    for code, key in ((VAL, "val_start"), (TEST, "test_start")):
        if (start := starts[code]) is not None:
            sizes[code] = int(np.searchsorted(times, start))
            require(
                0 < sizes[code] < len(times),
                f"data.{key} is {_shown(start)}, and the examples run from {_shown(times[0])} to {_shown(times[-1])}. "
                "Choose a time between those, in the unit of the data's own.",
            )
    if starts[VAL] is not None and starts[TEST] is None:
        sizes[TEST] = len(times) - (len(times) - sizes[VAL]) * test / (val + test or 1)
    elif starts[VAL] is None and starts[TEST] is not None:
        sizes[VAL] = sizes[TEST] * (1 - val)
    return sizes


@dataclass(frozen=True)
class Period:
    """Where the splits meet in time. Both mappings have the keys VAL and TEST."""

    last_before: dict[int, float]  # the latest time in the splits before that one
    first_from: dict[int, float]  # the earliest time in that split and after it
    has_all_times: bool  # false where a file of held-out pairs has none

    @property
    def is_in_order(self) -> bool:
        return self.has_all_times and all(self.last_before[code] <= self.first_from[code] for code in (VAL, TEST))

    @property
    def limits(self) -> dict[int, float]:
        """The latest time that is after neither the end of the earlier splits nor the start of a later one."""
        return {code: min(last, self.first_from[code]) for code, last in self.last_before.items()}


def period_of(target: RawNodes | RawEdges) -> Period:
    assert target.time is not None
    split = np.broadcast_to(np.int8(TRAIN), len(target.time)) if target.split is None else target.split
    last, first = dict.fromkeys((VAL, TEST), -np.inf), dict.fromkeys((VAL, TEST), np.inf)
    for time, own, labelled in chunked.pieces(target.time, split, labelled_in(target)):
        for code in (VAL, TEST):
            last[code] = time.max(where=(own < code) & (time < np.inf), initial=last[code])
            first[code] = time.min(where=labelled & (own >= code) & (own != UNUSED), initial=first[code])
    return Period(last, first, not chunked.count(np.isposinf, target.time))


def _hold_out(edges: RawEdges, time: np.ndarray, limits: dict[int, float], passing: int = TRAIN) -> int:
    """Move each row to the last split whose limit it exceeds. Returns how many go beyond the split `passing`."""
    edges.split, moved = spill.zeros(len(time), np.int8) if edges.split is None else edges.split, 0
    for own, some in chunked.pieces(edges.split, time):
        moved -= int((own > passing).sum())
        for code, limit in limits.items():
            own[(some > limit) & (own < code)] = code
        moved += int((own > passing).sum())
    return moved


def cut_other_relations(raw: RawGraph, target: RawEdges, period: Period, temporal: bool) -> None:
    """Split every other relation that has times where the target's rows were split."""
    assert target.split is not None
    others = [edges for edges in raw.edges.values() if edges is not target]
    for edges in others if target.split.any() else ():
        if edges.time is not None:
            moved = _hold_out(edges, edges.time, period.last_before)
            raw.report.drop(f"{edges.name}: held-out rows, which carry no message", not temporal and moved)
    if timeless := sorted(edges.name for edges in others if edges.time is None):
        raw.report.notes.append(f"{', '.join(timeless)}: no times, so those edges count as older than every example.")


def cut_later_edges(raw: RawGraph, target: RawNodes | RawEdges, period: Period, target_spec: TargetSpec) -> set[str]:
    """Hold out each edge that is later than the training examples, or than a held-out one, or whose node is.

    The target's pairs stay in their own splits. Returns the names of the relations that have such times.
    """
    cut, total = set(), 0
    for edges in raw.edges.values():
        times = [] if edges.time is None else [edges.time]
        for name, end in zip((edges.src, edges.dst), ends(edges.pairs), strict=True):
            if (node_time := raw.nodes[name].time) is not None:
                times.append(chunked.computed(partial(np.take, node_time), end))
        if times and (edges is not target or edges.examples is not None):
            cut.add(edges.name)
            latest = chunked.computed(lambda *each: np.max(each, axis=0), *times)
            total += (moved := _hold_out(edges, latest, period.limits, VAL if target_spec.refit else TRAIN))
            raw.report.drop(f"{edges.name}: {LATER_EDGES}", not target_spec.temporal and moved)
    if total and not target_spec.temporal:
        raw.report.notes.append(
            f"Without temporal sampling, no example sees an edge after {_shown(period.limits[VAL + target_spec.refit])}"
            ". With sampler=neighbor and its defaults, each sees all of its own past."
        )
    return cut
