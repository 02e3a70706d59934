"""Absurd sizes are refused at once, with the limit or the memory that they need."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import distgnn
from distgnn import RunError, UserError
from distgnn.distributed.world import World
from distgnn.system import memory
from distgnn.tasks import labelled, recommendation
from distgnn.training.footprint import MemoryCheck
from tests.cases import LOG, NODES, QUICK, setup_of

REFUSED = (
    "model.hidden=", "inputs.width=", "task.negatives=", "model.layers=", f"sampler.fanouts={10**20}",
    f"task.k=[{10**20}]", "too much:", "long line",
)  # fmt: skip


@pytest.mark.slow
def test_no_absurd_value_hangs_crashes_or_runs_out_of_memory(tmp_path):
    environment = {"PYTHONPATH": str(Path(__file__).parents[1]), "DISTGNN_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "tests.absurd_sizes"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    outcomes = {name: (kind, message) for name, kind, message in map(json.loads, done.stdout.splitlines())}
    diverged = re.compile("not finite|the loss is")
    assert not {
        name: (kind, message)
        for name, (kind, message) in outcomes.items()
        if kind not in ("ran", "UserError") and not (kind == "RunError" and diverged.search(message))
    }
    for start in REFUSED:
        messages = [message for name, (_, message) in outcomes.items() if name.startswith(start)]
        assert messages and all(re.search(r"at least [\d,.]+ GB|(equal to|below|limit of) \d", x) for x in messages)
    for key in ("train.epochs", "train.max_steps", "train.batch_size", "train.patience", "eval.sample"):
        assert [kind for name, (kind, _) in outcomes.items() if name.startswith(f"{key}=")] == ["ran", "ran"]


@pytest.fixture
def check_table(monkeypatch):
    """The check of a run on 50 million nodes without features, on a host with 24 GB."""
    monkeypatch.setattr(memory, "_capacity", lambda: 24 * 10**9)

    def check(width, ranks=1):
        setup = setup_of(NODES | {"data.features": 0, "model.hidden": width})
        vars(setup)["layout"] = replace(setup.layout, embedded=(replace(setup.layout.embedded[0], stop=50_000_000),))
        MemoryCheck(setup, ranks, "cpu").check_model()

    return check


def test_a_table_is_refused_only_if_this_hosts_part_cannot_fit(check_table, monkeypatch):
    check_table(16)
    check_table(16, ranks=4)
    with pytest.raises(UserError, match=r"at least 38\.4 GB of memory, and there are 24\.0 GB"):
        check_table(64, ranks=4)
    for name, value in {"RANK": "0", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    check_table(64)


@pytest.mark.parametrize(
    ("options", "module", "bound", "most"),
    [(NODES, labelled, "_OUTPUTS", 400 // 4), (LOG | {"task.k": [10**9]}, recommendation, "_LISTED_CHUNK", 400 // 200)],
    ids=["classes", "lists"],
)
def test_the_more_outputs_an_example_has_the_fewer_are_measured_at_a_time(
    tmp_path, monkeypatch, options, module, bound, most
):
    run = distgnn.train(QUICK | options | {"train.max_steps": 1, "run.dir": tmp_path})
    sizes, chunks = [], World.chunks
    monkeypatch.setattr(module, bound, 400)
    monkeypatch.setattr(World, "chunks", lambda world, total, size: sizes.append(size) or chunks(world, total, size))
    assert run.evaluate()["test"] == pytest.approx(run.metrics["test"], rel=1e-5)
    assert sizes[-1] == most


@pytest.mark.parametrize("empty", [torch.empty, lambda size: np.empty(size, np.float32)], ids=["torch", "numpy"])
def test_an_allocation_that_the_host_refuses_is_told_in_a_sentence(empty):
    with pytest.raises(RunError, match="Unable to allocate"), memory.explaining_host_memory():
        empty(2**58)


def test_other_errors_keep_their_traceback():
    with pytest.raises(RuntimeError, match="negative dimension"), memory.explaining_host_memory():
        torch.empty(-1)
