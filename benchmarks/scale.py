"""NGCF on 10M nodes and 100M edges: memory per rank, bytes exchanged, time per step, and memory of the export."""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.distributed import Local
from distgnn.distributed.world import World, joined, launched
from distgnn.environment import set_env_defaults
from distgnn.jobs.export import finish
from distgnn.jobs.folder import RunFolder
from distgnn.jobs.report import table
from distgnn.jobs.train import phases
from distgnn.launchers.failures import serve
from distgnn.launchers.local import spawn
from distgnn.launchers.machine import configure_process
from distgnn.sampling.adjacency import CPU
from distgnn.training.loop import Trainer

MB = 1e6
BATCH = 1024
COUNTED_STEPS, TIMED_STEPS = 5, 30
Job = dict[str, Any]


def config_of(job: Job, **changes: Any) -> Any:
    job = job | changes
    data = {"kind": "interactions", "nodes": job["nodes"], "edges": 10 * job["nodes"]}
    data |= {"val_fraction": 0, "test_fraction": 0}
    values = {"data": "synthetic", "model": "ngcf", "model.hidden": job["width"], "sampler.fanouts": 5}
    values |= {"task.loss": "bpr", "train.batch_size": job.get("batch", BATCH), "train.max_steps": 1}
    return check(compose([], values | {f"data.{key}": value for key, value in data.items()}))


def private_bytes() -> int:
    """Resident, and not backed by a file."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def step(trainer: Trainer, batches: Any, number: int) -> int:
    """Takes one, and gives the nodes of this rank's batch."""
    batch = next(batches)
    trainer.train_step.step(batch, number, 1.0)
    return batch.blocks[0].num_src


def memory(job: Job, world: World) -> dict[str, float]:
    setup = phases(config_of(job))[0]
    setup.network()  # loads the kernels
    before = private_bytes()
    trainer = Trainer(setup, world, Path(job["folder"]))
    tables = private_bytes() - before
    batches, sent = trainer.batches(range(COUNTED_STEPS)), world.traffic.bytes
    world.any_rank(False)
    loopback = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    nodes = statistics.mean(step(trainer, batches, number) for number in range(COUNTED_STEPS))
    sent = world.traffic.bytes - sent
    world.any_rank(False)
    loopback = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - loopback

    arrays = list(setup.graph._arrays.values())
    for array in arrays:
        array.reshape(-1).view("u1")[::4096].sum()  # every rank touches every page
    world.any_rank(False)
    maps = [part for part in psutil.Process().memory_maps() if part.path.startswith(str(setup.graph.path))]
    own = (tables, private_bytes(), sum(part.pss for part in maps), sent, nodes)
    tables, private, graph, sent, nodes = zip(*world.gather(own), strict=True)
    return {
        "ranks": world.size,
        "table and Adam, MB a rank": max(tables) / MB,
        "all private, MB a rank": max(private) / MB,
        "graph, MB on the host": sum(graph) / MB,
        "graph's files, MB": sum(array.nbytes for array in arrays) / MB,
        "rows a rank and step": statistics.mean(nodes),
        "MB sent a rank and step": statistics.mean(sent) / COUNTED_STEPS / MB,
        "the same by the kernel's count": loopback / world.size / COUNTED_STEPS / MB,
    }


def steps(job: Job, world: World) -> dict[str, float]:
    """The graphs take turns. The smaller gets more examples a step, since more of their neighbors coincide."""

    def nodes_of(config: Any) -> float:
        setup = phases(config)[0]
        batches = setup.loader(setup.network().depth, World(CPU)).dataset
        return statistics.mean(batches[number, slice(0, setup.batch_size)].blocks[0].num_src for number in range(3))

    large, batch = config_of(job), BATCH
    wanted = nodes_of(large)
    for _ in range(5):
        batch = round(batch * wanted / nodes_of(config_of(job, nodes=job["nodes"] // 10, batch=batch)))
    configs = {"large": large, "small": config_of(job, nodes=job["nodes"] // 10, batch=batch)}
    trainers = {name: Trainer(phases(config)[0], world, Path(job["folder"])) for name, config in configs.items()}
    batches = {name: trainer.batches(range(TIMED_STEPS + 5)) for name, trainer in trainers.items()}
    records: dict[str, list[tuple[float, int]]] = {name: [] for name in trainers}
    for number in range(TIMED_STEPS + 5):
        for name, trainer in trainers.items():
            start = time.thread_time()
            nodes = step(trainer, batches[name], number)
            records[name].append((1000 * (time.thread_time() - start), nodes))
    result = {"small: examples": batch}
    for name, rows in records.items():
        result[f"{name}: ms"], result[f"{name}: nodes"] = map(
            statistics.median, zip(*islice(rows, 5, None), strict=True)
        )
    return result | {"ratio": result["large: ms"] / result["small: ms"]}


def checkpoint(job: Job, world: World) -> dict[str, float]:
    config, folder = config_of(job), RunFolder(Path(job["folder"]))
    setup = phases(config)[0]
    folder.begin(config, setup.graph)
    trainer = Trainer(setup, world, folder.path)
    trainer.train()
    return {"seconds": trainer.clock.seconds["checkpoints"], "MB": size_of(folder.path / "checkpoints") / MB}


def export(job: Job, world: World) -> dict[str, float]:
    setup, folder = phases(config_of(job))[0], RunFolder(Path(job["folder"]))
    peak, start = [private_bytes()], time.monotonic()

    def watch() -> None:
        while True:
            peak[0] = max(peak[0], private_bytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    finish(folder, setup, [folder.trained().checkpoint.progress], CPU)
    seconds = time.monotonic() - start
    return {"peak private MB": peak[0] / MB, "seconds": seconds, "MB written": size_of(folder.embeddings) / MB}


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


WORK: dict[str, Callable[[Job, World], dict[str, float]]] = {w.__name__: w for w in (memory, steps, checkpoint, export)}
PARTS = {
    "memory": [("memory", (1, 2, 4))],
    "steps": [("steps", (1,))],
    "export": [("checkpoint", (1,)), ("export", (1,))],
}


def run_rank(job: Job) -> None:
    configure_process(CPU, 1)
    with joined(CPU, 600) as world:
        result = WORK[job["work"]](job, world)
    if world.rank == 0:
        Path(job["folder"], "result.json").write_text(json.dumps(result))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--nodes", type=int, default=10_000_000, help="with ten times as many edges")
    parser.add_argument("--width", type=int, default=16, help="the export needs 60 bytes of disk a node for each")
    options = parser.parse_args()
    set_env_defaults()  # for the ranks
    with tempfile.TemporaryDirectory() as folder:
        job = {"nodes": options.nodes, "width": options.width, "folder": folder}
        for nodes in (options.nodes, options.nodes // 10):
            phases(config_of(job, nodes=nodes))  # so that no measured process has prepared a graph
        for work, sizes in (run for part in PARTS if options.only in (None, part) for run in PARTS[part]):
            results = []
            for ranks in sizes:
                spawn("benchmarks.scale", job | {"work": work}, Local(nproc=ranks))
                results.append(json.loads(Path(folder, "result.json").read_text()))
            rows = ([name, *(f"{result[name]:,.2f}" for result in results)] for name in results[0])
            print(table([work, *[""] * len(results)], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    if launched():
        reports = Path(sys.argv[1])
        sys.exit(serve(lambda: run_rank(json.loads((reports / "job.json").read_text())), reports))
    main()
