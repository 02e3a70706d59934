"""The official split of an ogbl-* data set, and the figures on its negatives."""

import numpy as np
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.data import OGB, TargetSpec, prepare

N = 80
PAIRS = np.random.default_rng(0).permutation(np.argwhere(np.triu(np.ones((N, N)), 1)))
TRAIN, VAL, TEST, NOT_VAL, NOT_TEST, _ = np.split(PAIRS, [400, 450, 500, 650, 800])


@pytest.fixture
def folder(write, tmp_path):
    def save(train, valid, test):
        write("ogbl_toy/raw/edge.csv.gz", TRAIN.tolist())
        write("ogbl_toy/raw/num-node-list.csv.gz", [[N]])
        (split := tmp_path / "ogbl_toy/split/time").mkdir(parents=True, exist_ok=True)
        for name, content in {"train": train, "valid": valid, "test": test}.items():
            torch.save(content, split / f"{name}.pt")
        return str(tmp_path / "ogbl_toy")

    return save


def scores_of(path, tmp_path):
    """A run's test metrics, and the [N, N] scores of its exported embeddings."""
    options = {"train.epochs": 2, "launch.threads": 1, "run.dir": tmp_path / "run"}
    run = distgnn.train({"data": "ogb", "data.path": path} | options)
    table = run.embeddings().to_pydict()
    vectors = np.array(table["embedding"])[np.argsort(np.array(table["id"]).astype(int))]
    return run.metrics["test"], vectors @ vectors.T


@pytest.mark.parametrize("form", [np.asarray, torch.tensor])
def test_the_official_pairs_and_weights_are_the_split(folder, form):
    train = {"edge": form(TRAIN), "weight": form(TRAIN.sum(1))}
    source = OGB(path=folder(train, {"edge": form(VAL)}, {"edge": form(TEST)}))
    graph = prepare(source, TargetSpec("pairs"))
    for name, pairs in {"train": TRAIN, "val": VAL, "test": TEST}.items():
        assert graph.pairs(name).tolist() == sorted(pairs.tolist())
    assert graph.num_edges == 2 * len(TRAIN) and graph.weight.sum() == 2 * TRAIN.sum()


def test_the_three_parts_may_be_in_one_file(folder, tmp_path):
    source, split = OGB(path=folder({}, {}, {})), tmp_path / "ogbl_toy/split/time"
    for file in split.iterdir():
        file.unlink()
    torch.save({"train": {"edge": TRAIN}, "valid": {"edge": VAL}, "test": {"edge": TEST}}, split / "split_dict.pt")
    assert prepare(source, TargetSpec("pairs")).pairs("test").tolist() == sorted(TEST.tolist())


def test_link_is_measured_against_the_shared_negatives(folder, tmp_path):
    test = np.vstack([TEST, TRAIN[:10]])  # as in ogbl-collab, where authors work together again
    path = folder({"edge": TRAIN}, {"edge": VAL, "edge_neg": NOT_VAL}, {"edge": test, "edge_neg": NOT_TEST})
    metrics, scores = scores_of(path, tmp_path)
    true, false = scores[*test.T], scores[*NOT_TEST.T]
    assert metrics["auc"] == pytest.approx((true[:, None] > false).mean(), abs=1e-3)
    for k in (20, 50, 100):
        assert metrics[f"hits@{k}"] == pytest.approx((true > np.sort(false)[-k]).mean())


def test_link_is_measured_against_each_pairs_own_negatives(folder, tmp_path):
    others = (TEST[:, 1:] + np.arange(1, 12)) % N

    def part(pairs):
        return {"source_node": pairs[:, 0], "target_node": pairs[:, 1]}

    path = folder(part(TRAIN), *(part(pairs) | {"target_node_neg": others} for pairs in (VAL, TEST)))
    metrics, scores = scores_of(path, tmp_path)
    ranks = 1 + (scores[TEST[:, :1], others] > scores[*TEST.T][:, None]).sum(1)
    assert metrics["mrr"] == pytest.approx((1 / ranks).mean())


def test_a_file_with_a_pickled_call_is_refused_and_the_call_is_not_made(folder, tmp_path):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "called"), "w")

    for edge in (Call(), np.array([Call()], object)):
        with pytest.raises(UserError, match="could run code"):
            prepare(OGB(path=folder({"edge": TRAIN}, {"edge": VAL}, {"edge": edge})), TargetSpec("pairs"))
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"edge": TEST + N}, "below the number of nodes"),
        ({"edge": TEST.T}, r"\[edges, 2\]"),
        ({"head": TEST[:, 0], "relation": TEST[:, 0], "tail": TEST[:, 1]}, "knowledge graph"),
    ],
)
def test_a_split_that_does_not_fit_is_named(folder, test, message):
    with pytest.raises(UserError, match=message):
        prepare(OGB(path=folder({"edge": TRAIN}, {"edge": VAL}, test)), TargetSpec("pairs"))
