"""distgnn: the Trainer that `distgnn train` builds from the same overrides."""

import json
from collections.abc import Iterator
from configparser import ConfigParser
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from benchmarks import operators as cases
from benchmarks import spec as s
from benchmarks.spec import Cases, Spec, Step
from distgnn import DataLoader, NeighborSampler, ops
from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.distributed.world import World, joined
from distgnn.graph.graph import StoredGraph
from distgnn.ops.gathered import dense
from distgnn.runs.plan import phases
from distgnn.sampling.adjacency import Adjacency
from distgnn.system.machine import choose_device, configure_process, local_size
from distgnn.training.loop import Trainer
from distgnn.training.parallel.choice import choose, obstacles_of
from distgnn.training.pipeline import BlockSize, StepResult
from distgnn.training.setup import TrainingSetup

(_setup := ConfigParser()).read(Path(__file__).parents[2] / "setup.cfg")  # the checkout need not be installed
VERSION = f"distgnn {_setup['metadata']['version']}"
_STEPS = range(10**6)
_PLAIN_ADAM = {
    "lr": s.LR,
    "dense_lr": "null",
    "weight_decay": 0,
    "schedule": "constant",
    "warmup_steps": 0,
    "clip": "null",
}
_SAGE = ["model.layers=3", f"model.hidden={s.HIDDEN}", f"model.dropout={s.DROPOUT}", "model.input_dropout=0"]
_SAGE += ["model.aggregator=mean", "model.layer_norm=false", "model.normalize=false"]
_NGCF = [
    "model=ngcf",
    "model.layers=3",
    f"model.hidden={s.NGCF_WIDTH}",
    f"model.dropout={s.NGCF_DROPOUT}",
    "model.node_dropout=0",
]
_NGCF += ["model.normalize=false", f"inputs.init={s.NGCF_INIT}", "task.loss=bpr", f"task.l2={s.NGCF_L2}"]
_open = ExitStack()  # the process group lasts as long as the process


def setup_of(overrides: list[str]) -> TrainingSetup:
    return phases(check(compose(overrides)))[0]


def _neighbor(spec: Spec, fanouts: tuple[int, ...]) -> list[str]:
    return ["sampler=neighbor", f"sampler.fanouts={list(fanouts)}", f"train.batch_size={spec.batch}"]


def _subgraph_samplers(spec: Spec) -> Iterator[tuple[str, list[str]]]:
    parts, one = StoredGraph(Path(spec.graph)).num_nodes // s.NODES_PER_PART, "sampler.subgraphs_per_step=1"
    yield (
        "cluster",
        ["sampler=cluster", one, f"sampler.parts={parts}", f"sampler.parts_per_subgraph={s.PARTS_PER_SUBGRAPH}"],
    )
    for kind in ("node", "edge", "walk"):
        sizes = [f"sampler.budget={s.BUDGET}", f"sampler.walk_length={s.WALK_LENGTH}"]
        yield kind, ["sampler=saint", one, f"sampler.kind={kind}", *sizes]


def _trainer(spec: Spec, overrides: list[str]) -> Trainer:
    options = _PLAIN_ADAM | {"precision": "bfloat16" if spec.bfloat16 else "float32"}
    setup = setup_of([*spec.overrides, *overrides, *(f"train.{key}={value}" for key, value in options.items())])
    device = choose_device(spec.device, local_size())
    configure_process(device, spec.threads)
    return Trainer(setup, _world(device), Path(spec.shared))


@cache
def _world(device: torch.device) -> World:
    return _open.enter_context(joined(device, 600))


def _sage_trainer(spec: Spec, sampler: list[str]) -> Trainer:
    trainer = _trainer(spec, [*_SAGE, *sampler])
    network = trainer.state.network
    linears = [*(layer.conv.linear for layer in network.model.layers), network.head]
    for linear, weight in zip(linears, s.sage_weights(), strict=True):
        linear.weight.data.copy_(torch.from_numpy(weight))
        linear.bias.data.zero_()
    return trainer


def _work(blocks: list[BlockSize], widths: list[int], out: int, first_needs_gradient: bool) -> dict[str, int]:
    """The flops of a step's dense products, and the bytes of the rows that its edges carry."""
    flops = moved = 0
    for index, (block, width) in enumerate(zip(blocks, widths, strict=True)):
        backward = index > 0 or first_needs_gradient
        flops += (2 + backward) * 2 * block.num_dst * 2 * width * out
        moved += (1 + backward) * 4 * block.num_edges * width
    return {"flops": flops, "bytes": moved}


def _training(trainer: Trainer, widths: list[int], out: int) -> Step:
    results = trainer.steps(_STEPS)

    def step() -> dict[str, Any]:
        result = next(results)
        return {
            "loss": result.loss_and_norm[0],
            **_work(result.blocks, widths, out, bool(trainer.setup.layout.embedded)),
        }

    return step


def _sampling(trainer: Trainer, layers: int) -> Step:
    """Its bytes are the arrays that it makes, and two cache lines per destination: its bounds and its edges."""
    batches = trainer.way.loader.steps(_STEPS)

    def step() -> dict[str, Any]:
        blocks = next(batches).blocks[:layers]
        made = sum(x.nbytes for block in blocks for x in vars(block).values() if torch.is_tensor(x))
        lines = sum(block.num_dst * 2 for block in blocks)
        return {"edges": blocks[-1].num_edges, "bytes": made + 64 * lines}

    return step


def sampling(spec: Spec) -> Cases:
    return {"": _sampling(_sage_trainer(spec, _neighbor(spec, s.FANOUTS)), len(s.FANOUTS))}


def distinct_sampling(spec: Spec) -> Cases:
    """For a first layer that computes on each input node, as it does under input dropout."""
    trainer = _trainer(spec, ["model.layers=3", "model.input_dropout=0.1", *_neighbor(spec, s.FANOUTS)])
    return {"": _sampling(trainer, len(s.FANOUTS))}


def temporal(spec: Spec) -> Cases:
    """Beside the edges, each batch has their ages and every node's degrees as of its seed's time."""
    graph = StoredGraph(Path(spec.graph))
    configure_process(torch.device("cpu"), spec.threads)

    def case(latest: bool) -> Step:
        sampler = NeighborSampler(list(s.FANOUTS), temporal=True, latest=latest)
        batches = DataLoader(graph, graph.nodes("train"), sampler, spec.batch).steps(_STEPS)
        return lambda: {"edges": next(batches).blocks[-1].num_edges}

    return {"uniform": case(False), "latest": case(True)}


def loader(spec: Spec) -> Cases:
    """As a user's loop has it: the library calls alone, and a dense matrix of features."""
    graph, sampler = StoredGraph(Path(spec.graph)), NeighborSampler(list(s.FANOUTS))
    batches = DataLoader(graph, graph.nodes("train"), sampler, spec.batch, device=spec.device).steps(_STEPS)

    def step() -> dict[str, Any]:
        batch = next(batches)
        return {"edges": batch.blocks[-1].num_edges, "bytes": 2 * (batch.x.nbytes + batch.y.nbytes)}

    return {"": step}


def rows_alone(spec: Spec) -> Cases:
    """The part of `loader` that no sampler can spare: copying the features of batches that were sampled beforehand."""
    graph, sampler = StoredGraph(Path(spec.graph)), NeighborSampler(list(s.FANOUTS))
    loader = DataLoader(graph, graph.nodes("train"), sampler, spec.batch, device=spec.device)
    batches = cycle([(batch.features[0].x, batch.blocks[-1].num_edges) for batch in loader.steps(range(8))])

    def step() -> dict[str, Any]:
        rows, edges = next(batches)
        return {"edges": edges, "bytes": 2 * dense(rows).nbytes}

    return {"": step}


def drop_in(spec: Spec) -> Cases:
    from benchmarks.sides import pyg_loaders
    from distgnn import pyg

    return pyg_loaders.cases(spec, pyg)


def sage(spec: Spec) -> Cases:
    return {"": _training(_sage_trainer(spec, _neighbor(spec, s.FANOUTS)), [s.FEATURES, s.HIDDEN, s.HIDDEN], s.HIDDEN)}


def subgraphs(spec: Spec) -> Cases:
    return {kind: _sampling(_sage_trainer(spec, sampler), 1) for kind, sampler in _subgraph_samplers(spec)}


def subgraph_sage(spec: Spec) -> Cases:
    return {
        kind: _training(_sage_trainer(spec, sampler), [s.FEATURES, s.HIDDEN, s.HIDDEN], s.HIDDEN)
        for kind, sampler in _subgraph_samplers(spec)
    }


def ngcf(spec: Spec, *overrides: str) -> Cases:
    trainer = _trainer(spec, [*_NGCF, *_neighbor(spec, s.NGCF_FANOUTS), *overrides])
    return {"": _training(trainer, [s.NGCF_WIDTH] * 3, s.NGCF_WIDTH)}


def ngcf_in_16_bits(spec: Spec) -> Cases:
    return ngcf(spec, "train.transfer=bfloat16")


def _each_way(spec: Spec, overrides: list[str]) -> Cases:
    """A case for each way that can divide these steps. That which `auto` chooses is named "<way> (auto)"."""
    device, cases = choose_device(spec.device, local_size()), {}
    configure_process(device, spec.threads)
    setup, world = setup_of([*spec.overrides, *overrides]), _world(device)
    automatic = choose(setup, network := setup.network(), world).name
    ways = ("examples", "nodes", "columns") if world.size > 1 else ("examples",)
    for way in (way for way in ways if way not in obstacles_of(setup, network, world.size)):
        trainer = Trainer(setup_of([*spec.overrides, *overrides, f"train.parallel={way}"]), world, Path(spec.shared))
        cases[way + " (auto)" * (way == automatic)] = partial(_counted_step, trainer.steps(_STEPS), world)
    return cases


def _counted_step(results: Iterator[StepResult], world: World) -> dict[str, Any]:
    before, result = world.traffic.bytes, next(results)
    edges = sum(block.num_edges for block in result.blocks)
    return {"loss": result.loss_and_norm[0], "sent": world.traffic.bytes - before, "edges": edges}


def divided_defaults(spec: Spec) -> Cases:
    return _each_way(spec, [])


def divided_ngcf(spec: Spec) -> Cases:
    return _each_way(spec, [*_NGCF, *_neighbor(spec, s.NGCF_FANOUTS)])


def divided_sage(spec: Spec) -> Cases:
    return _each_way(spec, [*_SAGE, *_neighbor(spec, s.FANOUTS)])


def typed(spec: Spec) -> Cases:
    """With whole neighborhoods, so that every side and every number of relations has the same edges."""
    model = ["model=sage", "model.layers=2", f"model.hidden={s.TYPED_WIDTH}", f"model.dropout={s.DROPOUT}"]
    model += ["model.input_dropout=0", "model.residual=false", "model.layer_norm=false", "inputs.use=features"]
    trainer = _trainer(spec, [*model, *_neighbor(spec, (-1, -1))])
    network, (*weights, head) = trainer.state.network, map(torch.from_numpy, s.typed_weights())
    for layer, weight in zip(network.model.layers, weights, strict=True):
        layer.conv.own_linear.weight.data[:], layer.conv.linear.weight.data[:] = weight.chunk(2, 1)
    network.head.weight.data[:], network.head.bias.data[:] = head, 0
    results = trainer.steps(_STEPS)
    return {"": lambda: {"loss": next(results).loss_and_norm[0]}}


def _with_relations(count: int, spec: Spec) -> Cases:
    return typed(replace(spec, overrides=json.loads(Path(spec.shared, "relations.json").read_text())[str(count)]))


few_relations, many_relations = partial(_with_relations, 4), partial(_with_relations, 10_000)


def inference(spec: Spec) -> Cases:
    """With room for two layers' outputs in memory, where the peers keep theirs too."""
    trainer = _sage_trainer(spec, [*_neighbor(spec, s.FANOUTS), "eval.memory_gb=4"])
    graph, layerwise, widths = trainer.setup.graph, trainer.inference, s.FEATURES + 2 * s.HIDDEN
    checked = torch.arange(0, graph.num_nodes, 100)
    labels = torch.tensor(graph.labels[::100]).long()

    def step() -> dict[str, Any]:
        embeddings, head = layerwise.embeddings(trainer.state.table.rows), trainer.state.network.head
        return {
            "loss": lambda: cross_entropy(head(embeddings.fetch(checked)).cpu(), labels).detach(),
            "flops": 2 * graph.num_nodes * 2 * widths * s.HIDDEN,
            "bytes": 4 * graph.num_edges * widths,
        }

    return {"": step}


def operators(spec: Spec) -> Cases:
    configure_process(choose_device(spec.device, 1), spec.threads)
    stored = {name: torch.from_numpy(x) for name, x in spec.arrays("block").items()}
    count = len(stored["indices"])
    block = Adjacency(StoredGraph(Path(spec.graph))).block(
        **stored, edges=torch.arange(count), correction=torch.ones(count)
    )
    block = block.apply(lambda x: x.to(spec.device))
    return cases.cases(
        spec,
        spmm=partial(ops.spmm, block),
        sddmm=partial(ops.sddmm, block),
        edge_softmax=partial(ops.edge_softmax, block),
        segment_reduce=ops.segment_reduce,
        segment_mm=ops.segment_mm,
        gather_mm=ops.gather_mm,
    )
