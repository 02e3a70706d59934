"""Reading and writing a run folder's config.yaml."""

from copy import deepcopy
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from distgnn.config.choices import GROUPS, Plain
from distgnn.config.importing import RunOrigin
from distgnn.runs.migrate import migrated
from distgnn.system.damage import Damaged, fact_about
from distgnn.system.errors import UserError
from distgnn.system.files import atomically, check_format

FORMAT = 3
_SECTIONS = ("run", "inputs", "train", "eval", "loader", "data", "model", "sampler", "task", "launch")


@lru_cache(maxsize=8)
def _parsed(text: str) -> Any:
    """Cached, since a command reads the configuration several times, and PyYAML is slower than most queries."""
    return yaml.safe_load(text)


def read_config(folder: Path) -> tuple[Plain, RunOrigin]:
    """The run's configuration, migrated to today's format."""
    path = folder / "config.yaml"
    try:
        stored = deepcopy(_parsed(path.read_text(encoding="utf-8")))
        check_format(stored["format"], FORMAT, path)
        for name in _SECTIONS:
            if not isinstance(stored.get(name), dict):
                raise _no_config(folder, f"its config.yaml has no section {name}")
        for name, keys in stored.items():
            if name not in GROUPS and isinstance(keys, dict) and "_target_" in keys:
                raise UserError(f"{path} has {name}._target_, which no run has. Nothing of it was run.")
        plain = migrated(stored, folder)
        origin = _origin_of(plain.pop("origin"), folder)
    except (OSError, ValueError, yaml.YAMLError, KeyError, AttributeError, TypeError):
        problem = "its config.yaml is not a run's" if path.exists() else "it has no config.yaml"
        raise _no_config(folder, problem) from None
    return plain, origin


def _no_config(folder: Path, problem: str) -> UserError:
    """The error for an unreadable config.yaml. A folder with a catalog or checkpoints counts as a damaged run."""
    if (folder / "catalog/catalog.json").exists() or any(folder.glob("checkpoints/step-*/dense.safetensors")):
        way_out = "Restore it, or train into a new run.dir. Any Parquet reader still opens the files in embeddings/."
        return Damaged(fact_about(folder / "config.yaml"), way_out)
    return UserError(f"{folder} is no run folder: {problem}. Check run.dir.")


def _origin_of(stored: Plain, folder: Path) -> RunOrigin:
    imports, graph = [path for path in stored["imports"] if Path(path).is_absolute()], stored["graph"]
    graph = graph if isinstance(graph, str) and graph.isalnum() else None  # it becomes the name of a folder
    sources, untrusted = dict(stored["sources"]), str(folder.resolve())
    return RunOrigin(str(stored["folder"]), imports, sources, untrusted, graph, stored["encoders"])


def write_config(folder: Path, plain: Plain, origin: RunOrigin) -> None:
    where = {key: value for key, value in asdict(origin).items() if key != "untrusted"}
    stored = {"format": FORMAT, "origin": where, **plain, "run": plain["run"] | {"dir": str(folder)}}
    stored["launch"] = stored.pop("launch")  # the last, so that a truncated file shows
    with atomically(folder / "config.yaml") as draft:
        draft.write_text(yaml.safe_dump(stored, sort_keys=False, allow_unicode=True), encoding="utf-8")
