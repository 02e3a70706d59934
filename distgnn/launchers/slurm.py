"""`launch=slurm`: launch/train.sbatch, with the options filled in, handed to sbatch."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distgnn.bounds import Count, Whole
from distgnn.errors import Interrupted, RunError, UserError
from distgnn.files import shipped
from distgnn.launchers.local import Local

_SETUP = "# Set-up lines, such as `module load cuda`, go here.\n"
_LOG = "distgnn-{}.log"
_TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")
_EARLY_SECONDS = 60  # by which Slurm may send its warning too soon


@dataclass(frozen=True, kw_only=True)
class Slurm(Local):
    """Inside the job these options are `Local`'s."""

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

    def _directives(self) -> list[str]:
        options = {
            "nodes": self.nodes,
            "gres": f"gpu:{self.gpus}" if self.gpus not in (0, "0") else None,
            "cpus-per-task": self.cpus,
            "mem": self.memory,
            "partition": self.partition,
            "account": self.account,
            "time": self.time,
            "signal": f"B:USR1@{self.warning}",
        }
        own = [f"--{name}={shlex.quote(str(value))}" for name, value in options.items() if value is not None]
        return own + _lines(self.directives)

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


def submit(jobs: Sequence[tuple[Slurm, Sequence[str]]]) -> None:
    """Each job is its options and its arguments. All are queued before any is waited for."""
    waiting = []
    for options, arguments in jobs:
        if options.dry_run:
            print(options.script(arguments), end="")
        else:
            waiting.append(_sbatch(options.script(arguments), options.wait))
    failed = [(job, path, status) for job, path, process in waiting if (status := process.wait())]
    if failed:
        statuses = {status for *_, status in failed}
        kind = next((kind for kind in (UserError, Interrupted) if statuses == {kind.status}), RunError)
        raise kind("\n".join(f"Job {job} ended with status {status}. See {path}" for job, path, status in failed))


def _sbatch(script: str, wait: bool) -> tuple[str, str, subprocess.Popen[str]]:
    """The job's id, its log, and sbatch, which with `wait` ends as the job does."""
    if not shutil.which("sbatch"):
        raise UserError("launch=slurm needs sbatch, which is not on the PATH. launch.dry_run=true prints the script.")
    command = ["sbatch", "--parsable", *(["--wait"] if wait else [])]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(script)
    with process.stdout:
        job = process.stdout.readline().strip().partition(";")[0]
    if not job:
        process.wait()
        raise UserError("Slurm refused the job, for the reason above. launch.dry_run=true prints its script.")
    path = _log_of(job)
    print(f"Submitted job {job}. Log: {path}", flush=True)
    return job, path, process


def _log_of(job: str) -> str:
    """Slurm is asked, since a directive may have moved it."""
    shown = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True).stdout
    found = re.search(r"^ *StdOut=(.*)$", shown, re.MULTILINE)
    return found[1] if found else str(Path(_LOG.format(job)).absolute())


def _lines(value: list[str] | str) -> list[str]:
    return value if isinstance(value, list) else [value] if value else []


def _seconds(time: str) -> float:
    """Slurm's forms: minutes[:seconds], hours:minutes:seconds and days-hours[:minutes[:seconds]]. Zero is no limit."""
    if time.upper() in ("INFINITE", "UNLIMITED"):
        return float("inf")
    if not (match := _TIME.fullmatch(time)):
        raise UserError(f"launch.time cannot be {time!r}. Give minutes, or a time such as 4:00:00 or 2-12:00:00.")
    days, parts = match[1], match[2].split(":")
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 86_400 * int(days or 0) + sum(int(n) * unit for n, unit in zip(parts, units, strict=False)) or float("inf")
