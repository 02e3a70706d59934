"""Whole runs on the pretend device: `python -m tests.training.pretend_runs FOLDER BACKEND [CASE…]`, or by torchrun.

Each rank writes FOLDER/CASE-RANK.json with what the device recorded, or with the error.
"""

import json
import os
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

import distgnn
from distgnn.sampling.adjacency import Adjacency
from distgnn.system import machine
from distgnn.training import pipeline
from tests import pretend
from tests.training.device_cases import CASES, options_of

SMALL_ROOM = 5000.0  # bytes: part of the features fit the cache, and the table and layer outputs spill


class AllParametersUsed(torch.nn.parallel.DistributedDataParallel):
    """DDP without its search for unused parameters, which needs pinned memory."""

    def __init__(self, module, **options):
        super().__init__(module, **options | {"find_unused_parameters": False})


def replace_everywhere(function, stand_in):
    """Also in the modules that have imported it by name."""
    for name, module in list(sys.modules.items()):
        if name.startswith("distgnn.") and vars(module).get(function.__name__) is function:
            setattr(module, function.__name__, stand_in)


def use_pretend_device():
    """Stand in for the calls that only CUDA can answer. Returns a setting whose "room" is the free memory."""
    setting = {"room": 1e12}
    replace_everywhere(machine.choose_device, lambda *_, **__: pretend.DEVICE)
    replace_everywhere(machine.free_memory, lambda on: setting["room"] if on == pretend.DEVICE else float("inf"))
    replace_everywhere(pipeline._seed_torch, lambda *_: None)
    torch.nn.parallel.DistributedDataParallel = AllParametersUsed
    return setting


def main(folder, backend, *names):
    setting = use_pretend_device()
    held, copy = [], Adjacency.__init__

    def noting_edges(self, graph, *arguments):
        copy(self, graph, *arguments)
        if self.indices.device == pretend.DEVICE and dist.is_initialized():  # afterwards rank 0 exports alone
            held.append(len(self.indices) / graph.num_edges)

    Adjacency.__init__ = noting_edges
    for name in names or CASES:
        held.clear()
        options = options_of(name) | {"run.dir": Path(folder, name), "launch.backend": backend}
        setting["room"] = SMALL_ROOM if options.get("loader.features") == "host" else 1e12
        try:
            with pretend.recording() as record:
                distgnn.train(options)
            result = {"launches": record.launches, "waits": record.waits, "unordered": record.unordered, "edges": held}
        except Exception:
            result = {"error": traceback.format_exc()}
        Path(folder, f"{name}-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
