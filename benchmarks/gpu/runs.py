"""Whole runs of every model, sampler and task on the device, against the same runs on the CPU."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import distgnn
from benchmarks.gpu.results import Checks, Setting
from tests.cases import scalars
from tests.training.device_cases import CASES, assert_same_run, options_of

STEPS = 6
_WORKERS = {"loader.graph": "host", "loader.workers": 2}


def options_for(case: str, folder: Path, device: str, backend: str = "triton") -> dict[str, Any]:
    """On the CPU, "triton" leaves the work to numba's kernels."""
    launch = {"launch.device": device, "launch.backend": backend}
    return options_of(case) | launch | {"run.dir": folder, "train.max_steps": STEPS, "train.patience": None}


@cache
def on_cpu(setting: Setting, case: str) -> Path:
    return distgnn.train(options_for(case, setting.folder(f"{case}-cpu"), "cpu")).dir


def checks(setting: Setting) -> Checks:
    def train(name: str, case: str, backend: str, more: dict[str, Any]) -> Path:
        return distgnn.train(options_for(case, setting.folder(name), setting.device, backend) | more).dir

    def same(name: str, case: str, backend: str, more: dict[str, Any]) -> None:
        assert_same_run(train(name, case, backend, more), on_cpu(setting, case))

    def bfloat16(case: str) -> None:
        run = train(f"{case}-bfloat16", case, "triton", {"train.precision": "bfloat16"})
        np.testing.assert_allclose(scalars(run), scalars(on_cpu(setting, case)), rtol=0.05)

    for backend in ("torch",) if setting.tiny else ("triton", "torch"):
        for case in ("sage", "table-on-host") if setting.tiny else CASES:
            yield f"{case}, {backend}", partial(same, f"{case}-{backend}", case, backend, {})
    for case in ("sage",) if setting.tiny else ("sage", "gat", "ngcf"):
        yield f"{case}, bfloat16", partial(bfloat16, case)
    workers = _WORKERS | ({"loader.workers": 1} if setting.tiny else {})
    yield "sage, loader workers", partial(same, "workers", "sage", "triton", workers)
