"""How the package's numba kernels are compiled, cached on disk and given threads."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache, wraps
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numba.extending
import numpy as np
import torch
from numba.core.caching import FunctionCache

# Reassociation lets sums vectorise. It is fixed at compile time, so a result repeats bit for bit.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_numba: Any = numba
prange: Any = numba.prange
intrinsic: Callable[..., Callable[..., Any]] = numba.extending.intrinsic  # its stubs count the typing context


def serial(function: Callable[..., Any]) -> Any:
    """A kernel on one thread, which Python and other kernels may call."""
    return _cached(function)


def inner(function: Callable[..., Any]) -> Any:
    """A part of a kernel. Python cannot call it, which spares compiling a wrapper."""
    return _numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def threaded(function: Callable[..., Any]) -> Any:
    """A kernel whose `prange` loops are spread over as many threads as torch uses. Only Python may call it."""
    kernel = _cached(function, parallel=True)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        wanted, before = torch.get_num_threads(), _numba.get_num_threads()
        if torch.get_num_threads() != wanted:  # numba's first call resets the count of the OpenMP that both use
            torch.set_num_threads(wanted)
        _numba.set_num_threads(min(wanted, _numba.config.NUMBA_NUM_THREADS))
        try:
            return kernel(*arguments)
        finally:
            _numba.set_num_threads(before)

    return call


def _cached(function: Callable[..., Any], **options: bool) -> Any:
    kernel = _numba.njit(**_OPTIONS, **options)(function)
    kernel._cache = _DependencyCache(function)
    return kernel


class _DependencyCache(FunctionCache):
    """numba's own cache watches a kernel's file alone. This one also watches what the kernel uses from other files."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[object, ...]:
        used = sorted({*_dependencies(self._py_func, set()), *_OPTIONS["fastmath"], _OPTIONS["error_model"]})
        return *super()._index_key(signature, codegen), hashlib.sha256(repr(used).encode()).hexdigest()


def _dependencies(function: Any, visited: set[object]) -> Iterator[str]:
    """The constants that a function reads, and digests of the package's files with the functions that it calls."""
    package = function.__module__.partition(".")[0]
    for name in _names(function.__code__) & function.__globals__.keys():
        value = function.__globals__[name]
        home = value if isinstance(value, ModuleType) else inspect.getmodule(value)
        if isinstance(value, int | float | str | tuple | np.generic | np.ndarray):
            yield f"{name}={np.asarray(value, object).tolist()}"
        elif home is not None and home.__name__.partition(".")[0] in (package, "distgnn"):
            yield _digest(inspect.getfile(home))
            called = inspect.unwrap(value)
            if inspect.isfunction(called) and called not in visited:
                visited.add(called)
                yield from _dependencies(called, visited)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(nested) for nested in code.co_consts if isinstance(nested, CodeType)))


@cache
def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
