"""Settings that torch reads when it is imported. The commands apply them; a user's own values stand."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


def set_env_defaults() -> None:
    # OpenMP threads otherwise spin for milliseconds between kernels. If anything else wants a core, steps then take
    # ten times as long.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # DDP advises every rank against looking for unused parameters, which we do on purpose.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")


@contextmanager
def gc_paused() -> Iterator[None]:
    """For imports, whose objects are never garbage: the collector would spend a sixth of their time searching them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
