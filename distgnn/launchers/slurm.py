"""`launch=slurm`: filling the options into launch/train.sbatch, and submitting it with sbatch."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distgnn.launchers.local import Local
from distgnn.system.bounds import Count, Whole
from distgnn.system.errors import Interrupted, RunError, UserError
from distgnn.system.files import shipped

_SETUP = "# Set-up lines, such as `module load cuda`, go here.\n"
_LOG = "distgnn-{}.log"
_TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")
_EARLY_SECONDS = 60  # by which Slurm may send its warning too soon


@dataclass(frozen=True, kw_only=True)
class Slurm(Local):
    """The keys of `launch=slurm`. Inside the job, only those of `Local` matter."""

    nodes: Count = 1
    gpus: Whole | str = 0
    cpus: Count | None = None
    memory: str | None = None
    partition: str | None = None
    account: str | None = None
    time: str | None = None
    warning: Count = 180
    setup: list[str] | str = ""
    directives: list[str] | str = ""
    dry_run: bool = False
    wait: bool = False

    def __post_init__(self) -> None:
        if self.time is not None and _seconds(self.time) <= self.warning + _EARLY_SECONDS:
            raise UserError(
                f"launch.time is {self.time}, so the job would be warned, and requeued, as soon as it starts. "
                f"Allow more than launch.warning + {_EARLY_SECONDS} seconds."
            )
        for directive in self._directives():
            if not directive.startswith("-") or not directive.isprintable():
                raise UserError(f"{directive!r} is no option of sbatch. Give each on one line, as in --qos=long.")
        self.flags()

    def _directives(self) -> list[str]:
        gpus = str(self.gpus).rpartition(":")[2]
        needed = (self.nproc or max(int(gpus) if gpus.isdecimal() else 1, 1)) * (self.threads or 1)
        options = {
            "nodes": self.nodes,
            "gres": f"gpu:{self.gpus}" if self.gpus not in (0, "0") else None,
            "cpus-per-task": self.cpus,
            "mincpus": needed if self.cpus is None and needed > 1 else None,  # a larger default is kept
            "mem": self.memory,
            "partition": self.partition,
            "account": self.account,
            "time": self.time,
            "signal": f"B:USR1@{self.warning}",
        }
        own = [f"--{name}={shlex.quote(str(value))}" for name, value in options.items() if value is not None]
        return own + _lines(self.directives)

    def flags(self) -> list[str]:
        """The directives as sbatch's own arguments: there, unlike in a script, they beat the SBATCH_* variables."""
        flags = []
        for directive in self._directives():
            try:
                flags += shlex.split(directive, comments=True)
            except ValueError:
                raise UserError(f"{directive!r} in launch.directives has a quote that is not closed.") from None
        return flags

    def script(self, arguments: Sequence[str]) -> str:
        """The batch script for `distgnn train` with these arguments. Later directives override earlier ones."""
        before, after = (shipped("launch") / "train.sbatch").read_text(encoding="utf-8").split(_SETUP)
        variables = {"PYTHON": sys.executable, "NPROC": self.nproc or "", "MAX_RESTARTS": self.max_restarts}
        lines = [
            *(f"#SBATCH {directive}" for directive in self._directives()),
            f"cd {shlex.quote(os.getcwd())} || exit",
            *(["set -e", *_lines(self.setup), "set +e"] if self.setup else []),
            *(f"DISTGNN_{name}={shlex.quote(str(value))}" for name, value in variables.items()),
            f"set -- {shlex.join(arguments)}",
        ]
        return before + "\n".join(lines) + "\n" + after


@dataclass(frozen=True)
class _Job:
    number: str
    cluster: str  # empty for the one that Slurm's commands ask by default

    def field(self, name: str, pattern: str = r"\S+") -> str | None:
        """Read a field of Slurm's record of the job. The record is dropped some minutes after the job has ended."""
        command = ["scontrol", *([f"--clusters={self.cluster}"] if self.cluster else []), "show", "job", self.number]
        shown = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
        found = re.search(rf"^ *{name}=({pattern})", shown, re.MULTILINE)
        return found[1] if found else None


def submit(jobs: Sequence[tuple[Slurm, Sequence[str]]]) -> None:
    """Each job is its options and its arguments. All are queued before any is waited for."""
    endings = []
    for options, arguments in jobs:
        if options.dry_run:
            print(options.script(arguments), end="")
        else:
            endings.append(_sbatch(options, arguments))
    if failed := [failure for ending in endings if (failure := ending.result())]:
        statuses = {status for status, _ in failed}
        kind = next((kind for kind in (UserError, Interrupted) if statuses == {kind.status}), RunError)
        raise kind("\n".join(message for _, message in failed))


def _sbatch(options: Slurm, arguments: Sequence[str]) -> Future[tuple[int, str] | None]:
    """Queue a job. The result is its status and a message, if it was waited for and did not finish."""
    if not shutil.which("sbatch"):
        raise UserError("launch=slurm needs sbatch, which is not on the PATH. launch.dry_run=true prints the script.")
    command = ["sbatch", *options.flags(), "--parsable", *(["--wait"] if options.wait else [])]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(options.script(arguments))
    with process.stdout:
        number, _, cluster = process.stdout.readline().strip().partition(";")
    if not number.isdigit():
        process.wait()
        raise UserError("Slurm refused the job, for the reason above. launch.dry_run=true prints its script.")
    job = _Job(number, cluster)
    log = Path(job.field("StdOut", ".*") or _LOG.format(number)).absolute()  # a directive may have moved it
    print(f"Submitted job {number}. Log: {log}", flush=True)

    # Each job has a thread, so that Slurm is asked for its state while it still remembers.
    ending: Future[tuple[int, str] | None] = Future()
    threading.Thread(target=lambda: ending.set_result(_failure(job, process, log, options.wait)), daemon=True).start()
    return ending


def _failure(job: _Job, sbatch: subprocess.Popen[str], log: Path, waited: bool) -> tuple[int, str] | None:
    """A failed job's status and message. sbatch returns 0 if the script never ran, so the job's state counts too."""
    status, state = sbatch.wait(), None
    with suppress(OSError):
        while waited and (state := job.field("JobState")) == "COMPLETING" and not status:
            time.sleep(1)  # Slurm hides the state while it cleans up
    if state not in (None, "COMPLETED", "COMPLETING") and not (status and state == "FAILED"):
        see = f" See {log}" if os.path.exists(log) else ""
        return status or RunError.status, f"Job {job.number} did not finish: Slurm reports it as {state}.{see}"
    return (status, f"Job {job.number} ended with status {status}. See {log}") if status else None


def _lines(value: list[str] | str) -> list[str]:
    return value if isinstance(value, list) else [value] if value else []


def _seconds(time: str) -> float:
    """Parse minutes[:seconds], hours:minutes:seconds or days-hours[:minutes[:seconds]]. Zero means no limit."""
    if time.upper() in ("INFINITE", "UNLIMITED"):
        return float("inf")
    if not (match := _TIME.fullmatch(time)):
        raise UserError(f"launch.time cannot be {time!r}. Give minutes, or a time such as 4:00:00 or 2-12:00:00.")
    days, parts = match[1], match[2].split(":")
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 86_400 * int(days or 0) + sum(int(n) * unit for n, unit in zip(parts, units, strict=False)) or float("inf")
