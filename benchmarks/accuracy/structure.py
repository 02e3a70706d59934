"""Classifying nodes by their role in a graph without features, with and without pretraining on another graph."""

import numpy as np
import pandas as pd

import distgnn
from benchmarks.accuracy.runs import public, spread, train

SEEDS = range(5)
_EDGES, _LABELS = "airports/{}-airports.edgelist", "airports/labels-{}-airports.txt"
_LAYERS_ONLY = {"model.degree": False}
_FEW_LABELS = {"data.labels_per_class": 15, "data.val_fraction": 0.15, "data.test_fraction": 0.25}


def _runs(name: str, options: dict[str, object], country: str = "usa", seeds: range = SEEDS) -> list[distgnn.Run]:
    """A test split has only about 120 airports, so each seed draws another."""
    files = {"data.edges": public(_EDGES.format(country)), "data.nodes": public(_LABELS.format(country))}
    data = {"data": "tables", "sampler": "ego"} | files
    return [train(f"{name}-{seed}", data | options | {"seed": seed, "data.seed": seed}) for seed in seeds]


def _figures(runs: list[distgnn.Run]) -> dict[str, str]:
    return {split: spread([run.metrics[split]["accuracy"] for run in runs]) for split in ("val", "test")}


def _log_degree(run: distgnn.Run, country: str = "usa") -> float:
    """A logistic regression on the run's own split, with its strength chosen on validation."""
    from sklearn.linear_model import LogisticRegression

    edges = pd.read_csv(public(_EDGES.format(country)), sep=" ", header=None, dtype=str)
    degree = pd.concat([edges[0], edges[1]]).value_counts()
    labels = pd.read_csv(public(_LABELS.format(country)), sep=" ", dtype=str).set_index("node")["label"]
    ids = {split: list(map(str, run.split(split)["id"].to_pylist())) for split in ("train", "val", "test")}
    parts = {split: (np.log(degree[own].to_numpy())[:, None], labels[own]) for split, own in ids.items()}
    models = [LogisticRegression(C=c).fit(*parts["train"]) for c in (0.01, 0.1, 1, 10, 100)]
    return max(models, key=lambda model: model.score(*parts["val"])).score(*parts["test"])


def encoder() -> distgnn.Run:
    options = {"data": "tables", "data.edges": public("facebook/edges.csv"), "task": "contrast", "train.epochs": 5}
    return train("contrast-facebook", options | _LAYERS_ONLY)


def airports():
    runs = _runs("airports", _LAYERS_ONLY)
    return _figures(runs) | {"log degree": spread([_log_degree(run) for run in runs])}


def airports_pretrained():
    return _figures(_runs("airports-pretrained", {"train.init_from": encoder().dir}))


def airports_few_labels():
    figures = {}
    for country in ("brazil", "usa"):
        runs = _runs(f"few-{country}", _FEW_LABELS, country, range(10))
        baseline = [_log_degree(run, country) for run in runs]
        leads = [run.metrics["test"]["accuracy"] - other for run, other in zip(runs, baseline, strict=True)]
        figures[country] = _figures(runs) | {"log degree": spread(baseline), "lead": spread(leads)}
    return figures


ROWS = (airports, airports_few_labels, airports_pretrained)
