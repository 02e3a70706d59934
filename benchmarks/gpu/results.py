"""What a stage is told, the records that it writes, and the report made of them. It needs no torch."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Outcome = Literal["passed", "failed", "skipped"]
# A stage's module has `checks(setting)`. A check fails by raising, and may return a remark or a timing.
Checks = Iterator[tuple[str, Callable[[], Any]]]
WORKS = {"sage": "GraphSAGE step", "sampling": "Neighbor sampling", "inference": "Layer-wise inference"}
_STEP_MS, _SHARE_OF_PEER = 3, 0.5


@dataclass(frozen=True)
class Setting:
    stage: str
    device: str
    work: str  # a temporary folder that all stages share
    results: str  # the file that they append to
    side: str | None = None  # in benchmarks.sides

    @property
    def tiny(self) -> bool:
        return self.device == "cpu"

    def folder(self, name: str) -> Path:
        return Path(self.work, self.stage, name)

    def record(self, check: str, outcome: Outcome, detail: Any) -> None:
        line = json.dumps({"stage": self.stage, "check": check, "outcome": outcome, "detail": detail})
        with open(self.results, "ab", buffering=0) as file:  # in one write, since stages run side by side
            file.write(f"{line}\n".encode())


def table(records: list[dict[str, Any]]) -> str:
    lines = ["| Stage | Passed | Failed | Skipped |", "|---|---|---|---|"]
    for stage in dict.fromkeys(record["stage"] for record in records):
        counts = Counter(record["outcome"] for record in records if record["stage"] == stage)
        lines.append(f"| {stage} | {counts['passed']} | {counts['failed']} | {counts['skipped']} |")
    lines += ["", *_times([record for record in records if isinstance(record["detail"], dict)])]
    for record in records:
        if isinstance(record["detail"], str):
            lines.append(f"- {record['stage']}, {record['check']}: {record['outcome']}. {record['detail']}")
    return "\n".join(lines) + "\n"


def _times(records: list[dict[str, Any]]) -> list[str]:
    """Each side's best case. The last column shows whether the sides did the same work."""
    lines, best = ["| Work | Side | ms | Result |", "|---|---|---|---|"], {}
    for record in sorted(records, key=lambda record: record["detail"]["ms"]):
        best.setdefault((record["check"], record["stage"]), record["detail"])
    for work, title in WORKS.items():
        for (done, side), timing in best.items():
            if done == work:
                lines.append(f"| {title} | {side} {timing['case']} | {timing['ms']:.2f} | {timing['result']} |")
    steps = {side: timing for (work, side), timing in best.items() if work == "sage"}
    if (own := steps.get("distgnn")) and own["device"] == "cuda":
        lines += ["", f"A step in {_STEP_MS} ms (the target for an H100): {_verdict(own['ms'] <= _STEP_MS)}."]
        if peer := next((side for side in steps if not side.startswith("distgnn")), None):
            share = own["ms"] / steps[peer]["ms"]
            lines.append(
                f"Half the time of the fastest peer, {peer}: {_verdict(share <= _SHARE_OF_PEER)} ({share:.2f})."
            )
    return [*lines, ""] if records else []


def _verdict(met: bool) -> str:
    return "met" if met else "missed"
