"""Classification and link prediction."""

import sys

import numpy as np
import pandas as pd

import distgnn
from benchmarks.accuracy.runs import OUT, command, over_seeds, public, spread, summary, tables, train, vectors

CORA = {"experiment": "sage_cora"}
SAMPLERS = {
    "neighbor": {},
    "cluster": {"sampler": "cluster"},
    **{f"saint-{kind}": {"sampler": "saint", "sampler.kind": kind} for kind in ("node", "edge", "walk")},
}


def cora():
    return {
        name: over_seeds(f"cora-{name}", CORA | SAMPLERS[name], 10) for name in ("neighbor", "cluster", "saint-walk")
    }


def cora_on_two_ranks():
    runs = [command(f"cora-ranks-{seed}", CORA | {"launch.nproc": 2, "seed": seed}, "accuracy") for seed in range(5)]
    return {"accuracy": spread([run["accuracy"] for run in runs]), "first": runs[0]}


def gat_cora():
    return over_seeds("gat-cora", {"experiment": "gat_cora"}, 5)


def facebook():
    options = tables("facebook")
    return {name: summary(train(f"facebook-{name}", options | SAMPLERS[name]), "accuracy") for name in SAMPLERS}


def blogcatalog():
    return summary(train("blogcatalog", tables("blogcatalog")), "micro_f1", "macro_f1")


def unsupervised_cora():
    """The logistic regressions train on the public split's 140 labels, with their strength chosen on its validation."""
    from sklearn.linear_model import LogisticRegression

    run, nodes = (
        train("link-cora-0", {"experiment": "link_cora", "seed": 0}),
        pd.read_parquet(public("cora/nodes.parquet")),
    )
    ids, rows = vectors(run, "node")
    learned = rows[pd.Index(ids).get_indexer(nodes["id"].astype(str))]

    def accuracy(x):
        parts = {
            split: (x[nodes["split"] == split], nodes["label"][nodes["split"] == split])
            for split in ("train", "val", "test")
        }
        models = [LogisticRegression(C=c, max_iter=1000).fit(*parts["train"]) for c in (0.01, 0.1, 1, 10, 100)]
        return max(models, key=lambda model: model.score(*parts["val"])).score(*parts["test"])

    return summary(run, "auc", "mrr") | {
        "embeddings": accuracy(learned),
        "features": accuracy(np.stack(nodes["features"])),
    }


def fine_tuning():
    """Five labels a class. Both sides have the same layers, rates and epochs."""
    few, tuned = CORA | {"data.labels_per_class": 5}, []
    for seed in range(5):
        start = {"train.init_from": train(f"link-cora-{seed}", {"experiment": "link_cora", "seed": seed}).dir}
        options = few | start | {"seed": seed}
        tuned.append(train(f"tuned-{seed}", options).metrics["test"]["accuracy"])
    return {"pretrained": spread(tuned), "scratch": over_seeds("scratch", few, 5)}


def dgl_layers():
    """The model of docs/from-dgl.md beside ours, from one saved graph, on two ranks."""
    import dgl

    from tests.docs import save_files

    OUT.mkdir(parents=True, exist_ok=True)
    save_files("docs/from-dgl.md", OUT)
    sys.path.append(str(OUT))
    dgl.save_graphs(str(OUT / "facebook.bin"), distgnn.to_dgl(tables("facebook")))
    options = {"data": "dgl", "data.path": OUT / "facebook.bin", "launch.nproc": 2}
    sides = {"dgl": {"model._target_": "ported.SAGE"}, "ours": {}}
    return {name: summary(train(f"layers-{name}", options | model), "accuracy") for name, model in sides.items()}


def pyg_models():
    options = tables("facebook") | {"launch.nproc": 2}
    sides = {"GCN": {}, "GraphSAGE": {}, "GraphSAGE-dropout": {"model.dropout": 0.5}}
    models = {name: {"model._target_": f"torch_geometric.nn.{name.partition('-')[0]}"} | sides[name] for name in sides}
    return {name: summary(train(f"pyg-{name}", options | model), "accuracy") for name, model in models.items()}


def chameleon():
    files = {f"data.{name}": public(f"chameleon/{name}.csv") for name in ("edges", "nodes")}
    return over_seeds("chameleon", {"experiment": "visits_chameleon"} | files, 5, "r2")


def minesweeper():
    runs = [train(f"minesweeper-{fold}", {"experiment": "sage_minesweeper", "data.fold": fold}) for fold in range(3)]
    figures = [summary(run, "roc_auc") for run in runs]
    return {"roc_auc": spread([each["roc_auc"] for each in figures]), "runs": figures}


def depth():
    """The defaults on minesweeper's first split, beside two plain layers."""
    sides = {"defaults": {}, "two layers": {"model.layers": 2}}
    runs = {name: train(f"depth-{name}", {"data": "minesweeper"} | keys) for name, keys in sides.items()}
    return {name: summary(run, "roc_auc") | {"val": run.metrics["val"]["roc_auc"]} for name, run in runs.items()}


def bitcoin():
    """Each rating's sign, from the ratings before it. The metrics are those of `distrust`."""
    options = {"experiment": "trust_bitcoin", "data.edges": public("bitcoin-otc/ratings.csv")}
    return {metric: over_seeds("bitcoin", options, 5, metric) for metric in ("roc_auc", "pr_auc")}


ROWS = (
    bitcoin,
    chameleon,
    minesweeper,
    depth,
    cora,
    cora_on_two_ranks,
    gat_cora,
    facebook,
    blogcatalog,
    unsupervised_cora,
    fine_tuning,
    dgl_layers,
    pyg_models,
)
