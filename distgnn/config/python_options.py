"""The options of a Python call → plain values, with tables and graphs in memory staged as files."""

import os
from collections.abc import Mapping
from typing import Any

from distgnn import data
from distgnn.errors import UserError
from distgnn.graph.graph import Graph

Options = Mapping[str, Any]


def plain_values(options: Options | None) -> dict[str, Any]:
    """`options` as `compose` takes them."""
    if not isinstance(options, Mapping | None):
        raise UserError(
            f'The options are a mapping such as {{"data": "tables", "data.edges": …}}, not a {type(options).__name__}. '
            'Give a graph in memory as {"data": graph}.'
        )
    options = _with_graph_staged(dict(options or {}))
    values = {key: _plain(value) for key, value in options.items() if not isinstance(value, type)}
    if isinstance(model := options.get("model"), type):
        values = {"model": "custom", "model._target_": f"{model.__module__}.{model.__qualname__}"} | values
    return values


def _with_graph_staged(options: dict[str, Any]) -> dict[str, Any]:
    """A graph in memory may stand for the data group, or for the path of `data=arrays`."""
    group, path = options.get("data", ""), options.get("data.path")
    if isinstance(group, Graph):
        sections = ("data",) if "task" in options else ("data", "task")
        own = {key: value for key, value in getattr(group, "_options", {}).items() if key.split(".")[0] in sections}
        return own | {key: value for key, value in options.items() if key != "data"}
    if not isinstance(group, str):
        return options | {"data": "arrays", "data.path": data.stage_graph(group)}
    if group == "arrays" and not isinstance(path, str | os.PathLike | None):
        return options | {"data.path": data.stage_graph(path)}
    return options


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "ndim", None) == 0:  # one of NumPy's numbers
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else data.stage(value)
