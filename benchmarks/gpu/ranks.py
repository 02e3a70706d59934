"""Two ranks that share one GPU: DDP, the tables' all-to-all, a SIGTERM, an exception and a hang.

NCCL refuses two ranks on one GPU unless it takes them for two hosts, so each gets an NCCL_HOSTID of its own. Where that
does not work, gloo carries the GPU's tensors. `python -m benchmarks.gpu.ranks JOB` is one rank.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

import distgnn
from benchmarks.gpu.results import Checks, Setting
from benchmarks.gpu.resume import assert_same_bits
from benchmarks.gpu.runs import on_cpu, options_for
from benchmarks.process import rendezvous
from distgnn.distributed import world as worlds
from distgnn.system.machine import choose_device, configure_process
from distgnn.training.pipeline import Pipeline, StepResult
from tests.training.device_cases import assert_same_run

_CASES = ("ngcf", "gat", "by-nodes", "by-columns", "table-on-host")  # "gat" has sharded features
_FAULT_STEP, _HANG_SECONDS = 3, 20
_AS_A_HOST = {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "NCCL_IB_DISABLE": "1"}
_AS_A_HOST |= dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), "lo")


class Pair:
    """Jobs on two ranks. No launcher stands by, so each rank has to end by itself."""

    def __init__(self, setting: Setting) -> None:
        self._setting, self._backend = setting, "gloo"

    def choose_backend(self) -> str:
        if self._setting.tiny:
            return "gloo, on the CPU"
        self._backend = worlds.CUDA_BACKEND
        with suppress(AssertionError):
            self.run({}, 0, seconds=60)
            return "NCCL"
        self._backend = "gloo"
        return "gloo, since NCCL does not run two ranks on this GPU; see stages.log"

    def run(self, runs: dict[str, str], status: int, fault: str = "", seconds: int = 150) -> list[str]:
        """Train a case in each named folder. Returns the ranks' outputs."""
        folders = {str(self._setting.folder(name)): case for name, case in runs.items()}
        job = json.dumps({"runs": folders, "device": self._setting.device, "backend": self._backend, "fault": fault})
        command = [sys.executable, "-m", "benchmarks.gpu.ranks", job]
        deadline = time.monotonic() + (600 if self._setting.tiny else seconds)
        with ExitStack() as stack:
            logs, ranks = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)], []
            for log, place in zip(logs, rendezvous(2), strict=True):
                environment = os.environ | place | _AS_A_HOST | {"NCCL_HOSTID": f"distgnn-{place['RANK']}"}
                ranks.append(stack.enter_context(subprocess.Popen(command, env=environment, stdout=log, stderr=log)))
                stack.callback(ranks[-1].kill)
            for rank in ranks:
                with suppress(subprocess.TimeoutExpired):
                    rank.wait(max(deadline - time.monotonic(), 0))
            statuses, outputs = [rank.poll() for rank in ranks], [(log.seek(0), log.read())[1] for log in logs]
        print(*outputs, sep="\n", file=sys.stderr)
        assert statuses == [status] * 2, f"the ranks' statuses are {statuses}, where None is a rank that hangs"
        return outputs


def checks(setting: Setting) -> Checks:
    def ends(fault: str, status: int, message: str) -> None:
        for rank, output in enumerate(pair.run({fault: _CASES[0]}, status, fault, seconds=100)):
            assert message in output, f"rank {rank} does not say: {message}"

    def train() -> None:
        pair.run({case: case for case in cases} | {"signal": _CASES[0]}, 0)

    def same(case: str) -> None:
        assert_same_run(setting.folder(case), on_cpu(setting, case))

    pair, cases = Pair(setting), _CASES[:4] if setting.tiny else _CASES
    yield "backend", pair.choose_backend
    yield "a SIGTERM to one rank saves", partial(ends, "signal", 75, f"saved at step {_FAULT_STEP + 1}")
    yield "training", train
    yield "resuming bit for bit", partial(assert_same_bits, setting.folder("signal"), setting.folder(_CASES[0]))
    yield "an exception ends both ranks", partial(ends, "exception", 1, "Rank 1 failed")
    for case in cases:
        yield f"{case} equals one rank on the CPU", partial(same, case)
    if not setting.tiny:  # without a GPU, only the launcher ends a rank that hangs
        yield "a hang is named", partial(ends, "hang", 1, "Rank 1 died, or hung")


def _strike(fault: str) -> None:
    """Rank 1 meets the fault while rank 0 goes on into the step's collectives."""

    def faulty(self: Pipeline, number: int, *rest: Any) -> StepResult:
        if number == _FAULT_STEP and os.environ["RANK"] == "1":
            if fault == "exception":
                raise ValueError("an injected fault")
            time.sleep(3600) if fault == "hang" else os.kill(os.getpid(), signal.SIGTERM)
        return step(self, number, *rest)

    step, Pipeline.step = Pipeline.step, faulty


def _exchange(device: torch.device) -> None:
    configure_process(device, 1)
    with worlds.joined(device, 30) as world:
        own = torch.full((2,), world.rank + 1.0, device=device)
        assert world.staging.all_to_all(own, [1, 1], [1, 1]).tolist() == [1, 2]
        assert world.all_reduce(own).tolist() == [3, 3]


def _rank(runs: dict[str, str], device: str, backend: str, fault: str) -> int:
    worlds.CUDA_BACKEND = backend
    if fault:
        _strike(fault)
    if not runs:
        _exchange(choose_device(device, 1))
    limit = {"launch.timeout": _HANG_SECONDS} if fault == "hang" else {}
    try:
        for folder, case in runs.items():
            distgnn.train(options_for(case, Path(folder), device) | limit)
    except distgnn.RunError as error:
        print(error, file=sys.stderr)
        return error.status
    return 0


if __name__ == "__main__":
    sys.exit(_rank(**json.loads(sys.argv[1])))
