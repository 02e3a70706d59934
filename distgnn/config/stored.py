"""A run folder's config.yaml, and the keys that were added after it was written."""

from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from distgnn.errors import UserError
from distgnn.files import atomically, check_format, shipped
from distgnn.old_defaults import ADDED, DEFAULTS_VERSION, values_in

FORMAT = 1


@dataclass(frozen=True)
class RunOrigin:
    """Where a run was started: the folder that its paths are relative to, and the one that its model's module is in."""

    folder: str
    imports: str | None = None


def read_config(folder: Path) -> tuple[dict[str, Any], RunOrigin]:
    """The configuration, with every key that came later at the value that keeps the run's behaviour."""
    path = folder / "config.yaml"
    try:
        plain = yaml.safe_load(path.read_text(encoding="utf-8"))
        version, origin = plain.pop("format"), plain.pop("origin")
    except (OSError, ValueError, yaml.YAMLError, KeyError, AttributeError, TypeError):
        problem = "its config.yaml is not a run's" if path.exists() else "it has no config.yaml"
        raise UserError(f"{folder} is no run folder: {problem}. Check run.dir.") from None
    check_format(version, FORMAT, path)
    if plain.get("defaults_version", 1) == 1:
        plain = with_added_keys(plain)
    defaults = yaml.safe_load((shipped("conf") / "config.yaml").read_text(encoding="utf-8"))
    sections = {name: keys | plain.get(name, {}) for name, keys in defaults.items() if isinstance(keys, dict)}
    return plain | sections, RunOrigin(**origin)


def write_config(folder: Path, plain: dict[str, Any], origin: RunOrigin) -> None:
    stored = {"format": FORMAT, "origin": asdict(origin), **plain, "run": plain["run"] | {"dir": str(folder)}}
    stored["defaults_version"] = plain["defaults_version"] or DEFAULTS_VERSION
    with atomically(folder / "config.yaml") as draft:
        draft.write_text(yaml.safe_dump(stored, sort_keys=False, allow_unicode=True), encoding="utf-8")


def with_added_keys(plain: dict[str, Any]) -> dict[str, Any]:
    """A copy in which the keys that the first release lacked have their old values, unless they are set."""
    plain, files = deepcopy(plain), ["config"]
    for section, keys in plain.items():
        if isinstance(keys, dict) and str(keys.get("_target_")).startswith("distgnn."):
            files.append(f"{section}/{choice_of(keys)}")
    for file in reversed(files):
        for key, value in values_in(ADDED, file).items():
            section, _, name = key.rpartition(".")
            (plain.setdefault(section, {}) if section else plain).setdefault(name, deepcopy(value))
    return plain


def choice_of(section: dict[str, Any]) -> str:
    """The name of a section's class in lower case, which for the first release's classes is their file in conf/."""
    return str(section["_target_"]).rpartition(".")[2].lower()
