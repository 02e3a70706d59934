"""The TargetSpec of a configuration: which nodes or edges its task is trained on."""

from dataclasses import replace
from typing import Any

from distgnn.config.checking import instantiate
from distgnn.config.choices import choice_for
from distgnn.data import TargetSpec
from distgnn.system.bounds import converted


def target_spec_of(plain: dict[str, Any], **changes: Any) -> TargetSpec:
    """The task's own `target_spec()`.

    Importing a task imports torch, which `distgnn prepare` can do without: a task's file in conf/ may say, as
    `# @targets <kind>`, what the method returns while no keys but `target` and `inductive` are changed.
    """
    keys, changes = dict(plain["task"]), {"temporal": plain["sampler"].get("temporal") is True, **changes}
    choice = choice_for("task", keys.get("_target_"))
    target = converted("task.target", keys.pop("target", None), str | None)
    inductive = converted("task.inductive", keys.pop("inductive", False), bool)
    if choice and "targets" in choice.facts and keys.items() <= choice.keys.items():
        kind: Any = choice.facts["targets"]
        return replace(TargetSpec(kind, target, inductive=inductive), **changes)
    from distgnn.tasks.task import Task

    return replace(instantiate("task", plain["task"], Task).target_spec(), **changes)
