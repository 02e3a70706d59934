"""Dividing a step by examples, nodes or columns changes nothing but rounding."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import distgnn
from distgnn import UserError
from distgnn.distributed import columns
from distgnn.distributed.world import World
from distgnn.models import LightGCN
from distgnn.training.parallel import choice
from distgnn.training.parallel.choice import choose
from tests.cases import (
    CPU,
    LOG,
    NODES,
    QUICK,
    exported,
    labelled_edges,
    scalars,
    setup_of,
    timed_log,
    torchrun,
    typed_tables,
)

ROOT = Path(__file__).parents[2]
STEPS = 12
# 17 columns: four ranks make two groups with slices of 9 and 8, and three ranks make slices of 6, 6 and 5.
COMMON = QUICK | {"train.max_steps": STEPS, "train.clip": 0.05, "train.patience": None, "model.hidden": 17}
COMMON |= {"model.dropout": 0.3, "model.layers": 2, "train.lr": 0.003, "sampler.fanouts": 3, "train.epochs": 3}
COMMON |= {"eval.every": 1, "train.checkpoint_every": STEPS // 2, "train.keep_checkpoints": STEPS}
TYPED_LINK = {"task": "link", "task.target": "follows", "task.l2": 0.01}  # its examples' edges are excluded
CASES = {
    "lightgcn": lambda: LOG | {"task.negatives": 50, "task.l2": 0.01, "eval.monitor_sample": 5},
    "lightgcn-typed": lambda: typed_tables() | TYPED_LINK | {"model": "lightgcn", "loader.features": "sharded"},
    "lightgcn-in-order": lambda: timed_log(described=True) | {"task.negatives": 50, "task.l2": 0.01, "task.k": [3]},
    "ngcf": lambda: LOG | {"model": "ngcf", "model.layers": 3, "task.loss": "bpr", "task.l2": 0.01},
    "sage": lambda: NODES | {"model.input_dropout": 0.1},
    "residual-gat": lambda: NODES | {"model": "gat", "model.heads": 1, "model.residual": True},
    "own": lambda: NODES | {"model._target_": "tests.training.own_models.Unusual"},
    "sage-typed": lambda: typed_tables() | TYPED_LINK,
    "gat-typed": lambda: typed_tables() | TYPED_LINK | {"model": "gat", "model.heads": 1},
    "gat-edges": lambda: (
        labelled_edges() | {"model": "gat", "model.heads": 1, "data.split": "random", "data.multigraph": True}
    ),
}
WAYS = [(case, way) for case in CASES for way in ("nodes", "columns") if way == "nodes" or "lightgcn" in case]


def options_of(case):
    """The last batch of each epoch is one example, so that some ranks' shares are empty."""
    options = COMMON | CASES[case]()
    if case == "own":
        options = {
            key: value for key, value in options.items() if key not in ("model.hidden", "model.dropout", "model.layers")
        }
    examples = setup_of(options).objective.example_source.num_examples
    size = next((examples - 1) // n for n in (4, 3, 5, 7, 2, 1) if (examples - 1) % n == 0)
    return options | {"train.batch_size": size, "train.epochs": STEPS}


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    root = tmp_path_factory.mktemp("one")
    return cache(lambda case: distgnn.train(options_of(case) | {"run.dir": root / case}).dir)


def assert_same_run(folder, reference):
    assert len(scalars(folder)) == STEPS
    for name in ("train/loss", "train/grad_norm", *(f"val/{x}" for x in distgnn.load(reference).metrics["val"])):
        assert scalars(folder, name) == pytest.approx(scalars(reference, name), rel=1e-4, abs=1e-5), name
    for file in (reference / "embeddings").iterdir():
        own, expected = (exported(run / "embeddings", file.stem)[1] for run in (folder, reference))
        np.testing.assert_allclose(own, expected, atol=2e-4)


def train_on(ranks, runs, folder):
    (folder / "runs.json").write_text(json.dumps(runs))
    return torchrun(ranks, "-m", "tests.training.train_ranks", folder / "runs.json", cwd=ROOT).stderr


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow), pytest.param(4, marks=pytest.mark.slow)])
def test_each_way_trains_the_same_model_as_one_rank_and_resumes_in_another(ranks, one_rank, tmp_path):
    ways = [*WAYS, ("lightgcn", "examples")]
    runs = [
        options_of(case) | {"train.parallel": way, "run.dir": str(tmp_path / f"{case}-{way}")} for case, way in ways
    ]
    half = shutil.copytree(one_rank("lightgcn"), tmp_path / "from-one-rank")
    back_to_the_middle(half)
    train_on(ranks, [*runs, options_of("lightgcn") | {"train.parallel": "columns", "run.dir": str(half)}], tmp_path)
    assert_same_run(half, one_rank("lightgcn"))
    for (case, way), options in zip(ways, runs, strict=True):
        assert_same_run(folder := Path(options["run.dir"]), one_rank(case))
        report = distgnn.load(folder).metrics["parallel"]
        assert report["way"] == way and report["sent_bytes"] > 0
        assert (report["repeated"] > 0) == (way == "examples" or (way == "columns" and ranks == 4))
    for case, way in (("lightgcn", "columns"), ("ngcf", "nodes")):
        back_to_the_middle(folder := tmp_path / f"{case}-{way}")
        distgnn.train(options_of(case) | {"run.dir": folder})
        assert_same_run(folder, one_rank(case))


def back_to_the_middle(folder):
    """Leave the folder as a job would that was killed just after the middle checkpoint."""
    (folder / "metrics.json").unlink()
    for path in (folder / "embeddings", *folder.glob("checkpoints/step-*")):
        if path.name == "embeddings" or int(path.name.removeprefix("step-")) > STEPS // 2:
            shutil.rmtree(path)
    assert (folder / f"checkpoints/step-{STEPS // 2:09d}").exists()


class Concatenated(LightGCN):
    only_sums = True

    def read_out(self, outputs):
        return torch.cat(outputs, 1)


SHAPE = {"model.hidden": 16, "model.layers": 2, "model.dropout": 0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (NODES | {"train.parallel": "columns"}, "a model whose layers and readout only sum"),
        (NODES | {"train.parallel": "nodes", "sampler": "saint"}, "needs neighbor sampling"),
        (
            LOG | {"train.parallel": "columns", "model._target_": f"{__name__}.Concatenated"} | SHAPE,
            "and readout only sum",
        ),
        (LOG | {"train.parallel": "columns", "model.hidden": 2}, "cannot divide 2 columns among 3 ranks"),
    ],
)
def test_a_way_that_cannot_divide_the_step_is_refused(options, message):
    setup = setup_of(options)
    with pytest.raises(UserError, match=message):
        choose(setup, setup.network(), World(CPU, 0, 3))


@pytest.mark.parametrize(
    ("options", "speed", "way"),
    [
        (LOG, 1e10, "examples"),  # a tiny step is not worth more exchanges than it needs
        (LOG | {"data.nodes": 4000, "data.edges": 80_000, "train.batch_size": 256}, 1e8, "columns"),
        (NODES | {"model._target_": "tests.training.own_models.Careless"}, 1e12, "examples"),
    ],
    ids=["tiny", "slow link", "batch norm"],
)
def test_auto_goes_by_the_counts_and_the_link(options, speed, way, monkeypatch):
    def mirrored(world, tensor, send, receive, out=None):
        result = tensor.clone() if out is None else out.copy_(tensor)
        return lambda: result

    monkeypatch.setattr(World, "start_all_to_all", mirrored)
    monkeypatch.setattr(World, "gather", lambda world, value: [value] * world.size)
    monkeypatch.setattr(choice, "_link_speed", lambda world: speed)
    setup = setup_of(options | {"model.hidden": 64} if "model._target_" not in options else options)
    assert choose(setup, setup.network(), World(CPU, 0, 2)).name == way


def test_all_groups_take_whole_rows_in_equally_many_turns(monkeypatch):
    monkeypatch.setattr(columns, "_ROWS", 2)
    monkeypatch.setattr(columns, "join_columns", lambda values, *_: values)
    shards = [torch.zeros(len(range(rank // 2, 9, 2)), 1) for rank in range(4)]  # of 5 rows, and of 4
    grids = [columns.Grid(World(CPU, rank, 4), 2) for rank in range(4)]
    assert {len(list(columns.whole_rows(shard, (9, 2), grid))) for shard, grid in zip(shards, grids, strict=True)} == {
        2
    }
