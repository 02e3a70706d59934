"""NGCF on 10M nodes and 100M edges: the memory of each of 1, 2 and 4 ranks, and the bytes that they exchange."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil

from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.distributed.world import World, joined, launched
from distgnn.launchers import Local
from distgnn.launchers.local import spawn
from distgnn.runs.plan import phases
from distgnn.runs.report import table
from distgnn.sampling.adjacency import CPU
from distgnn.system.environment import set_env_defaults
from distgnn.system.failures import serve
from distgnn.system.machine import configure_process
from distgnn.training.loop import Trainer

MB = 1e6
BATCH = 1024
COUNTED_STEPS = 5
Job = dict[str, Any]


def config_of(job: Job) -> Any:
    data = {"kind": "interactions", "nodes": job["nodes"], "edges": 10 * job["nodes"]}
    data |= {"val_fraction": 0, "test_fraction": 0}
    values = {"data": "synthetic", "model": "ngcf", "model.hidden": job["width"], "sampler.fanouts": 5}
    values |= {"task.loss": "bpr", "train.batch_size": BATCH, "train.max_steps": 1, "train.parallel": "examples"}
    return check(compose([], values | {f"data.{key}": value for key, value in data.items()}))


def private_bytes() -> int:
    """Resident, and not backed by a file."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def memory(job: Job, world: World) -> dict[str, float]:
    setup = phases(config_of(job))[0]
    setup.network()  # loads the kernels
    before = private_bytes()
    trainer = Trainer(setup, world, Path(job["folder"]))
    tables = private_bytes() - before
    sent = world.traffic.bytes
    world.any_rank(False)
    loopback = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    nodes = statistics.mean(result.blocks[0].num_src for result in trainer.steps(range(COUNTED_STEPS)))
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


def run_rank(job: Job) -> None:
    configure_process(CPU, 1)
    with joined(CPU, 600) as world:
        result = memory(job, world)
    if world.rank == 0:
        Path(job["folder"], "result.json").write_text(json.dumps(result))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sharding", description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000_000, help="with ten times as many edges")
    parser.add_argument("--width", type=int, default=16)
    options = parser.parse_args()
    set_env_defaults()  # for the ranks
    with tempfile.TemporaryDirectory() as folder:
        job, results = {"nodes": options.nodes, "width": options.width, "folder": folder}, []
        phases(config_of(job))  # so that no measured process has prepared a graph
        for ranks in (1, 2, 4):
            spawn("benchmarks.sharding", job, Local(nproc=ranks))
            results.append(json.loads(Path(folder, "result.json").read_text()))
    rows = ([name, *(f"{result[name]:,.2f}" for result in results)] for name in results[0])
    print(table([""] * (1 + len(results)), rows))


if __name__ == "__main__":
    if launched():
        reports = Path(sys.argv[1])
        sys.exit(serve(lambda: run_rank(json.loads((reports / "job.json").read_text())), reports))
    main()
