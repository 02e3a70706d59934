"""Whole runs on the pretend device of tests/pretend.py, with Triton's kernels and with torch's."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import distgnn
from tests.cases import torchrun
from tests.training.device_cases import CASES, assert_same_run, options_of

ROOT = Path(__file__).parents[2]


def run_cases(folder, backend, ranks):
    """All cases in one job, since starting one takes longer than a case."""
    arguments = "-m", "tests.training.pretend_runs", folder, backend
    if ranks > 1:
        torchrun(ranks, *arguments, cwd=ROOT)
    else:
        subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True)


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return cache(lambda case: distgnn.train(options_of(case) | {"run.dir": tmp_path_factory.mktemp(case) / "run"}).dir)


@pytest.mark.parametrize(
    ("backend", "ranks"),
    [
        ("triton", 1),
        ("torch", 2),
        pytest.param("triton", 2, marks=pytest.mark.slow),
        pytest.param("torch", 1, marks=pytest.mark.slow),
    ],
)
def test_runs_equal_the_cpus_with_no_mixed_devices_and_no_colliding_atomics(backend, ranks, on_cpu, tmp_path):
    run_cases(tmp_path, backend, ranks)
    for case in CASES:
        for rank in range(ranks):
            result = json.loads((tmp_path / f"{case}-{rank}.json").read_text())
            assert "error" not in result, f"{case}: {result['error']}"
            assert result["unordered"] == {}, case
            assert any(name.startswith("triton ") for name in result["launches"]) == (backend == "triton"), case
        assert_same_run(tmp_path / case, on_cpu(case))


FAULTS = """
import pytest, torch
from tests.pretend import DEVICE, recording

x, twice = torch.ones(3, 2, device=DEVICE, requires_grad=True), torch.tensor([1, 1]).to(DEVICE)
with pytest.raises(RuntimeError, match="mixes"):
    x + torch.ones(2)
with recording() as record:
    x.index_select(0, twice).sum().backward()
assert x.grad.tolist() == [[0, 0], [2, 2], [0, 0]] and len(record.unordered) == 1 and not record.waits
with recording() as record:
    x.sum().item(), x[x > 0], torch.ones(1).to(DEVICE), x.cpu(), torch.ones(1).to(DEVICE, non_blocking=True)
assert record.waits.total() == 4
with recording() as record:
    (x * 2).T[0]
assert (record.launches.total(), record.bytes.total()) == (1, 48)
"""


def test_the_pretend_device_notices_mixed_devices_atomics_waits_and_launches():
    subprocess.run([sys.executable, "-c", FAULTS], cwd=ROOT, check=True)
