"""Which metric picks a classifier, and where its predictions are cut, against scikit-learn on what `predict` gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as sk

import distgnn
from distgnn.config.python_options import plain_values
from distgnn.distributed.world import World
from distgnn.tasks.roc import corrected_threshold
from distgnn.tasks.task import Outputs
from tests.cases import CPU, QUICK, scalars, setup_of

SIZE, TAGS = 1200, [f"tag{n}" for n in range(6)]
SHORT = QUICK | {"data": "tables", "model": "mlp", "model.hidden": 8, "train.epochs": 6, "train.lr": 0.03}


def make_nodes():
    """A tag's probability depends on x, and stays below ½. Many nodes have no tag."""
    random = np.random.default_rng(0)
    x = random.normal(size=SIZE)
    columns = {"id": range(SIZE), "x": x, "split": np.resize(["train", "val", "test"], SIZE)}
    columns |= {tag: (random.random(SIZE) < np.where(x > 0, 0.4, 0.02)) * 1 for tag in TAGS}
    return pd.DataFrame(columns | {"churn": (x + random.normal(size=SIZE) > 0.8) * 1, "high": (x > 0.5) * 1})


NODES = make_nodes()


def options(label, nodes=NODES):
    edges = pd.DataFrame({"src": range(SIZE), "dst": np.roll(np.arange(SIZE), 1)})
    return SHORT | {"data.nodes": nodes, "data.edges": edges, "data.label": label, "data.features": "x"}


def tags_of(run, split, nodes=NODES):
    """The true tags, the predicted ones, and their probabilities."""
    table = nodes[nodes["split"] == split]
    answer = run.predict(table["id"]).to_pandas()
    predicted = np.array([[tag in labels for tag in TAGS] for labels in answer["label"]])
    return table[TAGS].to_numpy(int), predicted, answer[[f"p_{tag}" for tag in TAGS]].to_numpy()


@pytest.mark.parametrize("always_tagged", [False, True])
def test_the_multi_label_cut_has_the_best_micro_f1_on_validation_data(always_tagged, tmp_path):
    nodes = NODES.assign(tag0=np.where(always_tagged & ~NODES[TAGS].any(axis=1), 1, NODES["tag0"]))
    run = distgnn.train(options(TAGS, nodes) | {"run.dir": tmp_path})
    true, predicted, p = tags_of(run, "val", nodes)
    likeliest = always_tagged & (p == p.max(1, keepdims=True))

    def f1(cut):
        return sk.f1_score(true.ravel(), ((p > cut) | likeliest).ravel())

    assert run.metrics["val"]["micro_f1"] == pytest.approx(f1(run.metrics["val"]["threshold"]))
    assert run.metrics["val"]["micro_f1"] >= max(map(f1, np.linspace(0.05, 0.6, 12))) - 1e-9 > f1(0.5)
    assert predicted.any(1).all() == always_tagged
    true, predicted, _ = tags_of(run, "test", nodes)
    assert run.metrics["test"]["micro_f1"] == pytest.approx(sk.f1_score(true, predicted, average="micro"))
    assert run.metrics["verdict"]["beats_baseline"]


def test_task_threshold_cuts_every_label_at_that_probability(tmp_path):
    run = distgnn.train(options(TAGS) | {"task.threshold": 0.25, "task.class_weight": {"tag1": 3}, "run.dir": tmp_path})
    _, predicted, p = tags_of(run, "test")
    assert predicted.any() and np.array_equal(predicted, p > 0.25)


def test_roc_auc_picks_the_model_of_a_binary_task_without_a_rare_class(tmp_path):
    run = distgnn.train(options("churn") | {"eval.every": 1, "eval.monitor_sample": 1, "run.dir": tmp_path})
    assert NODES["churn"].mean() > 0.2 and run.metrics["verdict"]["metric"] == "roc_auc"
    assert run.metrics["val"]["roc_auc"] == pytest.approx(max(scalars(run.dir, "val/roc_auc")))


def test_a_model_that_ranks_well_with_its_boundary_far_off_still_gives_the_right_labels():
    setup = setup_of(plain_values(options("high")))
    objective, head = setup.objective, setup.recipe.task.build_head(1, setup.graph).eval()
    objective.initialize(head)
    head.weight.data, head.bias.data = torch.tensor([[0.0], [1.0]]), torch.tensor([20.0, 0.0])
    x = torch.tensor(NODES["x"][list(map(int, setup.graph.ids("node").to_pylist()))].to_numpy()).float()
    outputs = Outputs(lambda nodes: x[nodes, None], World(CPU), head)
    with torch.no_grad():
        objective.calibrate(outputs, SIZE)
        assert objective.evaluate("test", outputs, SIZE)["accuracy"] > 0.98


def test_the_boundary_does_not_move_for_a_gain_that_may_be_chance():
    scores, positive = torch.tensor([-2.0, -1, -0.5, 1, 2]), torch.tensor([0, 1, 1, 1, 1]).bool()
    assert corrected_threshold(scores, positive, 0.0, 1) == 0
    assert corrected_threshold(scores.repeat(3), positive.repeat(3), 0.0, 1) == -1.5


@pytest.mark.parametrize(
    ("label", "metric", "buffers"),
    [("churn", "accuracy", {"temperature", "positive", "threshold"}), (TAGS, "micro_f1", {"temperature"})],
)
def test_the_arguments_of_a_stored_run_give_its_head_and_its_metric(label, metric, buffers):
    setup = setup_of(plain_values(options(label)))
    task = replace(setup.recipe.task, monitor_auc=False, fit_label_threshold=False)
    assert task.bind(setup.graph).metrics[0] == metric
    assert task.build_head(4, setup.graph).state_dict().keys() == {"weight", "bias"} | buffers
