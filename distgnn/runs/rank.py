"""The entry point of each rank that the local launcher starts."""

import json
import os
import sys
from pathlib import Path

from distgnn.system.environment import set_env_defaults

if __name__ == "__main__":
    launcher, folder = os.getppid(), Path(sys.argv[1])
    set_env_defaults()
    from distgnn.config.importing import RunOrigin
    from distgnn.config.schema import check
    from distgnn.runs.relay import Relay
    from distgnn.runs.report import show_logs
    from distgnn.runs.train import train
    from distgnn.system.failures import serve
    from distgnn.system.signals import stop_after

    show_logs()
    stop_after(launcher)
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    callbacks = [Relay(job["callbacks"])] if job.get("callbacks") and os.environ["RANK"] == "0" else []
    sys.exit(serve(lambda: train(check(job["plain"], RunOrigin(**job["origin"])), callbacks), folder))
