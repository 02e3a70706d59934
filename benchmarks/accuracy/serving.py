"""Serving: strangers' histories, new items, and five nightly runs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import distgnn
from benchmarks.accuracy.recommendation import lastfm_pairs
from benchmarks.accuracy.runs import COMMON, OUT, public, train
from distgnn.config.compose import overrides_of
from distgnn.system.files import shipped

K = 20


def _recall(lists: pd.DataFrame, wanted: pd.DataFrame) -> float:
    counts = wanted.groupby("user").size()
    return round(
        float((wanted.merge(lists).groupby("user").size().reindex(counts.index, fill_value=0) / counts).mean()), 4
    )


def new_users():
    """Recall@20 of every tenth user of lastfm: trained on, added as newer data, and served from their history.

    All three know the same pairs of these users, and list none of them.
    """
    log, test = lastfm_pairs("data1"), lastfm_pairs("test1")
    late = sorted(set(log["user"]) & set(test["user"]))[::10]
    wanted, is_late = test[test["user"].isin(late)], log["user"].isin(late)
    options = {"data": "interactions", "data.test_fraction": 0, "train.refit": True}
    with_them = train("users-trained", options | {"data.path": log})
    without = train("users-left-out", options | {"data.path": log[~is_late]})
    histories = [
        without.recommend(history=items, k=K, unknown_items="ignore").to_pandas().assign(user=user)
        for user, items in log[is_late].groupby("user")["item"]
    ]
    lists = {
        "trained": with_them.recommend(late, k=K).to_pandas(),
        "data.append": distgnn.load(without.dir, {"data.append": log[is_late]}).recommend(late, k=K).to_pandas(),
        "history": pd.concat(histories),
    }
    figures = {name: _recall(each, wanted) for name, each in lists.items()}
    return figures | {"history / trained": round(figures["history"] / figures["trained"], 3), "users": len(late)}


def new_items():
    """Facebook's 2,500 most linked pages as items with features, a tenth of which have pairs only in the test."""
    edges, nodes = pd.read_csv(public("facebook/edges.csv")), pd.read_parquet(public("facebook/nodes.parquet"))
    log = pd.concat(edges.set_axis(names, axis=1) for names in (["user", "item"], ["item", "user"])).drop_duplicates()
    items = log["item"].value_counts().index[:2500]
    log = log[log["item"].isin(items)]
    log = log[log.groupby("user")["item"].transform("size") >= 10]
    random = np.random.default_rng(1)
    is_new, tested = log["item"].isin(random.choice(items, 250, replace=False)), random.random(len(log)) < 0.2
    options = {"data": "interactions", "data.path": log[~is_new & ~tested], "data.test_path": log[tested]}
    options["data.item_features"] = nodes.loc[nodes["id"].astype(int).isin(items), ["id", "features"]]
    figures = {"new items' share of the test pairs": round(float(is_new[tested].mean()), 4)}
    for prior in (0, "auto"):
        test = train(f"new-items-{prior}", options | {"task.new_item_prior": prior}).metrics["test"]
        figures[f"prior {prior}"] = {name: round(test[f"{name}@{K}"], 4) for name in ("recall", "new_items")}
    return figures


def nightly():
    """launch/nightly.sh on amazon-music as it stood on five days, each with 2.5% more rows, beside runs from scratch.

    The random split is a function of the ids, so nearly every pair is in the same split on all days.
    """
    log = pd.read_csv(public("amazon-music/ratings.csv"), names=["user", "item", "stars", "time"], dtype={"item": str})
    log, root, figures = log.sort_values("time", kind="stable"), OUT / "nightly", {}
    root.mkdir(parents=True, exist_ok=True)
    for day, share in enumerate(np.linspace(0.9, 1, 5), start=1):
        log[: round(share * len(log))].to_csv(path := root / f"log-{day}.csv", index=False)
        options = COMMON | {"data": "interactions", "data.path": str(path), "train.refit": True}
        options["data.split"] = "random"
        environment = {"NIGHT": f"day-{day}", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        command = [shipped("launch") / "nightly.sh", root, *overrides_of(options)]
        subprocess.run(command, env=os.environ | environment, check=True, stdout=sys.stderr)
        runs = {"warm": distgnn.load(root / f"day-{day}")}
        runs |= {"cold": train(f"nightly-cold-{day}", options)} if day in (3, 5) else {}  # day 1 is one itself
        figures[f"day {day}"] = {
            name: {split: round(run.metrics[split][f"recall@{K}"], 4) for split in ("val", "test")}
            | {"steps": run.metrics["steps"]}
            for name, run in runs.items()
        }
    return figures


ROWS = (new_users, new_items, nightly)
