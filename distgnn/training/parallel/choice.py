"""`train.parallel`: choosing the way to divide a step, from the first batch's counts and the link's measured speed."""

import logging
import math
import time
from dataclasses import dataclass, replace
from functools import cache

import torch

from distgnn.distributed.columns import Grid
from distgnn.distributed.world import Traffic, World
from distgnn.loader.features import graph_device
from distgnn.models.network import Network
from distgnn.sampling.adjacency import CPU, Owner
from distgnn.sampling.neighbor import NeighborBatches, NeighborSampler
from distgnn.system.errors import UserError
from distgnn.training.checkpoint import Progress
from distgnn.training.parallel.ways import ByColumns, ByExamples, ByNodes, Way, WayName
from distgnn.training.setup import TrainingSetup

log = logging.getLogger(__name__)
_NARROWEST = 8  # columns of a slice; below this, a row is less than half a cache line and its sum gets no cheaper
_CLEAR_GAIN = 2  # times the fixed cost of an exchange; for less, a step stays divided by examples
_PROBE_BYTES = 2**23


@dataclass(frozen=True)
class _Rates:
    """Seconds per unit of work. They are rough estimates, which need only put the ways in the right order."""

    edge: float  # drawing one, and sorting it by source for the backward pass
    summed: float  # adding one value along an edge, in both passes
    value: float  # of a node's row in one layer, or in the table: copies, activations and the optimiser
    weight: float  # one weight applied to one node, in both passes
    exchange: float  # the fixed cost of one exchange, with its routing


_CORE = _Rates(edge=3e-8, summed=2.5e-10, value=4e-9, weight=1e-10, exchange=1e-3)  # of one thread
_GPU = _Rates(edge=5e-10, summed=4e-12, value=3e-11, weight=3e-13, exchange=3e-4)  # never checked on a GPU


@dataclass(frozen=True)
class Counts:
    """A rank's work in one step."""

    edges: int  # drawn
    summed: int  # edges times their width
    values: int  # of the rows that the layers and the table's optimiser write
    weights: int  # nodes times the weights that are applied to them
    sent: int  # bytes
    exchanges: int


@dataclass(frozen=True)
class Choice:
    name: WayName
    slices: int  # of the embedding table's columns
    repeated: float  # the share of all ranks' sums along edges that another rank also computes, in the first step


def choose(setup: TrainingSetup, network: Network, world: World, earlier: Progress | None = None) -> Choice:
    """Collective. `earlier` is of a resumed run on as many ranks, whose way `auto` keeps so that no bit changes."""
    wanted = setup.recipe.train.parallel
    if world.size == 1:
        return Choice("examples", 1, 0.0)
    slices, obstacles = _slices(setup.layout.width, world.size), obstacles_of(setup, network, world.size)
    if wanted in obstacles:
        raise UserError(f"train.parallel={wanted} {obstacles[wanted]}. Set it to auto.")
    if "nodes" in obstacles:  # each example or subgraph has its own copies of its nodes, so no rank repeats any
        return Choice("examples", 1, 0.0)
    if wanted == "auto" and network.depends_on_ranks:  # then the way would change the model, and not only the speed
        wanted = "examples"
    names: list[WayName] = [name for name in ("examples", "nodes", "columns") if name not in obstacles]
    kept = earlier.way if earlier else None
    name, reason = next((name for name in names if name == (kept if wanted == "auto" else wanted)), None), ""
    on_host = replace(world, device=CPU, traffic=Traffic())

    @cache
    def counts(name: WayName) -> list[Counts]:
        return world.gather(_counts(Choice(name, slices, 0.0), setup, network, on_host))

    if name is None:
        speed = _link_speed(replace(world, traffic=Traffic()))
        threads = min(world.gather(torch.get_num_threads()))
        times = {name: _seconds(name, counts(name), setup, world, speed, threads) for name in names}
        margin = _CLEAR_GAIN * (_CORE if world.device.type == "cpu" else _GPU).exchange
        name = min(names, key=lambda name: times[name] - margin * (name == "examples"))
        estimates = ", ".join(f"{1000 * seconds:,.1f} ms by {name}" for name, seconds in times.items())
        reason = f": at the link's {speed / 1e9:.2g} GB/s, a step should take about {estimates}"
    if world.rank == 0:
        log.info("Dividing each step by %s%s.", name, reason)
    repeated = earlier.repeated if earlier and name == kept else 0.0
    if name not in (kept, "nodes"):
        once, total = (sum(rank.summed for rank in counts(each)) for each in ("nodes", name))
        repeated = 1 - once / total if total else 0.0
    return Choice(name, slices if name == "columns" else 1, repeated)


def obstacles_of(setup: TrainingSetup, network: Network, ranks: int) -> dict[str, str]:
    """Why a way cannot divide this run's steps, for each that cannot."""
    if not isinstance(setup.loader(network.depth, World(CPU)).dataset.batches, NeighborBatches):
        reason = "needs neighbor sampling without times, in which the examples share their nodes"
        return {"nodes": reason, "columns": reason}
    if setup.recipe.task.needs_whole_rows:
        return {"columns": "cannot serve a PairTask, whose loss may read and change whole rows of each layer"}
    if not (network.model.only_sums and setup.layout.embedded and network.width == setup.layout.width):
        return {"columns": "needs learned embeddings and a model whose layers and readout only sum, such as lightgcn"}
    if _slices(setup.layout.width, ranks) == 1:
        return {"columns": f"cannot divide {setup.layout.width} columns among {ranks} ranks"}
    return {}


def _slices(width: int, ranks: int) -> int:
    """The most that divide the ranks evenly and are wide enough; or else the fewest; or 1 if there are none."""
    divisors = [count for count in range(2, min(ranks, width) + 1) if ranks % count == 0]
    return max((count for count in divisors if width // count >= _NARROWEST), default=min(divisors, default=1))


def way_of(choice: Choice, setup: TrainingSetup, layers: int, world: World) -> Way:
    if choice.name == "examples":
        return ByExamples(setup.loader(layers, world, in_place=True), world)
    steps = setup.loader(layers, replace(world, device=CPU), in_place=world.device.type == "cpu").dataset
    owner, device = _sampled_by(choice.name, setup, world)
    batches = steps.sampler.bind(replace(steps.spec, owner=owner), device)
    assert isinstance(batches, NeighborBatches)
    if choice.name == "columns":
        return ByColumns(batches, Grid(world, choice.slices), setup.layout.width)
    return ByNodes(batches, world, setup.layout.table_rows == setup.graph.num_nodes)


def _sampled_by(name: str, setup: TrainingSetup, world: World) -> tuple[Owner | None, torch.device]:
    """Whose edges this rank samples in that way, where None is everyone's, and on which device."""
    owner = (world.rank, world.size) if name == "nodes" else None
    return owner, graph_device(setup.training_graph, world.device, setup.recipe.loader.graph, owner)


def _counts(choice: Choice, setup: TrainingSetup, network: Network, world: World) -> Counts:
    """Collective: sample the first step on the host in that way, and count."""
    way = way_of(choice, setup, network.depth, world)
    own = world.share(way.batches.global_size(0))
    share = way.share(way.batches.sample(0, own) if way.name == "examples" else next(way.sample(range(1))))
    blocks, grid, layout = share.batch.blocks, way.grid, setup.layout
    columns = len(range(layout.width)[grid.columns(layout.width)])
    widths = (
        [columns] * (len(blocks) + 1) if way.name == "columns" else [*network.input_widths, network.input_widths[-1]]
    )
    weights = [sum(x.numel() for x in layer.parameters()) for layer in network.model.layers]
    table_rows = blocks[0].num_src * layout.table_rows // setup.graph.num_nodes
    seeds = len(share.batch.examples[0].nodes.unique())
    between = sum(block.num_src * width for block, width in zip(blocks[1:], widths[1:], strict=False))
    travelling = table_rows * columns * _away(grid.down)
    if way.name != "examples":
        travelling += seeds * network.width * _away(world if way.name == "nodes" else grid.across)
        travelling += between * _away(world) if way.name == "nodes" else 0
    return Counts(
        edges=sum(block.num_edges for block in blocks),
        summed=sum(block.num_edges * min(widths[i : i + 2]) for i, block in enumerate(blocks)),
        values=sum(block.num_dst * width for block, width in zip(blocks, widths[1:], strict=False))
        + 2 * table_rows * columns,
        weights=sum(block.num_dst * count for block, count in zip(blocks, weights, strict=True)),
        sent=round(2 * 4 * travelling),  # the rows, and their gradients
        exchanges=len(share.between_layers) + (share.to_examples is not None) + bool(table_rows and grid.down.size > 1),
    )


def _away(world: World) -> float:
    """The share of rows that belong to another rank."""
    return 1 - 1 / world.size


def _seconds(name: str, ranks: list[Counts], setup: TrainingSetup, world: World, speed: float, threads: int) -> float:
    """Collective: an estimate of the busiest rank's time for a step."""
    sampled_on = _sampled_by(name, setup, world)[1]
    rates, workers = (_CORE, threads) if world.device.type == "cpu" else (_GPU, 1)
    on_host = any(world.gather(sampled_on.type == "cpu" or not isinstance(setup.sampler, NeighborSampler)))
    samplers = max(threads, min(world.gather(setup.loader_workers(world))) if name == "examples" else 0)
    per_edge = _CORE.edge / samplers if on_host else _GPU.edge

    def seconds(counts: Counts) -> float:
        copied = counts.sent / 4 * rates.value  # each value that travels is also gathered, or summed, on both sides
        computed = counts.summed * rates.summed + counts.values * rates.value + counts.weights * rates.weight + copied
        return counts.edges * per_edge + computed / workers + counts.sent / speed + counts.exchanges * rates.exchange

    return max(map(seconds, ranks))


def _link_speed(world: World) -> float:
    """Collective: the bytes per second that each rank can send while all do, rounded to a power of two.

    The rounding keeps the noise of the measurement from changing the choice between two runs of one command.
    """
    counts = [_PROBE_BYTES // 4 // world.size] * world.size
    values, best = torch.zeros(sum(counts), device=world.device), math.inf
    for _ in range(6):  # the first ones also connect the ranks, and touch new memory
        start = time.perf_counter()
        world.all_to_all(values, counts, counts)[:1].cpu()
        best = min(best, time.perf_counter() - start)
    return 2.0 ** round(math.log2(_PROBE_BYTES * _away(world) / max(world.gather(best))))
