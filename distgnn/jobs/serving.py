"""A trained run's embeddings, for its own graph or for newer data."""

import logging
from collections.abc import Mapping
from contextlib import chdir, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from distgnn.config.checking import instantiate
from distgnn.config.compose import assigned
from distgnn.config.schema import Config, check
from distgnn.data import prepare
from distgnn.distributed import Local
from distgnn.errors import UserError
from distgnn.graph.catalog import Catalog, write_catalog
from distgnn.graph.graph import Graph
from distgnn.graph.store import derived_folder, digest, graph_folder, publish
from distgnn.inference.export import model_id_of, write_embeddings
from distgnn.inference.scratch import Scratch
from distgnn.jobs.export import infer, measure
from distgnn.jobs.folder import RunFolder
from distgnn.launchers.machine import choose_device, configure_process
from distgnn.sampling.adjacency import CPU
from distgnn.serving.answers import Served
from distgnn.training.options import EvalOptions
from distgnn.training.setup import TrainingSetup

log = logging.getLogger(__name__)
_OPEN = ("data.", "eval.sample", "eval.memory_gb", "task.k", "launch.device", "launch.threads", "loader.features")
_LAUNCH = {"_target_": "distgnn.distributed.Local", "device": "auto", "threads": None}


class Serving:
    """`values` change the stored configuration: data keys name newer data, and a few others say how to compute."""

    def __init__(self, folder: RunFolder, values: Mapping[str, Any]) -> None:
        for key in values:
            if key != "data" and not key.startswith(_OPEN):
                raise UserError(
                    f"{key} is no key of this command. Of the run's keys it takes data.*, {', '.join(_OPEN[1:])}."
                )
        self._folder, self._newer = folder, any(key.partition(".")[0] == "data" for key in values)
        plain, self._origin = folder.stored()
        self._plain = assigned(plain | {"launch": _LAUNCH}, values)
        launch = instantiate("launch", self._plain["launch"], Local)
        self._device = choose_device(launch.device, 1)
        configure_process(self._device, launch.threads)

    def evaluate(self) -> dict[str, Any]:
        config = self._config()
        setup = self._setup(config, self._own_graph(config))
        setup = replace(setup, recipe=replace(setup.recipe, eval=replace(setup.recipe.eval, test=True)))
        return measure(setup, infer(setup, self._folder.trained(), self._device).outputs)

    def served(self) -> Served:
        """The run's own export needs nothing but its folder. That of newer data is cached beside its graph."""
        root = self._for_newer_data() if self._newer else self._folder.path
        catalog = Catalog(root / "catalog")
        if not self._newer and not self._is_exported(catalog):
            self._export()
        scratch = Scratch(instantiate("eval", self._plain["eval"], EvalOptions).memory_gb, CPU)
        return Served(catalog, root / "embeddings", scratch, self._device)

    def _is_exported(self, catalog: Catalog) -> bool:
        """While a run goes on, or is extended, the export of its last finished state stands."""
        origin, metrics = model_id_of(self._folder.embeddings, catalog.schema.node_types), self._folder.metrics()
        return origin is not None and (metrics is not None or origin == self._folder.trained().checkpoint.identity)

    def _export(self) -> None:
        config = self._config()
        graph = self._own_graph(config)
        with self._folder.claimed():
            trained = self._folder.trained()
            embeddings = infer(self._setup(config, graph), trained, self._device).embeddings
            write_embeddings(self._folder.embeddings, graph, embeddings, trained.checkpoint.identity)

    def _for_newer_data(self) -> Path:
        config, trained = self._config(), self._folder.trained()
        graph = prepare(config.source, replace(config.recipe.task.target_spec(), inductive=False, everything=True))
        before, now = ([(k.name, k.feature_width) for k in g.schema.node_types] for g in (trained.catalog, graph))
        if before != now:
            raise UserError(f"The run was trained on (node type, feature width) {before}, and this data has {now}.")

        def write(folder: Path) -> None:
            embeddings = infer(self._setup(config, graph), trained, self._device).embeddings
            write_embeddings(folder / "embeddings", graph, embeddings, trained.checkpoint.identity)
            write_catalog(folder / "catalog", graph)

        return publish(derived_folder(graph.key) / f"served-{digest([1, trained.checkpoint.identity])}", write)

    def _config(self) -> Config:
        return check(self._plain, self._origin)

    def _setup(self, config: Config, graph: Graph) -> TrainingSetup:
        return TrainingSetup(config.recipe, graph, graph)

    def _own_graph(self, config: Config) -> Graph:
        """From the cache, or else prepared again from the inputs, which data keys may say have moved."""
        key, folder = self._folder.catalog.graph_key, self._folder.path
        if not self._newer and (graph_folder(key) / "graph.json").exists():
            return Graph(graph_folder(key))
        missing = f"This needs the graph that {folder} was trained on"
        elsewhere = not self._newer and Path(self._origin.folder).is_dir()
        for refit in (False, True) if config.recipe.train.refit else (False,):
            try:
                with chdir(self._origin.folder) if elsewhere else nullcontext():
                    graph = prepare(
                        config.source, replace(config.recipe.task.target_spec(), inductive=False, refit=refit)
                    )
            except UserError as error:
                raise UserError(f"{missing}. It is not in the cache, and cannot be prepared again: {error}") from error
            if graph.key == key:
                return graph
        raise UserError(f"{missing}, and the data now makes another. Point the data keys at the original files.")
