"""Starting a job's ranks on this host, through torch's elastic launcher."""

import json
import os
import sys
import tempfile
import traceback
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from distgnn.bounds import Count, Positive, Whole
from distgnn.distributed.machine import Device
from distgnn.errors import Interrupted, RunError, UserError


@dataclass(frozen=True, kw_only=True)
class Local:
    nproc: Count | None = None
    device: Device = "auto"
    threads: Count | None = None
    timeout: Positive = 600
    max_restarts: Whole = 0

    @property
    def ranks(self) -> int:
        return self.nproc or (1 if self.device == "cpu" else max(torch.cuda.device_count(), 1))


def spawn(module: str, job: object, options: Local) -> None:
    """Run `python -m module` as each rank, where it calls `serve`. Raises the first rank's error, once."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=options.ranks,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="localhost:0",
        local_addr="localhost",
        max_restarts=options.max_restarts,
        monitor_interval=0.1,
        signals_to_handle="SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1",
    )
    with tempfile.TemporaryDirectory(prefix="distgnn-") as folder:
        Path(folder, "job.json").write_text(json.dumps(job), encoding="utf-8")
        try:
            elastic_launch(config, sys.executable)("-m", module, folder)
        except (ChildFailedError, SignalException) as error:
            raise _first_error(Path(folder)) or RunError(str(error)) from None


def _first_error(folder: Path) -> Exception | None:
    for path in sorted(folder.glob("error-*.json"), key=lambda path: path.stat().st_mtime_ns):
        status, message = json.loads(path.read_text(encoding="utf-8"))
        return {kind.status: kind for kind in (UserError, RunError, Interrupted)}[status](message)
    return None


def serve(run: Callable[[dict], object]) -> int:
    """A spawned rank's main function. Its error goes to the launcher, and not to the terminal."""
    folder, rank = Path(sys.argv[1]), os.environ["RANK"]
    try:
        run(json.loads((folder / "job.json").read_text(encoding="utf-8")))
    except (UserError, RunError) as error:
        status, message = error.status, str(error)
    except Exception:
        status, message = RunError.status, f"Rank {rank} failed:\n{traceback.format_exc()}"
    else:
        return 0
    (folder / f"error-{rank}.json").write_text(json.dumps([status, message]), encoding="utf-8")
    return status
