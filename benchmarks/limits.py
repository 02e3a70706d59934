"""What this machine can do at best, measured with libraries that are not ours."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch


@dataclass(frozen=True)
class Limits:
    hardware: str
    threads: int
    flops: float  # of a large float32 product, a second
    flops_of_one_thread: float
    bandwidth: float  # bytes a second, of a sum over an array far larger than the caches


def _processor() -> dict[str, str]:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def has_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    flags = _processor().get("flags") or _processor().get("Features", "")
    return bool({"avx512_bf16", "amx_bf16", "bf16"} & set(flags.split()))


def _least(work: Callable[[], torch.Tensor], threads: int) -> float:
    torch.set_num_threads(threads)
    times = []
    for _ in range(12):
        start = time.perf_counter()
        work().flatten()[0].item()  # waits for a GPU
        times.append(time.perf_counter() - start)
    return min(times)


def measure_limits(device: str, threads: int) -> Limits:
    size = 8192 if device == "cuda" else 1536
    a, b, c = torch.rand(3, size, size, device=device)
    every, one = (2 * size**3 / _least(lambda: torch.mm(a, b, out=c), count) for count in (threads, 1))
    large = torch.ones(2**28, device=device)
    hardware = torch.cuda.get_device_name() if device == "cuda" else _processor().get("model name", platform.machine())
    return Limits(hardware, threads, every, one, large.nbytes / _least(large.sum, threads))
