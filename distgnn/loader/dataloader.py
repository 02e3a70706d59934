"""The loader of sampled batches, for the trainer and for users' own loops."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import torch

from distgnn.distributed.world import World, current_world
from distgnn.graph.graph import StoredGraph
from distgnn.loader.batch import Batch, NodeBatch, PairBatch
from distgnn.loader.features import FeatureStore, Placement, SampleOn, graph_device
from distgnn.loader.one_hop import watch
from distgnn.loader.prefetch import SideStream
from distgnn.loader.seeds import example_source_of
from distgnn.loader.workers import Steps, load
from distgnn.sampling.adjacency import CPU
from distgnn.sampling.batch import BatchSpec, SampledBatch, Sampler
from distgnn.sampling.examples.pairs import PairExamples
from distgnn.system.bounds import Count, Depth, Multiple, Whole, converted
from distgnn.system.errors import UserError
from distgnn.system.memory import PROCESS_BYTES, require_memory

_STATE_FORMAT = 1


class DataLoader:
    """Yields batches of sampled blocks around `seeds`, which are node indices, a mask, or `Pairs`.

    `batch_size` is summed over all ranks; a subgraph sampler ignores it. Every rank gets the same number of batches,
    some of which may be empty, and no example is repeated or dropped. A batch depends only on `seed`, the epoch and its
    position, and not on the number of ranks, workers or threads.

    layers          the number of blocks, unless the sampler has a list of fanouts
    device          where batches are put
    num_workers     processes that sample on the CPU, each `prefetch_factor` batches ahead
    features        where features are kept: "device", "sharded" over the ranks' devices, or "host"
    sample_on       "auto" samples neighbors on the device if the graph fits there; "host" always samples on the CPU
    distributed     whether to divide each batch among the ranks of torch.distributed's default group, if there is one

    The ranks and the current GPU are looked up whenever an iteration starts, so the loader may be made before either.
    """

    batch_sampler = None  # Lightning reads it wherever there is a `sampler`

    def __init__(
        self,
        graph: StoredGraph,
        seeds: Any,
        sampler: Sampler,
        batch_size: int = 1024,
        *,
        layers: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        device: torch.device | str = "cpu",
        num_workers: int = 0,
        prefetch_factor: int = 2,
        features: Placement = "auto",
        sample_on: SampleOn = "auto",
        distributed: bool | World = True,
    ) -> None:
        require_graph(graph)
        if isinstance(sampler, type) or not isinstance(sampler, Sampler):
            raise UserError(f"{sampler!r} is no sampler of distgnn's. Give one like distgnn.NeighborSampler([10, 10]).")
        self._graph, self._device, self._distributed = graph, torch.device(device), distributed
        self._first_step = self._next_step = 0  # of the next iteration; and of whichever iteration comes to it
        self._workers = converted("num_workers", num_workers, Whole)
        self._prefetch = converted("prefetch_factor", prefetch_factor, Multiple)
        require_memory(
            self._workers * PROCESS_BYTES, f"{self._workers:,} workers", "Lower loader.workers, or num_workers."
        )
        self._features = converted("features", features, Placement)
        self._examples = seeds if hasattr(seeds, "sample_within") else example_source_of(graph, seeds)
        if not self._examples.num_examples:
            raise UserError("There are no seeds, so there is nothing to load.")
        size, seed = converted("batch_size", batch_size, Count), converted("seed", seed, Whole)
        spec = BatchSpec(graph, self._examples, _layers(sampler, layers), size, seed, shuffle)
        self._has_yielded = False
        self._sample_on = converted("sample_on", sample_on, SampleOn)
        self._world, self.dataset = World(CPU), Steps(sampler, spec, CPU)
        self._store: FeatureStore | None = None
        if isinstance(distributed, World):
            self._join()
        self._length = self.dataset.batches.steps_per_epoch

    def _join(self) -> None:
        """Find this process's rank and device. If they have changed, the graph and the features are placed anew."""
        before, self._world = self._world, current_world(self._device, self._distributed)
        if self._world.device != before.device:
            self.dataset = replace(self.dataset, device=graph_device(self._graph, self._world.device, self._sample_on))
        if replace(before, traffic=self._world.traffic) != self._world:
            self._store = None

    @property
    def sampler(self) -> Self:
        """Lightning, and loops written for DDP, call `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next iteration. Without this, each iteration advances to the next epoch."""
        epoch = converted("epoch", epoch, Whole)
        if epoch != self._first_step // len(self):  # or it would undo `load_state_dict`
            self._first_step = epoch * len(self)
        self._next_step = self._first_step

    def state_dict(self) -> dict[str, int]:
        """The place of the next batch. It is the same on all ranks, and loads on any number of them."""
        epoch, batch = divmod(self._next_step, len(self))
        return {"format": _STATE_FORMAT, "epoch": epoch, "batch": batch}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Let the next iteration give the rest of that state's epoch."""
        if state.get("format") != _STATE_FORMAT:
            raise UserError(f"{state} is no state of this release's DataLoader. Give what its state_dict() returned.")
        self._first_step = self._next_step = state["epoch"] * len(self) + min(state["batch"], len(self) - 1)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        """It starts at the first batch and not before, since a resuming Lightning sets the epoch in between."""
        first = self._first_step
        stop = self._first_step = (first // len(self) + 1) * len(self)
        with closing(self.steps(range(first, stop))) as batches:
            for self._next_step, batch in enumerate(batches, first + 1):
                yield batch

    def steps(self, steps: range) -> Generator[Batch, None, None]:
        """The batches of any steps, counted over all epochs, so that a loop can resume in the middle of an epoch."""
        self._join()
        if self._store is None:
            featured = [kind for kind in self._graph.schema.node_types if kind.feature_width]
            self._store = FeatureStore(self._graph, featured, self._features, self._world)
        store = self._store
        # When the caller asks for a batch, a GPU has only queued the last step's kernels. This work overlaps them.
        side_stream = SideStream(self._world.device)
        with closing(self.sample(steps)) as batches:
            for _ in steps:
                with side_stream.current():
                    sampled = self.to_device(next(batches))
                    features = store.gather(sampled.blocks[0].nodes)
                side_stream.hand_over(sampled, (x for part in features for x in part.tensors()))
                if not self._has_yielded:
                    self._has_yielded = True
                    watch(sampled.blocks[0])
                fields = sampled.blocks, sampled.examples, features, self._world.size
                if isinstance(self._examples, PairExamples):
                    yield PairBatch(*fields, self._examples)
                else:
                    yield NodeBatch(*fields, self._graph)

    def sample(self, steps: range) -> Generator[SampledBatch, None, None]:
        """The blocks and examples of the same batches, without features, on the device that sampled them."""
        self._join()
        return load(self.dataset, steps, self._world, self._workers, self._prefetch)

    def to_device(self, sampled: SampledBatch) -> SampledBatch:
        device = self._world.device
        at_hand = self.dataset.batches.device == device
        return sampled if at_hand else sampled.apply(lambda x: x.to(device, non_blocking=True))


def require_graph(graph: object) -> None:
    if not isinstance(graph, StoredGraph):
        raise UserError(
            f"A {type(graph).__module__}.{type(graph).__name__} is no distgnn.Graph. Make one with distgnn.prepare, or "
            "with Graph.from_edges, from_pyg, from_dgl or from_scipy."
        )


def _layers(sampler: Sampler, layers: int | None) -> int:
    if layers is not None:
        return converted("layers", layers, Depth)
    if isinstance(fanouts := getattr(sampler, "fanouts", None), list) and fanouts:
        return len(fanouts)
    raise UserError(
        f"This {type(sampler).__name__} does not say how many blocks to make. Give the model's number of layers, as in "
        "DataLoader(graph, seeds, sampler, layers=2)."
    )
