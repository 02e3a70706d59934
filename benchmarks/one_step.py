"""The shapes and bytes of one training step on two ranks, as the tables of docs/one-step.md."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from torch import Tensor

from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.distributed.world import World, joined, launched
from distgnn.launchers.local import Local, spawn
from distgnn.runs.plan import phases
from distgnn.sampling.adjacency import CPU
from distgnn.system.environment import set_env_defaults
from distgnn.system.failures import serve
from distgnn.system.machine import configure_process
from distgnn.training.loop import Trainer

OPTIONS = {"data": "synthetic", "data.kind": "interactions", "data.nodes": 50_000, "data.edges": 500_000}
OPTIONS |= {"model": "ngcf", "model.layers": 2, "model.hidden": 64, "sampler.fanouts": 5}
OPTIONS |= {"task.loss": "bpr", "train.batch_size": 1024, "train.parallel": "examples"}
COLLECTIVES = [  # in the order in which a step issues them
    ("1", "embedding rows"),
    ("2", "dense gradients"),
    ("3", "gradients of the rows"),
    ("4", "loss and squared norm"),
    ("5", "flags"),
    ("5", "row counts"),
    ("5", "row numbers"),
]


def record_collectives(world: World, trainer: Trainer) -> tuple[list[Any], list[tuple[str, str, int]]]:
    """Take two steps. Returns the second one's block sizes, and each collective's kind, shape and bytes sent."""

    def recording(name: str) -> Any:
        def issue(self: World, tensor: Tensor, *rest: Any) -> Any:
            before, result = world.traffic.bytes, real(self, tensor, *rest)
            shape = f"{str(tensor.dtype).removeprefix('torch.')} [{' × '.join(f'{n:,}' for n in tensor.shape)}]"
            issued.append((name.removeprefix("start_").replace("_", "-"), shape, world.traffic.bytes - before))
            return result

        real = getattr(World, name)
        return patch.object(World, name, issue)

    issued: list[tuple[str, str, int]] = []
    steps = trainer.steps(range(3), lambda: (False, False))
    next(steps)
    with recording("start_all_to_all"), recording("start_all_reduce"), recording("all_reduce"):
        return next(steps).blocks, issued


def run_rank() -> None:
    configure_process(CPU, 1)
    with joined(CPU, 600) as world, tempfile.TemporaryDirectory() as folder:
        world = replace(world, memory=None)  # as between hosts
        trainer = Trainer(phases(check(compose([], OPTIONS)))[0], world, Path(folder))
        blocks, issued = record_collectives(world, trainer)
        all_blocks = world.gather(blocks)
    if world.rank == 0:
        for layer, by_rank in enumerate(zip(*all_blocks, strict=True), 1):
            sizes = (f"{size.num_src:,} → {size.num_dst:,}, {size.num_edges:,} edges" for size in by_rank)
            print(f"| {layer} | {' | '.join(sizes)} |")
        for (stage, what), (kind, shape, sent) in zip(COLLECTIVES, issued, strict=True):
            print(f"| {stage} | {what} | {kind} | {shape} | {sent:,} |")


if __name__ == "__main__":
    if launched():
        sys.exit(serve(run_rank, Path(sys.argv[1])))
    set_env_defaults()  # for the ranks
    phases(check(compose([], OPTIONS)))  # prepares the graph
    spawn("benchmarks.one_step", {}, Local(nproc=2, device="cpu"))
