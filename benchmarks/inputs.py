"""The graphs of the benchmark and what all sides share of them. Making these is not timed."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.limits import has_bfloat16
from benchmarks.rows import Row
from benchmarks.sides.ours import setup_of
from benchmarks.spec import CLASSES, FANOUTS, FEATURES, NODES_PER_PART, RELATIONS, TYPED_WIDTH, Spec
from distgnn.config.compose import overrides_of
from distgnn.config.python_options import plain_values
from distgnn.data import stage
from distgnn.sampling.cluster import partition
from distgnn.sampling.neighbor import Neighborhoods

_BLOCK_SEEDS = 256


def obstacle(row: Row, device: str) -> str | None:
    """Why the row cannot run here."""
    if "bfloat16" in row.needs and not has_bfloat16(device):
        return "this processor has no bfloat16 instructions"
    if (
        "two ranks" in row.needs
        and (torch.cuda.device_count() if device == "cuda" else len(os.sched_getaffinity(0))) < 2
    ):
        return "it needs two GPUs or two cores"
    if row.graph == "facebook" and not _facebook().is_dir():
        return "$DISTGNN_DATA has no folder named facebook"
    return None


def _facebook() -> Path:
    return Path(os.environ.get("DISTGNN_DATA", ""), "facebook").absolute()


def _timed_tables(nodes: int) -> list[str]:
    """Ten undirected edges a node, with skewed degrees, at random times. Labelled nodes are of the later half."""
    random, span = np.random.default_rng(0), 10**9
    ends = random.permutation(nodes)[(nodes * random.random((2, 10 * nodes)) ** 2).astype(int)]
    edges = pa.table({"src": ends[0], "dst": ends[1], "time": random.integers(span, size=10 * nodes)})
    labelled = random.random(nodes) < 0.2
    times = np.where(labelled, random.integers(span // 2, span, size=nodes), -1)
    labels = pa.array(random.integers(2, size=nodes), mask=~labelled)
    table = pa.table({"id": np.arange(nodes), "time": times, "label": labels})
    return [f"data.edges='{stage(edges)}'", f"data.nodes='{stage(table)}'"]


def typed_arrays(nodes: int, relations: int, degree: int = 10) -> list[str]:
    """Random directed edges, the same for any number of relations. All relations are equally common."""
    random = np.random.default_rng(0)
    pairs = random.permutation(np.unique(random.integers(nodes**2, size=degree * nodes)))
    x = random.standard_normal((nodes, TYPED_WIDTH), np.float32)
    arrays = {"edge_index": np.stack(np.divmod(pairs, nodes)), "edge_type": np.arange(len(pairs)) % relations}
    values = plain_values({"data": arrays | {"x": x, "y": x[:, :CLASSES].argmax(1)}, "task": "classify"})
    return overrides_of(values)


def overrides_for(graph: str, quick: bool) -> list[str]:
    if graph == "demo":
        return ["data=demo"]
    if graph == "timed":
        return ["data=tables", *_timed_tables(50_000 if quick else 500_000), "task=classify", "sampler.temporal=true"]
    if graph == "typed":
        return typed_arrays(20_000 if quick else 200_000, RELATIONS)
    if graph == "gowalla":
        return ["data=lastfm" if quick else "data=gowalla", "task=recommend"]
    if graph == "facebook":
        files = [f"data.nodes='{_facebook()}/nodes.parquet'", f"data.edges='{_facebook()}/edges.csv'"]
        return ["data=tables", *files, "task=classify", "model=sage"]
    return synthetic(100_000 if quick else 1_000_000)


def synthetic(nodes: int) -> list[str]:
    sizes = {"nodes": nodes, "edges": 25 * nodes, "features": FEATURES, "classes": CLASSES}
    return ["data=synthetic", *(f"data.{key}={size}" for key, size in sizes.items()), "task=classify", "model=sage"]


def spec_of(row: Row, quick: bool, shared: Path, device: str, threads: int) -> Spec:
    overrides = overrides_for(row.graph, quick)
    graph = setup_of(overrides).graph
    if "partition" in row.needs:
        np.savez(shared / "partition.npz", **partition(graph, graph.num_nodes // NODES_PER_PART))
    if "block" in row.needs:
        neighborhoods, nodes = Neighborhoods(graph), torch.arange(_BLOCK_SEEDS)
        for fanout in reversed(FANOUTS):
            block = neighborhoods.sample(nodes, [fanout], fanout)
            nodes = block.nodes
        np.savez(shared / "block.npz", indptr=block.indptr, indices=block.indices, nodes=nodes)
    if row.graph == "typed":
        others = {count: typed_arrays(graph.num_nodes, count) for count in (4, 10_000)}
        (shared / "relations.json").write_text(json.dumps(others))
    return Spec(str(graph.path), str(shared), overrides, device, threads)
