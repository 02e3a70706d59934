"""The layer-wise pass: exact outputs, one layer at a time, over whole neighborhoods."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from distgnn.distributed.routing import ShardedRows, rows_on
from distgnn.distributed.world import World
from distgnn.graph.block import Block
from distgnn.graph.graph import StoredGraph
from distgnn.inference.coverage import EDGES_PER_NODE, Coverage, SomeRows, share_of_work
from distgnn.inference.layer_files import LayerFiles
from distgnn.inference.scratch import Scratch
from distgnn.loader.features import Features, SampleOn, graph_device, room_on
from distgnn.models.model import Readout
from distgnn.ops.gathered import Gathered, dense
from distgnn.ops.rowwise import take
from distgnn.sampling.neighbor import ALL, Neighborhoods

Layer = Callable[[Block, Tensor | Gathered], Tensor]
Finish = Callable[[Tensor, Tensor], Tensor]  # (nodes, their rows) → the rows to keep
_LARGEST_CHUNK, _LARGEST_ON_GPU = 2**20, 2**24  # edges
_BYTES_PER_VALUE = 32  # that a layer may take for each edge and column
_MOST_OF_A_LAYER = 0.75  # above this share of a layer's work, computing all nodes is as fast as computing only some


class LayerwisePass:
    """Each rank computes the rows that it owns, and every method is collective.

    widest          the largest width of a layer's input or output, which sets the size of a chunk
    feature_width   the largest width of the features that the input layer projects
    files           keep the layers in files, through which their ranks share the work; `world` is then this rank alone
    only_sums       see `Model`
    """

    def __init__(
        self,
        graph: StoredGraph,
        world: World,
        scratch: Scratch,
        widest: int,
        sample_on: SampleOn = "auto",
        feature_width: int = 0,
        files: LayerFiles | None = None,
        only_sums: bool = False,
    ) -> None:
        self._graph, self._world, self._scratch, self._files = graph, world, scratch, files
        owner = (world.rank, world.size) if world.size > 1 else None
        device = graph_device(graph, world.device, sample_on, owner)
        self._neighborhoods = Neighborhoods(graph, device, owner=owner)
        self._numbered = not (only_sums and world.size == 1 and world.device.type == "cpu")  # else rows are copied
        edges = max(1, min(scratch.budget // (_BYTES_PER_VALUE * widest), _LARGEST_CHUNK))
        if device.type != "cpu" and 4 * widest * graph.num_nodes < (room := room_on(device)) * world.size:
            # Nothing passes through the host, and each chunk costs launches and waits. A power of two keeps small
            # changes in the free memory from changing the chunks, and with them the rounding.
            edges = 2 ** max(int(math.log2(min(room / (_BYTES_PER_VALUE * widest), _LARGEST_ON_GPU))), 0)
        edges = min(files.world.gather(edges)) if files else edges  # those ranks take turns at one list of chunks
        self._coverage = partial(Coverage, graph, world, device, edges, max(EDGES_PER_NODE, feature_width // widest))

    @cached_property
    def whole(self) -> Coverage:
        return self._coverage(None)

    def coverages(self, wanted: np.ndarray | None, count: int) -> list[Coverage]:
        """The nodes that each of `count` layers must compute, so that the last gives the sorted nodes `wanted`.

        A layer that would do most of its full work anyway computes all nodes, and so do those before it.
        """
        found: list[Coverage] = []
        while wanted is not None and share_of_work(self._graph, wanted) <= _MOST_OF_A_LAYER:
            found.insert(0, self._coverage(wanted))
            wanted = self._sources(found[0]) if len(found) < count else None
        return [*(self.whole for _ in range(count - len(found))), *found]

    def _sources(self, coverage: Coverage) -> np.ndarray:
        """The covered nodes and their in-neighbors."""
        reached = torch.zeros(self._graph.num_nodes, dtype=torch.int32)
        for chunk in coverage.chunks:
            reached[self._neighborhoods.whole(coverage.nodes(*chunk)).nodes.cpu()] = 1
        return np.flatnonzero(self._world.all_reduce(reached).numpy()).astype(np.int32)

    def run(self, inputs: Features, layers: Sequence[Layer], readout: Readout | None) -> ShardedRows:
        """For all nodes, the last layer's output or, given one, the readout of the inputs and every layer's output."""
        h = self.run_on([self.whole] * len(layers), lambda: inputs, layers, readout)
        assert isinstance(h, ShardedRows)
        return h

    @torch.no_grad()
    def run_on(
        self,
        coverages: Sequence[Coverage],
        inputs: Callable[[], Features],
        layers: Sequence[Layer],
        readout: Readout | None,
        finish: Finish = lambda nodes, rows: rows,
    ) -> ShardedRows | SomeRows:
        """`run` with a coverage per layer. The last layer's chunks go straight on through the readout and `finish`."""

        def compute(number: int, nodes: Tensor) -> Tensor:
            block = self._block(nodes)
            h = layers[number - 1](block.apply(lambda x: x.to(self._world.device)), kept[-1].view(block.nodes))
            if number < len(layers):
                return h
            if readout:
                h = readout([x.float() for x in (*(self._rows(one, nodes, coverages[-1]) for one in kept), h)])
            return finish(nodes, h.float())

        names, last = [f"layer-{number}" for number in range(1, len(layers) + 1)], len(layers) - 1
        # `enough` has the layers after which no earlier output is read. The pass can resume from one of them.
        enough = [last] if readout else range(len(layers))
        first = next((i for i in reversed(enough) if self._files and self._files.is_finished(names[i])), 0)
        kept = [] if first else [inputs()]
        for index in range(first, len(layers)):
            h = self.each_node(names[index], partial(compute, index + 1), coverages[index])
            kept = [h] if index in enough else [*kept, h]
            if self._files and index in enough:
                self._files.discard(*names[:index])
        return h

    def _block(self, nodes: Tensor) -> Block:
        """All in-edges of the nodes. If it may, it repeats sources: finding the few duplicates takes longer."""
        if self._numbered:
            return self._neighborhoods.whole(nodes)
        block = self._neighborhoods.sample(nodes, [ALL], 0, numbered=False)
        return replace(block, src_degree=take(self._neighborhoods.adjacency.out_degree, block.nodes))

    def _rows(self, layer: Features, nodes: Tensor, coverage: Coverage) -> Tensor:
        if coverage.is_whole and isinstance(layer, ShardedRows) and layer.world.size == self._world.size:
            return rows_on(self._world.device, layer.shard, nodes // self._world.size)  # they are this rank's own
        return dense(layer.view(nodes))

    def each_node(self, name: str, compute: Callable[[Tensor], Tensor], coverage: Coverage) -> ShardedRows | SomeRows:
        """The matrix of the covered nodes, from `compute(nodes)` on each chunk. `nodes` are on the graph's device."""
        if self._files:
            stored = self._files.matrix(name, coverage.chunks, lambda *chunk: compute(coverage.nodes(*chunk)))
            return coverage.matrix(self._scratch.near(stored))
        shard = None
        for start, stop in coverage.chunks:
            rows = compute(coverage.nodes(start, stop))
            shard = self._scratch.matrix(coverage.num_own, rows.shape[1]) if shard is None else shard
            shard[start:stop] = rows
        assert shard is not None
        return coverage.matrix(shard)
