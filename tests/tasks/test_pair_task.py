"""A user's loss on pairs, held to the built-in losses, to dense formulas, and to one rank."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.distributed.world import World
from distgnn.training.parallel.choice import choose
from tests.cases import CPU, LOG, NODES, QUICK, dense_adjacency, labelled_edges, scalars, setup_of, trainer_of
from tests.training.test_parallel import STEPS, assert_same_run, train_on

EXAMPLE = Path(__file__).parents[2] / "examples/simgcl.py"
LIGHTGCN = LOG | {"model": "lightgcn", "model.hidden": 8, "inputs.start": "random", "sampler.fanouts": -1}
SIMGCL = {"task._target_": "examples.simgcl.SimGCL"}


def own(name, like="link", **options):
    return {"task._target_": f"tests.tasks.pair_tasks.{name}", "task.like": like, "task.options": options}


def edges(label):
    return labelled_edges() | {"data.edge_label": label, "data.head_features": [], "data.split": "random"}


@pytest.mark.parametrize(
    ("like", "data", "options"),
    [
        ("link", lambda: NODES | {"sampler": "saint"}, {"negatives": 3}),
        ("recommend", lambda: LIGHTGCN, {"l2": 0.1, "k": [5]}),
        pytest.param("classify", lambda: edges("fraud"), {}, marks=pytest.mark.slow),
        ("regress", lambda: edges("amount"), {}),
    ],
)
def test_a_built_in_loss_written_by_a_user_gives_the_same_run_and_answers(like, data, options, tmp_path):
    common = QUICK | data() | {"train.max_steps": 3, "train.lr": 0.01, "model.hidden": 8}
    keys = {f"task.{key}": x for key, x in (options | ({"loss": "bpr"} if like == "recommend" else {})).items()}
    built_in = distgnn.train(common | {"task": like, "run.dir": tmp_path / "a"} | keys)
    run = distgnn.load(distgnn.train(common | own("Again", like, **options) | {"run.dir": tmp_path / "b"}).dir)
    assert scalars(run.dir) == pytest.approx(scalars(built_in.dir), rel=1e-5)
    assert run.metrics["test"] == pytest.approx(built_in.metrics["test"], rel=1e-3)
    if like == "recommend":
        assert run.recommend(k=1)["item"] == built_in.recommend(k=1)["item"]
    if like == "classify":
        assert run.predict()["label"] == built_in.predict()["label"]


def test_layers_nodes_and_views_are_those_of_the_dense_formula(tmp_path):
    trainer = trainer_of(LIGHTGCN | own("Everything", "recommend") | {"model.layers": 1}, tmp_path)
    table, adjacency = trainer.state.table.state["weight"].clone(), dense_adjacency(trainer.setup.graph)
    list(trainer.steps(range(1)))
    (pairs, view), degrees = trainer.setup.recipe.task.seen, adjacency.sum(1).clamp(min=1).sqrt()
    assert adjacency[pairs.nodes.dst, pairs.nodes.src].all()
    for rows, layer in zip((table, adjacency / degrees / degrees[:, None] @ table), pairs.layers, strict=True):
        for part in ("src", "dst", "negatives"):
            torch.testing.assert_close(getattr(layer, part), rows[getattr(pairs.nodes, part)])
    # Dropped edges are made up for, so what remains on average is the noise: 0.1 times a half.
    change = (view.layers[1].src - pairs.layers[1].src).detach()
    assert float(change.mean()) == pytest.approx(0.05, abs=0.005) and change.std() > 1.02 * 0.1 / 12**0.5


def test_two_views_have_independent_uniform_noise(tmp_path, monkeypatch):
    trainer, noises = trainer_of(LIGHTGCN | SIMGCL, tmp_path), []
    monkeypatch.setattr(trainer.setup.recipe.task, "perturb", lambda h, noise: (noises.append(noise), h)[1])
    list(trainer.steps(range(1)))
    values = np.stack([noise[:200].flatten() for noise in noises])
    assert len(values) == 4 and np.abs(np.corrcoef(values) - np.eye(4)).max() < 0.1
    assert np.quantile(values, [0, 0.25, 0.5, 1]) == pytest.approx([0, 0.25, 0.5, 1], abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (NODES | {"task._target_": "tests.tasks.pair_tasks.Averaged"}, r"returned shape \(\) for 256 examples"),
        (NODES | own("Again", "links"), "Again.like is 'links'"),
        (NODES | own("Again", negative=2), "options has negative. Of task=link, it takes target, negatives"),
        (NODES | own("Again", negatives=0), "negatives cannot be 0"),
        (NODES | own("Again", "classify"), "data.edge_label"),
    ],
)
def test_a_mistake_in_the_task_is_named(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        list(trainer_of(options, tmp_path).steps(range(1)))


def test_dividing_by_columns_is_refused():
    setup = setup_of(LIGHTGCN | SIMGCL | {"train.parallel": "columns"})
    with pytest.raises(UserError, match=r"train\.parallel=columns cannot serve a PairTask"):
        choose(setup, setup.network(), World(CPU, 0, 2))


def test_simgcl_is_short_uses_only_public_names_and_beats_popularity(tmp_path):
    source = EXAMPLE.read_text()
    names = {
        x.attr
        for x in ast.walk(ast.parse(source))
        if isinstance(x, ast.Attribute) and ast.unparse(x.value) == "distgnn"
    }
    assert len(source.splitlines()) < 50 and names <= set(distgnn.__all__) and "from distgnn" not in source
    short = {"train.batch_size": 256, "train.epochs": 3, "run.dir": tmp_path}
    metrics = distgnn.train(QUICK | LOG | runpy.run_path(str(EXAMPLE))["OPTIONS"] | SIMGCL | short).metrics
    assert metrics["test"]["recall@20"] > 2 * metrics["baseline"]["test"]["recall@20"]


@pytest.mark.slow
def test_three_ranks_train_the_same_model_as_one_with_views_layers_and_gathered_rows(tmp_path):
    """An epoch's last batch is one pair, so two ranks have none."""
    common = QUICK | {"train.max_steps": STEPS, "train.patience": None, "train.lr": 0.003, "eval.every": 1}
    cases = {
        "simgcl": LIGHTGCN | SIMGCL | {"sampler.fanouts": 3},
        "sage": NODES | own("Everything", l2=0.1) | {"model.hidden": 8, "inputs.use": "both", "sampler.fanouts": 3},
        "edges": edges("fraud") | own("Everything", "classify") | {"model.hidden": 8},
        "saint": NODES | own("Everything") | {"model.hidden": 8, "sampler": "saint", "sampler.subgraphs_per_step": 4},
    }
    for name, options in cases.items():
        cases[name] = (
            common | options | {"train.batch_size": setup_of(options).objective.example_source.num_examples - 1}
        )
    ways = [(name, way) for name in cases for way in ("examples", "nodes") if (name, way) != ("saint", "nodes")]
    jobs = [cases[name] | {"train.parallel": way, "run.dir": str(tmp_path / f"{name}-{way}")} for name, way in ways]
    train_on(3, jobs, tmp_path)
    for name, way in ways:
        assert_same_run(tmp_path / f"{name}-{way}", distgnn.train(cases[name] | {"run.dir": tmp_path / name}).dir)
