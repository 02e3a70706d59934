"""Compiles the Triton kernels for an H100, runs their PTX on the CPU, and prints what differs from the torch backend.

It is a process of its own, because the tests' Triton is set to interpret.
"""

import json
import struct
import sys
from functools import cache, partial

import torch

from distgnn import ops
from distgnn.ops.backends import check, choice
from distgnn.ops.backends.triton import launch
from distgnn.ops.backends.triton.backend import TritonBackend
from tests.ops.cases import calls, with_gradients, with_hubs
from tests.ops.compile_kernels import fail, target_gpu
from tests.ptx import machine, parsing

parse, launched = cache(parsing.parse), set()


def bits_of(value, kind):
    """An argument as Triton's launcher passes it. One that does not fit its type is an error."""
    if torch.is_tensor(value):
        return value.data_ptr()
    return int.from_bytes(struct.pack({"fp32": "<f", "i32": "<i", "i64": "<q"}[kind], value), "little")


def simulate(order, function, grid, arguments, constants):
    """In the place of `launch.run`. The warps take turns forwards if `order` is 1, and backwards if it is -1."""
    compiled = function.warmup(*arguments, grid=grid, **constants)
    typed = zip(arguments, compiled.src.signature.values(), strict=False)  # the constants come last
    parameters = [bits_of(value, kind) for value, kind in typed if kind != "constexpr"]
    tensors, warps = list(filter(torch.is_tensor, arguments)), range(compiled.metadata.num_warps)[::order]
    machine.run(parse(compiled.asm["ptx"]), grid, parameters, tensors, compiled.metadata.shared, warps)
    launched.add(compiled.name)


def wrong_kernels(heads, width, rows):
    return check.differences(TritonBackend(fail), torch.device("cpu"), heads=heads, width=width, rows=rows)


def wrong_operators(width):
    """With their gradients, and some in bfloat16."""
    choice._CPU, every = TritonBackend(fail), calls(with_hubs(), width=width)
    cases = [(name, *case, 1e-4) for name, case in every.items()]
    for name in ("heads", "interaction", "dropout"):
        cases.append((f"{name} in bfloat16", every[name][0], [x.bfloat16() for x in every[name][1]], 0.03))
    for name, function, inputs, tolerance in cases:
        with ops.use_backend("torch"):
            expected = with_gradients(function, inputs)
        if not all(
            map(partial(torch.allclose, rtol=tolerance, atol=tolerance), with_gradients(function, inputs), expected)
        ):
            yield name


def main(what, *sizes):
    target_gpu(90)
    wrong = []
    for order in (1, -1):
        launch.run = partial(simulate, order)
        wrong += {"kernels": wrong_kernels, "operators": wrong_operators}[what](*map(int, sizes))
    print(json.dumps({"wrong": wrong, "launched": sorted(launched)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
