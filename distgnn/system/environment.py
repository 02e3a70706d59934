"""Process-wide settings: applied in a command or a rank, and restored after a library call."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Literal

from distgnn.system.errors import UserError

# Whether the process is distgnn's own command, or a user's program in a call of ours. None outside our entry points.
role: ContextVar[Literal["command", "library"] | None] = ContextVar("role", default=None)


@contextmanager
def entered_as(kind: Literal["command", "library"]) -> Iterator[None]:
    """Set `role`, unless it is set already: a command that calls the library stays a command."""
    token = role.set(role.get() or kind)
    try:
        yield
    finally:
        role.reset(token)


class _PathKeeper:
    """Puts sys.path back when the last of the calls in progress, on any thread, returns."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._before: list[str] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._calls += 1
            if self._calls == 1:
                self._before = list(sys.path)
                # "" would follow us into the folder that a run names as its origin.
                sys.path[:] = [entry or os.getcwd() for entry in sys.path]
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    sys.path[:] = self._before


path_kept = _PathKeeper()


def set_env_defaults() -> None:
    """Set the variables that torch and DGL read when they are imported, unless the user has set them."""
    # OpenMP threads otherwise spin for milliseconds between kernels. If anything else wants a core, steps then take
    # ten times as long.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # DDP advises every rank against looking for unused parameters, which we do on purpose.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    os.environ.setdefault("DGLBACKEND", "pytorch")  # as in `import_dgl`, for a user's own import of DGL


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector during imports. It would take a sixth of their time, and find nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_dgl() -> ModuleType:
    was_set = "DGLBACKEND" in os.environ
    # Without this, DGL saves its choice in the home folder, and fails to import where that is read-only.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    try:
        import dgl
    except (ImportError, OSError) as error:
        raise UserError(
            f"This needs DGL, which did not import ({error}). On Python 3.11: pip install dgl==1.1.3. "
            "Elsewhere install a build for your torch from https://www.dgl.ai or conda-forge."
        ) from error
    finally:
        if not was_set:
            os.environ.pop("DGLBACKEND", None)
    return dgl
