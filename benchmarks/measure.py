"""Running one row: the sides take turns, and their times become ratios."""

import math
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.limits import Limits
from benchmarks.process import Running, SideFailed
from benchmarks.rows import Check, Row
from benchmarks.spec import BATCH, Spec

# A peer whose turns take so many seconds, and so many times the best peer's, sits out.
_LONG_TURN, _FAR_BEHIND = 10.0, 1.25
_COMPARED_STEPS = 8


def measure(row: Row, spec: Spec, rounds: int, logs: Path) -> dict[str, Any]:
    """{"cases": {case: {side: record}}, "versions": {side: text}, "failed": {side: reason}}.

    The row runs under each of its spin settings in turn, and a side's record is that of its quicker one.
    """
    return _best_of({spin: _measure_with(spin, row, spec, rounds, logs) for spin in row.spins})


def _best_of(passes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {"cases": {}, "versions": {}, "failed": {}}
    for spin, one in passes.items():
        result["versions"] |= one["versions"]
        result["failed"] |= one["failed"]
        for case, records in one["cases"].items():
            best = result["cases"].setdefault(case, {})
            for name, record in records.items():
                medians = best.get(name, {}).get("medians", {}) | {spin: median(record["seconds"])}
                best[name] = (record if medians[spin] == min(medians.values()) else best[name]) | {"medians": medians}
    return result


def _measure_with(spin: str, row: Row, spec: Spec, rounds: int, logs: Path) -> dict[str, Any]:
    result: dict[str, Any] = {"cases": {}, "versions": {}, "failed": {}}
    with ExitStack() as stack:
        running, offered = {}, {}
        for number, side in enumerate(row.sides):
            try:
                running[side.name] = stack.enter_context(
                    closing(Running(side, row.work, spec, spin, logs / f"{row.name}-{number}-{spin}.log"))
                )
            except SideFailed as error:
                result["failed"][side.name] = str(error)
        for name, process in running.items():
            try:
                ready = process.answer()
                offered[name], result["versions"][name] = ready["cases"], ready["version"]
            except SideFailed as error:
                result["failed"][name] = str(error)
        for case in offered.get(row.sides[0].name, []):
            print(f"{row.name} {case}, {spin} spin", file=sys.stderr)
            present = {name: running[name] for name in offered if case in offered[name]}
            result["cases"][case] = _take_turns(row, case, present, rounds, result["failed"])
    return result


def _take_turns(
    row: Row, case: str, running: dict[str, Running], rounds: int, failed: dict[str, str]
) -> dict[str, Any]:
    records: dict[str, Any] = {name: {"seconds": [], "steps": []} for name in running}
    sides = [side for side in row.sides if side.name in running]
    for number in range(-1 if row.warm_up else 0, rounds):
        for side in sides if number % 2 == 0 else reversed(sides):
            record = records[side.name]
            if side.name in failed or (side != sides[0] and _sits_out(row, record, records)):
                continue
            try:
                answer = running[side.name].turn(case, row.warm_up if number < 0 else row.steps * side.more_steps)
            except SideFailed as error:
                failed[side.name] = str(error)
                continue
            record["steps"] += answer["steps"]
            record["peak_bytes"] = answer["peak_bytes"]
            if number >= 0:
                record["seconds"].append(answer["seconds"] * BATCH / side.changes.get("batch", BATCH))
    return {name: record for name, record in records.items() if name not in failed}


def _sits_out(row: Row, record: dict[str, Any], records: dict[str, Any]) -> bool:
    if not record["seconds"] or min(record["seconds"]) * row.steps < _LONG_TURN:
        return False
    times = (seconds for side in row.sides[1:] if side.counts for seconds in records.get(side.name, record)["seconds"])
    return min(record["seconds"]) > _FAR_BEHIND * min(times, default=math.inf)


def judge(row: Row, records: dict[str, Any], limits: Limits) -> dict[str, Any] | None:
    """One case's ratio to the fastest peer, its share of the machine's limit, and whether the sides agree."""
    ours, peers = row.sides[0], [side.name for side in row.sides[1:] if side.counts and side.name in records]
    if ours.name not in records or not peers:
        return None
    own, peer = records[ours.name], min(peers, key=lambda name: median(records[name]["seconds"]))
    ratio = median(records[peer]["seconds"]) / median(own["seconds"])
    disagreements = {name: _disagreement(row.check, own, records[name]) for name in records if row.check}
    return {
        "peer": peer,
        "ratio": ratio,
        "limit": _limit(own["steps"], limits) if ours.ranks == 1 and not ours.changes else None,
        "disagreement": max(disagreements.values(), key=lambda x: math.inf if math.isnan(x) else x, default=None),
    }


def agrees(row: Row, case: str, verdict: dict[str, Any]) -> bool:
    return row.check is None or case in row.check.exempt or verdict["disagreement"] <= row.check.tolerance


def _disagreement(check: Check, ours: dict[str, Any], other: dict[str, Any]) -> float:
    common = min(len(ours["steps"]), len(other["steps"]))
    a, b = (mean(step[check.quantity] for step in side["steps"][:common][-_COMPARED_STEPS:]) for side in (ours, other))
    return abs(b / a - 1)


def _limit(steps: list[dict[str, float]], limits: Limits) -> dict[str, Any] | None:
    """The time that a step's matrix products, or the bytes that it must move, would take at the machine's rates."""
    times = {
        "products": mean(step.get("flops", 0) for step in steps) / limits.flops,
        "memory": mean(step.get("bytes", 0) for step in steps) / limits.bandwidth,
    }
    kind = max(times, key=times.__getitem__)
    return {"kind": kind, "seconds": times[kind]} if times[kind] else None
