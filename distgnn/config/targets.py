"""Between data and task: the default task of a source, and the TargetSpec of a configuration."""

from dataclasses import replace
from typing import Any, Literal

from distgnn.config.checking import instantiate
from distgnn.config.choices import choice_for
from distgnn.data.source import Learnable, Source, TargetSpec
from distgnn.system.bounds import converted

_DEFAULT_TASKS: dict[Learnable, str] = {
    "classes": "classify",
    "numbers": "regress",
    "pairs between types": "recommend",
    "pairs within a type": "link",
}
TYPED_DECODERS = ("complex", "distmult")  # of task=link; the first is the default for data with a column of relations


def has_relation_column(data: dict[str, Any]) -> bool:
    entries = data["edges"].values() if isinstance(data.get("edges"), dict) else ()
    return any(isinstance(keys, dict) and keys.get("relation") is not None for keys in (data, *entries))


def default_task(source: Source) -> str:
    """The name of the file in conf/task that `task=auto` stands for."""
    return _DEFAULT_TASKS[source.learnable()]


def target_spec_of(plain: dict[str, Any], **changes: Any) -> TargetSpec:
    """What the configuration's task and sampler need of the graph, with `changes` applied."""
    temporal = converted("sampler.temporal", plain["sampler"].get("temporal", False), bool | Literal["auto"])
    weighted = plain["sampler"].get("weighted") is True
    return replace(_of_task(plain["task"]).with_sampler(temporal, weighted), **changes)


def _of_task(section: dict[str, Any]) -> TargetSpec:
    """The task's own `target_spec()`.

    Importing a task imports torch, which `distgnn prepare` can do without. So a task's file in conf/ may state the
    result, as `# @targets <kind>` and `# @events true`. That holds while only `target` and `inductive` are changed.
    """
    keys = dict(section)
    choice = choice_for("task", keys.get("_target_"))
    target = converted("task.target", keys.pop("target", None), str | None)
    inductive = converted("task.inductive", keys.pop("inductive", False), bool)
    if choice and "targets" in choice.facts and keys.items() <= choice.keys.items():
        kind: Any = choice.facts["targets"]
        return TargetSpec(kind, target, inductive=inductive, events=choice.facts.get("events") == "true")
    from distgnn.tasks.task import Task

    return instantiate("task", section, Task).target_spec()
