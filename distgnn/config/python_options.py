"""Converting the options of a Python call to plain values. Tables and graphs in memory are saved as files."""

import os
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from distgnn import data
from distgnn.config.choices import GROUPS, OWN_GROUPS, Choice, choice_for, choices
from distgnn.config.importing import is_built_in, locate
from distgnn.data.sources.in_memory import library_of, scipy_arrays
from distgnn.graph.graph import StoredGraph
from distgnn.system.errors import UserError

Options = Mapping[str, Any]


def plain_values(options: Options | None) -> dict[str, Any]:
    """Convert the options to dotted keys with values that YAML can hold, as `compose` takes them."""
    if not isinstance(options, Mapping | None):
        raise UserError(
            f'The options are a mapping such as {{"data": "tables", "data.edges": …}}, not a {type(options).__name__}. '
            'Give a graph in memory as {"data": graph}.'
        )
    options = {key: _resolved(value) for key, value in (_resolved(options) or {}).items()}
    options = _with_graph_staged(_with_classes_named(_with_sections_flat(options)))
    return {key: _plain(key, value) for key, value in options.items()}


def new_data_values(options: Options | None, trained_on: Mapping[str, Any]) -> dict[str, Any]:
    """`plain_values` for a run's queries. `trained_on` is the run's data section.

    Choosing a data group by name resets its keys. A graph in memory replaces only the data: it is read with the run's
    keys, such as `directed`.
    """
    values, choice = plain_values(options), choice_for("data", trained_on.get("_target_"))
    given = (options or {}).get("data", "")
    is_graph = not _is_section(given) if isinstance(given, Mapping) else not isinstance(given, str)
    if is_graph and choice and values.get("data") == choice.name:
        del values["data"]
    return values


def _resolved(value: Any) -> Any:
    if not OmegaConf.is_config(value):
        return value
    try:
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(str(error).split("\n    full_key")[0]) from None


def _with_sections_flat(options: dict[str, Any]) -> dict[str, Any]:
    """`{"train": {"lr": 0.1}}` sets train.lr. In a group's mapping, a built-in `_target_` chooses its file."""
    flat: dict[str, Any] = {}
    for name, keys in options.items():
        if "." in name or not isinstance(keys, Mapping) or (name == "data" and not _is_section(keys)):
            flat[name] = keys
            continue
        if name in GROUPS and (choice := choice_for(name, keys.get("_target_"))):
            flat[name] = choice.name
        flat = {f"{name}.{key}": value for key, value in keys.items()} | flat
    return flat


def _is_section(data: Mapping[str, Any]) -> bool:
    """Whether a mapping given as "data" holds keys of that group, and not a graph's arrays."""
    return "_target_" in data or not any(str(key).endswith("edge_index") for key in data)


def _with_classes_named(options: dict[str, Any]) -> dict[str, Any]:
    """Replace a class that is given as the model, task or sampler by the name of its choice, or by its `_target_`."""
    named: dict[str, Any] = {}
    for key, value in options.items():
        group = key.removesuffix("._target_")
        if group not in OWN_GROUPS or isinstance(value, str):
            named[key] = value
        elif not isinstance(value, type):
            raise UserError(
                f'"{key}" takes a name or a class, not a {type(value).__name__}. Give the class itself, and its '
                f'arguments as "{group}.<name>".'
            )
        elif key == group and (choice := _choice_of(group, value)):
            named[group] = choice.name
        else:
            named |= {group: "custom"} if key == group else {}
            named[f"{group}._target_"] = f"{value.__module__}.{value.__qualname__}"
    return named


def _choice_of(group: str, cls: type) -> Choice | None:
    """The choice for a built-in task's or sampler's class. A model's class always counts as `custom`."""
    ours = [choice for choice in choices(group) if group != "model" and is_built_in(choice.keys.get("_target_"))]
    return next((choice for choice in ours if locate(group, choice.keys["_target_"]) is cls), None)


def _with_graph_staged(options: dict[str, Any]) -> dict[str, Any]:
    """Replace a graph in memory, given as "data" or as the path of `data=arrays`, by the keys that read it."""
    group, path = options.get("data", ""), options.get("data.path")
    others = {key: value for key, value in options.items() if key != "data"}
    if isinstance(group, StoredGraph):
        sections = ("data",) if "task" in options else ("data", "task")
        own = {key: value for key, value in getattr(group, "_options", {}).items() if key.split(".")[0] in sections}
        return own | others
    if library_of(group) == "NetworkX":
        from distgnn.data.io.networkx_tables import edge_table, node_table

        tables = {"data.edges": edge_table(group), "data.nodes": node_table(group)}
        return {"data": "tables", "data.directed": group.is_directed()} | tables | others
    if isinstance(group, str | type):
        if group != "arrays" or isinstance(path, str | os.PathLike | None):
            return options
        group = path
    if library_of(group) == "SciPy":
        group = scipy_arrays(group, is_recommending(options))
    return options | {"data": "arrays", "data.path": data.stage_graph(group)}


def is_recommending(options: Options) -> bool:
    """Whether the options choose the task `recommend`, by its name or its class."""
    return _with_classes_named(_with_sections_flat(dict(options))).get("task") == "recommend"


def _plain(key: str, value: Any) -> Any:
    value = _resolved(value)
    if isinstance(value, type):
        raise UserError(f'"{key}" cannot be the class {value.__name__}. Only "model", "task" and "sampler" take one.')
    if isinstance(value, Mapping):
        return {name: _plain(f"{key}.{name}", part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(key, part) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "ndim", None) == 0:  # one of NumPy's numbers
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else data.stage(value)
