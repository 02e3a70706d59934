"""The results as a Markdown table and a plot."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any

from benchmarks.measure import agrees
from benchmarks.rows import ROWS, Row

Judged = tuple[Row, str, dict[str, Any], dict[str, Any]]  # a row, a case, its records by side, and its verdict


def _measured(results: dict[str, Any]) -> Iterator[tuple[Row, dict[str, Any]]]:
    return ((row, results["rows"][row.name]) for row in ROWS if row.name in results["rows"])


def _judged(results: dict[str, Any]) -> Iterator[Judged]:
    for row, result in _measured(results):
        for case, verdict in result.get("verdicts", {}).items():
            if verdict is not None:
                yield row, case, result["cases"][case], verdict


def _title(row: Row, case: str) -> str:
    return ": ".join(filter(None, (row.title, case)))


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _record(record: dict[str, Any]) -> str:
    times = record["seconds"]
    spread = f" ±{(max(times) - min(times)) / 2 / median(times):.0%}" if len(times) > 1 else " (once)"
    return _time(median(times)) + spread


def _line(row: Row, case: str, records: dict[str, Any], verdict: dict[str, Any]) -> dict[str, str]:
    own, peer = records[row.sides[0].name], records[verdict["peer"]]
    return {
        "Work": _title(row, case),
        "distgnn": _record(own),
        "Fastest other": f"{verdict['peer']} {_record(peer)}",
        "Speed": f"**{verdict['ratio']:.2f}×**" + ("" if agrees(row, case, verdict) else ", but the results differ"),
        "Peak GB, distgnn / other": f"{own['peak_bytes'] / 1e9:.2f} / {peer['peak_bytes'] / 1e9:.2f}",
    }


def _details(row: Row, case: str, records: dict[str, Any], verdict: dict[str, Any]) -> dict[str, str]:
    limit, own = verdict["limit"], median(records[row.sides[0].name]["seconds"])
    agreement = "" if row.check is None else f"{row.check.quantity} {verdict['disagreement']:.1%}"
    times = (f"{name} {' / '.join(map(_time, record['medians'].values()))}" for name, record in records.items())
    return {
        "Work": _title(row, case),
        "Each side, with short / default spinning": "; ".join(times),
        "Sides differ by": f"({agreement})" if row.check and case in row.check.exempt else agreement,
        "The machine's limit, and the share reached": (
            f"{_time(limit['seconds'])} {limit['kind']}, {limit['seconds'] / own:.0%}" if limit else ""
        ),
    }


def _notes(results: dict[str, Any]) -> Iterator[str]:
    if measured := [result["limits"] for result in results["rows"].values() if "limits" in result]:
        yield _machine(measured)
    for row, result in _measured(results):
        if "skipped" in result:
            yield f"{row.title}: skipped, since {result['skipped']}."
        for side, reason in result.get("failed", {}).items():
            yield f"{row.title or row.name}: {side} did not run: {reason}."
    for row, case, records, verdict in _judged(results):
        for name in (side.name for side in row.sides[1:] if not side.counts and side.name in records):
            ratio = median(records[verdict["peer"]]["seconds"]) / median(records[name]["seconds"])
            yield f"{_title(row, case)}: {name}, {_record(records[name])}, {ratio:.2f}×."
        if row.check and row.check.quantity == "accuracy":
            means = (
                f"{mean(step['accuracy'] for step in one['steps']):.4f} for {name}" for name, one in records.items()
            )
            yield f"{row.title}: the mean test accuracy is {' and '.join(means)}."
    versions = {version for result in results["rows"].values() for version in result.get("versions", {}).values()}
    yield f"Versions: {'; '.join(sorted(versions))}."


def _machine(measured: list[dict[str, Any]]) -> str:
    def span(name: str) -> str:
        values = [limits[name] / 1e9 for limits in measured]
        return f"{min(values):.0f}–{max(values):.0f}"

    return (
        f"{measured[0]['hardware']}, {measured[0]['threads']} threads. Before each row: {span('flops')} GFLOP/s "
        f"({span('flops_of_one_thread')} on one thread) and {span('bandwidth')} GB/s."
    )


def _table(lines: list[dict[str, str]]) -> str:
    rows = [lines[0].keys(), ["---"] * len(lines[0]), *(line.values() for line in lines)] if lines else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def page(results: dict[str, Any]) -> str:
    """All but its last section stand in docs/benchmarks.md as they are."""
    judged = list(_judged(results))
    whole, operators = (
        [each for each in judged if (each[0].name == "operators") == wanted] for wanted in (False, True)
    )
    parts = ["## Results", _table([_line(*each) for each in whole]), "\n".join(f"- {x}" for x in _notes(results))]
    if operators:
        speed = geometric_mean(verdict["ratio"] for *_, verdict in operators)
        parts += ["## Operators", f"Each is timed forward and backward. The geometric mean is **{speed:.2f}×**."]
        parts.append(_table([_line(*each) for each in operators]))
    return "\n\n".join([*parts, "## Details", _table([_details(*each) for each in judged])]) + "\n"


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    judged = list(_judged(results))
    figure = Figure(figsize=(9, 1.2 + 0.24 * len(judged)), layout="constrained")
    axes = figure.subplots()
    for y, (row, _, records, verdict) in enumerate(judged):
        own, peer = records[row.sides[0].name]["seconds"], records[verdict["peer"]]["seconds"]
        axes.plot([min(peer) / max(own), widest := max(peer) / min(own)], [y, y], color="tab:blue")
        axes.plot(verdict["ratio"], y, "o", color="tab:blue")
        axes.annotate(f"{verdict['ratio']:.1f}×", (widest, y), (7, -3), textcoords="offset points", size=8)
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.set_yticks(range(len(judged)), [_title(row, case) for row, case, _, _ in judged], size=8)
    axes.set(xscale="log", xmargin=0.1, ylim=(len(judged), -1))
    axes.set_xlabel("Speed over the fastest other side's: median and range")
    figure.savefig(path, dpi=110)
