"""`gat` beside `sage` on graphs with several node types and relations, each with its defaults."""

import numpy as np
import pandas as pd

from benchmarks.accuracy.runs import public, spread, train

MODELS = {"sage": {"model": "sage"}, "gat": {"model": "gat"}}


def bibliography(authors: int = 3000, classes: int = 4) -> dict[str, object]:
    """Authors, papers, venues and terms. An author's class shows only in the features of their one or two papers.

    Each also has 40 terms and 3 venues, at random. All features are noise, apart from the papers' shift by class.
    """
    random = np.random.default_rng(0)
    sizes = {"author": authors, "paper": authors * 3 // 2, "venue": 50, "term": 2000}
    labels, writers = random.integers(classes, size=authors), np.arange(sizes["paper"]) % authors
    features = {name: random.standard_normal((size, 16), np.float32) for name, size in sizes.items()}
    features["paper"][np.arange(sizes["paper"]), labels[writers]] += 2.5
    nodes = {name: pd.DataFrame({"id": range(len(x)), "features": list(x)}) for name, x in features.items()}
    nodes["author"]["label"] = labels

    def edges(src: np.ndarray, src_type: str, dst: np.ndarray | None, dst_type: str) -> dict[str, object]:
        dst = random.integers(sizes[dst_type], size=len(src)) if dst is None else dst
        return {"path": pd.DataFrame({"src": src, "dst": dst}), "src_type": src_type, "dst_type": dst_type}

    relations = {
        "writes": edges(writers, "author", np.arange(sizes["paper"]), "paper"),
        "uses": edges(np.arange(authors).repeat(40), "author", None, "term"),
        "attends": edges(np.arange(authors).repeat(3), "author", None, "venue"),
    }
    return {"data": "tables", "data.nodes": nodes, "data.edges": relations, "data.test_fraction": 0.3}


def _figures(name: str, options: dict[str, object], metric: str, models: dict[str, dict], seeds: int) -> dict:
    figures: dict[str, object] = {}
    for model, keys in models.items():
        runs = [train(f"typed-{name}-{model}-{seed}", options | keys | {"seed": seed}) for seed in range(seeds)]
        for split in ("val", "test"):
            values = [run.metrics[split][metric] for run in runs]
            figures[f"{model}, {split}"] = spread(values) if seeds > 1 else round(values[0], 4)
        figures[f"{model}, most seconds"] = round(max(sum(run.metrics["seconds"].values()) for run in runs))
    return figures


def typed_rare():
    models = MODELS | {"gat-untyped": {"model": "gat", "model.typed": False}}
    return _figures("rare", bibliography(), "accuracy", models, 3)


def typed_f1():
    database = {"data": "database", "data.path": public("f1/db")}
    tasks = {task: database | {"data.examples": public(f"f1/driver-{task}.csv")} for task in ("dnf", "top3")}
    return {task: _figures(task, options, "roc_auc", MODELS, 5) for task, options in tasks.items()}


ROWS = (typed_rare, typed_f1)
