"""The choices of each group, such as model=gat: one file in conf/<group> each."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from distgnn.system.files import shipped

Plain = dict[str, Any]  # a configuration, or a section of one, as it is in YAML
GROUPS = ("data", "sampler", "task", "model", "launch", "experiment")  # in the order in which their files apply
OWN_GROUPS = ("model", "sampler", "task")  # those with a choice `custom`, for a class of the user's


@dataclass(frozen=True)
class Choice:
    name: str
    keys: Plain  # of its own section, with their defaults
    sections: Plain  # all that it sets, in other sections too
    facts: dict[str, str]  # its comment lines of the form `# @name value`; docs/architecture.md lists them


@cache
def choices(group: str) -> list[Choice]:
    found = []
    for path in sorted((shipped("conf") / group).glob("*.yaml")):
        content = yaml.safe_load(text := path.read_text(encoding="utf-8")) or {}
        facts = dict(re.findall(r"^# @(\w+) (\S+)$", text, re.MULTILINE))
        sections = content if "package" in facts else {group: content}
        found.append(Choice(path.stem, sections.get(group, {}), sections, facts))
    return found


def choice_for(group: str, target: object) -> Choice | None:
    return next((choice for choice in choices(group) if target and choice.keys.get("_target_") == target), None)


def defaults_for(plain: Plain) -> Plain:
    """The default configuration for the classes that `plain` has chosen, without any override or experiment."""
    defaults = yaml.safe_load((shipped("conf") / "config.yaml").read_text(encoding="utf-8"))
    for choice in filter(None, (choice_for(group, plain[group].get("_target_")) for group in GROUPS[:-1])):
        for name, keys in choice.sections.items():
            defaults[name] = defaults.get(name, {}) | keys if isinstance(keys, dict) else keys
    return defaults
