"""The Triton kernels without a GPU: under Triton's interpreter, compiled for two architectures, and simulated."""

import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import distgnn
from distgnn import RunError, ops
from distgnn.ops.backends import check, choice
from distgnn.ops.backends.in_edges import InEdges
from distgnn.ops.backends.torch.backend import Backend
from distgnn.sampling.neighbor import ALL
from tests.cases import NODES, trainer_of
from tests.ops.cases import Largest, blocks, calls, with_gradients, with_hubs
from tests.sampling import test_temporal

pytest.importorskip("triton")
from distgnn.ops.backends.triton import backend as triton_backend
from distgnn.ops.backends.triton import launch
from tests.interpreter import run_counted

CPU, META, ROOT = torch.device("cpu"), torch.device("meta"), Path(__file__).parents[2]
KERNELS = {
    name
    for file in Path(launch.__file__).parent.glob("*.py")
    for name in re.findall(r"^@kernel\(.*\ndef (\w+)", file.read_text(), re.MULTILINE)
}


def assert_as_the_reference(function, inputs, tolerance=1e-4):
    found = with_gradients(function, inputs)
    with ops.use_backend("torch"):
        torch.testing.assert_close(found, with_gradients(function, inputs), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", sorted(calls(with_hubs())))
def test_operators_and_gradients_equal_the_references_on_hubs(triton, name):
    assert_as_the_reference(*calls(with_hubs())[name])


def test_rows_wider_than_a_tile_and_blocks_without_edges_equal_the_references(triton):
    by_hand, _, *empty, _, _ = blocks()
    for block, width in [(by_hand, 300), *((block, 3) for block in empty)]:
        for function, inputs in calls(block, width=width).values():
            assert_as_the_reference(function, inputs, 1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_types_equal_the_references(triton, dtype):
    every = calls(blocks()[0])
    for name in ("weighted sum", "heads", "interaction", "dropout"):
        function, inputs = every[name]
        assert_as_the_reference(function, [x.to(dtype) for x in inputs], 1e-12 if dtype == torch.float64 else 0.03)


@pytest.mark.parametrize("key", [0, 1, -1, 2**63 - 1, -(2**63), 0x5DEECE66D12345])
def test_draws_equal_the_cpus_bit_for_bit(triton, key, monkeypatch):
    generator, cpu = torch.Generator().manual_seed(key % 7), choice.CpuBackend()
    degrees = torch.randint(9, (60,), generator=generator).index_fill(0, torch.tensor([4]), 700)
    offsets = torch.cat([degrees.new_zeros(1), degrees.cumsum(0)])
    indices = torch.randint(30, (int(offsets[-1]),), generator=generator).int()
    cumulative = torch.rand(len(indices) + 1, generator=generator).double().cumsum(0)
    nodes, seen = torch.randperm(30, generator=generator)[:25], torch.zeros(60, dtype=torch.int32)
    first = torch.randint(61, (31,), generator=generator).sort().values  # some nodes have no segment
    typed = first, (torch.arange(60) % 2).short()
    monkeypatch.setattr(triton_backend, "_UNCOUNTED", 300)
    for fanouts, sums in [([0], 0), ([3], 0), ([ALL], 0), ([300, 1], 0), ([2, ALL], None), ([5], None)]:
        for some in (nodes, nodes[:0]):
            graph = InEdges(offsets, indices, cumulative[:sums], *(typed if len(fanouts) > 1 else ()))
            arguments = key, some, fanouts, graph, seen
            torch.testing.assert_close(triton.draw(*arguments), cpu.draw(*arguments), rtol=0, atol=0)
            assert not seen.any()
    rows, x = torch.tensor([0, 5, 2**31 - 1, 2**40, -3]), torch.randn(5, 77, generator=generator)
    found = ops.dropout(x, 0.3, key, rows, 0.2)
    monkeypatch.setattr(choice, "_CPU", cpu)
    assert torch.equal(found, ops.dropout(x, 0.3, key, rows, 0.2))


@pytest.mark.parametrize("latest", [False, True])
@pytest.mark.parametrize("shape", ["undirected", "both ways", "node times"])
def test_temporal_blocks_equal_the_cpus_bit_for_bit(triton, shape, latest, monkeypatch):
    graph = distgnn.prepare(test_temporal.TIMED | test_temporal.SHAPES[shape] | {"data.weight": "none"})
    sampler = distgnn.NeighborSampler([2, 5], temporal=True, latest=latest)

    def tensors():
        seeds = [3, 3, 7, 11, 0, 5], [40, 141, 40, 100, -float("inf"), 1000]
        blocks, positions = test_temporal.sampled(graph, sampler, *seeds, key=-5)
        return positions, [{name: x for name, x in vars(block).items() if torch.is_tensor(x)} for block in blocks]

    found = tensors()
    with ops.use_backend("torch"):
        torch.testing.assert_close(found, tensors(), rtol=0, atol=0)
    monkeypatch.setattr(choice, "_CPU", choice.CpuBackend())
    torch.testing.assert_close(found, tensors(), rtol=0, atol=0)


def test_the_first_use_check_passes_and_launches_every_kernel(triton, monkeypatch):
    launched, run = set(), launch.run
    monkeypatch.setattr(launch, "run", lambda function, *rest: launched.add(function.__name__) or run(function, *rest))
    state = torch.get_rng_state()
    assert check.differences(triton, CPU) == []
    assert launched == KERNELS and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "model",
    [{"model": name} for name in ("sage", "gat", "ngcf", "lightgcn", "gin")] + [{"model.aggregator": "pool"}],
    ids=lambda model: next(iter(model.values())),
)
def test_no_model_makes_a_tensor_of_edges_by_width(model, triton, monkeypatch, tmp_path):
    monkeypatch.setattr(launch, "run", run_counted)
    graph = NODES | {"data.nodes": 70, "data.edges": 2000, "data.features": 32, "sampler.fanouts": -1}
    trainer = trainer_of(graph | model | {"model.hidden": 32, "model.layers": 2, "loader.workers": 0}, tmp_path)
    with Largest() as largest:
        (step,) = trainer.steps(range(1))
    assert 0 < largest.size < step.blocks[0].num_edges * 32 / 2


def compiled(*arguments, script="compile_kernels"):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", f"tests.ops.{script}", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))


SHAPES = [(4, 64), (1, 1), (4, 1), (1, 100), (3, 7), (1, 1433)]


@pytest.mark.parametrize(
    "shape, capabilities",
    [((4, 64), [90]), *(pytest.param(shape, [80, 90], marks=pytest.mark.slow) for shape in SHAPES)],
    ids=str,
)
def test_every_kernel_compiles_once_for_sm_80_and_sm_90_with_no_spills_and_no_float_atomics(shape, capabilities):
    kernels = compiled("check", *shape, *capabilities)
    assert [kernel["name"] for kernel in kernels if kernel["recompiled"]] == []
    for capability in capabilities:
        assert {kernel["name"] for kernel in kernels if kernel["capability"] == capability} == KERNELS
    for kernel in kernels:
        assert kernel["stack"] == kernel["local"] == 0, kernel
        assert all(atomic.endswith("max.s32") for atomic in kernel["atomics"]), kernel
        assert kernel["wide_loads"] or kernel["name"] != "sum_rows" or shape[1] % 8, kernel


@pytest.mark.slow
def test_the_variants_for_every_operator_gradient_and_type_compile_with_no_spills():
    kernels = compiled("operators", 2, 64, 80, 90)
    assert len(kernels) > 40 and [kernel for kernel in kernels if kernel["stack"] or kernel["local"]] == []


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(2, 20, 12), (4, 64, 40), (1, 1, 150), (3, 7, 12), (1, 300, 5)], ids=str)
def test_every_kernels_code_for_sm_90_computes_what_the_torch_backend_does(sizes):
    assert compiled("kernels", *sizes, script="run_compiled") == {"wrong": [], "launched": sorted(KERNELS)}


@pytest.mark.slow
def test_the_code_for_sm_90_gives_every_operator_and_gradient():
    result = compiled("operators", 40, script="run_compiled")
    assert result["wrong"] == [] and "sum_chunks" in result["launched"]


@pytest.fixture
def unchecked(monkeypatch):
    """The CPU as a device on which Triton has not been tried yet."""
    monkeypatch.setattr(choice, "TRITON_DEVICES", {"cpu"})
    monkeypatch.setattr(choice, "_checked", {})
    every = check.cases(CPU)
    monkeypatch.setattr(check, "cases", lambda device: {"interact": every["interact"]})


def missing(monkeypatch):
    monkeypatch.setitem(sys.modules, triton_backend.__name__, None)


def failing(monkeypatch):
    monkeypatch.setattr(launch, "run", lambda *_: (_ for _ in ()).throw(OSError("no C compiler")))


def differing(monkeypatch):
    monkeypatch.setattr(triton_backend.TritonBackend, "interact", lambda self, both, grad: both)


def failing_later(monkeypatch):
    assert choice.backend_for(CPU).name == "triton"
    failing(monkeypatch)


FAULTS = [(missing, "import of"), (failing, "no C compiler"), (differing, "differ"), (failing_later, "no C compiler")]


@pytest.mark.parametrize(("fault", "reason"), FAULTS)
def test_torch_takes_over_with_one_warning_where_triton_does_not_work(unchecked, fault, reason, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("distgnn"), "propagate", True)
    fault(monkeypatch)
    for _ in range(2):
        assert_as_the_reference(*calls(blocks()[0])["heads"])
    assert type(choice.backend_for(CPU)) is Backend
    assert len(caplog.records) == 1 and reason in caplog.text


@pytest.mark.parametrize(("fault", "reason"), FAULTS)
def test_asking_for_triton_makes_its_failure_an_error(unchecked, fault, reason, monkeypatch):
    fault(monkeypatch)
    with ops.use_backend("triton"), pytest.raises(RunError, match=f"{reason}.*launch.backend"):
        with_gradients(*calls(blocks()[0])["heads"])


def test_the_device_chooses_the_backend_unless_torch_is_asked_for():
    assert [choice.backend_for(device).name for device in (CPU, META)] == ["cpu", "torch"]
    with ops.use_backend("torch"):
        assert choice.backend_for(CPU).name == "torch"
    with ops.use_backend("triton"):
        assert choice.backend_for(CPU).name == "cpu"
    with pytest.raises(ValueError, match="auto, torch, triton"), ops.use_backend("cuda"):
        pass
