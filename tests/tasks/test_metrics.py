import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, f1_score, log_loss, ndcg_score

from distgnn.distributed.world import World
from distgnn.tasks.task import Outputs
from tests.cases import CPU, LOG, NODES, dense_adjacency, setup_of


def evaluate(setup, split, rows, limit=10**9):
    return setup.objective.evaluate(split, Outputs(lambda nodes: rows[nodes], World(CPU)), limit)


def random_rows(setup, width):
    return torch.randn(setup.graph.num_nodes, width, generator=torch.Generator().manual_seed(0))


def matrix(graph, split):
    marks = np.zeros((graph.num_nodes, graph.num_nodes), bool)
    marks[tuple(graph.pairs(split).T)] = True
    return marks


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("k", [1, 20])
def test_ranking_metrics_equal_scikit_learn_and_brute_force_with_earlier_splits_masked(split, k):
    setup = setup_of(LOG | {"task.k": [k, 30]})
    graph, rows = setup.graph, random_rows(setup, 8)
    first = graph.schema.node_type("item").start
    seen = matrix(graph, "train") | (matrix(graph, "val") if split == "test" else False)
    users = matrix(graph, split).any(1)
    true, scores = matrix(graph, split)[users, first:], np.where(seen, -1e9, rows @ rows.T)[users, first:]
    best = np.argsort(-scores, 1)[:, :k]
    hits = np.take_along_axis(true, best, 1).sum(1)
    expected = {
        "recall": (hits / true.sum(1)).mean(),
        "ndcg": ndcg_score(true, scores, k=k),
        "precision": hits.mean() / k,
        "hit_rate": (hits > 0).mean(),
        "coverage": len(np.unique(best)) / true.shape[1],
    }
    metrics = evaluate(setup, split, rows)
    assert {name: metrics[f"{name}@{k}"] for name in expected} == pytest.approx(expected)


def test_a_k_beyond_the_items_finds_everything():
    setup = setup_of(LOG | {"task.k": [1000]})
    metrics = evaluate(setup, "test", random_rows(setup, 8))
    assert metrics["recall@1000"] == 1 and 0 < metrics["ndcg@1000"] < 1


def test_equal_scores_are_at_chance():
    setup = setup_of(LOG)
    assert evaluate(setup, "test", torch.ones(400, 2))["recall@20"] == pytest.approx(20 / 190, abs=0.06)
    metrics = evaluate(setup_of(NODES | {"task": "link"}), "test", torch.ones(300, 2))
    assert metrics["auc"] == 0.5 and metrics["mrr"] == pytest.approx(1 / 51, abs=0.001)


def test_a_fixed_sample_is_ranked_above_the_limit_and_the_counts_say_so():
    setup = setup_of(LOG)
    rows = random_rows(setup, 8)
    assert evaluate(setup, "val", rows, 30) == evaluate(setup, "val", rows, 30) != evaluate(setup, "val", rows)
    counts = setup.objective.counts("val", 30)
    assert counts["ranked"] == 30 < counts["users"]


def test_link_metrics_approach_those_over_all_non_edges():
    setup = setup_of(NODES | {"task": "link"})
    graph = setup.graph
    rows = dense_adjacency(graph) + 0.05 * random_rows(setup, 300)  # scores count common neighbors
    scores, edges = (rows @ rows.T).numpy(), sum(matrix(graph, split) for split in ("train", "val", "test"))
    others = (edges + edges.T + np.eye(300)) == 0
    u, v = graph.pairs("test").T
    false = np.concatenate([scores[node][others[node]] for node in u])
    metrics = evaluate(setup, "test", rows)
    assert metrics["auc"] == pytest.approx(np.mean([(score > false).mean() for score in scores[u, v]]), abs=0.01)
    perfect = torch.linalg.cholesky(torch.tensor(edges + edges.T + 300 * np.eye(300))).float()
    assert evaluate(setup, "test", perfect) == {"auc": 1, "mrr": 1}


@pytest.mark.parametrize("multilabel", [False, True])
def test_classification_metrics_equal_scikit_learn(multilabel):
    setup = setup_of(NODES | {"data.multilabel": multilabel})
    logits, nodes = random_rows(setup, 4), setup.graph.nodes("val").copy()
    true, own = setup.graph.labels[nodes], logits[nodes].numpy()
    decided = (own > 0) | (own == own.max(1, keepdims=True)) if multilabel else own.argmax(1)
    head = setup.recipe.task.build_head(logits.shape[1], setup.graph).requires_grad_(False).eval()
    head.weight.copy_(torch.eye(logits.shape[1]))
    head.bias.zero_()
    metrics = setup.objective.evaluate("val", Outputs(lambda nodes: logits[nodes], World(CPU), head), 50000)
    assert metrics["accuracy"] == pytest.approx(accuracy_score(true, decided))
    for average in ("micro", "macro"):
        assert metrics[f"{average}_f1"] == pytest.approx(f1_score(true, decided, average=average))
    if not multilabel:
        assert metrics["loss"] == pytest.approx(log_loss(true, logits[nodes].double().softmax(1)))
