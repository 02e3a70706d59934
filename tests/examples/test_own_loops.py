import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn.cli import main
from tests.cases import QUICK, exported, torchrun
from tests.docs import ROOT


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Five ordered classes, with edges and interactions mostly within a class."""
    folder, random, size = tmp_path_factory.mktemp("tables"), np.random.default_rng(0), 600
    level = np.arange(size) % 5
    features = list((level[:, None] / 2 - 1 + random.normal(size=(size, 4)) / 4).astype(np.float32))
    pd.DataFrame({"id": range(size), "features": features, "label": level + 1}).to_parquet(folder / "nodes.parquet")
    src = random.integers(size, size=4000)
    dst = (src + 5 * random.integers(size // 5, size=4000) + (random.random(4000) < 0.05)) % size
    pd.DataFrame({"src": src, "dst": dst}).to_csv(folder / "edges.csv", index=False)
    pd.DataFrame({"user": src, "item": dst % 100}).to_csv(folder / "log.csv", index=False)
    return folder


def loops(ranks, folder, steps):
    """Per sampler the losses by epoch, and the test accuracy."""
    text = torchrun(ranks, "-m", "tests.examples.ranks", folder, steps, cwd=ROOT).stdout
    losses = {name: re.findall(rf"{name} epoch \d+: loss (\S+)", text) for name in ("neighbor", "cluster", "saint")}
    accuracies = [float(value) for value in re.findall(r"test accuracy (\S+)", text)]
    return {name: list(map(float, values)) for name, values in losses.items()}, accuracies


def assert_same_losses(found, expected):
    for sampler, losses in expected.items():
        assert losses[-1] < losses[0] and found[sampler] == pytest.approx(losses, abs=1e-4)


@pytest.mark.slow
def test_own_loops_learn_the_same_on_one_rank_and_on_three(tables):
    pytest.importorskip("torch_geometric")
    assert len((ROOT / "examples/pyg_ddp.py").read_text().splitlines()) < 60
    (one, accuracies), (three, _) = loops(1, tables, 25), loops(3, tables, 25)
    assert_same_losses(three, one)
    assert len(accuracies) == 3 and min(accuracies) > 0.6

    ids, rows = exported(tables, "items-1")
    np.testing.assert_allclose(exported(tables, "items-3")[1], rows, atol=1e-4)
    nearest = (rows @ rows.T / np.linalg.norm(rows, axis=1) - 1e9 * np.eye(len(rows))).argmax(1)
    assert np.mean([int(ids[i]) % 5 == int(ids[j]) % 5 for i, j in enumerate(nearest)]) > 0.9


@pytest.mark.slow
def test_the_pyg_loop_reaches_092_on_facebook_with_the_same_losses_on_one_two_and_three_ranks(public_data):
    one, accuracies = loops(1, public_data / "facebook", 150)
    assert len(accuracies) == 3 and min(accuracies) >= 0.92
    for ranks in (2, 3):
        assert_same_losses(loops(ranks, public_data / "facebook", 150)[0], one)


@pytest.mark.slow
def test_a_task_from_the_current_folder_trains_resumes_and_predicts_on_two_ranks(tables, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/ordinal_task.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    keys = QUICK | {"data": "tables", "data.edges": tables / "edges.csv", "data.nodes": tables / "nodes.parquet"}
    keys |= {"task._target_": "ordinal_task.Ordinal", "task.tolerance": 0, "train.epochs": 24, "model.hidden": 16}
    command = ["train", *(f"{key}={value}" for key, value in keys.items()), "run.dir=two", "launch.nproc=2"]
    assert main([*command, "train.max_steps=16"]) == 0 and main(command) == 0
    two, one = distgnn.load("two"), distgnn.train(keys | {"run.dir": "one"})
    assert two.metrics["steps"] == 48 and two.metrics["test"] == pytest.approx(one.metrics["test"], abs=1e-4)

    monkeypatch.chdir(tables)
    answer = two.predict(two.split("test")["id"].to_pylist()).to_pandas()
    off = (answer["label"].astype(int) - 1 - answer["id"].astype(int) % 5).abs()
    assert two.metrics["test"]["levels_off"] == pytest.approx(off.mean()) and off.mean() < 0.2
    assert two.metrics["test"]["near"] == pytest.approx((off == 0).mean())
