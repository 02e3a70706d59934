"""Runs of the first release, and the questions that both it and today's code answer about them.

The release made fixtures/release-1 by running this file, with its own package first on PYTHONPATH. That folder is never
made again. This file therefore uses the release's public names alone.
"""

import os
import shutil
import signal
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import load_file

import distgnn

FIXTURE = Path(__file__).absolute().parent / "fixtures/release-1"
HERE = {"launch.device": "cpu", "launch.threads": 1}
TABLES = HERE | {"data": "tables", "data.edges": "edges.csv", "train.epochs": 8}
OPTIONS = {
    "classify": TABLES
    | {"data.nodes": "nodes.csv", "data.categorical": "city", "data.category_width": 4, "data.edge_features": "amount"}
    | {"model.hidden": 8, "run.dir": "runs/classify"},
    "own": TABLES | {"model._target_": "stored_model.Net", "model.hidden": 4, "run.dir": "runs/own"},
    "recommend": HERE | {"data": "interactions", "data.path": "log.csv", "data.item_features": "items.csv"},
}
FOLDERS = {"classify": "runs/classify", "own": "runs/own", "recommend": "runs/interactions-lightgcn-*"}
LONGER = {"classify": {"train.epochs": 16}, "own": {"train.epochs": 16}, "recommend": {}}
NEWER = {"classify": {"data.edges": "edges-newer.csv"}, "own": {"data.edges": "edges-newer.csv"}}
NEWER |= {"recommend": {"data.path": "log-newer.csv"}}
MODEL = """\
from torch import nn

from distgnn import Dropout, ops


class Layer(nn.Module):
    def __init__(self, in_width, width):
        super().__init__()
        self.linear, self.activation = nn.Linear(in_width, width), Dropout(0.2, negative_slope=0.2)

    def forward(self, block, h):
        return self.activation(block, self.linear(h[: block.num_dst] + ops.spmm(block, "mul", "sum", h, block.scale)))


class Net(nn.Module):
    readout = "concat"

    def __init__(self, in_width, hidden: int = 32):
        super().__init__()
        self.layers = nn.ModuleList([Layer(in_width, hidden), Layer(hidden, hidden)])
"""


def folder_of(name):
    (folder,) = Path().glob(FOLDERS[name])
    return folder


def columns(prefix, table):
    return {f"{prefix}/{name}": np.array(table[name].to_pylist()) for name in table.column_names}


def model_of(run):
    return columns("embeddings", run.embeddings())


def answers(name, newer=False):
    run = distgnn.load(folder_of(name), HERE | (NEWER[name] if newer else {}))
    found = model_of(run) | columns("similar", run.similar(k=1))
    if name != "own":
        found |= columns("answer", run.predict() if name == "classify" else run.recommend(k=3))
    return found if newer else found | {f"test/{key}": np.array(x) for key, x in run.evaluate()["test"].items()}


def resumed(name):
    run = distgnn.train(OPTIONS[name] | LONGER[name])
    last = load_file(max(run.dir.glob("checkpoints/step-*")) / "dense.safetensors")  # the export is of the best step
    weights = {key: value for key, value in last.items() if key.startswith("network/")}
    return model_of(run) | weights | {"steps": np.array(run.metrics["steps"]), "folder": np.array(run.dir.name)}


def warm_started(name):
    nightly = {"train.init_from": str(folder_of(name)), "train.epochs": 4, "run.dir": "runs/next"}
    return model_of(distgnn.train(OPTIONS[name] | NEWER[name] | nightly))


QUESTIONS = {
    "answers": answers,
    "newer": lambda name: answers(name, newer=True),
    "resumed": resumed,
    "warm": warm_started,
}


def write_inputs():
    rng = np.random.default_rng(0)
    group = np.arange(40) % 2
    nodes = {"id": [f"n{i}" for i in range(40)], "age": rng.integers(20, 40, 40) + 25 * group}
    nodes |= {"income": rng.lognormal(3, 0.5, 40).round(1), "city": rng.choice(["Oslo", "Lima", "Pune"], 40)}
    pd.DataFrame(nodes | {"label": np.array(["stay", "leave"])[group]}).to_csv("nodes.csv", index=False)
    pairs = sorted({(a, (a + 2 * int(step)) % 40) for a in range(40) for step in rng.choice(9, 3, replace=False) + 1})
    edges = pd.DataFrame([(f"n{a}", f"n{b}", rng.integers(1, 500)) for a, b in pairs], columns=["src", "dst", "amount"])
    edges.drop(edges.index[::10]).to_csv("edges.csv", index=False)
    edges.to_csv("edges-newer.csv", index=False)
    rows = [(f"u{user}", f"i{(user + step) % 30}") for user in range(22) for step in rng.choice(14, 10, replace=False)]
    log = pd.DataFrame(rows, columns=["user", "item"])
    log[:200].to_csv("log.csv", index=False)
    log.to_csv("log-newer.csv", index=False)
    items = {"id": [f"i{i}" for i in range(30)], "price": rng.integers(1, 20, 30), "stars": rng.random(30).round(2) * 5}
    pd.DataFrame(items).round(2).to_csv("items.csv", index=False)
    Path("stored_model.py").write_text(MODEL)


def train_until_stopped(options, steps):
    """The stop signal comes in the given backward pass."""
    backward, passes = torch.Tensor.backward, []

    def counted(*arguments, **keywords):
        passes.append(None)
        if len(passes) == steps:
            signal.raise_signal(signal.SIGTERM)
        return backward(*arguments, **keywords)

    torch.Tensor.backward = counted
    with suppress(distgnn.RunError):
        distgnn.train(options)
    torch.Tensor.backward = backward


def record():
    os.environ["DISTGNN_CACHE"] = "cache"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        distgnn.train(OPTIONS["classify"])
        distgnn.train(OPTIONS["own"])
        train_until_stopped(OPTIONS["recommend"], 8)
        passing = shutil.ignore_patterns(".*", "tensorboard", "derived", "notes", "__pycache__")
        shutil.copytree(".", FIXTURE, ignore=passing)
        for path in [*FIXTURE.rglob("*.yaml"), *FIXTURE.rglob("catalog.json"), *FIXTURE.rglob("graph.json")]:
            path.write_text(path.read_text().replace(f"{folder}/", "").replace(folder, "."))
    recorded = {}
    for name in OPTIONS:
        for question, ask in QUESTIONS.items():
            with tempfile.TemporaryDirectory() as folder, chdir(shutil.copytree(FIXTURE, folder, dirs_exist_ok=True)):
                found = {key: x.astype(np.float32) if x.dtype == float else x for key, x in ask(name).items()}
                recorded |= {f"{name}/{question}/{key}": value for key, value in found.items()}
    np.savez_compressed(FIXTURE / "answers.npz", **recorded)


if __name__ == "__main__":
    record()
