"""A run's stored configuration with a question's keys laid over it, and the graphs that it names."""

from collections.abc import Mapping
from contextlib import chdir, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from distgnn.config.appending import appending
from distgnn.config.checking import instantiate
from distgnn.config.compose import assigned
from distgnn.config.importing import extend_path
from distgnn.config.schema import Config, check
from distgnn.data import prepare
from distgnn.distributed import Local
from distgnn.graph.catalog import Catalog
from distgnn.graph.encoders import read_encoders
from distgnn.graph.graph import Graph
from distgnn.graph.store import graph_folder
from distgnn.runs.folder import RunFolder
from distgnn.system.bounds import converted
from distgnn.system.damage import Damaged
from distgnn.system.errors import UserError
from distgnn.system.machine import choose_device, configure_process
from distgnn.training.setup import TrainingSetup

_OPEN = (
    "data.", "eval.sample", "eval.memory_gb", "task.k", "task.measure_fallback", "launch.device", "launch.threads",
    "launch.backend", "loader.features", "run.trust_code",
)  # fmt: skip
_LAUNCH = {"_target_": "distgnn.distributed.Local", "device": "auto", "backend": "auto", "threads": None}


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
        self.plain = assigned(plain | {"launch": _LAUNCH}, appending(plain, self.origin.folder, values))
        launch = instantiate("launch", self.plain["launch"], Local)
        self.device = choose_device(launch.device, 1)
        configure_process(self.device, launch.threads)

    @cached_property
    def config(self) -> Config:
        config = check(self.plain, self.origin)
        self.folder.warn_of_changed_code(config, self.origin)
        return config

    def mended_catalog(self) -> Catalog:
        """The run's catalog, which is written again if it is damaged."""
        own = {key: value for key, value in self._values.items() if not _is_data(key)}
        return self.folder.mended_catalog(lambda: StoredRun(self.folder, own).own_graph())

    def setup(self, graph: Graph) -> TrainingSetup:
        if self.config.sources:
            extend_path(self.origin)  # an earlier call may have imported the user's classes, and put sys.path back
        return TrainingSetup(self.config.recipe, graph, graph)

    def own_graph(self) -> Graph:
        """From the cache, or else prepared again from the inputs, which data keys may say have moved."""
        key, folder, why = self.folder.graph_key(), self.folder.path, "It is not in the cache"
        if not self.has_data_keys and graph_folder(key).exists():
            try:
                return self.folder.require_own(Graph(graph_folder(key)))
            except Damaged as damage:
                why = damage.fact.removesuffix(".")
        missing = f"This needs the graph that {folder} was trained on"
        elsewhere = not self.has_data_keys and Path(self.origin.folder).is_dir()
        source, recipe = self.config.source, self.config.recipe
        with suppress(Damaged):  # the graph's key shows whether they were needed
            source = source.inheriting(read_encoders(folder / "catalog").inherited)
        for refit in (False, True) if recipe.train.refit else (False,):
            try:
                with chdir(self.origin.folder) if elsewhere else nullcontext():
                    graph = prepare(source, recipe.target_spec(inductive=False, refit=refit))
            except UserError as error:
                raise UserError(f"{missing}. {why}, and cannot be prepared again: {error}") from error
            if graph.key == key:
                return self.folder.require_own(graph)
        raise UserError(f"{missing}. {why}, and the data now makes another. Point the data keys at the original files.")

    def newer_graph(self) -> Graph:
        """That of the data keys, with the run's feature encoders and nothing held out."""
        catalog = self.folder.catalog
        source = self.config.source.inheriting(catalog.encoders.fitted)
        graph = prepare(source, self.config.recipe.target_spec(inductive=False, everything=True))
        before, now = ([(k.name, k.feature_width) for k in g.schema.node_types] for g in (catalog, graph))
        if before != now:
            raise UserError(f"The run was trained on (node type, feature width) {before}, and this data has {now}.")
        return graph
