"""LoadedRun: what queries have read from a run folder, kept until the folder changes."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from distgnn.config.checking import instantiate
from distgnn.data.features.text import text_models_on
from distgnn.data.sources.asked_pairs import AskedPairs, AskedTriples, read_asked_pairs, read_asked_triples
from distgnn.data.tables.example_tables import read_asked_examples
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import Split, StoredGraph
from distgnn.inference.scratch import Scratch
from distgnn.runs.export import infer, measure
from distgnn.runs.folder import RunFolder
from distgnn.runs.migrate import examples_of
from distgnn.runs.stored_run import StoredRun
from distgnn.runs.trained import model_of_export, trained_model
from distgnn.sampling.adjacency import CPU
from distgnn.sampling.examples.labelled import LabelledExamples
from distgnn.serving.arguments import Ids, as_read_back
from distgnn.serving.asking import Asked
from distgnn.serving.explanations import Explainer
from distgnn.serving.exporting import export_new_data, export_own_data
from distgnn.serving.loaded_export import LoadedExport
from distgnn.serving.new_data import checked_graph
from distgnn.serving.output import refuse_to_overwrite
from distgnn.serving.predictions import ExportPredictor, GraphPredictor
from distgnn.serving.triples import TriplePredictor
from distgnn.system.errors import UserError
from distgnn.system.urls import Url
from distgnn.tasks.link import Link
from distgnn.tasks.task import Task, load_head
from distgnn.training.new_labels import as_test_data
from distgnn.training.options import EvalOptions

_WATCHED = ("config.yaml", "metrics.json", "catalog", "checkpoints", "refit/checkpoints")


def _stamp(path: Path | str) -> tuple[int, int, int] | None:
    """A value that changes when a file is written or replaced, a folder gains or loses a name, or a link moves."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class LoadedRun:
    """A run's export, head and model, for its own data or for the new data that `values` name.

    Each is loaded when a query first needs it. Threads may share the object.
    """

    def __init__(self, folder: RunFolder, values: Mapping[str, Any]) -> None:
        self._stamps = {str(folder.path / name): _stamp(folder.path / name) for name in _WATCHED}
        self._own_export = str(folder.embeddings)
        self._run = StoredRun(RunFolder(folder.path.resolve()), values)  # a link such as `latest` may move meanwhile
        self._input_stamps = self._stamp_inputs()
        self.has_new_data = self._run.has_new_data
        self.catalog = self._run.mended_catalog()  # of the run's own graph
        self._export: LoadedExport | None = None
        self._lock = threading.RLock()

    def is_outdated(self) -> bool:
        """Whether the run folder, the loaded export or the files that the data keys name have changed."""
        changed = any(_stamp(path) != stamp for path, stamp in self._stamps.items())
        return changed or self._input_stamps != self._stamp_inputs()

    def _stamp_inputs(self) -> dict[Path, object]:
        return {file: _stamp(file) for file in self._run.config.source.files()} if self._run.has_data_keys else {}

    def is_export_being_replaced(self) -> bool:
        """Whether the run's own export is loaded and its files are gone, as they are while a job replaces them."""
        return self._export is not None and not self.has_new_data and _stamp(self._own_export) is None

    def export(self) -> LoadedExport:
        """The embeddings, which are exported first if they are missing."""
        if self._export is None:
            with self._lock:
                self._export = self._export or self._load_export()
        return self._export

    def export_folder(self, verify: bool = False) -> Path:
        """The folder of Parquet files. With `verify` all their checksums are checked, and damage is repaired."""
        with self._lock:
            if self.has_new_data:
                return export_new_data(self._run, self._new_graph, verify)
            catalog = self._run.mended_catalog(verify=True) if verify else self.catalog
            return export_own_data(self._run, catalog, verify)

    def _load_export(self) -> LoadedExport:
        scratch = Scratch(instantiate("eval", self._run.plain["eval"], EvalOptions).memory_gb, CPU)
        files = self.export_folder()
        catalog = Catalog(files.with_name("catalog")) if self.has_new_data else self.catalog
        while True:  # until no new export has come between the opening of one file and the next
            stamp, export = _stamp(files), LoadedExport(catalog, files, scratch, self._run.device)
            if _stamp(files) == stamp:
                self._stamps = self._stamps | {str(files): stamp}  # a new dict, as other threads may be reading
                return export

    @cached_property
    def _new_graph(self) -> StoredGraph:
        return checked_graph(self._run)

    @cached_property
    def _task(self) -> Task:
        """Built apart from the rest of the configuration, so that a user's model class need not be imported."""
        return instantiate("task", self._run.plain["task"], Task, self._run.origin)

    def query_vectors(self, sources: Tensor) -> Tensor:
        return self._task.queries(sources)

    def predictor(self, needs_graph: bool) -> ExportPredictor | GraphPredictor:
        with self._lock:
            return self._graph_predictor if needs_graph else self._export_predictor

    @cached_property
    def _export_predictor(self) -> ExportPredictor:
        return ExportPredictor(self._task, *self._trained_head())

    def triple_predictor(self) -> TriplePredictor:
        with self._lock:
            return self.export().cached("triples", lambda: TriplePredictor(*self._trained_head()))

    def _trained_head(self) -> tuple[nn.Module, Catalog, LoadedExport]:
        """The head of the exported model, with what it was trained on, and that export."""
        export = self.export()
        trained = model_of_export(self._run.folder, export.model_id)
        with torch.random.fork_rng(devices=[]):
            head = self._task.build_head(export.width(export.node_type(None)), trained.catalog)
        return load_head(head, trained.checkpoint.dense("network")), trained.catalog, export

    @cached_property
    def _graph_predictor(self) -> GraphPredictor:
        run = self._run
        setup = run.setup(self._new_graph if self.has_new_data else run.own_graph())
        return GraphPredictor(setup, trained_model(run.folder), run.device)

    def evaluate(self) -> dict[str, Any]:
        """Measure the model again: on the labels of the new data if it may have any, or else on the run's splits."""
        with self._lock:
            run, is_new = self._run, self.has_new_data and bool(self.catalog.classes)
            trained = trained_model(run.folder)
            graph = as_test_data(self._new_graph, trained.catalog, run.new_graph) if is_new else run.own_graph()
            setup = run.setup(graph)
            setup = replace(setup, recipe=replace(setup.recipe, eval=replace(setup.recipe.eval, test=True)))
            outputs = (inferred := infer(setup, trained, run.device)).outputs
            if is_new:
                setup.objective.splits = ("test",)
                if graph.target_relation is not None and graph.history is None:  # a row must not see its own edge
                    outputs = inferred.outputs_with(LabelledExamples(graph).excluded(graph.rows_of("test")).remove_from)
            return measure(setup, outputs)

    def read_pairs(self, path: str) -> AskedPairs:
        """Pairs to score, read as the run's own edge table was."""
        catalog = self.catalog
        assert catalog.target_relation is not None
        relation, labelled = catalog.schema.relations[catalog.target_relation], catalog.row_feature_width is not None
        head = (self._run.folder.encoders().fitted or {}).get("heads", {}).get(relation.name)
        source, timed = self._run.config.source, labelled and catalog.schema.timed
        with text_models_on(self._run.device.type):
            return read_asked_pairs(path, source, relation.name, head, timed)

    def read_triples(self, path: str) -> AskedTriples:
        return read_asked_triples(path, self._run.config.source)

    def keys_for_examples(self) -> dict[str, Any]:
        return self._run.keys_for_examples()

    def asked(self, ids: Ids, examples: str | None) -> tuple[GraphPredictor, Asked]:
        """The examples of a file, or those that `ids` stand for, with the predictor that runs the model on them."""
        with self._lock:
            predictor, encoders = self._graph_predictor, self._run.folder.encoders().fitted
        if examples is not None and self.catalog.target_relation is not None:
            pairs = self.read_pairs(examples)
            src, dst = (as_read_back(getattr(pairs, end), examples, index) for end, index in predictor.indices.items())
            return predictor, predictor.pairs(replace(pairs, src=src, dst=dst))
        if examples is not None:
            types = [kind.name for kind in self.catalog.example_types]
            with text_models_on(self._run.device.type):
                read = read_asked_examples(examples, self._run.config.source, encoders, types)
            return predictor, predictor.asking.placed(read, examples)
        if ids is not None and encoders and self.catalog.has_table:
            return predictor, predictor.asking.nodes(ids, encoders["examples"])
        return predictor, predictor.asking.by_ids(ids)

    def explainer(self) -> Explainer:
        if self.catalog.has_triples:
            raise UserError("explain does not take triples. It is for labels, and for the links of one relation.")
        if not self.catalog.classes and not isinstance(self._task, Link):
            raise UserError("explain is for runs on labels, and for task=link. This run's task has neither.")
        with self._lock:
            return self._graph_predictor.explainer

    def examples(self, split: Split) -> np.ndarray:
        """A split of the run's own data."""
        with self._lock:
            return examples_of(self._run.folder.catalog, split, self._run.own_graph)

    def check_out(self, out: Path | Url, read_files: Iterable[str] = ()) -> None:
        """Refuse to write over the run, its inputs wherever they now are, the new data, or the `read_files`."""
        inputs = self.catalog.inputs
        refuse_to_overwrite(out, [*map(Path, inputs), *self._input_stamps, *read_files], set(inputs.values()))
