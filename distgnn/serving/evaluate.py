"""`distgnn evaluate`: a trained run measured anew, on its own splits or on newer labelled data."""

from dataclasses import replace
from typing import Any

from distgnn.data.io.paths import sha256
from distgnn.graph.catalog import Catalog
from distgnn.runs.export import infer, measure
from distgnn.runs.stored_run import StoredRun
from distgnn.sampling.examples.edges import EdgeSampler
from distgnn.training.newer_labels import as_test_data


def evaluate(run: StoredRun) -> dict[str, Any]:
    trained = run.folder.trained()
    newer = _has_newer_labels(run, trained.catalog)
    setup = run.setup(as_test_data(run.newer_graph(), trained.catalog) if newer else run.own_graph())
    setup = replace(setup, recipe=replace(setup.recipe, eval=replace(setup.recipe.eval, test=True)))
    inferred, graph = infer(setup, trained, run.device), setup.graph
    if not newer:
        return measure(setup, inferred.outputs)
    setup.objective.splits, outputs = ("test",), inferred.outputs
    if graph.rows is not None and graph.history is None:  # as held-out rows do, they carry no message
        outputs = inferred.outputs_with(EdgeSampler(graph).excluded(graph.rows_of("test")).remove_from)
    return measure(setup, outputs)


def _has_newer_labels(run: StoredRun, catalog: Catalog) -> bool:
    """Whether the run predicts labels, and the data keys name other files than its own, moved or not."""
    if not (run.has_data_keys and catalog.classes):
        return False
    return {sha256(file) for file in run.config.source.files()} != set(catalog.inputs.values())
