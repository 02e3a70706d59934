"""Compiles the Triton kernels for a GPU that is not there, as launches would, and prints what each needs as JSON."""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from distgnn.ops.backends import check, choice
from distgnn.ops.backends.triton import launch
from distgnn.ops.backends.triton.backend import TritonBackend
from tests.ops.cases import calls, random_block, with_gradients


def fail(error):
    raise error


def target_gpu(capability):
    """Let Triton compile for such a GPU, without a driver."""
    target = GPUTarget("cuda", capability, 32)
    driver = {"get_current_device": lambda: capability, "get_current_stream": lambda _: 0}
    triton.runtime.driver.set_active(SimpleNamespace(**driver, get_current_target=lambda: target))


def compile_for(capability, cases):
    """The distinct kernels that the cases launch. Nothing runs, so their results mean nothing."""
    compiled = {}
    target_gpu(capability)

    def warm_up(function, grid, arguments, constants):
        kernel = function.warmup(*arguments, grid=grid, **constants)
        compiled[kernel.hash] = kernel, constants

    launch.run = warm_up
    for call in cases:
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


def operator_calls(width):
    """Every operator with its gradient, in each type: the variants that the first-use check leaves out."""

    def call(function, inputs, backend):
        choice._CPU = backend
        with_gradients(function, inputs)

    every = calls(random_block(60, 40, 12), width=width)
    lowered = [(every[name][0], [x.bfloat16() for x in every[name][1]]) for name in ("heads", "interaction", "dropout")]
    return [partial(call, *case) for case in [*every.values(), *lowered]]


def main(what, heads, width, *capabilities):
    def checks(rows=12):
        return check.cases(torch.device("cpu"), heads, width, rows).values()

    for capability in capabilities:
        kernels, again = compile_for(capability, checks() if what == "check" else operator_calls(width)), {}
        for rows, check._KEY in [(16, 1), (33, 2**63 - 1), (48, 16)] if what == "check" else []:
            again |= compile_for(capability, checks(rows))
        yield from (needs(*kernel) | {"capability": capability, "recompiled": False} for kernel in kernels.values())
        yield from ({"name": again[key][0].name, "recompiled": True} for key in again.keys() - kernels.keys())


if __name__ == "__main__":
    print(json.dumps(list(main(sys.argv[1], *map(int, sys.argv[2:])))))
