"""`prepare`: building a source's graph, unless the cache has it."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from distgnn.data.io.paths import sha256
from distgnn.data.out_of_core import progress
from distgnn.data.out_of_core.spill import limited_to
from distgnn.data.source import Source, TargetSpec, identifying_keys, require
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
    identity = source.identity()
    key = digest([FORMAT, RECIPE, identity, identifying_keys(target_spec)])
    inputs = {str(file): sha256(file) for file in source.files()}

    def write(folder: Path) -> None:
        from distgnn.data.build.builder import build
        from distgnn.data.features.text import text_models_on

        possible = replace(target_spec, temporal=False) if whole_graph_key or target_spec.inductive else target_spec
        with limited_to(source.memory_gb), progress.reported(), text_models_on(device):
            build(source, possible, folder, {"key": key, "inputs": inputs})
        require(source.identity() == identity, "An input file changed while it was read. Try again once it is written.")

    graph = publish(graph_folder(key), write, StoredGraph)
    graph.inputs = inputs  # the same content may since have moved
    with suppress(OSError):
        os.utime(graph.path)  # pruning goes by the last use
    return graph
