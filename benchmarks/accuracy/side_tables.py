"""What user and item tables do to the default recommender, if their columns are useless, weak or strong."""

from statistics import mean

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans2
from scipy.sparse import csr_matrix, diags
from scipy.sparse.linalg import svds

from benchmarks.accuracy.recommendation import gowalla_pairs, lastfm_pairs, logs, music_pairs
from benchmarks.accuracy.runs import train
from distgnn.data import stage

KEPT = {"useless": 0.0, "weak": 0.3, "strong": 1.0}  # the share of each column's cells that are not shuffled
CORE, FACTORS, SEEDS = 1000, 64, 3


def dense_core(log):
    """A thousand users and a thousand items, each chosen for having the most rows with the other thousand."""
    core = log
    for column, other in [("item", "user"), ("user", "item")] * 10:
        kept = log[log[other].isin(core[other])]
        core = kept[kept[column].isin(kept[column].value_counts().sort_index().nlargest(CORE).index)]
    return core


def described(log):
    """A table of users and one of items, with the log's leading factors as numbers, and their clusters as a category.

    The factors are those of the whole log, held-out pairs included, since real columns too know more than training's
    pairs. So a gain shows that the columns are used, and is no estimate of what real ones would give.
    """
    (users, user_ids), (items, item_ids) = (pd.factorize(log[column], sort=True) for column in ("user", "item"))
    matrix = csr_matrix((np.ones(len(log)), (users, items)))
    matrix = diags(matrix.getnnz(1) ** -0.5) @ matrix @ diags(matrix.getnnz(0) ** -0.5)
    left, _, right = svds(matrix, FACTORS, random_state=0)
    tables = {}
    for name, ids, factors in (("user", user_ids, left), ("item", item_ids, right.T)):
        factors = factors / np.linalg.norm(factors, axis=1, keepdims=True).clip(1e-9)
        columns = {f"trait_{place}": column for place, column in enumerate(factors.T)}
        columns["genre"] = [f"g{each}" for each in kmeans2(factors, 20, minit="++", seed=0)[1]]
        tables[name] = pd.DataFrame({"id": ids} | columns)
    return tables


def blurred(table, kept):
    random, table = np.random.default_rng(0), table.copy()
    for column in table.columns[1:]:
        table[column] = table[column].where(random.random(len(table)) < kept, random.permutation(table[column]))
    return table


def cases():
    """For each log, the options without tables and with each kind."""
    core = dense_core(gowalla_pairs())
    lastfm = pd.concat(map(lastfm_pairs, ("data1", "test1")))
    found = {}
    for name, log, options in (
        ("dense core", core, {"data": "interactions", "data.path": stage(core)}),
        ("lastfm", lastfm, logs()["lastfm"]),
        ("amazon-music", music_pairs(), logs()["amazon-music"]),
    ):
        tables = described(log)
        found[name] = {"none": options} | {
            kind: options | {f"data.{side}_features": stage(blurred(table, kept)) for side, table in tables.items()}
            for kind, kept in KEPT.items()
        }
    return found


def side_tables():
    figures = {}
    for name, kinds in cases().items():
        recalls = {
            kind: mean(
                train(f"side-{name}-{kind}-{seed}", options | {"seed": seed}).metrics["test"]["recall@20"]
                for seed in range(SEEDS)
            )
            for kind, options in kinds.items()
        }
        figures[name] = {
            kind: f"{recall:.4f} ({recall / recalls['none'] - 1:+.1%})" for kind, recall in recalls.items()
        }
    return figures


ROWS = (side_tables,)
