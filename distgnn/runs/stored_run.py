"""StoredRun: a run's configuration with a query's keys applied, and the graphs of its own and of new data."""

import logging
from collections.abc import Mapping
from contextlib import chdir, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from distgnn.config.checking import instantiate
from distgnn.config.choices import Plain
from distgnn.config.compose import assigned
from distgnn.config.importing import RunOrigin, extend_path, is_built_in
from distgnn.config.schema import Config, check
from distgnn.data import Database, Source, prepare
from distgnn.data.io.paths import sha256
from distgnn.data.tables.specs import FileSource, listed
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import StoredGraph
from distgnn.launchers import Local
from distgnn.runs.claim import warn_of_changed_code
from distgnn.runs.folder import RunFolder
from distgnn.runs.own_graph import data_changes, own_graph
from distgnn.system.bounds import converted
from distgnn.system.damage import Damaged
from distgnn.system.errors import RunError, UserError
from distgnn.system.machine import choose_device, configure_process
from distgnn.system.urls import is_url
from distgnn.training.setup import TrainingSetup

log = logging.getLogger(__name__)
_OPEN = (
    "data.", "eval.sample", "eval.memory_gb", "task.k", "launch.device", "launch.threads",
    "launch.backend", "loader.features", "run.trust_code",
)  # fmt: skip
_LAUNCH = {"_target_": "distgnn.launchers.Local", "device": "auto", "backend": "auto", "threads": None}


def _is_data(key: str) -> bool:
    return key.partition(".")[0] == "data"


class StoredRun:
    """`values` change the stored configuration: data keys name newer data, and a few others say how to compute."""

    def __init__(self, folder: RunFolder, values: Mapping[str, Any]) -> None:
        for key in values:
            if key != "data" and not key.startswith(_OPEN):
                raise UserError(
                    f"{key} is no key of this command. Of the run's keys it takes data.*, {', '.join(_OPEN[1:])}."
                )
        self.folder, self._values, self.has_data_keys = folder, values, any(map(_is_data, values))
        plain, self.origin = folder.stored()
        values = dict(values)
        if converted("run.trust_code", values.pop("run.trust_code", False), bool):
            self.origin = replace(self.origin, untrusted=None)
        self.plain = assigned(plain | {"launch": _LAUNCH}, _with_appended_rows(plain, self.origin, values))
        launch = instantiate("launch", self.plain["launch"], Local)
        self.device = choose_device(launch.device, 1)
        configure_process(self.device, launch.threads)

    @cached_property
    def config(self) -> Config:
        config = check(self.plain, self.origin)
        warn_of_changed_code(self.folder, config, self.origin)
        return config

    def mended_catalog(self, verify: bool = False) -> Catalog:
        """The run's catalog. A damaged one is written again from the run's graph. `verify` checks the ids too."""
        try:
            return Catalog(self.folder.path / "catalog").whole(verify)
        except Damaged as damage:
            if not self.folder.started:
                raise self.folder.untrained() from None
            self.folder.graph_key()  # raises if the key is lost too
            own = {key: value for key, value in self._values.items() if not _is_data(key)}
            try:
                return self.folder.publish_catalog(StoredRun(self.folder, own).own_graph(), verify)
            except (UserError, RunError) as error:
                raise Damaged(damage.fact, f"Restore it, as it cannot be rebuilt: {error}") from error

    def setup(self, graph: StoredGraph) -> TrainingSetup:
        if self.config.sources:
            extend_path(self.origin)  # an earlier call may have imported the user's classes, and put sys.path back
        return TrainingSetup(self.config.recipe, graph, graph)

    @property
    def has_new_data(self) -> bool:
        """Whether the data keys name other data than the run's own. Its own files under new paths are not new."""
        if not self.has_data_keys:
            return False
        source = instantiate("data", self.plain["data"], Source, self.origin)
        return (source.is_live and "data.path" in self._values) or bool(data_changes(self.folder, self.plain, source))

    def keys_for_examples(self) -> dict[str, Any]:
        """For a query that brings its own examples: the data keys to add, so that it sees the database as it is now.

        New data is read without the run's table of examples. If the run's database is gone, its graph answers.
        """
        if not self.folder.catalog.has_table:
            return {}
        without = dict.fromkeys(("data.examples", "data.entity", "data.label", "data.head_features"))
        if self.has_data_keys:
            return without
        source = instantiate("data", self.plain["data"], Source, self.origin)
        if not isinstance(source, Database):
            return {}
        if source.is_live or is_url(source.path):
            return without | {"data.path": source.path}
        if not (path := self.origin.folder / Path(source.path).expanduser()).exists():
            log.warning("%s is gone, so the answers come from the rows that it had in training.", path)
            return {}
        files = replace(source, path=str(path), examples=None).database_files()
        inputs = self.folder.catalog.inputs
        has_lost_a_file = any(Path(file).is_relative_to(path) and not Path(file).exists() for file in inputs)
        is_same = set(map(sha256, files)) <= set(inputs.values()) and not has_lost_a_file
        return {} if is_same else without | {"data.path": str(path)}

    def own_graph(self) -> StoredGraph:
        """The graph that the run was trained on. Data keys may say where its input files have moved."""
        elsewhere = not self.has_data_keys and Path(self.origin.folder).is_dir()
        with chdir(self.origin.folder) if elsewhere and not self.folder.has_cached_graph() else nullcontext():
            return own_graph(self.folder, self.config, device=self.device.type)

    def new_graph(self, until: float | None = None) -> StoredGraph:
        """The graph of the new data, encoded as in training, with no split. It has no edge later than `until`."""
        catalog, source = self.folder.catalog, self.config.source.inheriting(self.folder.encoders().fitted)
        target_spec = self.config.recipe.target_spec(inductive=False, everything=True)
        target_spec = replace(target_spec, temporal=catalog.schema.timed, until=until)
        if target_spec.events:  # the new data's times are read if the run's were
            target_spec = replace(target_spec, by_time=catalog.events("train").time is not None)
        if catalog.row_feature_width is not None and catalog.target_relation is not None:
            # New data may come without labels, and then does not show which edges are to be predicted.
            target_spec = replace(target_spec, target=catalog.schema.relations[catalog.target_relation].name)
        graph = prepare(source, target_spec, self.device.type)
        before, now = ([(k.name, k.feature_width) for k in g.schema.node_types] for g in (catalog, graph))
        if before != now:
            raise UserError(f"The run was trained on (node type, feature width) {before}, and this data has {now}.")
        return graph


def _with_appended_rows(stored: Plain, origin: RunOrigin, values: Mapping[str, Any]) -> dict[str, Any]:
    """A query's `values`, completed so that `data.append` adds rows to the run's own input files.

    With an `append` key, the run's other paths still start from its origin, and rows that it had appended stay. Where
    its edges are replaced, so are those rows.
    """
    if not is_built_in(stored["data"].get("_target_")) or "data" in values or not any(map(_is_data, values)):
        return dict(values)
    source = instantiate("data", stored["data"], Source, origin)
    if not isinstance(source, FileSource):
        return dict(values)
    plan, changes = source.tables(), {}
    found: dict[str, Any] = {}
    if any(key.endswith(".append") for key in values):
        for key, paths in plan.paths().items():
            absolute = [x if is_url(x) else str(origin.folder / Path(x).expanduser()) for x in listed(paths)]
            found[key] = absolute if isinstance(paths, list) else absolute[0]
    for table, keys in plan.edges.values():
        if table.append is not None and keys("path") in values:
            found[keys("append")] = None
        elif table.append is not None and values.get(keys("append")) is not None:
            changes[keys("append")] = [*listed(found[keys("append")]), *listed(values[keys("append")])]
    return found | dict(values) | changes
