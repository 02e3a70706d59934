"""How the package's numba kernels are compiled, cached on disk and given threads."""

import hashlib
import inspect
import logging
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cache, wraps
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numba.extending
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from distgnn.system.machine import thread_counts

log = logging.getLogger(__name__)
# Reassociation lets sums vectorise. It is fixed at compile time, so a result repeats bit for bit.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_numba: Any = numba
prange: Any = numba.prange
intrinsic: Callable[..., Callable[..., Any]] = numba.extending.intrinsic  # its stubs count the typing context
# Without libgomp or TBB numba uses its `workqueue` threading layer, which aborts the process if two threads enter it.
_ONE_AT_A_TIME = threading.Lock()
_UNREADABLE = (OSError, EOFError, pickle.UnpicklingError)


def serial(function: Callable[..., Any]) -> Any:
    """A kernel on one thread, which Python and other kernels may call."""
    return _cached(function)


def inner(function: Callable[..., Any]) -> Any:
    """A part of a kernel. Python cannot call it, which spares compiling a wrapper."""
    return _numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def threaded(function: Callable[..., Any]) -> Any:
    """A kernel whose `prange` loops are spread over as many threads as torch uses.

    Only Python may call it, from any number of threads.
    """
    kernel = _cached(function, parallel=True)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        wanted, before = thread_counts()
        if changes := before != (count := min(wanted, _numba.config.NUMBA_NUM_THREADS)):
            _numba.set_num_threads(count)
        try:
            with _ONE_AT_A_TIME if _numba.threading_layer() == "workqueue" else nullcontext():
                return kernel(*arguments)
        finally:
            if changes:
                _numba.set_num_threads(before)

    return call


def _cached(function: Callable[..., Any], **options: bool) -> Any:
    kernel = _numba.njit(pipeline_class=_Compiler, **_OPTIONS, **options)(function)
    try:
        kernel._cache = _DependencyCache(function)
    except RuntimeError:
        kernel._cache = _NoCache()
    return kernel


class _SelfContained(JITCodeLibrary):
    """A kernel's machine code, which calls its own copies of its parts.

    Those copies are optimised once more, which may reorder their sums. With numba's weak symbols, the process that
    compiles a kernel would run the originals, and round differently from all that load it from the cache.
    """

    def _finalize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage.name in ("linkonce_odr", "weak_odr"):
                function.linkage = "internal"
        super()._finalize_final_module()


class _Compiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _SelfContained(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


@cache
def _warn_unsaved(reason: str) -> None:
    log.warning(
        "Compiled kernels cannot be saved (%s), so each process compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write.",
        reason,
    )


@cache
def _announce_compiling() -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        log.info("Compiling kernels for this machine. This can take a minute.")


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce_compiling()

    def save_overload(self, sig: Any, cres: Any) -> None:
        _warn_unsaved("the package's folder and the home folder are both read-only")


class _DependencyCache(FunctionCache):
    """numba's own cache watches a kernel's file alone. This one also watches what the kernel uses from other files.

    A damaged entry or a full disk costs a compilation, and no more.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            if (compiled := super().load_overload(sig, target_context)) is not None:
                return compiled
        except _UNREADABLE:
            with suppress(OSError):
                self.flush()
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except _UNREADABLE as error:
            _warn_unsaved(getattr(error, "strerror", None) or "their cache is damaged")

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
