"""The schedule of a training step: what runs in which order, and what is in flight meanwhile.

`Pipeline.step` is the whole of it. docs/one-step.md follows it through one step on two ranks.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from distgnn.distributed.embedding import Lookup
from distgnn.distributed.world import World
from distgnn.loader.prefetch import SideStream
from distgnn.models.inputs import InputBatch, InputStore
from distgnn.ops.keyed import key_of
from distgnn.ops.sparse import is_transposed, transpose_ahead
from distgnn.sampling.neighbor import NeighborBatches
from distgnn.training.clock import Clock
from distgnn.training.parallel.exchange import Tape
from distgnn.training.parallel.ways import Share, Way
from distgnn.training.state import TrainState

Flags = Callable[[], tuple[bool, ...]]  # this rank's reasons to interrupt training, such as a signal


class BlockSize(NamedTuple):
    num_src: int
    num_dst: int
    num_edges: int


@dataclass(frozen=True)
class StepResult:
    number: int  # of steps done, including this one
    loss_and_norm: Tensor  # the global batch's loss and gradient norm, still on the device
    rate_factor: float  # what the learning rates were multiplied by
    blocks: list[BlockSize]  # of this rank's batch
    seconds: dict[str, float]  # that the clock has counted during the step, by part
    flags: list[bool]  # each is true if any rank has set it


@dataclass(frozen=True)
class _Staged:
    """A batch on the device, with all that its step needs except the values of its embedding rows."""

    share: Share
    inputs: InputBatch
    lookup: Lookup | None  # None if no node has a learned embedding

    def tensors(self) -> list[Tensor]:
        return [*self.share.tensors(), *self.inputs.tensors(), *(self.lookup.tensors() if self.lookup else ())]


class Pipeline:
    """Runs training steps. Each also stages the next one's batch. All ranks must run the same steps."""

    def __init__(self, state: TrainState, way: Way, store: InputStore, world: World, clock: Clock, seed: int) -> None:
        self._state, self._way, self._store = state, way, store
        self._world, self._clock, self._seed = world, clock, seed
        self._has_rows = state.table.num_embeddings > 0
        # A GPU works through its queue while the host samples, so only a CPU rank would otherwise wait idly.
        self._samples_while_waiting = self._has_rows and world.size > 1 and world.device.type == "cpu"
        self._transposed_layers: list[int] = []  # whose blocks the last backward pass had to sort by source
        self._side_stream = SideStream(world.device)
        self._batches: Iterator[Any] = iter(())
        self._staged: _Staged | None = None

    def run(self, steps: range, rate_factor: Callable[[int], float], flags: Flags) -> Generator[StepResult, None, None]:
        """Take the steps, one per iteration. In between, the model may be validated or saved."""
        with closing(self._way.sample(steps)) as self._batches:
            with self._side_stream.current():
                self._staged = self._stage(self._sample())
            for number in steps:
                yield self.step(number, rate_factor(number), flags)

    def step(self, number: int, rate_factor: float, flags: Flags) -> StepResult:
        """Train on the staged batch, and stage the next. Each `start_…` returns a function that waits for it."""
        state, table, clock, before = self._state, self._state.table, self._clock, dict(self._clock.seconds)
        assert self._staged is not None
        share, inputs, lookup = self._staged.share, self._staged.inputs, self._staged.lookup
        batch, tape = share.batch, Tape()
        self._side_stream.hand_over(batch, self._staged.tensors())

        # 1. Fetch. The owners send the batch's embedding rows, as the last update left them.
        with clock("fetching"):
            wait_for_rows = table.start_read(lookup) if lookup else lambda: table.state["weight"]

        with clock("compute"):
            # While the rows travel, sort the edges by source, as the backward pass will need them.
            for layer in self._transposed_layers:
                transpose_ahead(batch.blocks[layer])
            _seed_torch(key_of(self._seed, number, self._world.rank), self._world.device)
            rows = wait_for_rows()

            # 2. Compute. Divided by examples, DDP sums the dense gradients during the backward pass, bucket by bucket.
            # Divided by nodes or columns, rows travel within the forward pass, and the tape sends their gradients back.
            loss = state.loss(share, inputs, rows, tape)
            tape.backward(loss)

            # 3. Send the rows' gradients to their owners.
            wait_for_gradient = table.start_gradient()
            self._transposed_layers = [layer for layer, block in enumerate(batch.blocks) if is_transposed(block)]

        # While the gradients travel, a CPU rank already samples the next batch.
        upcoming = self._sample() if self._samples_while_waiting else None

        # 4. Update the dense parameters, and the rows that this rank owns.
        with clock("compute"):
            loss_and_norm = state.update(loss.detach(), wait_for_gradient(), rate_factor)

        # 5. Sample and route the next batch, while the ranks exchange their flags.
        # A GPU is still working through stages 1 to 4, which are only queued, so this runs on a stream beside them.
        wait_for_flags = self._world.start_any_rank(*flags())
        with self._side_stream.current():
            self._staged = self._stage(upcoming or self._sample())
        with clock("communication"):
            agreed = wait_for_flags()

        sizes = [BlockSize(block.num_src, block.num_dst, block.num_edges) for block in batch.blocks]
        seconds = {part: total - before[part] for part, total in clock.seconds.items()}
        return StepResult(number + 1, loss_and_norm, rate_factor, sizes, seconds, agreed)

    def _sample(self) -> Any:
        """What this rank can sample of the next batch on its own, or None after the last."""
        with self._clock("sampling"):
            return next(self._batches, None)

    def _stage(self, sampled: Any) -> _Staged | None:
        """Finish sampling a batch, read its features, and route it: tell each owner which rows it will ask for."""
        if sampled is None:
            return None
        with self._clock("sampling"):
            share = self._way.share(sampled)
        with self._clock("fetching"):
            inputs = self._store.gather(share.batch.blocks[0].nodes)
            if not self._has_rows:
                return _Staged(share, inputs, None)
            distinct = isinstance(self._way.batches, NeighborBatches)  # the subgraphs of a batch may share nodes
            lookup = self._state.table.lookup(inputs.rows, ahead=True, distinct=distinct, counts=share.input_counts)
            return _Staged(share, inputs, lookup)


def _seed_torch(key: int, device: torch.device) -> None:
    """Seed torch's own generator, so that a model that uses it draws the same numbers after a resume."""
    (torch.default_generator if device.type == "cpu" else torch.cuda.default_generators[device.index]).manual_seed(key)
