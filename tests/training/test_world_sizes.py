"""Ranks, launchers and loader workers change nothing but rounding."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import distgnn
from tests.cases import (
    LOG,
    NODES,
    QUICK,
    exported,
    fitted_to_model,
    labelled_edges,
    scalars,
    setup_of,
    skewed_tables,
    timed_log,
    torchrun,
    triples,
    typed_tables,
)

COMMON = QUICK | {"train.max_steps": 50, "train.clip": 0.05, "train.patience": None, "eval.every": 4, "model.hidden": 8}
COMMON |= {"model.dropout": 0.3, "model.layers": 2, "train.lr": 0.003}
CLUSTER = {"sampler": "cluster", "sampler.parts": 12, "sampler.parts_per_subgraph": 3}
SAINT = {"sampler": "saint", "sampler.subgraphs_per_step": 2}  # so that a third rank idles
EGO = {"sampler": "ego", "sampler.nodes": 5, "sampler.eval_draws": 2}
TEMPORAL = {"sampler.temporal": True, "sampler.fanouts": 2}
DISTMULT = {"task": "link", "task.decoder": "distmult", "task.negatives": 20}
CASES = {
    "sage-classify": lambda: NODES | {"sampler.fanouts": 3, "model.input_dropout": 0.1, "loader.features": "sharded"},
    "ngcf-bpr": lambda: LOG | {"model": "ngcf", "task.loss": "bpr", "task.l2": 0.01, "model.node_dropout": 0.1},
    "lightgcn-softmax": lambda: LOG | {"sampler.fanouts": 3, "task.negatives": 50},
    "in-order": lambda: timed_log(described=True) | {"sampler.fanouts": 3, "task.negatives": 50, "task.k": [3]},
    "typed-link": lambda: typed_tables() | {"task": "link", "task.target": "follows", "task.walk_length": 2},
    "complex": lambda: triples() | {"task.negatives": 20, "task.l2": 0.01, "inputs.init": 0.3},
    "distmult-typed": lambda: typed_tables() | DISTMULT | {"model": "sage", "sampler.fanouts": 2},
    "typed-gat": lambda: typed_tables() | {"model": "gat", "model.attention_dropout": 0.2, "sampler.fanouts": 2},
    "bases": lambda: typed_tables() | SAINT | {"model.bases": 2},
    "cluster-ngcf": lambda: LOG | CLUSTER | {"model": "ngcf", "task.negatives": 50},
    "saint-gat-link": lambda: NODES | SAINT | {"model": "gat", "model.attention_dropout": 0.2, "task": "link"},
    "residual-whole": lambda: NODES | {"model.residual": True, "model.layers": 5, "sampler.fanouts": -1},
    "regress": lambda: skewed_tables("value") | {"task": "regress", "sampler.fanouts": 3},
    "rare-class": lambda: skewed_tables("rare") | SAINT | {"task.class_weight": "balanced"},
    "ego-contrast": lambda: NODES | EGO | {"task": "contrast", "data.nodes": 100, "loader.features": "sharded"},
    "edges": lambda: labelled_edges() | {"data.multigraph": True, "sampler.fanouts": 3, "sampler.temporal": False},
    "temporal-edges": lambda: labelled_edges() | TEMPORAL | {"model": "gat", "model.attention_dropout": 0.2},
    "temporal-recommend": lambda: labelled_edges() | TEMPORAL | {"task": "recommend", "task.negatives": 20},
    "ego-typed-classify": lambda: typed_tables() | EGO | {"inputs.use": {"item": "embedding"}},
}


def options_of(case):
    options = fitted_to_model(COMMON | CASES[case]())
    if options.get("sampler", "ego") == "ego":  # the last batch of each epoch is one example
        examples = setup_of(options).objective.example_source.num_examples
        options["train.batch_size"] = next((examples - 1) // n for n in (4, 3, 5, 7, 2, 1) if (examples - 1) % n == 0)
    return options


def assert_same_run(folder, reference):
    losses, metrics, expected = scalars(folder), distgnn.load(folder).metrics, distgnn.load(reference).metrics
    assert len(losses) == 50
    assert losses == pytest.approx(scalars(reference), abs=1e-4)
    assert scalars(folder, "train/grad_norm") == pytest.approx(scalars(reference, "train/grad_norm"), rel=1e-3)
    assert max(scalars(reference, "train/grad_norm")) > COMMON["train.clip"]
    for name in expected["val"]:  # measured by all ranks together
        assert scalars(folder, f"val/{name}") == pytest.approx(scalars(reference, f"val/{name}"), abs=2e-3)
    assert metrics["test"] == pytest.approx(expected["test"], abs=2e-3)
    for file in (reference / "embeddings").iterdir():
        np.testing.assert_allclose(
            *(exported(run / "embeddings", file.stem)[1] for run in (folder, reference)), atol=1e-3
        )


def assert_parts_equal_the_export_of_one_rank(options, ranks):
    folder = Path(options["run.dir"])
    parts, shared = (folder / "embeddings").rename(folder / "parts"), distgnn.load(folder).metrics
    alone = distgnn.train(options).metrics
    for split in ("val", "test"):
        assert shared[split] == pytest.approx(alone[split], abs=1e-6)
        assert shared["baseline"].get(split) == pytest.approx(alone["baseline"].get(split), abs=1e-6)
    for file in (folder / "embeddings").iterdir():
        assert file.is_file() and len(list((parts / file.name).iterdir())) == ranks
        (ids, values), (own_ids, own_values) = (exported(place, file.stem) for place in (parts, file.parent))
        assert ids == own_ids
        if options.get("sampler") == "ego" or "sampler.temporal" in options:  # other seeds share a matrix product
            np.testing.assert_allclose(values, own_values, atol=1e-5)
        else:
            assert np.array_equal(values, own_values)


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    root = tmp_path_factory.mktemp("one")
    return cache(lambda case: distgnn.train(options_of(case) | {"run.dir": root / case}).dir)


@pytest.mark.parametrize("ranks", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_several_ranks_under_torchrun_train_the_same_model_as_one(ranks, one_rank, tmp_path):
    export = {"export.ranks": "all", "eval.memory_gb": 2e-4} if ranks == 3 else {}  # in several chunks a rank
    runs = [options_of(case) | export | {"run.dir": str(tmp_path / case)} for case in CASES]
    careless = {"model._target_": "own_models.Careless", "train.max_steps": 30, "run.dir": str(tmp_path / "careless")}
    (tmp_path / "runs.json").write_text(json.dumps([*runs, QUICK | NODES | careless]))
    log = torchrun(ranks, Path(__file__).with_name("train_ranks.py"), tmp_path / "runs.json").stderr
    for case in CASES:
        assert_same_run(tmp_path / case, one_rank(case))
    for options in runs if export else ():
        assert_parts_equal_the_export_of_one_rank(options, ranks)
    assert ("the rest will idle" in log) == (ranks == 3)
    assert log.count("With BatchNorm1d and Dropout in the model, the result depends on the number of ranks") == 1
    assert distgnn.load(tmp_path / "careless").metrics["test"]["accuracy"] > 0.6


def test_our_launcher_with_loader_workers_trains_the_same_model_as_one_rank(one_rank, tmp_path):
    run = distgnn.train(options_of("ngcf-bpr") | {"launch.nproc": 2, "loader.workers": 1, "run.dir": tmp_path})
    assert_same_run(run.dir, one_rank("ngcf-bpr"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "ranks", "workers"),
    [*((case, 1, 2) for case in CASES), ("saint-gat-link", 3, 1), ("temporal-edges", 3, 1)],
)
def test_every_case_is_the_same_with_loader_workers(case, ranks, workers, one_rank, tmp_path):
    run = distgnn.train(options_of(case) | {"launch.nproc": ranks, "loader.workers": workers, "run.dir": tmp_path})
    assert_same_run(run.dir, one_rank(case))
