"""Check and time distgnn on one GPU, within ten minutes, from a checkout with no network or public data."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.gpu.results import Setting, table
from benchmarks.process import ALLOCATOR, ROOT, Side

_ALL_SECONDS = 570
_CPU_PATIENCE = 5  # times the limits, where a few cores do a GPU's work and compile its kernels
_CORES_PER_STAGE = 3


@dataclass(frozen=True)
class Stage:
    name: str
    module: str  # in benchmarks.gpu
    seconds: int
    side: Side | None = None  # of a stage that is timed, and so runs alone

    @property
    def is_peer(self) -> bool:
        return self.side is not None and self.side.module != "ours"


def _timed(name: str, module: str, environment: str | None = None) -> Stage:
    side = Side(name, module, environment)
    return Stage(name, "speed", 100, side if side.python.exists() else Side(name, module))


STAGES = (
    Stage("kernels", "kernels", 240),
    Stage("runs", "runs", 300),
    Stage("resume", "resume", 300),
    Stage("ranks", "ranks", 330),
    Stage("graph", "graph", 240),
    _timed("distgnn", "ours"),
    _timed("pyg-layers", "pyg_layers"),
    _timed("distgnn-torch", "ours"),
    _timed("pyg", "pyg", "pyg"),
    _timed("dgl", "dgl_classic"),
    _timed("graphbolt", "graphbolt", "graphbolt"),
)


class Runner:
    def __init__(self, device: str, out: Path, work: Path) -> None:
        self._device, self._out, self._work = device, out, work
        self._patience = 1 if device == "cuda" else _CPU_PATIENCE
        self._deadline = time.monotonic() + _ALL_SECONDS * self._patience
        self._writing, self._running = threading.Lock(), set[int]()
        self._environment = os.environ | ALLOCATOR | {"DISTGNN_CACHE": str(work / "cache"), "DGLBACKEND": "pytorch"}
        self._environment |= {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])}
        self._environment |= {"TRITON_INTERPRET": str(int(device == "cpu")), "PYTHONFAULTHANDLER": "1"}
        for name in ("results.jsonl", "stages.log"):
            (out / name).write_text("")

    def run(self, stage: Stage) -> None:
        """Its process records each check as it ends. Whatever else happens to that process is recorded here."""
        side = stage.side and stage.side.module
        setting = Setting(stage.name, self._device, str(self._work), str(self._out / "results.jsonl"), side)
        start, log = time.monotonic(), self._work / f"{stage.name}.log"
        limit = max(min(stage.seconds * self._patience, self._deadline - start), 0)
        python = stage.side.python if stage.side else sys.executable
        command = [python, "-m", "benchmarks.gpu.stage", f"benchmarks.gpu.{stage.module}", json.dumps(asdict(setting))]
        with log.open("w") as output:
            options = {"cwd": ROOT, "env": self._environment, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, process_group=0, **options)
        self._running.add(process.pid)
        try:
            problem = process.wait(limit) and f"ended with status {process.returncode}; see stages.log"
        except subprocess.TimeoutExpired:
            problem = f"did not end within {limit:.0f} s"
            process.send_signal(signal.SIGABRT)  # for the stack of each thread
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        self._end(process.pid)
        process.wait()
        if problem:
            setting.record("its process", "skipped" if stage.is_peer else "failed", problem)
        with self._writing, (self._out / "stages.log").open("a") as logs, log.open(errors="replace") as own:
            print(f"==== {stage.name}", file=logs)
            shutil.copyfileobj(own, logs)
            (self._out / "results.md").write_text(table(self.records()), encoding="utf-8")
        print(f"{stage.name}: {problem or 'ended'} ({time.monotonic() - start:.0f} s)", file=sys.stderr)

    def _end(self, group: int) -> None:
        """A stage's process, and the ranks and workers that it has left."""
        self._running.discard(group)
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def stop(self) -> None:
        self._deadline = 0
        for group in list(self._running):
            self._end(group)

    def records(self) -> list[dict]:
        return [json.loads(line) for line in (self._out / "results.jsonl").read_text().splitlines()]


def main() -> int:
    names = [stage.name for stage in STAGES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the script at a tiny size")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/out/gpu", help="default: benchmarks/out/gpu")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(names):
        parser.error(f"there is no stage {', '.join(sorted(unknown))}; the stages are {', '.join(names)}")
    probe = [sys.executable, "-c", "import torch; raise SystemExit(not torch.cuda.is_available())"]
    if options.device == "cuda" and subprocess.run(probe).returncode:
        parser.error("torch can use no GPU here; --device cpu tries the script itself")

    chosen = options.stages or names
    timed = [stage for stage in STAGES if stage.side and stage.name in chosen]
    untimed = [stage for stage in STAGES if not stage.side and stage.name in [*chosen, *(["graph"] if timed else [])]]
    (out := options.out.absolute()).mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    at_once = max(len(os.sched_getaffinity(0)) // _CORES_PER_STAGE, 1)
    with tempfile.TemporaryDirectory(prefix="distgnn-gpu-") as work, ThreadPoolExecutor(at_once) as pool:
        runner = Runner(options.device, out, Path(work))
        try:
            list(pool.map(runner.run, untimed))
            for stage in timed:
                runner.run(stage)
        finally:
            runner.stop()
    print(table(records := runner.records()))
    return int(any(record["outcome"] == "failed" for record in records))


if __name__ == "__main__":
    sys.exit(main())
