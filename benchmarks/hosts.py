"""LightGCN on a log of 10M nodes, on two hosts: the bytes on the wire in each way to divide a step.

The hosts are network namespaces that this program makes and removes, joined by a virtual cable. It needs root and
iproute2. The bytes are the kernel's count for that cable.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.distributed.world import World, joined, launched
from distgnn.runs.plan import phases
from distgnn.runs.report import show_logs
from distgnn.sampling.adjacency import CPU
from distgnn.system.machine import configure_process
from distgnn.training.loop import Trainer
from distgnn.training.setup import TrainingSetup

ADDRESSES = ("10.77.0.1", "10.77.0.2")
STEPS = 5


def _ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True, capture_output=True)


@contextmanager
def two_hosts() -> Iterator[list[str]]:
    """Yield the names of two network namespaces, each with one end of the interface "wire"."""
    names = [f"distgnn-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES]
    try:
        for name in names:
            _ip("netns", "add", name)
        _ip("link", "add", "wire", "netns", names[0], "type", "veth", "peer", "name", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            for line in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                _ip("-n", name, *line.split())
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def setup_of(nodes: int, way: str) -> TrainingSetup:
    data = {"kind": "interactions", "nodes": nodes, "edges": 10 * nodes, "val_fraction": 0, "test_fraction": 0}
    values = {"data": "synthetic", "model.hidden": 16, "inputs.start": "random", "train.parallel": way}
    return phases(check(compose([], values | {f"data.{key}": value for key, value in data.items()})))[0]


def measure(nodes: int, way: str, world: World) -> str:
    def on_the_wire() -> int:
        world.any_rank(False)
        return psutil.net_io_counters(pernic=True)["wire"].bytes_sent

    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(setup_of(nodes, way), world, Path(folder))
        steps = trainer.steps(range(STEPS + 2))
        next(steps)
        before, start = on_the_wire(), time.perf_counter()
        results = [next(steps) for _ in range(STEPS)]
        sent, seconds = (on_the_wire() - before) / STEPS, (time.perf_counter() - start) / STEPS
        loss = float(results[-1].loss_and_norm[0])
    return f"{way}: by {trainer.way.name}, {sent / 1e6:,.2f} MB a host and step, {seconds:.2f} s, loss {loss:.5f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hosts", description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000_000, help="with ten times as many edges")
    nodes = parser.parse_args().nodes
    if launched():
        show_logs()
        configure_process(CPU, 1)
        with joined(CPU, 600) as world:
            for way in ("examples", "nodes", "auto"):
                line = measure(nodes, way, world)
                if world.rank == 0:
                    print(line, flush=True)
        return
    setup_of(nodes, "auto")  # so that no measured process prepares the graph
    shared = {"MASTER_ADDR": ADDRESSES[0], "MASTER_PORT": "29500", "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "wire"}
    with two_hosts() as names:
        ranks = [
            subprocess.Popen(
                ["ip", "netns", "exec", name, sys.executable, "-m", "benchmarks.hosts", *sys.argv[1:]],
                env=os.environ | shared | {"RANK": str(rank)},
            )
            for rank, name in enumerate(names)
        ]
        sys.exit(max(abs(rank.wait()) for rank in ranks))


if __name__ == "__main__":
    main()
