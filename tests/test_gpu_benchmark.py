"""`python -m benchmarks.gpu`, the command that checks a GPU."""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from benchmarks.gpu.__main__ import STAGES, Runner, Stage
from benchmarks.gpu.results import Setting
from benchmarks.process import ROOT, Side


def run(folder, *arguments):
    command = [sys.executable, "-m", "benchmarks.gpu", "--out", folder, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_every_stage_runs_on_the_cpu_and_the_sides_infer_the_same(tmp_path):
    records = run(tmp_path, "--device", "cpu")
    assert {record["stage"] for record in records} == {stage.name for stage in STAGES}
    inferred = {r["stage"]: r["detail"] for r in records if (r["check"], r["outcome"]) == ("inference", "passed")}
    losses = [float(timing["result"].removeprefix("loss ")) for timing in inferred.values()]
    assert inferred.keys() >= {"distgnn", "distgnn-torch", "pyg-layers"}
    assert losses == pytest.approx([losses[0]] * len(losses), rel=1e-3)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device")
@pytest.mark.parametrize("stage", ["kernels", "resume", "ranks"])
def test_a_gpu_passes_the_stage(stage, tmp_path):
    assert {record["outcome"] for record in run(tmp_path, stage)} == {"passed"}


def test_a_stage_that_hangs_or_breaks_is_recorded_and_spares_the_next(tmp_path):
    runner = Runner("cuda", tmp_path, tmp_path)
    runner.run(Stage("late", "runs", 0))
    assert "late, its process: failed. did not end" in (tmp_path / "results.md").read_text()
    runner.run(Stage("broken", "absent", 60))
    runner.run(Stage("peer", "absent", 60, Side("peer", "pyg")))
    assert [record["outcome"] for record in runner.records()] == ["failed", "failed", "skipped"]
    assert "No module named 'benchmarks.gpu.absent'" in (tmp_path / "stages.log").read_text()


@pytest.mark.slow
def test_a_failure_of_triton_or_of_the_device_fails_only_its_own_check(tmp_path):
    pytest.importorskip("triton")
    setting = Setting("faulty", "cpu", str(tmp_path), str(tmp_path / "results.jsonl"))
    command = [sys.executable, "-m", "benchmarks.gpu.stage", "tests.faulty_stage", json.dumps(asdict(setting))]
    subprocess.run(command, cwd=ROOT, check=True)
    records = map(json.loads, Path(setting.results).read_text().splitlines())
    assert [record["outcome"] for record in records] == ["passed", "failed", "passed", "failed", "passed"]


def test_the_stages_need_neither_pytest_nor_dgl():
    absent = "import sys; sys.modules.update(pytest=None, hypothesis=None, dgl=None)"
    stages = "import benchmarks.gpu.graph, benchmarks.gpu.ranks, benchmarks.gpu.speed"
    subprocess.run([sys.executable, "-c", f"{absent}; {stages}"], cwd=ROOT, check=True)
