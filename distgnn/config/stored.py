"""A run folder's config.yaml, and the keys that were added after it was written."""

from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from distgnn.old_defaults import ADDED, DEFAULTS_VERSION, values_in
from distgnn.system.damage import Damaged, fact_about
from distgnn.system.errors import UserError
from distgnn.system.files import atomically, check_format, shipped

FORMAT = 2
GROUPS = ("data", "model", "sampler", "task", "launch", "experiment")
OWN_GROUPS = ("model", "sampler", "task")  # those with a choice `custom`, for a class of the user's


@dataclass(frozen=True)
class RunOrigin:
    """Where a run was started, and what the user's own code then was."""

    folder: str  # that its relative paths start from
    imports: list[str] = field(default_factory=list)  # the folders that its own classes were imported from
    sources: dict[str, str] = field(default_factory=dict)  # for each such `_target_`, a digest of its source
    untrusted: str | None = None  # the run folder that the configuration was read from, if it was; never stored
    graph: str | None = None  # the key of its graph, by which a lost catalog is rebuilt

    def is_inside(self, path: str | Path) -> bool:
        return self.untrusted is not None and Path(path).resolve().is_relative_to(self.untrusted)


@lru_cache(maxsize=8)
def _parsed(text: str) -> Any:
    """A command asks for the configuration several times, and PyYAML takes longer than most answers."""
    return yaml.safe_load(text)


def read_config(folder: Path) -> tuple[dict[str, Any], RunOrigin]:
    """The configuration, with every key that came later at the value that keeps the run's behaviour."""
    path = folder / "config.yaml"
    try:
        plain = deepcopy(_parsed(path.read_text(encoding="utf-8")))
        version, origin = plain.pop("format"), plain.pop("origin")
    except (OSError, ValueError, yaml.YAMLError, KeyError, AttributeError, TypeError):
        problem = "its config.yaml is not a run's" if path.exists() else "it has no config.yaml"
        raise _no_config(folder, problem) from None
    check_format(version, FORMAT, path)
    origin = _origin_of(origin, folder)
    for name in ("data", "model", "sampler", "task", "launch"):  # the last shows that the others are whole
        if not isinstance(plain.get(name), dict):
            raise _no_config(folder, f"its config.yaml has no section {name}")
    for name, keys in plain.items():
        if name not in GROUPS and isinstance(keys, dict) and "_target_" in keys:
            raise UserError(f"{path} has {name}._target_, which no run has. Nothing of it was run.")
    if plain.get("defaults_version", 1) == 1:
        plain = with_added_keys(plain)
    defaults = deepcopy(_parsed((shipped("conf") / "config.yaml").read_text(encoding="utf-8")))
    sections = {name: keys | plain.get(name, {}) for name, keys in defaults.items() if isinstance(keys, dict)}
    return plain | sections, origin


def _no_config(folder: Path, problem: str) -> UserError:
    """A folder with a catalog or checkpoints of ours was a run's."""
    if (folder / "catalog/catalog.json").exists() or any(folder.glob("checkpoints/step-*/dense.safetensors")):
        way_out = "Restore it, or train into a new run.dir. Any Parquet reader still opens the files in embeddings/."
        return Damaged(fact_about(folder / "config.yaml"), way_out)
    return UserError(f"{folder} is no run folder: {problem}. Check run.dir.")


def _origin_of(stored: Any, folder: Path) -> RunOrigin:
    """Version 1 has one folder of imports or none, and no digests."""
    try:
        imports = stored.get("imports") or []
        imports = [path for path in ([imports] if isinstance(imports, str) else imports) if Path(path).is_absolute()]
        sources, graph = dict(stored.get("sources", {})), stored.get("graph")
        graph = graph if isinstance(graph, str) and graph.isalnum() else None  # it becomes the name of a folder
        return RunOrigin(str(stored["folder"]), imports, sources, str(folder.resolve()), graph)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _no_config(folder, "its config.yaml is not a run's") from None


def write_config(folder: Path, plain: dict[str, Any], origin: RunOrigin) -> None:
    where = {"folder": origin.folder, "imports": origin.imports, "sources": origin.sources, "graph": origin.graph}
    stored = {"format": FORMAT, "origin": where, **plain, "run": plain["run"] | {"dir": str(folder)}}
    stored["defaults_version"] = plain["defaults_version"] or DEFAULTS_VERSION
    stored["launch"] = stored.pop("launch")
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
