"""Finding the run that a command resumes, and so the version of the defaults that applies."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from distgnn.config.checking import flattened, instantiate
from distgnn.config.compose import Plain, compose
from distgnn.config.stored import RunOrigin, choice_of, read_config
from distgnn.config.targets import target_spec_of
from distgnn.data import Source
from distgnn.data.preparing import graph_key
from distgnn.graph.catalog import way_out_for
from distgnn.graph.encoders import StoredEncoders, read_encoders
from distgnn.old_defaults import DEFAULTS_VERSION
from distgnn.system.errors import UserError
from distgnn.system.urls import refuse_credentials, require_local

RUNS = Path("runs")
# What may change when a run continues: where and how long it runs, and what it reports.
FREE_KEYS = (
    "launch.", "loader.", "run.", "eval.test", "eval.memory_gb", "train.epochs", "train.max_steps", "train.patience",
    "train.checkpoint_", "train.keep_checkpoints", "train.profile", "export.", "data.memory_gb", "defaults_version",
)  # fmt: skip


def fixed_keys(plain: Plain, data: bool = True) -> dict[str, Any]:
    """The keys that make a run what it is. Without `data`, those that the graph's key does not cover."""
    free = FREE_KEYS if data else (*FREE_KEYS, "data.")
    return {key: value for key, value in flattened(plain) if not key.startswith(free)}


def configure(overrides: Sequence[str], values: Mapping[str, Any] = {}, config_dir: Path | None = None) -> Plain:
    """`compose`, with the defaults that the run in run.dir began with, or else the run in train.init_from."""
    refuse_credentials([*overrides, *values.values()])
    try:
        plain = compose(overrides, values, config_dir)
    except UserError:
        with suppress(UserError):  # the command may make sense under the old defaults alone
            old = compose(overrides, {"defaults_version": 1, **values}, config_dir)
            if _version_of_runs(old) == 1:
                return old
        raise
    refuse_credentials(value for _, value in flattened(plain))
    for section, key in (("run", "dir"), ("train", "init_from")):
        require_local(plain[section].get(key), f"{section}.{key}")
    version = plain["defaults_version"] or _version_of_runs(plain)
    if not plain["run"].get("dir") and version != DEFAULTS_VERSION and (candidates := _old_unnamed_runs(plain)):
        with suppress(UserError):
            old = compose(overrides, {**values, "defaults_version": 1}, config_dir)
            if folder := next((folder for folder in candidates if _holds(folder, old)), None):
                return old | {"run": old["run"] | {"dir": str(folder)}}
    if version == 1 and not plain["defaults_version"]:
        return compose(overrides, {**values, "defaults_version": 1}, config_dir)
    return plain | {"defaults_version": version or DEFAULTS_VERSION}


def version_in(folder: Path) -> int | None:
    """The version of the defaults that a run began with. None where there is no run, or it has saved nothing yet."""
    with suppress(UserError):
        if any(folder.glob("checkpoints/step-*")) or (folder / "metrics.json").exists():
            return read_config(folder)[0]["defaults_version"]
    return None


def source_of(plain: Plain, origin: RunOrigin | None = None) -> Source:
    """The data section. A warm start keeps the feature encoders of train.init_from, which its weights were trained on.

    Once it has begun it has its own copy of them, so it resumes without that run.
    """
    source = instantiate("data", plain["data"], Source, origin)
    own, earlier = plain["run"].get("dir"), plain["train"]["init_from"]
    if not earlier:
        return source
    if own and version_in(folder := Path(str(own)).expanduser()):
        return source.inheriting(_encoders_of(folder).inherited)
    return source.inheriting(_encoders_of(Path(str(earlier)).expanduser()).fitted)


def _encoders_of(run: Path) -> StoredEncoders:
    return read_encoders(run / "catalog", way_out_for(run / "catalog"))


def _version_of_runs(plain: Plain) -> int | None:
    named = [keys.get(key) for keys, key in ((plain["run"], "dir"), (plain["train"], "init_from"))]
    return next(filter(None, (version_in(Path(str(name)).expanduser()) for name in named if name)), None)


def _old_unnamed_runs(plain: Plain) -> list[Path]:
    """A default name is a digest of the keys that existed then, so these runs are found by what they hold."""
    return [folder for folder in sorted(RUNS.glob(f"{choice_of(plain['data'])}-*-????????")) if version_in(folder) == 1]


def _holds(folder: Path, plain: Plain) -> bool:
    if fixed_keys(read_config(folder)[0], data=False) != fixed_keys(plain, data=False):
        return False
    source = instantiate("data", plain["data"], Source)
    refits = (False, True) if plain["train"]["refit"] else (False,)
    keys = [graph_key(source, target_spec_of(plain, refit=refit, inductive=False)) for refit in refits]
    with suppress(OSError, ValueError, KeyError):
        return json.loads((folder / "catalog/catalog.json").read_text(encoding="utf-8"))["graph"] in keys
    return False
