"""What passes between the host and the pretend device outside a step. It prints JSON."""

import json
import tempfile
import threading
from pathlib import Path

import numpy as np
import torch

from distgnn import ShardedEmbedding
from distgnn.distributed import routing
from distgnn.distributed.world import World
from distgnn.inference import layerwise
from distgnn.inference.scratch import Scratch
from distgnn.loader import features
from distgnn.ops import use_backend
from distgnn.ops.topk import top_k
from distgnn.training.checkpoint import Checkpoint, Checkpoints, Progress
from tests import pretend
from tests.cases import CPU, LOG, setup_of
from tests.training.pretend_runs import use_pretend_device

setting, found, routing.PIECE = use_pretend_device(), {}, 160
setup, world, folder = setup_of(LOG), World(pretend.DEVICE), Path(tempfile.mkdtemp())
matrix = np.random.default_rng(0).random((300, 16), np.float32)


def table():
    with pretend.recording() as record:
        made = ShardedEmbedding(300, 16, distributed=world)
    found["start"] = record.largest_copy
    assert torch.equal(made.state["weight"].cpu(), ShardedEmbedding(300, 16).state["weight"])
    made.state["square"] += 1
    with pretend.recording() as record:
        Checkpoints(folder, World(CPU)).save(Progress(1, 1, step=1), {}, made, setup.layout, 1)
    found["checkpoint"] = record.largest_copy
    saved = Checkpoint(folder / "step-000000001")
    assert all(torch.equal(saved.rows(torch.arange(300), part), x.cpu()) for part, x in made.state.items())


def staged_features():
    with pretend.recording() as record:
        shard = features.place(matrix, None, "sharded", World(pretend.DEVICE, 1, 2)).shard
        cached = features.HostFeatures(matrix, np.arange(300), 200, pretend.DEVICE)
    found["features"] = record.largest_copy
    assert np.array_equal(shard.cpu(), matrix[1::2]) and np.array_equal(cached.view(torch.arange(300)).cpu(), matrix)


def ranking():
    x, excluded = torch.from_numpy(matrix), (torch.arange(301), torch.arange(300))
    on_device = x.to(pretend.DEVICE)
    with pretend.recording() as record:
        best = top_k(on_device, on_device.split(30), 5, *excluded)[1]
    found["waits of a ranking"] = record.waits.total()
    assert torch.equal(best.cpu(), (x @ x.T).fill_diagonal_(-1).topk(5).indices)


def chunks():
    for name, setting["room"] in (("chunks with much room", 1e9), ("chunks with little room", 1e6)):
        found[name] = len(layerwise.LayerwisePass(setup.graph, world, Scratch(1e-5, pretend.DEVICE), 8).whole.chunks)


def examples():
    loader, threads = setup.loader(2, world), set()
    source, draw = setup.objective.example_source, setup.objective.example_source.sample
    source.sample = lambda *given: threads.add(threading.current_thread()) or draw(*given)
    drawn = [batch.blocks[-1].nodes.cpu() for batch in loader.sample(range(11))]
    found["examples on the main thread"] = threading.main_thread() in threads
    expected = setup.loader(2, World(CPU)).sample(range(11))
    assert all(torch.equal(nodes, batch.blocks[-1].nodes) for nodes, batch in zip(drawn, expected, strict=True))


World.gather = lambda world, value: [value]
with use_backend("torch"):
    table(), staged_features(), ranking(), chunks(), examples()
print(json.dumps(found))
