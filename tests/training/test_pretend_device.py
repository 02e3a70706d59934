"""Whole runs on the pretend device of tests/pretend.py, with Triton's kernels and with torch's."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import distgnn
from distgnn.config.compose import compose
from tests.cases import torchrun
from tests.training.device_cases import CASES, OWN_CLASSES, assert_same_run, options_of

ROOT = Path(__file__).parents[2]


def run_cases(folder, backend, ranks, cases):
    """All cases in one job, since starting one takes longer than a case."""
    arguments = "-m", "tests.training.pretend_runs", folder, backend, *cases
    if ranks > 1:
        torchrun(ranks, *arguments, cwd=ROOT)
    else:
        subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True)


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return cache(lambda case: distgnn.train(options_of(case) | {"run.dir": tmp_path_factory.mktemp(case) / "run"}).dir)


@pytest.mark.parametrize(
    ("backend", "ranks", "cases"),
    [
        pytest.param("torch", 2, ["gat", "ngcf", "by-nodes", "by-columns"], id="torch-2-some"),
        pytest.param("triton", 1, ["gat", "ngcf"], id="triton-1-some"),
        *(
            pytest.param(backend, ranks, CASES, id=f"{backend}-{ranks}", marks=pytest.mark.slow)
            for backend, ranks in [("triton", 1), ("triton", 2), ("torch", 1), ("torch", 2)]
        ),
    ],
)
def test_runs_equal_the_cpus_with_no_mixed_devices_or_colliding_atomics(backend, ranks, cases, on_cpu, tmp_path):
    run_cases(tmp_path, backend, ranks, cases)
    for case in cases:
        for rank in range(ranks):
            result = json.loads((tmp_path / f"{case}-{rank}.json").read_text())
            assert "error" not in result, f"{case}: {result['error']}"
            assert result["unordered"] == {}, case
            assert any(name.startswith("triton ") for name in result["launches"]) == (backend == "triton"), case
        assert_same_run(tmp_path / case, on_cpu(case))


@pytest.mark.slow
def test_stock_models_and_a_pair_task_equal_the_cpus_with_no_mixed_devices(on_cpu, tmp_path):
    pytest.importorskip("torch_geometric")
    run_cases(tmp_path, "torch", 1, OWN_CLASSES)
    for case in OWN_CLASSES:
        result = json.loads((tmp_path / f"{case}-0.json").read_text())
        assert "error" not in result, f"{case}: {result['error']}"
        assert_same_run(tmp_path / case, on_cpu(case))


@pytest.mark.slow
def test_divided_by_nodes_a_device_holds_only_its_share_of_the_edges(on_cpu, tmp_path):
    cases = [case for case in CASES if case.startswith("by-")]
    run_cases(tmp_path, "torch", 4, cases)
    for case in cases:
        assert_same_run(tmp_path / case, on_cpu(case))
    shares = [json.loads((tmp_path / f"by-nodes-{rank}.json").read_text())["edges"] for rank in range(4)]
    assert all(len(copies) == 1 for copies in shares)  # training, the choice of the way and validation share it
    assert max(shares)[0] <= 0.3 and sum(share for (share,) in shares) == pytest.approx(1)


def test_the_cases_cover_every_model_sampler_and_task():
    composed = [compose([], options_of(case)) for case in CASES]
    for group in ("model", "sampler", "task"):
        files = (ROOT / "conf" / group).glob("*.yaml")
        built_in = {name for file in files for name in re.findall(r"_target_: (distgnn\S+)", file.read_text())}
        assert built_in - {plain[group]["_target_"] for plain in composed} == set()


def test_the_benchmarks_steps_keep_to_their_launches_waits_and_bytes():
    command = [sys.executable, "-m", "tests.training.pretend_steps", "16"]
    counts = json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
    limits = {
        "sage": {"launches": 120, "waits": 4, "bytes": 2.5e9},
        "ngcf": {"launches": 150, "waits": 5},
        "gat": {"waits": 4, "bytes": 8e9},
    }
    for model, own in limits.items():
        assert counts[model]["unordered"] == {}
        for kind, limit in own.items():
            assert 0 < sum(counts[model][kind].values()) <= limit, (model, counts[model][kind])


@pytest.mark.slow
def test_launches_and_waits_do_not_grow_with_the_relations():
    command = [sys.executable, "-m", "tests.training.pretend_relations"]
    for model, (few, many) in json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1]).items():
        for counts in (few["launches"], many["launches"]):  # a sum of under 64 entries skips its first kernel
            assert counts.pop("triton sum_chunks", 0) <= counts["triton sum_rows"]
        assert few == many and not few["unordered"], model
        assert "triton segment_product" in few["launches"] or model == "gat"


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


def test_large_matrices_pass_in_pieces_and_the_host_keeps_out_of_the_devices_way():
    command = [sys.executable, "-m", "tests.training.pretend_transfers"]
    found = json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
    assert found["checkpoint"] == found["features"] == 160  # a piece, of matrices with thousands of values
    assert found["start"] == 10  # only a piece's row numbers
    assert found["waits of a ranking"] == 2  # for ten chunks of candidates
    assert found["chunks with much room"] == 1 < found["chunks with little room"]
    assert not found["examples on the main thread"]
