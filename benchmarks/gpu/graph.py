"""Prepares the benchmark's synthetic graph for the timed stages."""

import json
import os
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.gpu.results import Checks, Setting
from benchmarks.inputs import synthetic
from benchmarks.sides.ours import setup_of
from benchmarks.spec import BATCH, Spec


def checks(setting: Setting) -> Checks:
    yield "prepared", partial(_prepare, setting)


def _prepare(setting: Setting) -> str:
    overrides = synthetic(1000 if setting.tiny else 1_000_000)
    graph, threads = setup_of(overrides).graph, 1 if setting.tiny else len(os.sched_getaffinity(0))
    spec = Spec(str(graph.path), setting.work, overrides, setting.device, threads, batch=32 if setting.tiny else BATCH)
    Path(setting.work, "spec.json").write_text(json.dumps(asdict(spec)))
    return f"{graph.num_nodes:,} nodes, {graph.num_edges:,} edges, batches of {spec.batch:,}"
