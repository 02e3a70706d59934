"""The graph that a stored run was trained on, and whether a configuration still names that run's data."""

import filecmp
from contextlib import suppress
from typing import Any

from distgnn.config.checking import flattened
from distgnn.config.choices import Plain
from distgnn.config.schema import Config
from distgnn.data import Source, prepare
from distgnn.data.io.paths import sha256
from distgnn.data.tables.specs import FileSource
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import graph_folder
from distgnn.runs.folder import RunFolder
from distgnn.runs.migrate import corrections
from distgnn.system.damage import Damaged
from distgnn.system.errors import UserError


def path_keys(plain: Plain, source: Source) -> dict[str, Any]:
    """The data keys that say where the input files are."""
    named = source.tables().paths().keys() if isinstance(source, FileSource) else {"data.path"}
    return {key: value for key, value in flattened(plain) if key in named or f"{key}.path" in named}


def data_changes(folder: RunFolder, plain: Plain, source: Source) -> list[str]:
    """List how the data of `plain` differs from the run's own. Files that have only moved do not count."""
    before, now = (dict(flattened(each["data"], "data.")) for each in (folder.stored()[0], plain))
    keys = sorted((before.keys() | now.keys()) - path_keys(plain, source).keys() - {"data.memory_gb"})
    changes = [key_change(key, before, now) for key in keys if before.get(key) != now.get(key)]
    if (inputs := _inputs_of(folder)) is not None and not has_inputs(inputs, files := _hashes(source)):
        edited = [f"{path} has changed" for path, value in files.items() if inputs.get(path, value) != value]
        changes += edited or ["the input files are others"]
    return changes


def key_change(key: str, before: Plain, now: Plain) -> str:
    return f"{key}: {before[key]!r} there, {now.get(key)!r} now" if key in before else f"{key}: {now[key]!r} is new"


def has_inputs(first: dict[str, str], second: dict[str, str]) -> bool:
    """Whether two mappings from path to hash list the same contents in the same order."""
    return list(first.values()) == list(second.values())


def _hashes(source: Source) -> dict[str, str]:
    return {str(file): sha256(file) for file in source.files()}


def _inputs_of(folder: RunFolder) -> dict[str, str] | None:
    """The hashes of the run's input files. None if both the catalog and the cached graph are lost."""
    with suppress(Damaged):
        return Catalog(folder.path / "catalog").inputs
    with suppress(Damaged):
        return StoredGraph(graph_folder(folder.graph_key())).inputs
    return None


def own_graph(folder: RunFolder, config: Config, rebuild: bool = False, device: str = "cpu") -> StoredGraph:
    """The run's graph from the cache. If it is gone, or with `rebuild`, it is prepared again and must be the same."""
    key, why = folder.graph_key(), "It is not in the cache"
    if not rebuild and graph_folder(key).exists():
        try:
            return StoredGraph(graph_folder(key))
        except Damaged as damage:
            why = damage.fact.removesuffix(".")
    missing = f"This needs the graph that {folder.path} was trained on. {why}"
    try:
        target_spec = config.recipe.target_spec(inductive=False, refit=bool(config.recipe.train.refit))
        graph = prepare(own_source(folder, config), target_spec, device)
    except UserError as error:
        raise UserError(f"{missing}, and cannot be prepared again: {error}") from error
    if graph.key == key:
        return graph
    catalog = Catalog(folder.path / "catalog")
    if not has_inputs(catalog.inputs, graph.inputs):
        raise UserError(f"{missing}, and the data now makes another. Point the data keys at the original files.")
    if config.source.laplacian_positions:  # their digest includes the graph's key
        graph.report["encodings"] = catalog.encodings
    if parts := [*corrections(catalog, graph), *(f"the {part} differ" for part in catalog.differences(graph))]:
        raise UserError(
            f"This needs the graph that {folder.path} was trained on, and this release reads the same files "
            f"differently: {'; '.join(parts)}. The run's exported answers still stand. Train into a new run.dir"
            + ("." if rebuild else f", or restore graphs/{key} in the cache.")
        )
    graph.key = key
    return graph


def own_source(folder: RunFolder, config: Config) -> Source:
    """The configuration's data source, with the feature encoders and the text model's revision of the stored run."""
    with suppress(Damaged):  # the graph's key then shows whether they were needed
        encoders = folder.encoders()
        has_text_model = config.plain["data"].get("text_model")
        return config.source.inheriting(encoders.fitted if has_text_model else encoders.inherited)
    return config.source


def are_equal(first: StoredGraph, second: StoredGraph) -> bool:
    """Whether two graphs have the same arrays, and the same ids for their labelled rows.

    The arrays that only index the edges are left out, since they differ between formats.
    """
    derived = {"relation_degree.npy", "history_offsets.npy", "history_first.npy", "history_relation.npy"}
    names, others = (sorted({file.name for file in graph.path.glob("*.npy")} - derived) for graph in (first, second))
    if names != others or first.row_ids() != second.row_ids():
        return False
    return first.path == second.path or filecmp.cmpfiles(first.path, second.path, names, shallow=False)[0] == names
