"""Settings that torch reads when it is imported. The commands apply them; a user's own values stand."""

import os


def settle() -> None:
    # OpenMP threads otherwise spin for milliseconds between kernels. If anything else wants a core, steps then take
    # ten times as long.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # DDP advises every rank against looking for unused parameters, which we do on purpose.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
