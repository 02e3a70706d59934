"""What our launcher starts as each rank."""

import json
import os
import sys
from pathlib import Path

from distgnn.environment import settle

if __name__ == "__main__":
    launcher, folder = os.getppid(), Path(sys.argv[1])
    settle()
    from distgnn.config.schema import Origin, check
    from distgnn.distributed.failures import serve
    from distgnn.distributed.signals import stop_after
    from distgnn.jobs.report import show_logs
    from distgnn.jobs.train import train

    show_logs()
    stop_after(launcher)
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    sys.exit(serve(lambda: train(check(job["plain"], Origin(**job["origin"]))), folder))
