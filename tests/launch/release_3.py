"""Runs on graphs with several relations that commit f9830e0 stored, and what it answered about them.

That commit made fixtures/release-3 by running this file, with its own package first on PYTHONPATH. The folder is never
made again. This file therefore uses that commit's public names alone.
"""

import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

import distgnn
from tests.launch.release_1 import HERE, columns, train_until_stopped

FIXTURE = Path(__file__).absolute().parent / "fixtures/release-3"
TYPES = "user", "item", "shop"


def _edges(buys):
    return {
        "buys": {"path": buys, "src_type": "user", "dst_type": "item", "edge_features": "amount"},
        "follows": {"path": "follows.csv", "src_type": "user", "dst_type": "user"},
        "sells": {"path": "sells.csv", "src_type": "shop", "dst_type": "item"},
    }


SMALL = HERE | {"data": "tables", "model.hidden": 4, "train.epochs": 12, "sampler.fanouts": 2}
SHOPS = SMALL | {"data.edges": _edges("buys.csv"), "data.nodes": {"user": "users.csv"}, "data.val_fraction": 0.25}
PAYMENTS = SMALL | {"data.edges": "payments.csv", "data.edge_label": "fraud", "data.reverse_edges": True}
PAYMENTS |= {"sampler.temporal": True, "data.time": "paid_at"}
OPTIONS = {
    "sum": SHOPS,
    "max-pool": SHOPS | {"model.combine": "max", "model.aggregator": "pool", "data.directed": True},
    "mean-gcn": SHOPS | {"model.combine": "mean", "model.aggregator": "gcn", "train.optimizer": "adamw"},
    "link": SHOPS | {"task": "link", "task.target": "follows", "model.aggregator": "sum", "train.epochs": 2},
    "timed-sage": PAYMENTS | {"data.edges": "pairs.csv", "data.nodes": "joined.csv", "data.edge_label": None},
    "timed-gat": PAYMENTS | {"model": "gat", "model.heads": 2},
}
OPTIONS["link"] |= {"train.batch_size": 8}
OPTIONS = {name: keys | {"run.dir": f"runs/{name}"} for name, keys in OPTIONS.items()}
NEWER = {name: {"data.edges": _edges("buys-newer.csv")} for name in OPTIONS}
NEWER |= {"timed-sage": {"data.edges": "pairs-newer.csv"}, "timed-gat": {"data.edges": "payments-newer.csv"}}


def folder_of(name):
    return Path("runs", name)


def model_of(run, name):
    found = {}
    for kind in ["node"] if name.startswith("timed") else TYPES:
        found |= columns(f"embeddings/{kind}", run.embeddings(kind))
    return found


def answers(name, newer=False):
    run = distgnn.load(folder_of(name), HERE | (NEWER[name] if newer else {}))
    found = model_of(run, name) | ({} if name == "link" else columns("answer", run.predict()))
    return found if newer else found | {f"test/{key}": np.array(x) for key, x in run.evaluate()["test"].items()}


def resumed(name):
    """The export is of the best step, so the last step shows in the head's weights, whose names no release changes."""
    run = distgnn.train(OPTIONS[name])
    last = load_file(max(run.dir.glob("checkpoints/step-*")) / "dense.safetensors")
    weights = {key: value for key, value in last.items() if key.startswith(("network/head", "network/inputs"))}
    return model_of(run, name) | weights | {"steps": np.array(run.metrics["steps"])}


QUESTIONS = {"answers": answers, "newer": lambda name: answers(name, newer=True), "resumed": resumed}


def write_inputs():
    rng = np.random.default_rng(2)

    def pairs(count, sources, destinations):
        return pd.DataFrame({"src": rng.integers(sources, size=count), "dst": rng.integers(destinations, size=count)})

    def write(name, table):
        table[: len(table) * 9 // 10].to_csv(f"{name}.csv", index=False)
        table.to_csv(f"{name}-newer.csv", index=False)

    users = pd.DataFrame({"id": range(40), "age": rng.integers(20, 60, 40), "label": rng.choice(["stay", "go"], 40)})
    users.to_csv("users.csv", index=False)
    users.assign(time=np.arange(40) * 5 + 3).to_csv("joined.csv", index=False)
    buys = pairs(120, 36, 15).drop_duplicates()
    write("buys", buys.assign(weight=rng.integers(1, 4, len(buys)), amount=rng.integers(1, 500, len(buys))))
    pairs(70, 40, 40).query("src != dst").to_csv("follows.csv", index=False)
    pairs(14, 4, 15).to_csv("sells.csv", index=False)
    payments = pairs(220, 40, 40).query("src != dst").assign(paid_at=lambda table: table.index)
    write("pairs", payments.assign(weight=rng.integers(1, 4, len(payments))))
    write("payments", payments.assign(fraud=(payments["dst"] % 4 == 0) * 1))


def record():
    os.environ["DISTGNN_CACHE"] = "cache"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        for options in OPTIONS.values():
            train_until_stopped(options, 5)
        shutil.copytree(".", FIXTURE, ignore=shutil.ignore_patterns(".*", "tensorboard", "derived", "notes"))
        for path in [*FIXTURE.rglob("*.yaml"), *FIXTURE.rglob("catalog.json"), *FIXTURE.rglob("graph.json")]:
            path.write_text(path.read_text().replace(f"{folder}/", "").replace(folder, "."))
    recorded = {}
    for name in OPTIONS:
        for question, ask in QUESTIONS.items():
            with tempfile.TemporaryDirectory() as folder, chdir(shutil.copytree(FIXTURE, folder, dirs_exist_ok=True)):
                found = {key: x.astype(np.float32) if x.dtype == float else x for key, x in ask(name).items()}
                found = {key: x.astype(str) if x.dtype == object else x for key, x in found.items()}
                recorded |= {f"{name}/{question}/{key}": value for key, value in found.items()}
    np.savez_compressed(FIXTURE / "answers.npz", **recorded)


if __name__ == "__main__":
    record()
