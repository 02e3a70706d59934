"""Serving: a trained run's export, head and model, opened once for queries and watched for changes."""

import os
import threading
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.config.checking import instantiate
from distgnn.data.sources.asked_pairs import AskedPairs, read_asked_pairs
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Split
from distgnn.inference.scratch import Scratch
from distgnn.runs.export import infer
from distgnn.runs.folder import RunFolder
from distgnn.runs.stored_run import StoredRun
from distgnn.sampling.adjacency import CPU
from distgnn.serving.edges import Predictor
from distgnn.serving.embeddings import OpenExport
from distgnn.serving.evaluate import evaluate
from distgnn.serving.on_demand import export_newer, export_own
from distgnn.serving.output import refuse_to_overwrite
from distgnn.system.urls import Url
from distgnn.tasks.edges import edge_inputs
from distgnn.tasks.task import Task, load_head
from distgnn.training.options import EvalOptions

_WATCHED = ("config.yaml", "metrics.json", "catalog", "checkpoints", "refit/checkpoints")


def _stamp(path: Path | str) -> tuple[int, int, int] | None:
    """It changes when a file is written or replaced, when a folder gains or loses a name, and when a link moves."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class Serving:
    """One state of a run folder, for its own graph or for the newer data that `values` name."""

    def __init__(self, folder: RunFolder, values: Mapping[str, Any]) -> None:
        self._stamps = {str(folder.path / name): _stamp(folder.path / name) for name in _WATCHED}
        self._embeddings = str(folder.embeddings)
        self._folder = RunFolder(folder.path.resolve())  # a link such as `latest` may move, which the stamps show
        self._run = StoredRun(self._folder, values)
        self._newer, self._device = self._run.has_data_keys, self._run.device
        self.catalog = self._run.mended_catalog()  # of the run's own graph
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
        with self._lock:
            return evaluate(self._run)

    @cached_property
    def _task(self) -> Task:
        return instantiate("task", self._run.plain["task"], Task, self._run.origin)

    def _queries(self, embeddings: Tensor) -> Tensor:
        return self._task.queries(embeddings)

    @cached_property
    def head(self) -> tuple[Task, nn.Module, Catalog]:
        """The task, its trained head, and what that was trained on. Neither the graph nor the model is needed."""
        with self._lock:
            task, export = self._task, self.export()
            trained = self._folder.exported_by(export.model_id)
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
                run, stamps, trained = self._run, self._input_stamps(), self._folder.trained()
                task, setup = run.config.recipe.task, run.setup(run.newer_graph() if self._newer else run.own_graph())
                inferred = infer(setup, trained, self._device)
                head = deepcopy(inferred.outputs.head).cpu()
                columns = torch.no_grad()(lambda rows: task.predictions(head, rows, trained.catalog))
                predictor = Predictor(setup.graph, setup.layout, columns, inferred.outputs, inferred.outputs_with)
                self._predictor = stamps, predictor
            return self._predictor[1]

    def asked_pairs(self, path: str) -> AskedPairs:
        catalog = self.catalog
        assert catalog.target_relation is not None
        relation, labelled = catalog.schema.relations[catalog.target_relation], catalog.row_feature_width is not None
        head = (catalog.encoders.fitted or {}).get("heads", {}).get(relation.name)
        return read_asked_pairs(path, self._run.config.source, relation.name, head, labelled and catalog.schema.timed)

    def pair_columns(self, src: Tensor, dst: Tensor, own: Tensor) -> dict[str, Any]:
        """From the ends' exported embeddings and, for labelled edges, the pairs' own features."""
        task, _, trained_on = self.head
        if trained_on.row_feature_width is not None:
            return self.predictions(edge_inputs(torch.stack([src, dst], 1).flatten(0, 1), own, own[:, :0]))
        with torch.no_grad():
            return {"score": (task.queries(src) * dst).sum(1).numpy()}

    def examples(self, split: Split) -> np.ndarray:
        """A split of the run's own data."""
        if (examples := self.catalog.examples(split)) is not None:
            return examples
        with self._lock:
            return self._run.own_graph().nodes(split)

    def export(self) -> OpenExport:
        """The run's own needs nothing but its folder. That of newer data is cached beside its graph."""
        if self._export is None:
            with self._lock:
                self._export = self._export or self._open()
        return self._export

    def check_out(self, out: Path | Url, read_files: Iterable[str] = ()) -> None:
        """Refuse to write over the run, its inputs wherever they now are, the newer data, or the `read_files`."""
        inputs = self.catalog.inputs
        newer = self._run.config.source.files() if self._newer else []
        refuse_to_overwrite(out, [*map(Path, inputs), *newer, *read_files], set(inputs.values()))

    def _open(self) -> OpenExport:
        scratch = Scratch(instantiate("eval", self._run.plain["eval"], EvalOptions).memory_gb, CPU)
        if self._newer:
            inputs, root = self._input_stamps(), export_newer(self._run)
            self._export_stamp = _stamp(root / "embeddings"), inputs
            return OpenExport(Catalog(root / "catalog"), root / "embeddings", scratch, self._device, self._queries)
        catalog, files = self.catalog, self._folder.embeddings
        export_own(self._run, catalog)
        while True:  # until no new export has come between the opening of one file and the next
            self._export_stamp = self._stamp_of(files)
            export = OpenExport(catalog, files, scratch, self._device, self._queries)
            if self._stamp_of(files) == self._export_stamp:
                return export

    def _input_stamps(self) -> object:
        return [(file, _stamp(file)) for file in self._run.config.source.files()] if self._newer else None
