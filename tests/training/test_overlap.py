"""What is done ahead of a step or beside it changes no result, and waits for nothing."""

import gc
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from distgnn import DataLoader, NeighborSampler, ShardedEmbedding
from distgnn.distributed import embedding as table_module
from distgnn.distributed.world import Traffic, World
from distgnn.inference.layerwise import LayerwisePass
from distgnn.inference.scratch import Scratch
from distgnn.loader import features
from distgnn.ops.backends.cpu.backend import CpuBackend
from distgnn.sampling.adjacency import Adjacency
from distgnn.sampling.neighbor import NeighborBatches
from distgnn.training import loop
from distgnn.training.clock import Clock
from distgnn.training.loop import Trainer
from distgnn.training.parallel.choice import Choice
from distgnn.training.state import _replicated
from tests.cases import CPU, LOG, NO_HOLDOUT, NODES, setup_of, trainer_of

META = torch.device("meta")


@pytest.mark.parametrize("sampler", [{"sampler.fanouts": 3}, {"sampler": "saint"}], ids=["distinct", "repeated"])
def test_lookups_routed_ahead_read_the_rows_of_their_own_step(sampler, tmp_path):
    ahead, late = (trainer_of(LOG | sampler, tmp_path) for _ in range(2))
    table = late.state.table
    start, route, read = table.state["weight"].clone(), table.lookup, table.start_read
    table.lookup = lambda rows, **_: SimpleNamespace(rows=rows, tensors=list)
    table.start_read = lambda unrouted: read(route(unrouted.rows))
    for trainer in (ahead, late):
        list(trainer.steps(range(3)))
    torch.testing.assert_close(ahead.state.table.state, late.state.table.state, rtol=0, atol=0)
    assert not torch.equal(ahead.state.table.state["weight"], start)


def test_routes_and_features_use_the_staging_communicator_and_rows_the_steps(monkeypatch):
    def exchange(result, tensor, receive, send, group, async_op):
        groups.append(group)
        return SimpleNamespace(wait=lambda: result.copy_(tensor))

    monkeypatch.setattr(dist, "all_to_all_single", exchange)
    groups, world, rows = [], World(CPU, 0, 2, group="steps", staging_group="staging"), torch.tensor([4, 0, 4])
    table = ShardedEmbedding(6, 2, distributed=world)
    lookup = table.lookup(rows, ahead=True)
    features.place(torch.ones(6, 2).numpy(), None, "sharded", world).view(rows)
    assert groups == ["staging"] * 5
    groups.clear()
    table.start_read(lookup)().sum().backward()
    table.step()
    assert groups == ["steps"] * 2


def test_edges_are_transposed_while_rows_travel_and_the_next_batch_is_sampled_while_gradients_do(monkeypatch, tmp_path):
    def start(world, tensor, send, receive, out=None):
        """The other rank is a mirror of this one."""
        result = tensor.clone() if out is None else out.copy_(tensor)
        if tensor.is_floating_point():
            events.append("sent")
            return lambda: events.append("arrived") or result
        return lambda: result

    def noted(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: events.append(name) or real(*given))

    events, options = [], LOG | {"model": "lightgcn", "model.layers": 2, "sampler.fanouts": 3}
    monkeypatch.setattr(World, "start_all_to_all", start)
    monkeypatch.setattr(World, "all_reduce", lambda world, tensor: tensor)
    monkeypatch.setattr(World, "start_any_rank", lambda world, *flags: lambda: flags)
    monkeypatch.setattr(loop, "choose", lambda *_: Choice("examples", 1, 0.0))
    trainer = Trainer(setup_of(options), World(CPU, 0, 2), tmp_path)
    noted(CpuBackend, "transpose"), noted(NeighborBatches, "sample")
    for result in trainer.steps(range(3)):
        if result.number == 1:
            events.clear()
    rows = ["sent", "transpose", "transpose", "arrived"]
    assert events == [*rows, "sent", "sample", "arrived", *rows, "sent", "arrived"]


def test_gradients_travel_while_the_backward_pass_goes_on(monkeypatch):
    def all_reduce(tensor, group, async_op=False):
        events.append("started" if async_op else "waited")
        return real(tensor, group=group, async_op=async_op)

    events, real = [], dist.all_reduce
    monkeypatch.setattr(dist, "all_reduce", all_reduce)
    layers = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Linear(512, 8))
    layers[0].weight.register_hook(lambda grad: events.append("first layer"))
    dist.init_process_group("gloo", store=(store := dist.HashStore()), rank=0, world_size=1)
    try:
        replicated = _replicated(layers, World(CPU, store=store), False)
        replicated(torch.ones(3, 512)).sum().backward()
        del replicated  # as the group's last owner it would hold the GIL and wait for gloo's thread, which needs it
    finally:
        dist.destroy_process_group()
    assert events == ["started", "first layer", "started"] and layers[1].bias.grad.tolist() == [3] * 8


def test_the_stop_flags_travel_while_the_next_batch_is_staged(monkeypatch, tmp_path):
    def start(world, *flags):
        events.append("sent")
        return lambda: events.append("read") or flags

    events, trainer = [], trainer_of(NODES | NO_HOLDOUT | {"train.max_steps": 2}, tmp_path)
    gather = trainer.store.gather
    monkeypatch.setattr(World, "start_any_rank", start)
    monkeypatch.setattr(trainer.store, "gather", lambda nodes: events.append("staged") or gather(nodes))
    trainer.train()
    assert events == ["staged", "sent", "staged", "read", "sent", "read"]


def test_the_loader_and_inference_share_one_copy_of_the_graph_until_both_are_gone(monkeypatch):
    def inference(sample_on="auto"):
        return LayerwisePass(graph, World(META), Scratch(1, META), 8, sample_on)

    graph = setup_of(NODES).graph
    loader = DataLoader(graph, graph.nodes("train"), NeighborSampler([2]), device=META)
    list(loader.sample(range(0)))  # the graph is placed when an iteration starts
    copy = Adjacency.shared(graph, META).indices
    monkeypatch.setattr(features, "free_memory", lambda device: 0)
    assert copy.is_meta and inference()._neighborhoods.adjacency.indices is copy
    assert inference("host")._neighborhoods.adjacency.indices.is_cpu
    del loader
    gc.collect()
    assert inference()._neighborhoods.adjacency.indices.is_cpu  # no copy is left, and there is no room for one


@pytest.mark.parametrize(
    ("placement", "free", "home"),
    [("auto", 10**6, META), ("auto", 10**4, CPU), ("device", 0, META), ("host", 10**6, CPU)],
)
def test_a_table_too_large_for_its_device_stays_on_the_host(placement, free, home, monkeypatch):
    monkeypatch.setattr(table_module, "free_memory", lambda device: free)
    table = ShardedEmbedding(100, 8, device=META, placement=placement).to(META)
    assert {part.device for part in table.state.values()} == {home}


def test_the_clock_reads_cuda_events_only_once_the_device_has_passed_them(monkeypatch):
    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            self.time = gpu.queued

        def query(self):
            return self.time <= gpu.done

        def elapsed_time(self, end):
            assert self.query() and end.query()
            return 1000 * (end.time - self.time)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    gpu, traffic = SimpleNamespace(queued=0, done=0), Traffic()
    clock = Clock(traffic, torch.device("cuda", 0))
    with clock("compute"):
        gpu.queued += 5
        with traffic.timer():
            gpu.queued += 2
    assert not any(clock.seconds.values())
    gpu.done = 7
    with clock("sampling"):
        gpu.queued += 1
    assert {part: seconds for part, seconds in clock.seconds.items() if seconds} == {"compute": 5, "communication": 2}
