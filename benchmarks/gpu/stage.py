"""One stage's process: `python -m benchmarks.gpu.stage MODULE SETTING [DONE]`. A failure spares later checks."""

import json
import os
import sys
import traceback
from importlib import import_module
from itertools import islice

from benchmarks.gpu.results import Setting
from distgnn.system.environment import set_env_defaults


def main(module: str, given: str, done: str = "0") -> None:
    setting = Setting(**json.loads(given))
    is_peer = setting.side not in (None, "ours")

    def note(check: str, error: Exception) -> None:
        traceback.print_exception(error)
        reason = " ".join(f"{type(error).__name__}: {error}".split())[-600:]
        setting.record(check, "skipped" if is_peer else "failed", reason)

    if not is_peer:
        set_env_defaults()
    try:
        for number, (name, check) in islice(enumerate(import_module(module).checks(setting)), int(done), None):
            if number > int(done) and not is_peer and _has_lasting_failure():
                sys.stdout.flush()
                os.execv(sys.executable, [sys.executable, "-m", "benchmarks.gpu.stage", module, given, str(number)])
            print(f"---- {name}", file=sys.stderr, flush=True)
            try:
                setting.record(name, "passed", check())
            except Exception as error:
                note(name, error)
    except Exception as error:
        note("setting up", error)


def _has_lasting_failure() -> bool:
    """distgnn gives Triton up for good when a kernel fails, and after a stray address CUDA fails every later call."""
    import torch

    from distgnn.ops.backends.choice import has_given_up_triton

    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return has_given_up_triton()


if __name__ == "__main__":
    main(*sys.argv[1:])
