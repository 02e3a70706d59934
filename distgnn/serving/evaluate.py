"""`distgnn evaluate`: measuring a trained run again, on its own splits or on the labels of new data."""

from dataclasses import replace
from typing import Any

from distgnn.graph.graph import StoredGraph
from distgnn.runs.export import infer, measure
from distgnn.runs.stored_run import StoredRun
from distgnn.runs.trained import trained_model
from distgnn.sampling.examples.edges import EdgeExamples
from distgnn.training.new_labels import as_test_data


def evaluate(run: StoredRun, new_graph: StoredGraph | None) -> dict[str, Any]:
    trained = trained_model(run.folder)
    graph = run.own_graph() if new_graph is None else as_test_data(new_graph, trained.catalog, run.new_graph)
    setup = run.setup(graph)
    setup = replace(setup, recipe=replace(setup.recipe, eval=replace(setup.recipe.eval, test=True)))
    inferred, graph = infer(setup, trained, run.device), setup.graph
    if new_graph is None:
        return measure(setup, inferred.outputs)
    setup.objective.splits, outputs = ("test",), inferred.outputs
    if graph.rows is not None and graph.history is None:  # a measured row must not see its own edge
        outputs = inferred.outputs_with(EdgeExamples(graph).excluded(graph.rows_of("test")).remove_from)
    return measure(setup, outputs)
