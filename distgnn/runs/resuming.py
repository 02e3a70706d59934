"""A training command's configuration: its overrides, laid over today's defaults or over the run that it resumes."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from distgnn.config.checking import flattened, instantiate
from distgnn.config.choices import Plain, choice_for, defaults_for
from distgnn.config.compose import assigned, compose, listed_layers, parse
from distgnn.config.importing import RunOrigin
from distgnn.data import Source
from distgnn.graph.catalog import way_out_for
from distgnn.graph.encoders import read_encoders
from distgnn.runs.folder import RunFolder
from distgnn.system.urls import refuse_credentials, require_local

log = logging.getLogger(__name__)
# These say where a command runs and what it reports. They are never taken from a stored run.
_PER_COMMAND = (
    "launch.", "loader.", "run.", "eval.test", "eval.memory_gb", "train.max_steps", "train.checkpoint_",
    "train.keep_checkpoints", "train.profile", "train.parallel", "export.", "data.memory_gb", "train.loggers",
)  # fmt: skip
FREE_KEYS = (*_PER_COMMAND, "train.epochs", "train.patience")  # what may change when a run is resumed
_LOADS_CODE = ("data.dataset", "data.text_model")  # like a class of the user's, these must come from the command


def fixed_keys(plain: Plain, data: bool = True) -> dict[str, Any]:
    """The keys that may not change when a run is resumed. With `data` false, the data section is left out."""
    free = FREE_KEYS if data else (*FREE_KEYS, "data.")
    return {key: value for key, value in flattened(plain) if not key.startswith(free)}


def configure(overrides: Sequence[str], values: Mapping[str, Any] = {}, config_dir: Path | None = None) -> Plain:
    """Compose a command. Unset keys come from the stored run in run.dir, or a model's shape from train.init_from."""
    refuse_credentials([*overrides, *values.values()])
    given = {one.key_or_group: one.value() for one in parse(overrides)} | dict(values)
    choices = _choices_of(*_earlier_run(given.get("run.dir"), given.get("train.init_from")), given)
    plain = compose([*choices, *overrides], values, config_dir)
    refuse_credentials(value for _, value in flattened(plain))
    stored, resumes = _earlier_run(plain["run"].get("dir"), plain["train"].get("init_from"))
    if resumes:
        usual, plain = fixed_keys(plain), resumed(stored, plain, _set_keys(plain, given))
        if kept := [f"{key}={x}" for key, x in fixed_keys(plain).items() if usual.get(key, x) not in (x, "auto")]:
            log.info("The stored run keeps its own %s.", ", ".join(kept))
    elif stored:
        plain = _with_shape_of(stored, plain, _set_keys(plain, given))
    return plain


def _earlier_run(run_dir: object, init_from: object) -> tuple[Plain, bool]:
    """The configuration in run.dir or else in train.init_from, empty if neither has one, and whether it is resumed."""
    for key, name in (("run.dir", run_dir), ("train.init_from", init_from)):
        require_local(name, key)
        with suppress(OSError):
            folder = RunFolder(Path(str(name)).expanduser())
            if name and folder.started and (folder.path / "config.yaml").exists():
                return folder.stored()[0], key == "run.dir"
    return {}, False


def _choices_of(stored: Plain, resumes: bool, given: Mapping[str, Any]) -> list[str]:
    """Overrides that choose the earlier run's built-in classes, for the groups that the command leaves open."""
    if not stored or "experiment" in given:
        return []
    groups = ("data", "sampler", "task", "model") if resumes else ("model",)
    found = {group: choice_for(group, stored[group].get("_target_")) for group in groups}
    chosen = [f"{g}={choice.name}" for g, choice in found.items() if choice and not given.keys() & {g, f"{g}._target_"}]
    is_link = (task := found.get("task")) and task.name == given.get("task", "link") == "link"
    has_decoder = is_link and not given.keys() & {"task.decoder", "task._target_"}  # the data may suggest another
    return chosen + ([f"task.decoder={stored['task']['decoder']}"] if has_decoder else [])


def _set_keys(plain: Plain, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the command sets, in its overrides or in the files that it chooses. `auto` leaves a computed key unset."""
    defaults, composed = dict(flattened(defaults_for(plain), depth=2)), dict(flattened(plain, depth=2))
    keys = [key for key, value in composed.items() if key in given or (key, value) not in defaults.items()]
    found = {key: composed[key] for key in keys if defaults.get(key) != "auto" or composed[key] not in ("auto", None)}
    for key in (key for key in given if key.count(".") > 1):  # one entry of a mapping, which keeps its others
        if (mapping := ".".join(key.split(".")[:2])) not in given:
            found.pop(mapping, None)
            with suppress(KeyError, TypeError):
                found[key] = reduce(lambda keys, name: keys[name], key.split("."), plain)
    return found


def _kept(stored: Plain, plain: Plain) -> dict[str, Any]:
    """The earlier run's keys, in the sections for which the command has the same class."""
    same = {
        name: keys
        for name, keys in stored.items()
        if name in plain and (not isinstance(keys, dict) or keys.get("_target_") == plain[name].get("_target_"))
    }
    return {key: value for key, value in flattened(same, depth=2) if not key.startswith(_PER_COMMAND + _LOADS_CODE)}


def resumed(stored: Plain, plain: Plain, set_keys: dict[str, Any]) -> Plain:
    """The stored configuration with `set_keys`, and with the launcher and the other per-command keys of `plain`."""
    merged = {name: dict(keys) if isinstance(keys, dict) else keys for name, keys in plain.items()}
    for key, value in _kept(stored, plain).items():
        section, _, name = key.rpartition(".")
        (merged[section] if section else merged)[name] = value
    return assigned(merged, set_keys)


def _with_shape_of(parent: Plain, plain: Plain, set_keys: dict[str, Any]) -> Plain:
    """For a warm start, take the parent's model keys and inputs, which its weights must fit. Dropout is not taken."""
    shape = {
        key: value
        for key, value in _kept(parent, plain).items()
        if (key.startswith("model.") and not key.endswith("dropout")) or key in ("inputs.use", "inputs.feature_gain")
    }
    if plain["model"].get("layers") in ("auto", None) and listed_layers(plain):
        shape.pop("model.layers", None)
    if parent["sampler"].get("temporal") is False and plain["sampler"].get("temporal") == "auto":
        shape["sampler.temporal"] = False  # temporal sampling adds inputs, and weights for the edges' ages
    if "model.hidden" not in set_keys and parent["inputs"]["width"] != parent["model"].get("hidden"):
        shape["inputs.width"] = parent["inputs"]["width"]
    return assigned(plain, shape | set_keys)


def source_of(plain: Plain, origin: RunOrigin | None = None) -> Source:
    """The data section of a new run. A warm start keeps the feature encoders that its weights were trained on."""
    source, parent = instantiate("data", plain["data"], Source, origin), plain["train"]["init_from"]
    if not parent:
        return source
    catalog = Path(str(parent)).expanduser() / "catalog"
    return source.inheriting(read_encoders(catalog, way_out_for(catalog)).fitted)
