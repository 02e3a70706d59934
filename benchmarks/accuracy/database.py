"""RelBench's two classification tasks on the Formula 1 database, with no key but the paths."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import distgnn
from benchmarks.accuracy.runs import COMMON, OUT, public, spread, train

SEEDS = range(5)
_BACKTESTS = {1985: (1997, 2001, 2005), 1994: (2001, 2005)}  # where training ends: where each scored period begins


def _cut_tables() -> str:
    """The tables without their rows from 2010 on, when the test examples begin."""
    (folder := OUT / "f1-until-2010").mkdir(parents=True, exist_ok=True)
    for file in Path(public("f1/db")).glob("*.csv"):
        rows = pd.read_csv(file, dtype=str, keep_default_na=False)
        (rows[rows["date"] < "2010"] if "date" in rows else rows).to_csv(folder / file.name, index=False)
    return str(folder)


def _figures(task: str) -> dict[str, object]:
    """Training sees no row from 2010 on, so one model serves both the whole tables and the cut ones."""
    from sklearn.metrics import roc_auc_score

    examples = public(f"f1/driver-{task}.csv")
    options = {"data": "database", "data.path": public("f1/db"), "data.examples": examples}
    runs = [train(f"f1-{task}-{seed}", options | {"seed": seed}) for seed in SEEDS]
    test, cut = pd.read_csv(examples).query("split == 'test'"), COMMON | {"data.path": _cut_tables()}
    scores = [distgnn.load(run.dir, cut).predict(examples=test[["driverId", "date"]])["p_1"] for run in runs]
    figures = {split: spread([run.metrics[split]["roc_auc"] for run in runs]) for split in ("val", "test")}
    figures["test, cut at 2010"] = spread([roc_auc_score(test["label"], each.to_numpy()) for each in scores])
    return figures | {"most seconds": round(max(sum(run.metrics["seconds"].values()) for run in runs))}


def f1_dnf():
    return _figures("dnf")


def f1_top3():
    return _figures("top3")


def f1_backtests():
    """`driver-dnf` without its test rows: train until a year, validate on the next four, and score much later ones."""
    from sklearn.metrics import roc_auc_score

    examples = pd.read_csv(public("f1/driver-dnf.csv")).query("split != 'test'")
    year, figures = examples["date"].str[:4].astype(int), {}
    for name, keys in {"defaults": {}, "unregularised": {"train.weight_decay": 0, "model.dropout": 0.2}}.items():
        by_seed: list[list[float]] = [[] for _ in SEEDS[:3]]
        for (end, later), seed in product(_BACKTESTS.items(), SEEDS[:3]):
            known = examples.assign(split=np.where(year < end, "train", "val"))[year < end + 4]
            options = {"data": "database", "data.path": public("f1/db"), "data.examples": known}
            run = train(f"f1-backtest-{name}-{end}-{seed}", options | keys | {"data.test_fraction": 0, "seed": seed})
            for asked in (examples[year.between(first, first + 3)] for first in later):
                scores = run.predict(examples=asked[["driverId", "date"]])["p_1"].to_numpy()
                by_seed[seed].append(roc_auc_score(asked["label"], scores))
        figures[name] = spread([float(np.mean(each)) for each in by_seed])
    return figures


ROWS = (f1_dnf, f1_top3, f1_backtests)
