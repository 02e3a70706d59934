"""Whole commands and calls, as a user makes them, and the bare work that they are held against."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch

import distgnn
from benchmarks.spec import NGCF_WIDTH, TOP_K, Cases, Spec
from distgnn.graph.graph import StoredGraph

VERSION = f"distgnn {version('distgnn')}"
# Both leave at once, so that neither is timed while the interpreter shuts down.
_IMPORTS = "import os, torch, numba; os._exit(0)"
_FIRST_STEP = """
import os, sys
from distgnn.cli import main

class Hook:  # takes hold once the command itself has imported the guard
    def find_spec(*_):
        if hasattr(module := sys.modules.get("distgnn.training.loss_guard"), "LossGuard"):
            module.LossGuard.add = lambda *_: os._exit(0)

sys.meta_path.insert(0, Hook())
main()
raise SystemExit("The first step was missed.")
"""


def _python(*arguments: str) -> dict[str, Any]:
    cached = {"PYTHONDONTWRITEBYTECODE": ""}  # a checkout then has its bytecode, as an installed package does
    subprocess.run([sys.executable, *arguments], check=True, env=os.environ | cached)
    return {}


def imports(spec: Spec) -> Cases:
    return {"": lambda: _python("-c", _IMPORTS)}


def start(spec: Spec) -> Cases:
    """`distgnn train`, to the end of its first step."""
    return {"": lambda: _python("-c", _FIRST_STEP, "train", *spec.overrides, f"run.dir='{mkdtemp(dir=spec.shared)}'")}


def accuracy(spec: Spec) -> Cases:
    """A whole run, with the next seed."""
    seeds, precision = count(), "bfloat16" if spec.bfloat16 else "float32"

    def step() -> dict[str, Any]:
        folder = Path(mkdtemp(dir=spec.shared))
        options = [f"seed={next(seeds)}", f"train.precision={precision}", f"run.dir='{folder}'"]
        _python("-m", "distgnn", "train", *spec.overrides, *options)
        return {"accuracy": json.loads((folder / "metrics.json").read_text())["test"]["accuracy"]}

    return {"": step}


def recommend(spec: Spec) -> Cases:
    """From a run's folder to a table of ids, with seen items left out. The run is LightGCN after one step."""
    folder, options = (
        mkdtemp(dir=spec.shared),
        ["model=lightgcn_paper", f"model.hidden={NGCF_WIDTH}", "train.max_steps=1"],
    )
    _python("-m", "distgnn", "train", *spec.overrides, *options, "eval.sample=100", f"run.dir='{folder}'")
    return {"": lambda: {"entries": len(distgnn.load(folder).recommend(k=TOP_K))}}


def bare_top_k(spec: Spec) -> Cases:
    """On as many rows, already in memory."""
    schema = StoredGraph(Path(spec.graph)).schema
    users, items = (torch.randn(kind.size, NGCF_WIDTH, device=spec.device) for kind in schema.node_types)

    def step() -> dict[str, Any]:
        return {"entries": sum((part @ items.T).topk(TOP_K).indices.numel() for part in users.split(256))}

    return {"": step}
