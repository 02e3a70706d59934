"""One side's times for a training step, for sampling and for inference. The peers' own interpreters import this."""

import json
import time
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.gpu.results import WORKS, Checks, Setting
from benchmarks.spec import Spec, Step

_ROUNDS, _STEPS = 5, 30  # after one round that warms up


def checks(setting: Setting) -> Checks:
    side = import_module(f"benchmarks.sides.{setting.side}")
    spec = Spec(**json.loads(Path(setting.work, "spec.json").read_text()))
    torch.set_num_threads(spec.threads)
    yield "version", lambda: f"{side.VERSION}, torch {torch.__version__}"
    backend = nullcontext()
    if setting.side == "ours":
        backend = side.ops.use_backend("torch" if setting.stage.endswith("torch") else "triton")
    with backend:
        for work in filter(partial(hasattr, side), WORKS):
            torch.manual_seed(0)
            steps = 1 if setting.tiny or work == "inference" else _STEPS
            for case, step in getattr(side, work)(spec).items():
                yield work, partial(_timing, case, step, steps, 1 if setting.tiny else _ROUNDS, spec.device)


def _timing(case: str, step: Step, steps: int, rounds: int, device: str) -> dict[str, Any]:
    """The median round's time per step. The host waits for the device only at the end of a round."""
    times = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        for _ in range(steps):
            last = step()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start) / steps)
    quantity = "loss" if "loss" in last else "edges"
    value = float(last[quantity]() if callable(last[quantity]) else last[quantity])
    result = f"{quantity} {value:.5g}"
    return {"case": case, "ms": median(times[1:]), "rounds": times[1:], "device": device, "result": result}
