"""Triton's kernels against the torch backend, and the device's neighbor draws against the CPU's."""

from functools import partial

import torch
import triton

import distgnn
from benchmarks.gpu.results import Checks, Setting
from distgnn.ops import use_backend
from distgnn.ops.backends.check import differences
from distgnn.ops.backends.triton.backend import TritonBackend
from distgnn.sampling.batch import SampledBatch

_SIZES = ((2, 20, 12), (1, 256, 3000), (4, 64, 500))  # heads, width, rows


def checks(setting: Setting) -> Checks:
    device = torch.device("cpu" if setting.tiny else "cuda:0")
    yield "machine", partial(_machine, device)
    for heads, width, rows in ((2, 5, 4),) if setting.tiny else _SIZES:  # on the CPU, under Triton's interpreter
        sizes = {"heads": heads, "width": width, "rows": rows}
        yield f"{rows} rows of {heads} × {width}", partial(_same_values, device, sizes)
    for backend in ("triton", "torch"):
        yield f"draws, {backend}", partial(_same_draws, device, backend, 500 if setting.tiny else 100_000)


def _machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "No GPU"
    return f"{name}, torch {torch.__version__}, Triton {triton.__version__}"


def _same_values(device: torch.device, sizes: dict[str, int]) -> None:
    failures: list[Exception] = []
    wrong = differences(TritonBackend(failures.append), device, **sizes)
    problems = [*map(str, failures), *(f"{name} differs from the torch backend" for name in wrong)]
    assert not problems, "; ".join(problems)


def _same_draws(device: torch.device, backend: str, nodes: int) -> None:
    def batches(on: torch.device | str) -> list[SampledBatch]:
        loader = distgnn.DataLoader(graph, graph.split("train"), distgnn.NeighborSampler([15, 10, 5]), device=on)
        return [SampledBatch(batch.blocks, []).apply(torch.Tensor.cpu) for batch in loader.steps(range(3))]

    graph = distgnn.prepare({"data": "synthetic", "data.nodes": nodes, "data.edges": 25 * nodes})
    expected = batches("cpu")
    with use_backend(backend):
        found = batches(device)
    for own, reference in zip(found, expected, strict=True):
        for block, other in zip(own.blocks, reference.blocks, strict=True):
            for part in ("indptr", "indices", "nodes", "edges"):
                assert torch.equal(getattr(block, part), getattr(other, part)), f"a block's {part} differ"
