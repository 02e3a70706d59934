"""The three ways to divide a step. Each turns the global batch into this rank's blocks and exchanges.

In every way a rank computes the loss of its own share of the examples, and every draw is the same.
"""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor

from distgnn.distributed.columns import Grid, wanted_by_all
from distgnn.distributed.routing import Route, grouped_by_owner
from distgnn.distributed.world import World
from distgnn.graph.block import Block
from distgnn.loader.dataloader import DataLoader
from distgnn.loader.prefetch import examples_of
from distgnn.models.inputs import InputBatch
from distgnn.models.network import Network
from distgnn.ops import Gathered
from distgnn.ops.rowwise import Numbering, select_rows, take
from distgnn.sampling.batch import Batches, Examples, SampledBatch, SampledExamples
from distgnn.sampling.neighbor import NeighborBatches
from distgnn.training.parallel.exchange import ColumnExchange, Exchange, RowExchange, Tape

WayName = Literal["examples", "nodes", "columns"]


@dataclass(frozen=True)
class Share:
    """A rank's work in one step, on its device."""

    batch: SampledBatch  # the examples' nodes are positions among the rows that `to_examples` gives
    between_layers: list[Exchange] = field(default_factory=list)  # one after each layer but the last, or none
    to_examples: Exchange | None = None  # from the embeddings that this rank computes to those that its examples need
    input_counts: Tensor | None = None  # those of `grouped_by_owner`, if the first block's sources are in its order
    slices: int = 1  # of the columns

    def embeddings(self, network: Network, inputs: InputBatch, table_rows: Tensor, tape: Tape) -> Tensor:
        """Collective: the forward pass, up to the rows that the examples' nodes point at."""
        blocks, exchanges = self.batch.blocks, self.between_layers
        if self.to_examples is None:
            return network(blocks, inputs, table_rows)

        def between(index: int, h: Tensor | Gathered) -> tuple[Tensor | Gathered, Tensor | None]:
            exchange = exchanges[index - 1] if index and exchanges else None
            if isinstance(h, Gathered) or not (exchange or (h.requires_grad and network.reads_all)):
                return h, None
            return tape.cross(exchange, h, seeds=blocks[-1].num_dst)

        h = network.encode(blocks, network.inputs(inputs, table_rows), between)
        return tape.cross(self.to_examples, h, network.width)[0]

    def nodes(self, positions: Tensor) -> Tensor:
        """Collective: the graph's index of each of the examples' nodes. Not for a step that is divided by columns."""
        block = self.batch.blocks[-1]
        seeds = block.nodes[: block.num_dst, None]
        return (seeds if self.to_examples is None else self.to_examples.forward(seeds, 1))[positions, 0]

    def squared_lengths(self, inputs: InputBatch, table_rows: Tensor, positions: Tensor, tape: Tape) -> Tensor:
        """Collective: the squared norm of the learned input embedding of each of the examples' nodes."""
        if self.to_examples is None:
            return inputs.squared_lengths(table_rows, positions)
        seeds = torch.arange(self.batch.blocks[-1].num_dst, device=positions.device)
        by_slice, _ = tape.cross(self.to_examples, inputs.squared_lengths(table_rows, seeds)[:, None], self.slices)
        return select_rows(by_slice.sum(1), positions)

    def tensors(self) -> list[Tensor]:
        return [x for exchange in filter(None, (*self.between_layers, self.to_examples)) for x in exchange.tensors()]


class Way(Protocol):
    name: ClassVar[WayName]
    grid: Grid  # how the embedding table is sharded
    batches: Batches

    def sample(self, steps: range) -> Generator[Any, None, None]:
        """For each step, as much as this rank can sample without the others."""

    def share(self, sampled: Any) -> Share:
        """Collective: sample the rest."""


class ByExamples:
    """Each rank computes the whole neighborhoods of its own examples. Where these overlap, ranks repeat the work."""

    name: ClassVar[WayName] = "examples"

    def __init__(self, loader: DataLoader, world: World) -> None:
        self.loader, self.batches, self.grid = loader, loader.dataset.batches, Grid(world)

    def sample(self, steps: range) -> Generator[SampledBatch, None, None]:
        return self.loader.sample(steps)

    def share(self, sampled: SampledBatch) -> Share:
        return Share(self.loader.to_device(sampled))


class _Cooperative:
    """A way in which the ranks first agree on who computes which seeds."""

    batches: Batches

    def __init__(self, batches: NeighborBatches, grid: Grid) -> None:
        self.batches = batches
        self._batches, self.grid, self._world = batches, grid, grid.world
        device, count = grid.world.device, batches.spec.graph.num_nodes
        self._number = batches.numbering if batches.device == device else Numbering(count, device)

    def sample(self, steps: range) -> Generator[tuple[int, SampledExamples], None, None]:
        return examples_of(self._batches, steps, self._world)

    def _seeds(self, examples: Examples) -> tuple[Tensor, Examples]:
        """The examples' distinct nodes, and the examples with positions among those. Both are on the device."""
        examples = examples.apply(self._to_device)
        seeds, positions = self._number(examples.nodes)
        return seeds, replace(examples, nodes=positions.long())

    def _to_device(self, x: Tensor) -> Tensor:
        return x.to(self._world.device, non_blocking=True)


class ByNodes(_Cooperative):
    """Node v is sampled and computed once, by rank v mod the world size, and rows travel between the layers.

    This is cooperative minibatching (Balın et al. 2023). A rank reads only its own nodes' edges.
    """

    name: ClassVar[WayName] = "nodes"

    def __init__(self, batches: NeighborBatches, world: World, group_inputs: bool) -> None:
        """`group_inputs` says that the input nodes are distinct and that node v has row v of the embedding table."""
        super().__init__(batches, Grid(world))
        self._group_inputs = group_inputs

    def share(self, sampled: tuple[int, SampledExamples]) -> Share:
        (step, drawn), batches = sampled, self._batches
        seeds, examples = self._seeds(drawn.examples)
        nodes, to_examples = self._ask_owners(seeds, None)
        excluded = None if drawn.excluded is None else drawn.excluded.to(batches.device)
        blocks: list[Block] = []
        exchanges: list[Exchange] = []
        for layer in reversed(range(batches.spec.layers)):
            block = batches.block(step, layer, nodes.to(batches.device), excluded).apply(self._to_device)
            block, counts = self._grouped(block) if layer or self._group_inputs else (block, None)
            blocks.insert(0, block)
            if layer:
                nodes, exchange = self._ask_owners(block.nodes, counts)
                exchanges.insert(0, exchange)
        return Share(SampledBatch(blocks, [examples]), exchanges, to_examples, counts)

    def _ask_owners(self, wanted: Tensor, counts: Tensor | None) -> tuple[Tensor, RowExchange]:
        """The nodes that this rank has to compute, beginning with its own among `wanted`, and how their rows travel."""
        route = Route(wanted, self._world, ahead=True, counts=counts)
        nodes, places = self._number(route.requested * self._world.size + self._world.rank)
        return nodes, RowExchange(route, places, len(nodes))

    def _grouped(self, block: Block) -> tuple[Block, Tensor]:
        """The block with its sources in the order in which their rows arrive. Its destinations stay the first."""
        order, places, counts = grouped_by_owner(block.nodes, self._world)
        nodes, degrees = take(block.nodes, order), take(block.src_degree, order)
        return replace(block, indices=take(places, block.indices), nodes=nodes, src_degree=degrees), counts


class ByColumns(_Cooperative):
    """Each rank of a group propagates a slice of the columns for all of the group's examples (Gandhi and Iyer 2021).

    Only the seeds' rows travel. It is for models whose layers only sum, and so never mix two columns.
    """

    name: ClassVar[WayName] = "columns"

    def __init__(self, batches: NeighborBatches, grid: Grid, width: int) -> None:
        super().__init__(batches, grid)
        self._first_column = grid.columns(width).start

    def share(self, sampled: tuple[int, SampledExamples]) -> Share:
        (step, drawn), batches, across = sampled, self._batches, self.grid.across
        seeds, examples = self._seeds(drawn.examples)
        wanted, counts = wanted_by_all(seeds, across.staging)
        nodes, places = self._number(wanted)
        blocks = batches.blocks(step, nodes.to(batches.device), drawn.excluded)
        blocks = [replace(block, first_column=self._first_column).apply(self._to_device) for block in blocks]
        return Share(
            SampledBatch(blocks, [examples]), [], ColumnExchange(across, counts, places, len(nodes)), slices=across.size
        )
