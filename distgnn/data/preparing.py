"""`prepare`: building a source's graph, unless the cache has it."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from distgnn.data.io.paths import sha256
from distgnn.data.out_of_core import progress
from distgnn.data.out_of_core.spill import limited_to
from distgnn.data.source import Source, TargetSpec, identifying_keys, require
from distgnn.data.tables.specs import WithExamples
from distgnn.graph.graph import FORMAT, StoredGraph
from distgnn.graph.store import digest, graph_folder, publish

RECIPE = 2  # raised whenever the same files and keys give another graph


def prepare(source: Source, target_spec: TargetSpec, device: str = "cpu") -> StoredGraph:
    """The graph of `source` for `target_spec`, built unless the cache has it. Its key depends on no path or host.

    `device` is the value of launch.device, which only a text model needs.
    """
    require(
        target_spec.kind != "pairs" or not target_spec.inductive, "Only tasks on labelled nodes have an inductive mode."
    )
    require(
        not (target_spec.inductive and source.laplacian_positions),
        "Laplacian positions differ between the training graph and the whole, so an inductive model cannot use them. "
        "Set data.laplacian_positions=0.",
    )
    whole_graph_key = source.whole_graph_key
    require(
        target_spec.temporal is not True or not whole_graph_key,
        f"{whole_graph_key} is computed from the whole graph, so it would show an example its future. Drop it, or "
        "drop sampler.temporal=true. Temporal sampling itself gives the model each node's degrees and each edge's age.",
    )
    require(
        target_spec.temporal is not True or not target_spec.inductive,
        "With sampler.temporal=true no example sees a later node, so there is no need of task.inductive. Drop it.",
    )
    require(
        target_spec.temporal is not True or not target_spec.triples,
        "Triples with times are split by time, and all see the same training graph. Drop sampler.temporal=true.",
    )
    if isinstance(source, WithExamples) and (source.reads_examples(target_spec) or target_spec.kind == "context"):
        return _with_examples(source, target_spec, device)

    def write(folder: Path, origin: dict[str, Any]) -> None:
        from distgnn.data.build.builder import build

        possible = replace(target_spec, temporal=False) if whole_graph_key or target_spec.inductive else target_spec
        build(source, possible, folder, origin)

    return _cached(source, source.identity, target_spec, write, device)


def _cached(
    source: Source,
    identity: Callable[[], object],
    target_spec: TargetSpec,
    build: Callable[[Path, dict[str, Any]], None],
    device: str,
) -> StoredGraph:
    """`build` gets a folder to write the graph into, and the origin for its manifest."""
    key = digest([FORMAT, RECIPE, before := identity(), identifying_keys(target_spec)])
    inputs = {str(file): sha256(file) for file in source.files()}

    def write(folder: Path) -> None:
        from distgnn.data.features.text import text_models_on

        with limited_to(source.memory_gb), progress.reported(), text_models_on(device):
            build(folder, {"key": key, "inputs": inputs})
        require(identity() == before, "An input file changed while it was read. Try again once it is written.")

    graph = publish(graph_folder(key), write, StoredGraph)
    graph.inputs = inputs  # the same content may since have moved
    with suppress(OSError):
        os.utime(graph.path)  # pruning goes by the last use
    return graph


def _context(source: WithExamples, target_spec: TargetSpec, device: str, until: float | None = None) -> StoredGraph:
    shared = TargetSpec("context", everything=target_spec.everything, until=until)

    def write(folder: Path, origin: dict[str, Any]) -> None:
        from distgnn.data.build.context import build_context

        build_context(source, shared, folder, origin)

    return _cached(source, source.context_identity, shared, write, device)


def _with_examples(source: WithExamples, target_spec: TargetSpec, device: str) -> StoredGraph:
    """The graph of a table of examples. Its context is an entry of its own, which other tables of examples share."""
    if target_spec.kind == "context":
        return _context(source, target_spec, device)
    require(
        source.examples is not None or target_spec.everything,
        "Say what to predict with data.examples: a table with an id, a time and a label for each example. "
        "`distgnn prepare` shows the database's tables without one.",
    )
    require(
        target_spec.kind in ("nodes", "values"),
        "A table of examples has labels to learn. Set task=classify or task=regress, or a task of your own.",
    )
    unusable = {source.whole_graph_key: True, "task.inductive": target_spec.inductive}
    for key, value in (
        unusable | {"task.target": target_spec.target, "data.labels_per_class": source.labels_per_class}
    ).items():
        require(not (key and value), f"{key} does not go with a table of examples. Drop it.")

    def write(folder: Path, origin: dict[str, Any]) -> None:
        from distgnn.data.build.example_graph import build_example_graph
        from distgnn.data.tables.example_tables import placed_examples

        examples = placed_examples(context := _context(source, target_spec, device), source, target_spec)
        if context.report["edge_encoders"] and context.schema.timed and not target_spec.everything:
            context = _context(source, target_spec, device, examples.until)
        build_example_graph(context, examples, source, target_spec, folder, origin)

    return _cached(source, source.identity, target_spec, write, device)
