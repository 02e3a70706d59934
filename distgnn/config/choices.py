"""The files of conf/'s groups, looked up by their `_target_`."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from distgnn.system.files import shipped


@dataclass(frozen=True)
class Choice:
    name: str
    keys: dict[str, Any]  # of its own section, with their defaults
    facts: dict[str, str]  # its first lines of the form `# @name value`


@cache
def choices(group: str) -> list[Choice]:
    found = []
    for path in sorted((shipped("conf") / group).glob("*.yaml")):
        content = yaml.safe_load(text := path.read_text(encoding="utf-8")) or {}
        facts = dict(re.findall(r"^# @(\w+) (\S+)$", text, re.MULTILINE))
        found.append(Choice(path.stem, content.get(group, {}) if "package" in facts else content, facts))
    return found


def choice_for(group: str, target: object) -> Choice | None:
    return next((choice for choice in choices(group) if target and choice.keys.get("_target_") == target), None)
