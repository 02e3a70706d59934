"""One stage's process: `python -m benchmarks.gpu.stage MODULE SETTING`. A check that fails spares the rest."""

import json
import sys
import traceback
from importlib import import_module

from benchmarks.gpu.results import Setting
from distgnn.system.environment import set_env_defaults


def main(module: str, given: str) -> None:
    setting = Setting(**json.loads(given))
    is_peer = setting.side not in (None, "ours")

    def note(check: str, error: Exception) -> None:
        traceback.print_exception(error)
        reason = " ".join(f"{type(error).__name__}: {error}".split())[-600:]
        setting.record(check, "skipped" if is_peer else "failed", reason)

    if not is_peer:
        set_env_defaults()
    try:
        for name, check in import_module(f"benchmarks.gpu.{module}").checks(setting):
            print(f"---- {name}", file=sys.stderr, flush=True)
            try:
                setting.record(name, "passed", check())
            except Exception as error:
                note(name, error)
    except Exception as error:
        note("setting up", error)


if __name__ == "__main__":
    main(*sys.argv[1:])
