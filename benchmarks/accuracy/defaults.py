"""The recommender's defaults beside tuned ALS and EASE: accuracy and processor time, in one process."""

import shutil
import time
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.accuracy.baselines import Baselines
from benchmarks.accuracy.recommendation import gowalla_pairs, logs, music_pairs
from benchmarks.accuracy.runs import COMMON, OUT, train
from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.data import stage
from distgnn.runs.plan import phases
from distgnn.system.machine import configure_process
from distgnn.training.loop import Trainer

PLOT = Path(__file__).parents[2] / "docs" / "recall-against-time.png"
DENSEST = 1000


def _densest(log):
    """The rows between the thousand users and the thousand items that have the most."""
    users, items = (log[column].isin(log[column].value_counts().index[:DENSEST]) for column in ("user", "item"))
    return {"data": "interactions", "data.path": stage(log[users & items])}


def _dense_logs():
    return {"dense amazon-music": _densest(music_pairs()), "dense gowalla": _densest(gowalla_pairs())}


def _ours(name, options):
    """The clock runs from the command to the exported, tested model. The graph is prepared, as the baselines' is."""
    curve, validate = [], Trainer.validate

    def record(trainer, monitored):
        metrics = validate(trainer, monitored)
        curve.append((round(time.process_time() - started, 2), round(metrics["recall@20"], 4)))
        return metrics

    shutil.rmtree(OUT / name, ignore_errors=True)  # a continued run would seem quick
    with patch.object(Trainer, "validate", record):
        started = time.process_time()
        metrics = train(name, options).metrics
    figures = {"test": metrics["test"]["recall@20"], "popularity": metrics["baseline"]["test"]["recall@20"]}
    figures |= {"epochs": metrics["epochs"], "seconds": time.process_time() - started}
    return {key: round(value, 4) for key, value in figures.items()} | {"curve": curve}


def _compare(name, options):
    configure_process(torch.device("cpu"), COMMON["launch.threads"])
    shutil.rmtree(OUT / "compile", ignore_errors=True)
    train("compile", {"train.max_steps": 2})  # so that no clock counts the compiling of kernels
    baselines = Baselines(phases(check(compose([], options)))[0])
    figures = {"ours": _ours(f"defaults-{name}", options), "als": baselines.als(), "ease": baselines.ease()}
    best = max(figures[side]["test"] for side in ("als", "ease") if figures[side])
    return figures | {"lead": round(figures["ours"]["test"] / best - 1, 4)}


def defaults():
    cases = {"lastfm": logs()["lastfm"], "amazon-music": logs()["amazon-music"] | {"data.split": "random"}}
    return {name: _compare(name, options) for name, options in (cases | _dense_logs()).items()}


def defaults_gowalla():
    figures = _compare("gowalla", logs()["gowalla"])
    ours, als = figures["ours"], figures["als"]
    passed = next((seconds for seconds, recall in ours["curve"] if recall > als["val"]), None)
    _plot({"distgnn's defaults": ours["curve"], "tuned ALS (implicit)": als["curve"]})
    times = {"passes ALS": passed, "ends": ours["seconds"]}
    return figures | {
        f"{key}, in ALS's times": value and round(value / als["seconds"], 1) for key, value in times.items()
    }


def _plot(curves):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name)
    axes.set(xlabel="processor seconds", ylabel="validation Recall@20", xlim=0, title="Gowalla")
    axes.legend(loc="lower right")
    figure.savefig(PLOT, dpi=110)


ROWS = (defaults, defaults_gowalla)
