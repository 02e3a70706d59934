"""The measured work. Each stage runs in a process of its own, and leaves its figures in <folder>/<stage>.json."""

import json
import logging
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.scale import inputs
from distgnn import data
from distgnn.system.files import atomically, remove

STEPS = 200
TRAINING = {"model": "lightgcn", "model.hidden": 16, "model.layers": 2, "sampler.fanouts": 10, "inputs.start": "random"}
TRAINING |= {"train.batch_size": 1024, "train.epochs": STEPS, "train.max_steps": STEPS, "eval.sample": 1000}
Figures = dict[str, Any]


class Job(NamedTuple):
    folder: Path
    edges: int
    memory_gb: float


def _data_keys(job: Job) -> dict[str, Any]:
    held_out = {"val_fraction": 0.0, "test_fraction": inputs.TEST_FRACTION}
    return {"path": str(job.folder / "log"), "memory_gb": job.memory_gb, **held_out}


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def write(job: Job) -> Figures:
    start = time.perf_counter()
    with atomically(job.folder / "log") as draft:
        inputs.write_log(draft, job.edges)
        remove(job.folder / "log")
    return {"seconds": time.perf_counter() - start, "bytes": _bytes_in(job.folder / "log")}


class _Phases(logging.Handler):
    """When each part of `prepare` began, by the clock and in CPU time."""

    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[str, float, float]] = []
        self.mark("reading the files' digests")

    def mark(self, name: str) -> None:
        self.marks.append((name, time.perf_counter(), time.process_time()))

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.DEBUG:
            self.mark(record.getMessage().partition(": ")[2])
        else:
            print(record.getMessage(), flush=True)


def prepare(job: Job) -> Figures:
    """The cache is empty."""
    log = logging.getLogger("distgnn.data.out_of_core.progress")
    log.setLevel(logging.DEBUG)
    log.addHandler(phases := _Phases())
    graph = data.prepare(data.Interactions(**_data_keys(job)), data.TargetSpec("pairs"))
    phases.mark("")
    spent = [(this[0], later[1] - this[1], later[2] - this[2]) for this, later in pairwise(phases.marks)]
    figures = {"seconds": sum(each[1] for each in spent), "cpu_seconds": sum(each[2] for each in spent)}
    return figures | {
        "phases": spent,
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "bytes": _bytes_in(graph.path),
    }


def _run(job: Job) -> tuple[Any, Any, Any]:
    """The configuration, setup and run folder, in a process that is set up as a rank is."""
    from distgnn.config.compose import compose
    from distgnn.config.schema import check
    from distgnn.runs.folder import RunFolder
    from distgnn.runs.plan import phases
    from distgnn.sampling.adjacency import CPU
    from distgnn.system.machine import configure_process

    values = {f"data.{key}": value for key, value in _data_keys(job).items()}
    config = check(compose([], {"data": "interactions", **values, **TRAINING}))
    configure_process(CPU, None)
    return config, phases(config)[0], RunFolder(job.folder / "run")


def train(job: Job) -> Figures:
    """The trainer's own loop. A step's time runs from the end of the one before, so it includes the sampling."""
    from distgnn.distributed.world import World
    from distgnn.runs.claim import begin
    from distgnn.sampling.adjacency import CPU
    from distgnn.training.loop import Trainer

    start = time.perf_counter()
    config, setup, run = _run(job)
    remove(run.path)
    begin(run, config, config.plain, setup.graph)
    trainer = Trainer(setup, World(CPU), run.path)
    for array in setup.graph._arrays.values():
        array.reshape(-1).view(np.uint8)[
            ::4096
        ].sum()  # as after the first minutes of a run, no step waits for the disk
    steps, ends, nodes = trainer.steps, [time.perf_counter()], []

    def timed_steps(*arguments: Any) -> Any:
        for result in steps(*arguments):
            ends.append(time.perf_counter())
            nodes.append(result.blocks[0].num_src)
            yield result

    trainer.steps = timed_steps
    trainer.train()
    first, *others = (1000 * np.diff(ends)).tolist()  # the first loads the kernels and the pool of negatives
    figures = {"seconds": time.perf_counter() - start, "first_ms": first, "ms": others, "rows": float(np.mean(nodes))}
    return figures | {"checkpoint_seconds": trainer.clock.seconds["checkpoints"], "bytes": _bytes_in(run.path)}


def export(job: Job) -> Figures:
    """All that follows training: the embeddings of every node, and the test metrics of the model and the baseline."""
    from distgnn.runs.export import export as export_run
    from distgnn.runs.trained import trained_model
    from distgnn.sampling.adjacency import CPU

    _, setup, run = _run(job)
    remove(run.embeddings)
    progress, start = trained_model(run).checkpoint.progress, time.perf_counter()
    export_run(run, [setup], [progress], CPU)
    return {"seconds": time.perf_counter() - start, "bytes": _bytes_in(run.embeddings)}


def features(job: Job) -> Figures:
    """`distgnn train` on a node table whose features are four times the budget."""
    from distgnn.cli import main

    keys = {
        "data": "tables",
        "data.edges": job.folder / "edges",
        "data.nodes": job.folder / "nodes",
        "run.dir": job.folder / "run",
    }
    keys |= {"data.memory_gb": job.memory_gb, "eval.memory_gb": job.memory_gb / 4, "model.hidden": 32}
    keys |= {"sampler.fanouts": 5, "train.batch_size": 512, "train.max_steps": 50}
    start = time.perf_counter()
    if status := main(["train", *(f"{key}={value}" for key, value in keys.items())]):
        sys.exit(status)
    metrics = json.loads((job.folder / "run" / "metrics.json").read_text())
    stored = sum(path.stat().st_size for path in (job.folder / "cache").rglob("features-*.npy"))
    for name in ("edges", "nodes", "run", "cache"):
        remove(job.folder / name)
    return {"seconds": time.perf_counter() - start, "bytes": stored, "accuracy": metrics["test"]["accuracy"]}


STAGES: dict[str, Callable[[Job], Figures]] = {f.__name__: f for f in (write, prepare, train, export, features)}

if __name__ == "__main__":
    name, job = sys.argv[1], Job(Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
    (job.folder / f"{name}.json").write_text(json.dumps(STAGES[name](job)))
