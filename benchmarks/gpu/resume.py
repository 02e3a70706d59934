"""A run that stops halfway and resumes ends with the bits of one that never stopped."""

from functools import partial
from pathlib import Path

import distgnn
from benchmarks.gpu.results import Checks, Setting
from benchmarks.gpu.runs import STEPS, options_for
from distgnn.training.checkpoint import Checkpoint

_CASES = ("ngcf", "sage", "pool-link", "gat", "gat-saint", "lightgcn", "table-on-host")


def assert_same_bits(run: Path, reference: Path) -> None:
    """Of the last checkpoints: the weights, the tables and their optimisers' state."""
    own, other = (Checkpoint(max(folder.glob("checkpoints/step-*"))) for folder in (run, reference))
    assert own.progress.step == other.progress.step == STEPS, f"it ended at step {own.progress.step}"
    assert own.identity == other.identity, "the last checkpoints differ"


def checks(setting: Setting) -> Checks:
    for backend in ("triton",) if setting.tiny else ("triton", "torch"):
        for case in _CASES[:2] if setting.tiny else _CASES:
            yield f"{case}, {backend}", partial(_resumes, setting, case, backend)


def _resumes(setting: Setting, case: str, backend: str) -> None:
    whole, halves = (setting.folder(f"{case}-{backend}-{name}") for name in ("whole", "halves"))
    for folder, steps in ((whole, STEPS), (halves, STEPS // 2), (halves, STEPS)):
        distgnn.train(options_for(case, folder, setting.device, backend) | {"train.max_steps": steps})
    assert_same_bits(halves, whole)
