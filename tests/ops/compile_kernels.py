"""Compiles the Triton kernels for a GPU that is not there, as launches would, and prints what each needs as JSON."""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from distgnn.ops.backends import check
from distgnn.ops.backends.triton import launch
from distgnn.ops.backends.triton.backend import TritonBackend


def fail(error):
    raise error


def compile_for(capability, calls):
    """The distinct kernels that the calls launch. Nothing runs, so their results mean nothing."""
    compiled = {}
    target = GPUTarget("cuda", capability, 32)
    driver = {"get_current_device": lambda: capability, "get_current_stream": lambda _: 0}
    triton.runtime.driver.set_active(SimpleNamespace(**driver, get_current_target=lambda: target))

    def warm_up(function, grid, arguments, constants):
        kernel = function.warmup(*arguments, grid=grid, **constants)
        compiled[kernel.hash] = kernel, constants

    launch.run = warm_up
    for call in calls:
        call(TritonBackend(fail))
    return compiled


def needs(kernel, constants):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    figures = {name.lower(): int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    atomics = sorted(set(re.findall(r"\b(?:atom|red)\.\S+", kernel.asm["ptx"])))
    wide = bool(re.search(r"ld\.global\S*\.v4\.b32", kernel.asm["ptx"]))
    return {"name": kernel.name, "constants": constants, "atomics": atomics, "wide_loads": wide, **figures}


if __name__ == "__main__":
    cpu, report = torch.device("cpu"), []
    heads, width, *capabilities = map(int, sys.argv[1:])
    for capability in capabilities:
        kernels = compile_for(capability, check.cases(cpu, heads, width).values())
        again = {}
        for rows, check._KEY in [(16, 1), (33, 2**63 - 1), (48, 16)]:
            again |= compile_for(capability, check.cases(cpu, heads, width, rows).values())
        report += [needs(*kernel) | {"capability": capability, "recompiled": False} for kernel in kernels.values()]
        report += [{"name": again[key][0].name, "recompiled": True} for key in again.keys() - kernels.keys()]
    print(json.dumps(report))
