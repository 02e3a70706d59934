"""Composing overrides over conf/ with Hydra, into plain values. It imports neither torch nor numba."""

import os
import re
import shlex
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from distgnn.config.checking import flattened, instantiate, unknown_key
from distgnn.config.choices import GROUPS, OWN_GROUPS, Plain, choice_for, choices
from distgnn.config.importing import is_built_in
from distgnn.config.targets import TYPED_DECODERS, default_task, has_relation_column
from distgnn.data import Source
from distgnn.system.errors import UserError
from distgnn.system.files import shipped

# Those of Hydra's own keys that are accepted: each either works, or asks for what distgnn does anyway.
_HARMLESS = re.compile(r"\+*hydra(\.searchpath=|\.output_subdir=|\.job\.chdir=[fF]alse|/(job|hydra)_logging=)")
_ONE_AT_A_TIME = threading.RLock()  # Hydra's state is global


def parse(overrides: Sequence[str]) -> list[Override]:
    parser, parsed = OverridesParser.create(), []
    for text in overrides:
        try:
            parsed.append(parser.parse_override(text))
        except HydraException:
            raise UserError(f"Cannot read {text!r} as key=value. {_quoting(text)}") from None
    return parsed


def _quoting(text: str) -> str:
    key, _, value = text.partition("=")
    if not value:
        return "For example: data.path=ratings.csv"
    quoted = value.replace('"', '\\"')
    return f"""If that is one piece of text, quote it for Hydra and for the shell: {shlex.quote(f'{key}="{quoted}"')}"""


def sweep(overrides: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Expand key=a,b into all combinations. Yields each job's overrides, and those among them that vary."""
    values = [
        [f"{one.get_key_element()}={value}" for value in one.sweep_string_iterator()]
        if one.is_sweep_override()
        else [text]
        for text, one in zip(overrides, parse(overrides), strict=True)
    ]
    for job in product(*values):
        yield list(job), [text for text, among in zip(job, values, strict=True) if len(among) > 1]


def compose(overrides: Sequence[str], values: Mapping[str, Any] = {}, config_dir: Path | None = None) -> Plain:
    """Apply the overrides, and the already parsed `values`, to conf/. The data picks a task, and the task a model."""
    for text, one in zip(overrides, parse(overrides), strict=True):
        if one.is_sweep_override():
            raise UserError(
                f"{text} lists several values. For a sweep add --multirun; for a list use [ ]. {_quoting(text)}"
            )
        if re.match(r"hydra([./]|$)", one.key_or_group) and not _HARMLESS.match(text):
            raise UserError(f"distgnn does not take {one.key_or_group}. {_instead_of(one.key_or_group)}")
    plain = _compose(overrides, values, config_dir)
    for name in ("run", "train", *GROUPS[:-1]):
        if not isinstance(plain.get(name), dict):
            raise UserError(f"{name} is a section with keys of its own, and cannot be {plain.get(name)!r}.")
    return plain


def listed_layers(plain: Plain) -> int | None:
    """The number of layers that the sampler's fanouts are listed for, if they are a list."""
    by_relation = plain["sampler"].get("relation_fanouts")
    fanouts = [plain["sampler"].get("fanouts"), *(by_relation.values() if isinstance(by_relation, dict) else ())]
    return next((len(each) for each in fanouts if isinstance(each, list) and each), None)


def _instead_of(key: str) -> str:
    if key in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
        return "A run's folder, and a sweep's, is run.dir."
    return (
        "--multirun sweeps a grid, and launch=slurm submits. For Hydra's own launchers, sweepers and settings, call "
        "distgnn.train from an app of yours: see docs/configuration.md."
    )


def _compose(overrides: Sequence[str], values: Mapping[str, Any], config_dir: Path | None) -> Plain:
    given = {**values_of(overrides), **values}
    own = {group: given[key] for group in OWN_GROUPS if (key := f"{group}._target_") in given}
    folder = config_dir and QuotedString(f"file://{config_dir.absolute()}", Quote.single).with_quotes()
    groups = [f"hydra.searchpath=[{folder}]"] if folder else []
    groups += [f"{group}={values[group]}" for group in GROUPS if group in values]
    values = {key: value for key, value in values.items() if key not in GROUPS}
    with _hydra():
        if "auto" in (given.get("task", "auto"), given.get("model", "auto")) or given["task"] == "link":
            keys = (one.key_or_group for one in parse(overrides))
            early = [
                text for text, key in zip(overrides, keys, strict=True) if key in GROUPS or key.startswith("data.")
            ]
            groups += _automatic_groups(_composed([*groups, *early])[0], values, given)
        if "sampler" in own and "sampler" not in given:
            groups.append(f"sampler={_file_for('sampler', own['sampler'])}")
        plain, written = _composed([*groups, *(text for text in overrides if text not in ("task=auto", "model=auto"))])
    _assign(plain, values)
    _require_undated(plain, {key: text for key, text in flattened(written) if key not in values})
    sets_task = "task" in given or any(text.startswith("task=") for text in groups)
    if "experiment" in given and sets_task and "task" not in own:
        _drop_keys_of_other_tasks(plain["task"], given)
    return plain


def _automatic_groups(plain: Plain, values: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[str]:
    """The overrides that choose a task, its decoder and a model, where neither `plain` nor the `given` keys do."""
    own = {group: given[key] for group in OWN_GROUPS if (key := f"{group}._target_") in given}
    task = choice_for("task", plain["task"].get("_target_"))
    data = assigned(plain, {key: value for key, value in values.items() if key.startswith("data.")})["data"]
    if "_target_" not in plain["task"]:
        name = _file_for("task", own["task"]) if "task" in own else default_task(instantiate("data", data, Source))
        task = next(choice for choice in choices("task") if choice.name == name)
        yield f"task={name}"
    decoder = given.get("task.decoder", plain["task"].get("decoder")) if task and task.name == "link" else None
    is_open = decoder in (None, "dot") and not given.keys() & {"task.decoder", "task.target"}
    if task and task.name == "link" and is_open and not plain["task"].get("target") and has_relation_column(data):
        yield f"task.decoder={(decoder := TYPED_DECODERS[0])}"
    if "_target_" not in plain["model"]:
        chosen = filter(
            None, (*(choice_for(group, plain[group].get("_target_")) for group in ("sampler", "data")), task)
        )
        usual = "embedding" if decoder in TYPED_DECODERS else "sage"
        suited = next((choice.facts["model"] for choice in chosen if "model" in choice.facts), usual)
        yield f"model={'custom' if 'model' in own else suited}"


def _drop_keys_of_other_tasks(section: Plain, given: Mapping[str, Any]) -> None:
    """An experiment may have been written for another task, and set keys that the chosen one lacks."""
    if task := choice_for("task", section.get("_target_")):
        for key in {key for choice in choices("task") for key in choice.keys} - task.keys.keys():
            if f"task.{key}" not in given:
                section.pop(key, None)


def _require_undated(plain: Plain, written: Mapping[str, Any]) -> None:
    """Refuse ${now:…} in a job that composes its command more than once, since each time it would differ."""
    if "RANK" in os.environ:
        harm = "differ between ranks and restarts"
    elif isinstance(launch := plain.get("launch"), dict) and str(launch.get("_target_")).endswith(".Slurm"):
        harm = "change at each requeue"
    else:
        return
    for key, text in written.items():
        if "${now:" in str(text):
            raise UserError(
                f"{key}={text} would {harm}. Give {key} on the command line, and let the shell fill in the date: "
                "$(date +%F)."
            )


def _file_for(group: str, target: object) -> str:
    return choice.name if (choice := choice_for(group, target)) else "custom"


@contextmanager
def _hydra() -> Iterator[None]:
    """Initialise Hydra on conf/. If the caller is a Hydra app, its state is restored afterwards."""
    with ExitStack() as stack:
        stack.enter_context(_ONE_AT_A_TIME)
        for kind in (GlobalHydra, VersionBase, JobRuntime):
            if kind in Singleton._instances:
                stack.callback(Singleton._instances.__setitem__, kind, Singleton._instances.pop(kind))
            stack.callback(Singleton._instances.pop, kind, None)
        with hydra.initialize_config_dir(str(shipped("conf")), version_base="1.3"):
            yield


def _composed(overrides: list[str]) -> tuple[Plain, Plain]:
    """The configuration, with its interpolations resolved and as they were written.

    Hydra chooses the groups. We then set the values, so that a wrong key gets our message.
    """
    for_hydra, values = [], {}
    for text, one in zip(overrides, parse(overrides), strict=True):
        if (key := one.key_or_group) in GROUPS or key.startswith("hydra.") or one.get_key_element() != key:
            for_hydra.append(text)
        else:
            values[key] = one.value()
    try:
        config = hydra.compose("config", for_hydra)
        known: Any = OmegaConf.to_container(config)
        _assign(known, values)
        for key, value in values.items():
            OmegaConf.update(config, key, deepcopy(value), merge=False, force_add=True)
        plain: Any = OmegaConf.to_container(config, resolve=True)
        written: Any = OmegaConf.to_container(config)
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        offered = ", ".join(choice for choice in error.options or () if choice != "auto")
        raise UserError(f"There is no {group}={name}. The choices are {offered}.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(str(error).split("\n    full_key")[0]) from None
    return plain, written


def _holder(plain: Plain, key: str) -> Plain:
    """The mapping that holds a dotted key. New names are allowed only inside a key's value or for a user's class."""
    path, holder = key.split("."), plain
    for depth, name in enumerate(path):
        free = depth > 1 or (path[0] in GROUPS and not is_built_in(holder.get("_target_", "distgnn.")))
        if name not in holder and not free:
            raise unknown_key(key, plain)
        if depth < len(path) - 1:
            if not isinstance(holder.get(name), dict):
                holder[name] = {}
            holder = holder[name]
    return holder


def assigned(plain: Plain, values: Mapping[str, Any]) -> Plain:
    """A copy with the dotted keys set. `data=<group>` first replaces the data section."""
    plain = deepcopy(plain)
    if "data" in values:
        with _hydra():
            plain["data"] = _composed([f"data={values['data']}"])[0]["data"]
    _assign(plain, {key: value for key, value in values.items() if key != "data"})
    return plain


def _assign(plain: Plain, values: Mapping[str, Any]) -> None:
    """A `_target_` is set first, since it decides which keys there are."""
    for key in sorted(values, key=lambda key: not key.endswith("._target_")):
        _holder(plain, key)[key.rpartition(".")[2]] = deepcopy(values[key])


def overrides_of(values: Mapping[str, Any]) -> list[str]:
    """Write dotted keys and their values as overrides that Hydra parses back to the same values."""
    return [f"{key}={value if key in GROUPS else _written(value)}" for key, value in values.items()]


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, str):
        return QuotedString(value.replace("${", "\\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def values_of(overrides: Sequence[str]) -> dict[str, Any]:
    """Parse overrides into a mapping from dotted key to value."""
    for text, one in zip(overrides, parsed := parse(overrides), strict=True):
        if one.is_sweep_override():
            raise UserError(f"{text} lists several values. For a list use [ ]. {_quoting(text)}")
    return {one.key_or_group: one.value() for one in parsed}
