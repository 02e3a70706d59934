"""Runs that commit 905807c stored, and what it answered about them.

That commit made fixtures/release-2 by running this file, with its own package first on PYTHONPATH. The folder is never
made again. This file therefore uses that commit's public names alone.
"""

import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

import distgnn
from tests.launch import release_1
from tests.launch.release_1 import HERE, columns, model_of, train_until_stopped

FIXTURE = Path(__file__).absolute().parent / "fixtures/release-2"
SMALL = HERE | {"model.hidden": 4, "train.epochs": 8}
NODES = SMALL | {"data": "tables", "data.edges": "edges.csv", "data.nodes": "nodes.csv", "data.val_fraction": 0.25}
PAYMENTS = SMALL | {"data": "tables", "data.edges": "payments.csv", "data.edge_label": "fraud", "data.edge_id": "row"}
LOG = HERE | {"data": "interactions", "data.path": "log.csv"}
OPTIONS = {
    "classify": NODES | {"data.edge_features": "amount"},
    "tags": NODES | {"data.nodes": "tags.csv", "data.label_separator": "|", "sampler": "cluster", "sampler.parts": 4},
    "refit": NODES | {"data.label": "income", "task": "regress", "train.refit": True},
    "own": SMALL | {"data": "tables", "data.edges": "edges.csv", "model._target_": "stored_model.Net"},
    "temporal": PAYMENTS | {"sampler.temporal": True, "data.time": "paid_at"},
    "shuffled": PAYMENTS,  # its times were ignored
    "leaky": NODES | {"data.edges": "payments.csv", "data.nodes": "joined.csv", "data.split": "time"},
    "ngcf": SMALL | {"data": "interactions", "data.path": "long-log.csv", "model": "ngcf", "train.epochs": 2},
    "recommend": LOG | {"data.item_features": "items.csv", "model.hidden": 8},
}
OPTIONS = {name: keys | ({} if name == "recommend" else {"run.dir": f"runs/{name}"}) for name, keys in OPTIONS.items()}
STOPPED_AT = {"recommend": 12, "ngcf": 10, "temporal": 5}
NEWER = {name: {"data.edges": "edges-newer.csv"} for name in ("classify", "tags", "refit", "own")}
NEWER |= {name: {"data.edges": "payments-newer.csv"} for name in ("temporal", "shuffled", "leaky")}
NEWER |= {name: {"data.append": "log-newer.csv"} for name in ("ngcf", "recommend")}


def folder_of(name):
    (folder,) = Path("runs").glob("interactions-lightgcn-*" if name == "recommend" else name)
    return folder


def answers(name, newer=False):
    run = distgnn.load(folder_of(name), HERE | (NEWER[name] if newer else {}))
    found = model_of(run)
    if name != "own":
        found |= columns("answer", run.recommend(k=3) if name in ("ngcf", "recommend") else _flat(run.predict()))
    return found if newer else found | {f"test/{key}": np.array(x) for key, x in run.evaluate()["test"].items()}


def _flat(table):
    """Lists of labels differ in length, so they become text."""
    for place, field in enumerate(table.schema):
        if str(field.type).startswith(("list", "large_list")):
            table = table.set_column(place, field.name, [[str(each) for each in table[place].to_pylist()]])
    return table


def resumed(name):
    longer = {} if name in (*STOPPED_AT, "refit") else {"train.epochs": 16}
    run = distgnn.train(OPTIONS[name] | longer)
    last = load_file(max(run.dir.glob("checkpoints/step-*")) / "dense.safetensors")
    weights = {key: value for key, value in last.items() if key.startswith("network/")}
    return model_of(run) | weights | {"steps": np.array(run.metrics["steps"]), "folder": np.array(run.dir.name)}


QUESTIONS = {"answers": answers, "newer": lambda name: answers(name, newer=True), "resumed": resumed}


def write_inputs():
    release_1.write_inputs()
    rng, nodes = np.random.default_rng(1), pd.read_csv("nodes.csv")
    tags = ["|".join(rng.choice(["jazz", "pop", "folk", "rap"], 2, replace=False)) for _ in range(len(nodes))]
    nodes.assign(label=tags).to_csv("tags.csv", index=False)
    nodes.assign(time=np.arange(len(nodes)) * 5).to_csv("joined.csv", index=False)
    src = rng.integers(40, size=220)
    dst = (src + rng.integers(1, 40, size=220)) % 40
    rows = {"row": range(220), "src": [f"n{i}" for i in src], "dst": [f"n{i}" for i in dst], "time": range(220)}
    payments = pd.DataFrame(rows | {"fraud": (dst % 4 == 0) * 1}).assign(paid_at=lambda table: table["time"])
    payments[:200].to_csv("payments.csv", index=False)
    payments.to_csv("payments-newer.csv", index=False)
    pairs = [(f"u{user}", f"i{item}") for user in range(90) for item in rng.choice(120, 64, replace=False)]
    pd.DataFrame(pairs, columns=["user", "item"]).to_csv("long-log.csv", index=False)


def record():
    os.environ["DISTGNN_CACHE"] = "cache"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        for name, options in OPTIONS.items():
            train_until_stopped(options, STOPPED_AT.get(name))
        passing = shutil.ignore_patterns(".*", "tensorboard", "derived", "notes", "__pycache__")
        shutil.copytree(".", FIXTURE, ignore=passing)
        for path in [*FIXTURE.rglob("*.yaml"), *FIXTURE.rglob("catalog.json"), *FIXTURE.rglob("graph.json")]:
            path.write_text(path.read_text().replace(f"{folder}/", "").replace(folder, "."))
    recorded = {}
    for name in OPTIONS:
        for question, ask in QUESTIONS.items():
            with tempfile.TemporaryDirectory() as folder, chdir(shutil.copytree(FIXTURE, folder, dirs_exist_ok=True)):
                sys.modules.pop("stored_model", None)
                found = {key: x.astype(np.float32) if x.dtype == float else x for key, x in ask(name).items()}
                found = {key: x.astype(str) if x.dtype == object else x for key, x in found.items()}
                recorded |= {f"{name}/{question}/{key}": value for key, value in found.items()}
    np.savez_compressed(FIXTURE / "answers.npz", **recorded)


if __name__ == "__main__":
    record()
