"""Classifying nodes by their role in a graph without features, with and without pretraining on another graph."""

import numpy as np
import pandas as pd

import distgnn
from benchmarks.accuracy.runs import public, spread, train

SEEDS = range(5)
_EDGES, _LABELS = "airports/usa-airports.edgelist", "airports/labels-usa-airports.txt"


def _runs(name: str, options: dict[str, object]) -> list[distgnn.Run]:
    """A test split has only about 120 airports, so each seed draws another."""
    data = {"data": "tables", "data.edges": public(_EDGES), "data.nodes": public(_LABELS), "sampler": "ego"}
    return [train(f"{name}-{seed}", data | options | {"seed": seed, "data.seed": seed}) for seed in SEEDS]


def _figures(runs: list[distgnn.Run]) -> dict[str, str]:
    return {split: spread([run.metrics[split]["accuracy"] for run in runs]) for split in ("val", "test")}


def _log_degree(run: distgnn.Run) -> float:
    """A logistic regression on the run's own split, with its strength chosen on validation."""
    from sklearn.linear_model import LogisticRegression

    edges = pd.read_csv(public(_EDGES), sep=" ", header=None, dtype=str)
    degree = pd.concat([edges[0], edges[1]]).value_counts()
    labels = pd.read_csv(public(_LABELS), sep=" ", dtype=str).set_index("node")["label"]
    ids = {split: list(map(str, run.split(split)["id"].to_pylist())) for split in ("train", "val", "test")}
    parts = {split: (np.log(degree[own].to_numpy())[:, None], labels[own]) for split, own in ids.items()}
    models = [LogisticRegression(C=c).fit(*parts["train"]) for c in (0.01, 0.1, 1, 10, 100)]
    return max(models, key=lambda model: model.score(*parts["val"])).score(*parts["test"])


def encoder() -> distgnn.Run:
    options = {"data": "tables", "data.edges": public("facebook/edges.csv"), "task": "contrast", "train.epochs": 5}
    return train("contrast-facebook", options)


def airports():
    runs = _runs("airports", {})
    return _figures(runs) | {"log degree": spread([_log_degree(run) for run in runs])}


def airports_pretrained():
    return _figures(_runs("airports-pretrained", {"train.init_from": encoder().dir}))


ROWS = (airports, airports_pretrained)
