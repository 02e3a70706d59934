"""The results as a Markdown table and a plot."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.measure import agrees
from benchmarks.rows import ROWS, Row

_BY_NAME = {row.name: row for row in ROWS}


def _judged(results: dict[str, Any]) -> Iterator[tuple[Row, str, dict[str, Any], dict[str, Any]]]:
    for name, result in results["rows"].items():
        for case, verdict in result.get("verdicts", {}).items():
            if verdict is not None:
                yield _BY_NAME[name], case, result["cases"][case], verdict


def _title(row: Row, case: str) -> str:
    return f"{row.title}: {case}" if case else row.title


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _record(record: dict[str, Any]) -> str:
    times = record["seconds"]
    spread = f" ±{(max(times) - min(times)) / 2 / median(times):.0%}" if len(times) > 1 else " (once)"
    return _time(median(times)) + spread


def _line(row: Row, case: str, records: dict[str, Any], verdict: dict[str, Any]) -> list[str]:
    own, peer, limit = records[row.sides[0].name], verdict["peer"], verdict["limit"]
    target = (
        "" if row.target is None else f"{row.target:.2g}×" + (f", {row.memory:.0%} of its memory" if row.memory else "")
    )
    agreement = "" if row.check is None else f"{row.check.quantity} {verdict['disagreement']:.1%}"
    if row.check and case in row.check.exempt:
        agreement = f"({agreement})"
    others = (f"{name} {_record(record)}" for name, record in list(records.items())[1:] if name != peer)
    return [
        _title(row, case),
        _record(own),
        f"{peer} {_record(records[peer])}",
        f"**{verdict['ratio']:.2f}×**",
        target + ("" if verdict["met"] else ": **missed**"),
        f"{own['peak_bytes'] / 1e9:.2f} / {records[peer]['peak_bytes'] / 1e9:.2f}",
        f"{_time(limit['seconds'])} {limit['kind']}, {limit['seconds'] / median(own['seconds']):.0%}" if limit else "",
        agreement + ("" if agrees(row, case, verdict) else ": **differs**"),
        "; ".join(others),
    ]


def _notes(results: dict[str, Any]) -> Iterator[str]:
    if measured := [result["limits"] for result in results["rows"].values() if "limits" in result]:
        yield _machine(measured)
    for name, result in results["rows"].items():
        row = _BY_NAME[name]
        if "skipped" in result:
            yield f"{row.title}: skipped, since {result['skipped']}."
        for side, reason in result.get("failed", {}).items():
            yield f"{row.title}: {side} did not run: {reason}."
        ratios = [verdict["ratio"] for verdict in result.get("verdicts", {}).values() if verdict]
        if row.geometric_mean and ratios:
            yield f"Geometric mean over the {name}: **{geometric_mean(ratios):.2f}×** (target {row.geometric_mean}×)."


def _machine(measured: list[dict[str, Any]]) -> str:
    def span(name: str) -> str:
        values = [limits[name] / 1e9 for limits in measured]
        return f"{min(values):.0f}–{max(values):.0f}"

    return (
        f"{measured[0]['hardware']}, {measured[0]['threads']} threads. Before each row: {span('flops')} GFLOP/s "
        f"({span('flops_of_one_thread')} on one thread) and {span('bandwidth')} GB/s."
    )


def table(results: dict[str, Any]) -> str:
    header = ["Work", "Ours", "Fastest peer", "Speed", "Target", "Peak GB, ours / peer", "Limit, share reached"]
    header += ["Sides differ by", "Other sides"]
    lines = [header, ["---"] * len(header), *(_line(*judged) for judged in _judged(results))]
    versions = {version for result in results["rows"].values() for version in result.get("versions", {}).values()}
    return "\n".join(
        [
            *(f"| {' | '.join(cells)} |" for cells in lines),
            "",
            *(f"- {note}" for note in _notes(results)),
            f"- Versions: {'; '.join(sorted(versions))}.",
            "",
        ]
    )


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    judged = [each for each in _judged(results) if each[0].target]
    figure = Figure(figsize=(9, 1.2 + 0.24 * len(judged)), layout="constrained")
    axes = figure.subplots()
    for y, (row, _, records, verdict) in enumerate(judged):
        own, peer = records[row.sides[0].name]["seconds"], records[verdict["peer"]]["seconds"]
        color, widest = "tab:blue" if verdict["met"] else "tab:orange", max(peer) / min(own)
        axes.plot([min(peer) / max(own), widest], [y, y], color=color)
        axes.plot(verdict["ratio"], y, "o", color=color)
        axes.plot(row.target, y, "k|", markersize=11)
        axes.annotate(
            f"{verdict['ratio']:.1f}×", (max(widest, row.target), y), (7, -3), textcoords="offset points", size=8
        )
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.set_yticks(range(len(judged)), [_title(row, case) for row, case, _, _ in judged], size=8)
    axes.set(xscale="log", xmargin=0.1, ylim=(len(judged), -1))
    axes.set_xlabel("Speed over the fastest peer's: median and range; | is the target")
    figure.savefig(path, dpi=110)
