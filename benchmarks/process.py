"""A side's processes, which run only while it is their turn."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.spec import Spec

ROOT = Path(__file__).parent.parent
# What `distgnn train` sets for itself with mallopt, so that the peers do not fault their pages in at every step either.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**30)}
# How long an idle OpenMP thread spins before it sleeps: as `distgnn train` sets it, and by default. The environments
# from conda-forge have LLVM's OpenMP, which reads the second variable, in milliseconds.
SPINS = {
    "short": {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "1"},
    "default": {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"},
}


class SideFailed(Exception):
    pass


@dataclass(frozen=True)
class Side:
    name: str
    module: str  # in benchmarks.sides
    environment: str | None = None  # under .peers/; None is this interpreter
    work: str | None = None  # where it is not the row's
    ranks: int = 1
    more_steps: int = 1  # times the steps of the row
    changes: dict[str, Any] = field(default_factory=dict)  # to the Spec
    counts: bool = True  # False for a side that is shown, but not compared with
    root: Path = ROOT  # the checkout that it runs

    @property
    def python(self) -> Path:
        return Path(sys.executable) if self.environment is None else ROOT / ".peers" / self.environment / "bin/python"


class Running:
    """Between turns the processes are stopped, so no idle thread spins and no loader works ahead on another's time."""

    def __init__(self, side: Side, work: str, spec: Spec, spin: str, log: Path) -> None:
        if not side.python.exists():
            raise SideFailed("not installed; run benchmarks/peers.sh")
        spec, self._log = replace(spec, **side.changes), log
        environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
        environment |= ALLOCATOR | SPINS[spin] | {"OMP_NUM_THREADS": str(spec.threads), "DGLBACKEND": "pytorch"}
        command = [side.python, "-m", "benchmarks.worker", side.module, side.work or work, json.dumps(asdict(spec))]
        with log.open("w") as errors:
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
            self._processes = [
                subprocess.Popen(command, cwd=side.root, env=environment | own, process_group=0, **options)
                for own in rendezvous(side.ranks)
            ]

    def answer(self) -> dict[str, Any]:
        """Rank 0's, with the memory of all ranks, and with every rank's answer under "ranks"."""
        lines = [process.stdout.readline() for process in self._processes]
        if not all(lines):
            raise SideFailed(f"it ended early; see {self._log}")
        self._send(signal.SIGSTOP)
        answers = list(map(json.loads, lines))
        return answers[0] | {"peak_bytes": sum(answer.get("peak_bytes", 0) for answer in answers), "ranks": answers}

    def turn(self, case: str, steps: int) -> dict[str, Any]:
        self._send(signal.SIGCONT)
        for process in self._processes:
            with suppress(BrokenPipeError):
                print(json.dumps([case, steps]), file=process.stdin, flush=True)
        return self.answer()

    def close(self) -> None:
        self._send(signal.SIGKILL)
        for process in self._processes:
            process.communicate()
        self._processes = []

    def _send(self, number: int) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)


def rendezvous(ranks: int) -> list[dict[str, str]]:
    """What torchrun would tell each rank."""
    if ranks == 1:
        return [{}]
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
    return [shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) for rank in range(ranks)]
