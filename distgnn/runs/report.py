"""Printing results and logs. Results go to standard output, and the log to standard error."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_SPLITS = ("train", "val", "test")
_FEW_EXAMPLES = 10_000
_DIVERGED = 0.2  # a rise of the loss by this share of its first value


class _Lines(logging.Handler):
    """Writes to whatever sys.stderr is at that moment, since a progress bar or a notebook replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage() + "\n")


class _Recorder(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())


def show_logs() -> None:
    logger = logging.getLogger("distgnn")
    if not logger.hasHandlers():
        logger.addHandler(_Lines())
        logger.setLevel(logger.level or logging.INFO)


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Yield a list that gets each of the package's warnings."""
    messages: list[str] = []
    logger, handler = logging.getLogger("distgnn"), _Recorder(messages)
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Align the cells as plain text. Control characters, as in a user's ids, are escaped."""
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    text = "" if value is None else ";".join(value) if isinstance(value, list) else str(value)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def metrics_text(metrics: dict[str, Any]) -> str:
    columns = {split: metrics[split] for split in _SPLITS if metrics.get(split)}
    if not columns:
        return "There is no held-out data to measure on."
    last, baseline = list(columns)[-1], metrics["baseline"]
    names = list(columns[last])
    if last in baseline:
        columns[f"{baseline['name']} ({last})"] = baseline[last]
    lines = [table(["", *columns], ([name, *(column.get(name) for column in columns.values())] for name in names))]
    for split, counts in metrics["counts"].items():
        total = next((counts[noun] for noun in ("users", "edges", "nodes") if noun in counts), 0)
        if counts.get("ranked", total) < total:
            lines.append(f"{split}: measured on a fixed sample of {counts['ranked']:,} of {total:,}; see eval.sample.")
        cold = [f"{n:,} {name.removeprefix('cold_')}" for name, n in counts.items() if name.startswith("cold_") and n]
        if cold:
            lines.append(f"{split}: {' and '.join(cold)} have no training pair. They count like all others.")
    return "\n".join(lines)


def warn_unless_ahead(metrics: dict[str, Any]) -> None:
    if warning := baseline_warning(metrics):
        logging.getLogger(__name__).warning("%s", warning)


def baseline_warning(metrics: dict[str, Any]) -> str | None:
    """The warning for a model that does not beat its baseline by more than chance, or None."""
    verdict = metrics.get("verdict")
    if verdict is None or verdict["beyond_chance"]:
        return None
    split, metric, baseline = verdict["split"], verdict["metric"], metrics["baseline"]
    figures = f"{split} {metric} is {metrics[split][metric]:.4f}, against {baseline[split][metric]:.4f}"
    against = f'the "{baseline["name"]}" baseline: {figures}'
    cause = f" The likely cause is {verdict['cause']}." if "cause" in verdict else ""
    if verdict["beats_baseline"]:
        return f"The model is barely ahead of {against}. On so few examples that may be chance.{cause}"
    return f"The model does not beat {against}.{cause} Check what `distgnn prepare` reads."


def cause_in_data(split: str, counts: dict[str, int], examples: int) -> dict[str, str]:
    """For a verdict that is no clear win: its `cause`, if the split's counts or the training examples suggest one."""
    users, cold = counts.get("users", 0), counts.get("cold_users", 0)
    if cold > users / 2 > 0:
        advice = "Ask for such users with their history, or judge the model by data.split=last"
        return {"cause": f"cold users: {cold:,} of the {users:,} in {split} have no training pair. {advice}"}
    return {"cause": f"too little data: {examples:,} training examples"} if 0 < examples < _FEW_EXAMPLES else {}


def cause_in_loss(losses: dict[str, float]) -> dict[str, str]:
    """The same from `Progress.losses`."""
    if not losses or losses["highest"] <= losses["first"] + _DIVERGED * abs(losses["first"]):
        return {}
    return {"cause": f"a diverged loss: it rose from {losses['first']:.3g} to {losses['highest']:.3g}. Lower train.lr"}


def time_text(metrics: dict[str, Any]) -> str:
    seconds = metrics["seconds"]
    total = sum(seconds.values())
    shares = ", ".join(f"{part} {spent / total:.0%}" for part, spent in seconds.items())
    length = f"{metrics['steps']:,} steps, {metrics['epochs']:.4g} epochs"
    text = f"{length}; the best was epoch {metrics['best_epoch']:.4g}.\n{total:.1f} s: {shares}."
    if (parallel := metrics.get("parallel")) and parallel["sent_bytes"]:
        text += (
            f"\nSteps were divided by {parallel['way']}. Rank 0 sent {parallel['sent_bytes'] / 1e6:,.1f} MB, and "
            f"{parallel['repeated']:.0%} of the ranks' work along edges repeated another rank's."
        )
    return text
