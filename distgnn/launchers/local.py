"""Starting a job's ranks on this host, through torch's elastic launcher."""

import json
import logging
import os
import signal
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distgnn.ops.backends.choice import BackendName, use_backend
from distgnn.system.bounds import Count, Positive, Threads, Whole
from distgnn.system.errors import Interrupted, RunError
from distgnn.system.failures import CONTINUES, Failure, Lost, reported
from distgnn.system.machine import Device, usable_gpus
from distgnn.system.signals import handled

TORCH_HANDLES = "SIGQUIT"  # torch's agent must handle at least one signal; `supervised` takes the others
_AGENT_LOGGERS = ("torch.distributed.elastic", "torch.distributed.launcher", "torch.distributed.run")


def save_seconds() -> int:
    """How long ranks that were asked to stop have before they are killed. torchrun allows 30."""
    return int(os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", 600))


@dataclass(frozen=True, kw_only=True)
class Local:
    nproc: Count | None = None
    device: Device = "auto"
    backend: BackendName = "auto"
    threads: Threads | None = None
    timeout: Positive = 600
    max_restarts: Whole = 0

    @property
    def ranks(self) -> int:
        return self.nproc or (1 if self.device == "cpu" else max(usable_gpus(), 1))

    def using_backend(self) -> AbstractContextManager[None]:
        """Select `backend`. Under "auto", the caller's own `use_backend` stays in effect."""
        return nullcontext() if self.backend == "auto" else use_backend(self.backend)


def spawn(module: str, job: object, options: Local) -> None:
    """Run `python -m module <folder>` as each rank. The folder holds job.json, and is the one to `serve` with."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    with supervised() as folder:
        (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=options.ranks,
            run_id=uuid.uuid4().hex,
            rdzv_backend="c10d",
            rdzv_endpoint="localhost:0",
            local_addr="localhost",
            max_restarts=options.max_restarts,
            logs_specs=DefaultLogsSpecs(str(folder)),
            signals_to_handle=TORCH_HANDLES,
        )
        # -m alone would put the current folder first on the ranks' sys.path, and it may be a run folder.
        flags = [] if sys.path[0] in ("", os.getcwd()) else ["-P"]
        elastic_launch(config, sys.executable)(*flags, "-m", module, str(folder))


@contextmanager
def supervised() -> Iterator[Path]:
    """Wrap torch's elastic agent: pass stop signals to its ranks, and raise the failure they write to the folder."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        if len(received) == 1:  # a terminal or Slurm may send more while the agent waits for the ranks to save
            raise SignalException("stop", signal.SIGTERM)
        if received[-2:] == [signal.SIGINT] * 2:
            _kill_ranks()  # here, since the agent waits for them once more on its way out
            raise KeyboardInterrupt

    with tempfile.TemporaryDirectory(prefix="distgnn-") as name, _agent_settings(), _patient_agents(), handled(stop):
        folder = Path(name)
        try:
            yield folder
        except SignalException:
            failure = reported(folder)
            if failure is None or isinstance(failure, Lost):
                failure = Interrupted(f"Stopped by a signal. {CONTINUES}")
            raise failure from None
        except ChildFailedError as error:
            rank, first = next(iter(error.failures.items()))
            raise _cause(reported(folder), rank, first.exitcode) from None


def _cause(failure: Failure | None, rank: int, status: int) -> Failure:
    """The error to raise, given what the ranks reported, and the rank that ended first with its status."""
    if failure and (status > 0 or not isinstance(failure, Lost)):
        return failure
    if status > 0:
        return RunError(f"Rank {rank} ended with status {status}.")
    hint = ", as happens when the host runs out of memory" if status == -signal.SIGKILL else ""
    return Lost(f"Rank {rank} was ended by signal {-status} ({signal.strsignal(-status)}){hint}. {CONTINUES}")


def _kill_ranks() -> None:
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error, ProcessLookupError):
            if "TORCHELASTIC_RUN_ID" in child.environ():
                os.killpg(child.pid, signal.SIGKILL)


@contextmanager
def _patient_agents() -> Iterator[None]:
    """Agents made here give their ranks `save_seconds`, whatever stops them.

    torch's own setting does not cover the restart when a host joins, and older versions lack it.
    """
    from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
    from torch.distributed.launcher import api

    class PatientAgent(LocalElasticAgent):
        def _shutdown(self, death_sig: signal.Signals = signal.SIGTERM, *args: Any, **kwargs: Any) -> None:
            if self._pcontext:
                self._pcontext.close(death_sig, save_seconds())
            super()._shutdown(death_sig, *args, **kwargs)

    api.LocalElasticAgent = PatientAgent  # type: ignore[misc]
    try:
        yield
    finally:
        api.LocalElasticAgent = LocalElasticAgent  # type: ignore[misc]


@contextmanager
def _agent_settings() -> Iterator[None]:
    """Silence the agent's logs, and afterwards undo its changes to the environment and the SIGQUIT handler."""
    names = [name for name in logging.root.manager.loggerDict if name.startswith(_AGENT_LOGGERS)]
    levels = {logger: logger.level for logger in map(logging.getLogger, names) if "TORCH_LOGS" not in os.environ}
    environment, on_quit = dict(os.environ), signal.getsignal(signal.SIGQUIT)
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        if signal.getsignal(signal.SIGQUIT) is not on_quit:
            signal.signal(signal.SIGQUIT, on_quit)
