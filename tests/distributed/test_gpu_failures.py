"""How a job on GPUs fails, checked with stand-ins for CUDA and NCCL."""

import json
import subprocess
import sys

import pytest
import torch

import distgnn
from distgnn import RunError, UserError
from distgnn.inference.layerwise import LayerwisePass
from distgnn.launchers.local import Local
from distgnn.system import machine
from distgnn.training.pipeline import Pipeline
from tests.cases import CPU, NO_HOLDOUT, NODES, QUICK
from tests.launch.runs import ROOT


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    scenarios = ["raises", "hangs", "dies", "all fail"]
    command = [sys.executable, "-m", "tests.distributed.stranded_ranks", tmp_path_factory.mktemp("ranks"), *scenarios]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])  # gloo prints there too in torch 2.10


def test_a_rank_that_raises_reports_and_all_ranks_exit_without_closing_the_group(ends):
    assert ends["raises"]["statuses"] == [1, 1, 1]
    assert "Rank 1 failed" in ends["raises"]["message"] and "a fault in the model" in ends["raises"]["message"]


def test_ranks_blocked_on_their_gpus_name_the_one_that_hangs(ends):
    assert ends["hangs"]["statuses"] == [1, 1, 1]
    assert ends["hangs"]["message"].startswith("Rank 1 died, or hung for longer than launch.timeout")


def test_a_rank_blocked_on_its_gpu_is_not_taken_for_the_one_that_died(ends):
    assert ends["dies"]["statuses"] == [1, 9, 1]
    assert ends["dies"]["message"].startswith("Rank 1 died")


def test_an_error_that_all_ranks_meet_closes_the_group_and_is_raised_so_that_a_sweep_goes_on(ends):
    expected = {"statuses": [2, 2, 2], "message": "a mistake that all ranks see", "still joined": ["False"] * 3}
    assert ends["all fail"] == expected


def test_gpus_whose_driver_is_too_old_are_not_chosen_and_the_reason_is_given(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert Local().ranks == 1 and machine.choose_device("auto", 1) == CPU
    assert "driver may be too old for CUDA 13.0" in caplog.text
    with pytest.raises(UserError, match=r"too old.*launch\.device=cpu"):
        machine.choose_device("cuda", 1)


@pytest.mark.parametrize(
    ("place", "error", "advice"),
    [
        ((Pipeline, "step"), torch.OutOfMemoryError("CUDA out of memory. Tried 2.00 GiB."), "train.batch_size"),
        ((Pipeline, "step"), RuntimeError("CUDA error: out of memory\nCompile with…"), "loader.table=host"),
        ((LayerwisePass, "run_on"), torch.OutOfMemoryError("CUDA out of memory."), "saved. Lower eval.memory_gb"),
    ],
)
def test_running_out_of_gpu_memory_names_the_keys_to_lower(place, error, advice, monkeypatch, tmp_path):
    def fail(*_):
        raise error

    options = QUICK | NODES | NO_HOLDOUT | {"train.max_steps": 1, "run.dir": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(RunError, match="out of memory") as raised:
        patch.setattr(*place, fail)
        distgnn.train(options)
    assert advice in str(raised.value)
    lighter = {f"loader.{key}": "host" for key in ("features", "graph", "table")} | {"eval.memory_gb": 0.5}
    assert distgnn.train(options | lighter).metrics["steps"] == 1
