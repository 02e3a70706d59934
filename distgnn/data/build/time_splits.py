"""Splits by time: the latest rows or nodes are held out, by their share or from given dates."""

import numpy as np

from distgnn.data.build.splits import to_hold_out
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.out_of_core.sorting import sort_values
from distgnn.data.raw_graph import TEST, TRAIN, VAL, RawEdges, RawGraph, Report
from distgnn.data.source import Source, require


def _shown(time: float) -> str:
    return str(np.datetime64(int(time), "s")) if 1e8 < time < 1e11 else f"time {time:.15g}"


def split_in_time(
    time: np.ndarray, given: np.ndarray | None, counted: np.ndarray | None, source: Source, report: Report
) -> np.ndarray:
    """int8 [n]. Only what trains in the `given` split may move, and the shares are of what is `counted` among that.

    Edges are split as rows, not pairs, so that a later repeat adds nothing to a training pair's weight.
    """
    val, test = to_hold_out(given, source)
    split = spill.zeros(len(time), np.int8) if given is None else given
    free = chunked.computed(lambda own: own == TRAIN, split)
    times = sort_values(
        chunked.take(time, free if counted is None else chunked.computed(np.logical_and, free, counted))
    )

    def hold_out(code: int, first: float) -> None:
        for own, is_free, when in chunked.pieces(split, free, time):
            own[is_free & (when >= first)] = code

    if not len(times):
        return split
    val_start, test_start = source.split_starts()
    # How many examples come before each split.
    sizes: dict[int, float] = {VAL: len(times) * (1 - (val + test)), TEST: len(times) * (1 - test)}
    for code, key, start in ((VAL, "val_start", val_start), (TEST, "test_start", test_start)):
        if start is not None:
            sizes[code] = int(np.searchsorted(times, start))
            require(
                0 < sizes[code] < len(times),
                f"data.{key} is {_shown(start)}, and the examples run from {_shown(times[0])} to {_shown(times[-1])}. "
                "Choose a time between those, in the unit of the data's own.",
            )
    if val_start is not None and test_start is None:
        sizes[TEST] = len(times) - (len(times) - sizes[VAL]) * test / (val + test or 1)
    elif val_start is None and test_start is not None:
        sizes[VAL] = sizes[TEST] * (1 - val)
    for code, name, share, start in ((VAL, "Validation", val, val_start), (TEST, "Test", test, test_start)):
        if start is not None:
            hold_out(code, start)
            report.notes.append(f"{name} begins at {_shown(start)}.")
        elif share:
            last = times[max(round(sizes[code]), 1) - 1]
            hold_out(code, np.nextafter(last, np.inf))
            report.notes.append(f"{name} begins after {_shown(last)}.")
    return split


def _last_before(edges: RawEdges, code: int) -> float:
    """The latest time in the splits before `code`."""
    assert edges.time is not None and edges.split is not None
    rows = chunked.pieces(edges.time, edges.split)
    return max((time.max(where=split < code, initial=-np.inf) for time, split in rows), default=-np.inf)


def cut_other_relations(raw: RawGraph, target: RawEdges, temporal: bool) -> None:
    """Split every other relation that has times where the target's rows were split."""
    assert target.split is not None and target.time is not None
    others = [edges for edges in raw.edges.values() if edges is not target]
    timed = [edges for edges in others if edges.time is not None]
    for edges in timed:
        assert edges.time is not None
        split = spill.zeros(len(edges.time), np.int8) if edges.split is None else edges.split
        for code in (VAL, TEST) if target.split.any() else ():
            last = _last_before(target, code)
            for own, time in chunked.pieces(split, edges.time):
                own[(time > last) & (own < code)] = code
        edges.split = split
        if not temporal:
            raw.report.drop(f"{edges.name}: held-out rows, which carry no message", np.count_nonzero(split))
    if timeless := sorted({edges.name for edges in others} - {edges.name for edges in timed}):
        raw.report.notes.append(
            f"No time was read for {', '.join(timeless)}, so all of those edges count as older than the split. "
            "Where there is a column of times, name it with data.edges.<relation>.time."
        )


def require_order_in_time(edges: RawEdges) -> None:
    """Pairs are evaluated as of the start of their split, which must then be after all that the model has learned."""
    assert edges.time is not None and edges.split is not None
    for code in (VAL, TEST):
        earlier = _last_before(edges, code)
        require(
            not any(
                ((split == code) & (time < earlier)).any() for time, split in chunked.pieces(edges.time, edges.split)
            ),
            f'Some held-out pairs of "{edges.name}" are older than pairs of an earlier split, and '
            "sampler.temporal=true needs the splits to follow each other in time. Set data.split=time.",
        )
