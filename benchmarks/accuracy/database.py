"""RelBench's two classification tasks on the Formula 1 database, with no key but the paths."""

from pathlib import Path

import pandas as pd

import distgnn
from benchmarks.accuracy.runs import COMMON, OUT, public, spread, train

SEEDS = range(5)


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


ROWS = (f1_dnf, f1_top3)
