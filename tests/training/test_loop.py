import hashlib
import json
import math

import numpy as np
import pytest
import torch
import yaml

import distgnn
from distgnn import RunError, UserError
from distgnn.distributed.world import World
from distgnn.training.checkpoint import Checkpoints
from distgnn.training.optimizer import DenseAdam
from tests.cases import CPU, LOG, NODES, QUICK, edges_of, exported, scalars, setup_of

SAMPLERS = {
    "neighbor": {"sampler.fanouts": 5},
    "cluster": {"sampler.parts": 8, "sampler.parts_per_subgraph": 4, "sampler.subgraphs_per_step": 1},
    "saint": {"sampler.budget": 250, "sampler.subgraphs_per_step": 1},
}
TASKS = {"classify": NODES, "link": NODES, "recommend": LOG | {"task.negatives": 64}}
MARGINS = {"classify": ("accuracy", 0.3), "link": ("auc", 0.03), "recommend": ("recall@20", 0.1)}


def train(options, folder):
    return distgnn.train(QUICK | {"model.hidden": 16, "run.dir": folder} | options)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("model", ["sage", "gat", "ngcf", "lightgcn"])
def test_every_model_learns_every_task_under_every_sampler(model, sampler, task, tmp_path):
    chosen = {"model": model, "sampler": sampler, "task": task, "model.layers": 2, "model.dropout": 0.1}
    length = {"train.max_steps": 50, "train.patience": 3, "eval.every": 2 if task == "recommend" else 1000}
    metrics = train(TASKS[task] | SAMPLERS[sampler] | chosen | length, tmp_path).metrics
    name, margin = MARGINS[task]
    assert metrics["test"][name] > metrics["baseline"]["test"][name] + margin


def test_several_labels_per_node_are_learned_without_features(tmp_path):
    options = NODES | {"data.multilabel": True, "inputs.use": "embedding", "train.epochs": 40, "eval.every": 10}
    metrics = train(options, tmp_path).metrics
    assert metrics["test"]["micro_f1"] > metrics["baseline"]["test"]["micro_f1"] + 0.2


def test_inductive_training_sees_only_training_nodes_and_evaluates_on_all(tmp_path):
    options = NODES | {"task.inductive": True, "train.epochs": 20, "eval.every": 10}
    setup = setup_of(options)
    block = setup.loader(2, World(CPU)).dataset[0, slice(None)].blocks[0]
    assert block.num_edges and set(np.ravel(edges_of(block))) <= set(setup.graph.nodes("train"))
    assert setup.graph.num_edges > setup.training_graph.num_edges
    assert train(options, tmp_path / "a").metrics["test"]["accuracy"] > 0.7
    with pytest.raises(UserError, match="cannot learn an embedding"):
        train(options | {"inputs.use": "both"}, tmp_path / "b")


def test_training_stops_after_its_patience_and_ships_the_best_model(tmp_path):
    run = train(NODES | {"train.lr": 0.2, "train.patience": 3, "train.monitor": "loss", "eval.every": 1}, tmp_path)
    curve = scalars(run.dir, "val/loss")
    assert len(curve) < 200 and np.argmin(curve) == len(curve) - 4
    assert run.metrics["val"]["loss"] == pytest.approx(min(curve), rel=1e-5)
    assert run.evaluate()["test"] == run.evaluate()["test"] == run.metrics["test"]


def test_test_data_is_not_touched_when_it_is_turned_off_and_measured_when_it_is_turned_on(tmp_path):
    options = NODES | {"train.epochs": 2}
    assert train(options | {"eval.test": False}, tmp_path).metrics["test"] == {}
    assert train(options, tmp_path).metrics["test"]["accuracy"] > 0
    assert len(scalars(tmp_path)) == 2


@pytest.mark.parametrize(
    ("schedule", "halfway"), [("constant", 1), ("linear", 0.775), ("cosine", 0.1 + 0.45 * (1 + math.sqrt(0.5)))]
)
def test_the_rate_warms_up_and_decays(schedule, halfway, tmp_path):
    options = {"train.schedule": schedule, "train.warmup_steps": 4, "train.decay_to": 0.1, "train.epochs": 13}
    rates = np.array(scalars(train(NODES | options | {"eval.every": 20}, tmp_path).dir, "train/lr")) / 0.01
    assert rates[[0, 1, 3, 4, 6, 12]] == pytest.approx([0.25, 0.5, 1, 1, halfway, 1 if schedule == "constant" else 0.1])


@pytest.mark.parametrize(("nodes", "optimizer"), [(300, "adam"), (5000, "sgd")])
def test_automatic_weight_decay_falls_with_the_examples_and_a_run_stores_it(nodes, optimizer, tmp_path):
    options = NODES | {"data.nodes": nodes, "train.optimizer": optimizer, "train.max_steps": 2}
    run = train(options | {"train.weight_decay": "auto"}, tmp_path / "auto")
    stored = yaml.safe_load((run.dir / "config.yaml").read_text())["train"]["weight_decay"]
    assert stored == pytest.approx(min(10 / len(run.split("train")), 0.01), rel=0.05)
    given, none = (train(options | {"train.weight_decay": x}, tmp_path / str(x)) for x in (stored, 0))
    assert run.embeddings().equals(given.embeddings()) and not run.embeddings().equals(none.embeddings())


def test_dense_updates_equal_torchs_adam():
    generator = torch.Generator().manual_seed(0)
    ours = {name: torch.randn(3, 2, generator=generator).requires_grad_() for name in ("fast", "slow", "unused")}
    theirs = {name: x.detach().clone().requires_grad_() for name, x in ours.items()}
    rates = {"fast": 0.1, "slow": 0.01, "unused": 0.1}
    optimizer = DenseAdam(ours, rates, weight_decay=0.3)
    reference = torch.optim.Adam([{"params": x, "lr": rates[name]} for name, x in theirs.items()], weight_decay=0.3)
    for _ in range(5):
        for values in (ours, theirs):
            (values["fast"] * values["slow"]).sin().sum().backward()
        optimizer.update(1.0)
        for x in ours.values():
            x.grad = None
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours, theirs)


def test_a_loss_that_is_not_finite_stops_the_run_and_spoils_no_checkpoint(tmp_path):
    options = {"model._target_": "tests.training.own_models.Exploding", "model.after": 6, "train.checkpoint_every": 1}
    with pytest.raises(RunError, match=r"At step 7 the loss is nan.*Lower train\.lr"):
        distgnn.train(QUICK | NODES | options | {"run.dir": tmp_path, "eval.every": 100})
    last, _ = Checkpoints(tmp_path / "checkpoints", World(CPU)).newest()
    assert last.progress.step == 6 and all(x.isfinite().all() for x in last.dense("network").values())


def test_a_layer_that_returns_the_wrong_rows_is_named(tmp_path):
    with pytest.raises(UserError, match="Layer 0 of WrongRows returned shape"):
        distgnn.train(NODES | {"model._target_": "tests.training.own_models.WrongRows", "run.dir": tmp_path / "a"})
    assert not (tmp_path / "a").exists()


def test_a_run_leaves_the_store_as_it_was_and_reports_curves_a_trace_and_its_time(tmp_path):
    options = LOG | {"data.features": 4, "model": "ngcf", "train.max_steps": 10, "train.profile": True}
    store = setup_of(options).graph.path

    def digests():
        return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in store.iterdir()}

    before = digests()
    run = train(options, tmp_path)
    assert digests() == before
    for tag in ("train/loss", "train/lr", "train/grad_norm", "batch/nodes", "batch/edges", "time/data", "time/step"):
        assert len(scalars(run.dir, tag)) == 10 and min(scalars(run.dir, tag)) > 0
    assert scalars(run.dir, "memory/host_gb")[0] > 0 and scalars(run.dir, "val/ndcg@20")[0] > 0
    assert any(
        "aten::" in event["name"] for event in json.loads((tmp_path / "profile/rank-0.json").read_text())["traceEvents"]
    )
    assert all(run.metrics["seconds"][part] > 0 for part in ("sampling", "fetching", "compute", "validation"))


def test_tensorboards_projector_serves_the_embeddings_with_their_ids(tmp_path):
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
    from werkzeug.test import Client

    run = train(LOG | {"train.max_steps": 1}, tmp_path)
    pages = ProjectorPlugin(TBContext(logdir=str(run.dir / "tensorboard"))).get_plugin_apps()
    labels, values = (Client(pages[page]).get("/?run=.&name=item").data for page in ("/metadata", "/tensor"))
    ids, rows = exported(run.dir / "embeddings", "item")
    assert labels.decode().split() == ids
    np.testing.assert_allclose(np.frombuffer(values, np.float32), rows.ravel(), rtol=1e-4)


@pytest.mark.parametrize("model", ["sage", "gat", "ngcf"])
def test_bfloat16_follows_float32(model, tmp_path):
    options = NODES | {"model": model, "train.max_steps": 8, "eval.every": 100}
    exact, rounded = (
        scalars(train(options | {"train.precision": p}, tmp_path / p).dir) for p in ("float32", "bfloat16")
    )
    assert rounded == pytest.approx(exact, rel=0.03) and rounded != exact
