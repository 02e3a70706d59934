"""Whole commands, each in a new process."""

import json
import subprocess
import sys
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks.spec import Cases, Spec

VERSION = f"distgnn {version('distgnn')}"
# Both leave at once, so that neither is timed while the interpreter shuts down.
_IMPORTS = "import os, torch, numba; os._exit(0)"
_FIRST_STEP = """
import os
from distgnn.cli import main
from distgnn.training.monitor import Monitor
Monitor.step = lambda *_: os._exit(0)
main()
raise SystemExit("No step was taken.")
"""


def _python(*arguments: str) -> dict[str, Any]:
    subprocess.run([sys.executable, *arguments], check=True)
    return {}


def imports(spec: Spec) -> Cases:
    return {"": lambda: _python("-c", _IMPORTS)}


def start(spec: Spec) -> Cases:
    """`distgnn train`, to the end of its first step."""
    return {"": lambda: _python("-c", _FIRST_STEP, "train", *spec.overrides, f"run.dir='{mkdtemp(dir=spec.shared)}'")}


def accuracy(spec: Spec) -> Cases:
    """A whole run, with the next seed."""
    seeds, precision = count(), "bfloat16" if spec.bfloat16 else "float32"

    def step() -> dict[str, Any]:
        folder = Path(mkdtemp(dir=spec.shared))
        options = [f"seed={next(seeds)}", f"train.precision={precision}", f"run.dir='{folder}'"]
        _python("-m", "distgnn", "train", *spec.overrides, *options)
        return {"accuracy": json.loads((folder / "metrics.json").read_text())["test"]["accuracy"]}

    return {"": step}
