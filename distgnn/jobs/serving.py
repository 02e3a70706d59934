"""A trained run's export, for its own graph or for newer data: made if need be, opened once, and watched."""

import json
import logging
import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import chdir, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.bounds import converted
from distgnn.config.appending import appending
from distgnn.config.checking import instantiate
from distgnn.config.compose import assigned
from distgnn.config.continuing import fixed_keys
from distgnn.config.importing import extend_path
from distgnn.config.schema import Config, check
from distgnn.data import prepare
from distgnn.data.io.paths import sha256
from distgnn.data.sources.asked_pairs import AskedPairs, read_asked_pairs
from distgnn.distributed import Local
from distgnn.errors import UserError
from distgnn.graph.catalog import Catalog, write_catalog
from distgnn.graph.graph import Graph, Split
from distgnn.graph.store import derived_folder, digest, graph_folder, publish
from distgnn.inference.embedding_files import model_id_of
from distgnn.inference.export import write_embeddings
from distgnn.inference.scratch import Scratch
from distgnn.jobs.export import infer, measure
from distgnn.jobs.folder import RunFolder
from distgnn.launchers.machine import choose_device, configure_process
from distgnn.sampling.adjacency import CPU, exclude_edges
from distgnn.sampling.edges import EdgeSampler
from distgnn.serving.edges import Predictor
from distgnn.serving.export import OpenExport
from distgnn.serving.output import refuse_to_overwrite
from distgnn.tasks.edges import edge_inputs
from distgnn.tasks.task import Task, load_head
from distgnn.training.newer_labels import as_test_data
from distgnn.training.options import EvalOptions
from distgnn.training.overlap import Overlap, overlap_of
from distgnn.training.setup import TrainingSetup

log = logging.getLogger(__name__)
_OPEN = (
    "data.", "eval.sample", "eval.memory_gb", "task.k", "task.measure_fallback", "launch.device", "launch.threads",
    "launch.backend", "loader.features", "run.trust_code",
)  # fmt: skip
_LAUNCH = {"_target_": "distgnn.distributed.Local", "device": "auto", "backend": "auto", "threads": None}
_WATCHED = ("config.yaml", "metrics.json", "checkpoints", "refit/checkpoints")
_SERVED_FORMAT = 2


def _stamp(path: Path | str) -> tuple[int, int, int] | None:
    """It changes when a file is written or replaced, when a folder gains or loses a name, and when a link moves."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class Serving:
    """One state of a run folder.

    `values` change the stored configuration: data keys name newer data, and a few others say how to compute.
    """

    def __init__(self, folder: RunFolder, values: Mapping[str, Any]) -> None:
        for key in values:
            if key != "data" and not key.startswith(_OPEN):
                raise UserError(
                    f"{key} is no key of this command. Of the run's keys it takes data.*, {', '.join(_OPEN[1:])}."
                )
        self._stamps = {str(folder.path / name): _stamp(folder.path / name) for name in _WATCHED}
        self._embeddings = str(folder.embeddings)
        self._folder = RunFolder(folder.path.resolve())  # a link such as `latest` may move, which the stamps show
        self._newer = any(key.partition(".")[0] == "data" for key in values)
        plain, self._origin = self._folder.stored()
        values = dict(values)
        if converted("run.trust_code", values.pop("run.trust_code", False), bool):
            self._origin = replace(self._origin, untrusted=None)
        self._plain = assigned(plain | {"launch": _LAUNCH}, appending(plain, self._origin.folder, values))
        launch = instantiate("launch", self._plain["launch"], Local)
        self._using_backend = launch.using_backend
        self._device = choose_device(launch.device, 1)
        configure_process(self._device, launch.threads)
        self._export: OpenExport | None = None
        self._export_stamp: object = None
        self._predictor: tuple[object, Predictor] | None = None  # with the stamps of the newer data
        self._lock = threading.RLock()

    def is_outdated(self) -> bool:
        """Whether the run's folder, the open export's files or the newer data have changed."""
        if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
            return True
        return self._export is not None and self._export_stamp != self._stamp_of(self._export.folder)

    def is_only_in_memory(self) -> bool:
        """Whether the run's own export is open and its files are gone, as they are while a job replaces them."""
        return self._export is not None and not self._newer and _stamp(self._embeddings) is None

    def _stamp_of(self, embeddings: Path) -> tuple[object, object]:
        return _stamp(embeddings), self._input_stamps()

    def evaluate(self) -> dict[str, Any]:
        with self._lock, self._using_backend():
            trained, newer = self._folder.trained(), self._has_newer_labels()
            setup = self._setup(as_test_data(self._newer_graph(), trained.catalog) if newer else self._own_graph())
            setup = replace(setup, recipe=replace(setup.recipe, eval=replace(setup.recipe.eval, test=True)))
            inferred, graph = infer(setup, trained, self._device), setup.graph
            if not newer:
                return measure(setup, inferred.outputs)
            setup.objective.splits, outputs = ("test",), inferred.outputs
            if graph.rows is not None and graph.history is None:  # as held-out rows do, they carry no message
                excluded, relation = EdgeSampler(graph).own_edges(graph.rows_of("test"))
                outputs = inferred.outputs_with(partial(exclude_edges, excluded=excluded, relation=relation))
            return measure(setup, outputs)

    def _has_newer_labels(self) -> bool:
        """Whether the run predicts labels, and the data keys name other files than its own, moved or not."""
        catalog = self._folder.catalog
        if not (self._newer and catalog.classes):
            return False
        return {sha256(file) for file in self._config.source.files()} != set(catalog.inputs.values())

    @cached_property
    def _task(self) -> Task:
        return instantiate("task", self._plain["task"], Task, self._origin)

    def _queries(self, embeddings: Tensor) -> Tensor:
        return self._task.queries(embeddings)

    @cached_property
    def head(self) -> tuple[Task, nn.Module, Catalog]:
        """The task, its trained head, and what that was trained on. Neither the graph nor the model is needed."""
        with self._lock:
            task, trained, export = self._task, self._folder.trained(), self.export()
            with torch.random.fork_rng(devices=[]):
                head = task.build_head(export.width(export.node_type(None)), trained.catalog)
            return task, load_head(head, trained.checkpoint.dense("network")), trained.catalog

    def predictions(self, embeddings: Tensor) -> dict[str, Any]:
        task, head, trained_on = self.head
        with torch.no_grad():
            return task.predictions(head, embeddings, trained_on)

    def predictor(self) -> Predictor:
        """The model on the run's own graph or on the newer data's, kept for the next question."""
        with self._lock:
            if self._predictor is None or self._predictor[0] != self._input_stamps():
                stamps, trained, task = self._input_stamps(), self._folder.trained(), self._config.recipe.task
                setup = self._setup(self._newer_graph() if self._newer else self._own_graph())
                inferred = infer(setup, trained, self._device)
                head = deepcopy(inferred.outputs.head).cpu()
                columns = torch.no_grad()(lambda rows: task.predictions(head, rows, trained.catalog))
                predictor = Predictor(setup.graph, setup.layout, columns, inferred.outputs, inferred.outputs_with)
                self._predictor = stamps, predictor
            return self._predictor[1]

    def asked_pairs(self, path: str) -> AskedPairs:
        catalog = self._folder.catalog
        assert catalog.target_relation is not None
        relation, labelled = catalog.schema.relations[catalog.target_relation], catalog.row_feature_width is not None
        head = (catalog.encoders.fitted or {}).get("heads", {}).get(relation.name)
        return read_asked_pairs(path, self._config.source, relation.name, head, labelled and catalog.schema.timed)

    def pair_columns(self, src: Tensor, dst: Tensor, own: Tensor) -> dict[str, Any]:
        """From the ends' exported embeddings and, for labelled edges, the pairs' own features."""
        task, _, trained_on = self.head
        if trained_on.row_feature_width is not None:
            return self.predictions(edge_inputs(torch.stack([src, dst], 1).flatten(0, 1), own, own[:, :0]))
        with torch.no_grad():
            return {"score": (task.queries(src) * dst).sum(1).numpy()}

    def examples(self, split: Split) -> np.ndarray:
        """A split of the run's own data."""
        if (examples := self._folder.catalog.examples(split)) is not None:
            return examples
        with self._lock:
            return self._own_graph().nodes(split)

    def export(self) -> OpenExport:
        """The run's own needs nothing but its folder. That of newer data is cached beside its graph."""
        if self._export is None:
            with self._lock:
                self._export = self._export or self._open()
        return self._export

    def check_out(self, out: Path, read_files: Iterable[Path] = ()) -> None:
        """Refuse to write over the run, its inputs wherever they now are, the newer data, or the `read_files`."""
        inputs = self._folder.catalog.inputs
        newer = self._config.source.files() if self._newer else []
        refuse_to_overwrite(out, [*map(Path, inputs), *newer, *read_files], set(inputs.values()))

    def _open(self) -> OpenExport:
        scratch = Scratch(instantiate("eval", self._plain["eval"], EvalOptions).memory_gb, CPU)
        if self._newer:
            inputs, root = self._input_stamps(), self._for_newer_data()
            self._export_stamp = _stamp(root / "embeddings"), inputs
            return OpenExport(Catalog(root / "catalog"), root / "embeddings", scratch, self._device, self._queries)
        catalog, files = self._folder.catalog, self._folder.embeddings
        if not self._is_exported(catalog):
            self._write_export(catalog)
        while True:  # until no new export has come between the opening of one file and the next
            self._export_stamp = self._stamp_of(files)
            export = OpenExport(catalog, files, scratch, self._device, self._queries)
            if self._stamp_of(files) == self._export_stamp:
                return export

    def _input_stamps(self) -> object:
        return [(file, _stamp(file)) for file in self._config.source.files()] if self._newer else None

    def _is_exported(self, catalog: Catalog) -> bool:
        """While a run goes on, or is extended, the export of its last finished state stands."""
        origin, metrics = model_id_of(self._folder.embeddings, catalog.schema.node_types), self._folder.metrics()
        return origin is not None and (metrics is not None or origin == self._folder.trained().checkpoint.identity)

    def _write_export(self, catalog: Catalog) -> None:
        graph = self._own_graph()
        with self._folder.claimed(), self._using_backend():
            if not self._is_exported(catalog):  # by whoever held the folder
                trained = self._folder.trained()
                embeddings = infer(self._setup(graph), trained, self._device).embeddings
                write_embeddings(self._folder.embeddings, graph, embeddings, trained.checkpoint.identity)

    def _newer_graph(self) -> Graph:
        config, trained = self._config, self._folder.trained()
        source = config.source.inheriting(trained.catalog.encoders.fitted)
        graph = prepare(source, config.recipe.target_spec(inductive=False, everything=True))
        before, now = ([(k.name, k.feature_width) for k in g.schema.node_types] for g in (trained.catalog, graph))
        if before != now:
            raise UserError(f"The run was trained on (node type, feature width) {before}, and this data has {now}.")
        return graph

    def _for_newer_data(self) -> Path:
        config, trained, graph = self._config, self._folder.trained(), self._newer_graph()

        def write(folder: Path) -> None:
            with self._using_backend():
                embeddings = infer(self._setup(graph), trained, self._device).embeddings
            write_embeddings(folder / "embeddings", graph, embeddings, trained.checkpoint.identity)
            write_catalog(folder / "catalog", graph)
            (folder / "overlap.json").write_text(json.dumps(vars(overlap_of(trained, graph))), encoding="utf-8")

        shaping = [trained.checkpoint.identity, trained.catalog.graph_key, fixed_keys(config.plain, data=False)]
        shaping.append(config.sources)
        folder = publish(derived_folder(graph.key) / f"served-{digest([_SERVED_FORMAT, *shaping])}", write)
        Overlap(**json.loads((folder / "overlap.json").read_text(encoding="utf-8"))).report()
        return folder

    @cached_property
    def _config(self) -> Config:
        config = check(self._plain, self._origin)
        self._folder.warn_of_changed_code(config, self._origin)
        return config

    def _setup(self, graph: Graph) -> TrainingSetup:
        if self._config.sources:
            extend_path(self._origin)  # an earlier call may have imported the user's classes, and put sys.path back
        return TrainingSetup(self._config.recipe, graph, graph)

    def _own_graph(self) -> Graph:
        """From the cache, or else prepared again from the inputs, which data keys may say have moved."""
        key, folder, config = self._folder.catalog.graph_key, self._folder.path, self._config
        if not self._newer and (graph_folder(key) / "graph.json").exists():
            return self._folder.require_own(Graph(graph_folder(key)))
        missing = f"This needs the graph that {folder} was trained on"
        elsewhere = not self._newer and Path(self._origin.folder).is_dir()
        source = config.source.inheriting(self._folder.catalog.encoders.inherited)
        for refit in (False, True) if config.recipe.train.refit else (False,):
            try:
                with chdir(self._origin.folder) if elsewhere else nullcontext():
                    graph = prepare(source, config.recipe.target_spec(inductive=False, refit=refit))
            except UserError as error:
                raise UserError(f"{missing}. It is not in the cache, and cannot be prepared again: {error}") from error
            if graph.key == key:
                return self._folder.require_own(graph)
        raise UserError(f"{missing}, and the data now makes another. Point the data keys at the original files.")
