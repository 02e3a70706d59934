"""`data.append` for a trained run: the overrides that add new rows to its own input files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distgnn.config.checking import instantiate
from distgnn.config.compose import Plain
from distgnn.config.importing import RunOrigin
from distgnn.data import Source
from distgnn.data.tables.specs import FileSource, listed
from distgnn.system.urls import is_url


def appending(stored: Plain, origin: RunOrigin, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values to lay over a run's configuration, given those that name newer data.

    With an `append` key, the run's other paths still start from its origin, and rows that it had appended stay. Where
    its edges are replaced, so are those rows.
    """
    is_ours = str(stored["data"].get("_target_")).startswith("distgnn.")
    if not is_ours or "data" in values or not any(key.startswith("data.") for key in values):
        return dict(values)
    source = instantiate("data", stored["data"], Source, origin)
    if not isinstance(source, FileSource):
        return dict(values)
    plan, changes = source.tables(), {}
    found: dict[str, Any] = {}
    if any(key.endswith(".append") for key in values):
        for key, paths in plan.paths().items():
            absolute = [
                path if is_url(path) else str(origin.folder / Path(path).expanduser()) for path in listed(paths)
            ]
            found[key] = absolute if isinstance(paths, list) else absolute[0]
    for table, keys in plan.edges.values():
        if table.append is not None and keys("path") in values:
            found[keys("append")] = None
        elif table.append is not None and values.get(keys("append")) is not None:
            changes[keys("append")] = [*listed(found[keys("append")]), *listed(values[keys("append")])]
    return found | dict(values) | changes
