"""How Triton kernels are declared, tiled and launched.

In all kernels an absent operand is None, tensors are contiguous, and offsets are int64. No program reads what another
of the same launch writes, and the only atomic operation is a maximum of integers.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 512  # values that a program's 128 threads hold at a time
_WIDEST = 256  # columns of a tile


class KernelError(RuntimeError):
    """Triton could not compile or launch a kernel."""


def kernel(*aligned: str) -> Callable[[Callable[..., None]], Any]:
    """A kernel that is compiled once per width and type, and not again for a new size, key or slice.

    Only the `aligned` pointers are specialised on their alignment, which gives them 128-bit loads and stores.
    """

    def declare(function: Callable[..., None]) -> Any:
        parameters = inspect.signature(function).parameters.values()
        plain = [p.name for p in parameters if p.name not in aligned and p.annotation is not tl.constexpr]
        return triton.jit(function, do_not_specialize=plain, do_not_specialize_on_alignment=plain)

    return declare


def tiled(count: int, width: int) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid over a [count, width] matrix, and the constants that describe its tiles."""
    columns = min(1 << max(width - 1, 0).bit_length(), _WIDEST)
    rows = TILE // max(columns, 4)  # narrow rows get a thread each, since each has offsets of its own
    return (-(-count // rows), -(-width // columns)), {"WIDTH": width, "ROWS": rows, "COLUMNS": columns}


def launch_flat(function: Any, count: int, *arguments: Any, **constants: Any) -> None:
    """Launch a kernel over `count` items, two for each thread."""
    launch(function, (-(-count // (TILE // 2)), 1), *arguments, BLOCK=TILE // 2, **constants)


def launch(function: Any, grid: tuple[int, int], *arguments: Any, **constants: Any) -> None:
    """Launch on the current stream of the first argument's device. Tensors that it writes must be contiguous."""
    if not all(grid):
        return
    given = [x.contiguous() if isinstance(x, Tensor) else x for x in arguments]
    try:
        if (first := given[0]).is_cuda and first.get_device() != torch.cuda.current_device():
            with torch.cuda.device_of(first):
                run(function, grid, given, constants)
        else:
            run(function, grid, given, constants)
    except Exception as error:
        raise KernelError(f"{function.__name__}: {type(error).__name__}: {error}") from error


def run(function: Any, grid: tuple[int, int], arguments: list[Any], constants: dict[str, Any]) -> None:
    function[grid](*arguments, **constants)
