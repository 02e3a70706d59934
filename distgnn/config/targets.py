"""What a configuration's task learns on a graph."""

from dataclasses import replace
from typing import Any

from distgnn.config.checking import converted
from distgnn.data import TargetSpec


def target_spec_of(plain: dict[str, Any], **changes: Any) -> TargetSpec:
    """Read off the task's keys, since importing the task would import torch."""
    task = plain["task"]
    kind: Any = "nodes" if task["_target_"].endswith(".Classify") else "pairs"
    target = converted("task.target", task.get("target"), str | None)
    return replace(TargetSpec(kind, target, inductive=bool(task.get("inductive"))), **changes)
