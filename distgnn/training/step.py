"""TrainStep: a rank's parameters and optimisers, and one training step."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn

from distgnn.distributed.embedding import RowGradient, ShardedEmbedding
from distgnn.distributed.routing import fill
from distgnn.distributed.world import World
from distgnn.loader.batch import Batch
from distgnn.loader.inputs import InputBatch
from distgnn.models.network import Network
from distgnn.ops import select_rows
from distgnn.ops.keyed import key_of
from distgnn.ops.sparse import is_transposed, transpose_ahead
from distgnn.tasks.task import Objective
from distgnn.training.checkpoint import Checkpoint
from distgnn.training.clock import Clock
from distgnn.training.optimizer import DenseOptimizer, dense_optimizer
from distgnn.training.options import TrainOptions
from distgnn.training.setup import TrainingSetup


class TrainStep:
    def __init__(self, setup: TrainingSetup, world: World, clock: Clock) -> None:
        options, layout = setup.recipe.train, setup.layout
        self._setup, self._options, self._world, self._clock = setup, options, world, clock
        self.network = setup.network().to(world.device)
        setup.objective.world = world
        setup.objective.initialize(self.network.head)
        self.table = ShardedEmbedding(
            layout.table_rows,
            layout.width,
            lr=options.lr if options.encoder_lr is None else options.encoder_lr,
            optimizer=options.table_optimizer,
            std=layout.deviation,
            seed=setup.recipe.seed,
            placement=setup.recipe.loader.table,
            transfer=options.transfer,
            distributed=world,
        )
        self.table.requires_grad_(self.table.lr > 0)
        self.optimizer = optimizer_of(self.network, options)
        self._learned = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self._transposed_layers: list[int] = []  # whose blocks the last backward pass sorted by source
        self.loss: nn.Module = _Loss(self.network, setup.objective, options.precision == "bfloat16")
        if self._learned and world.size > 1:
            self.loss = _replicated(self.loss, world, any(True for _ in self.network.model.buffers()))

    def step(self, batch: Batch, number: int, rate_factor: float) -> Tensor:
        """Collective. Returns the global batch's loss and gradient norm, on the device."""
        with self._clock("fetching"):
            rows_arrived = self._start_rows(batch.inputs)
        with self._clock("compute"):
            # While rows travel, do the part of the backward pass that needs no values.
            for layer in self._transposed_layers:
                transpose_ahead(batch.blocks[layer])
            _seed_torch(key_of(self._setup.recipe.seed, number, self._world.rank), self._world.device)
            loss = self.loss(batch, rows_arrived())
            loss.backward()
            gradient_arrived = self.table.start_gradient()
            self._transposed_layers = [layer for layer, block in enumerate(batch.blocks) if is_transposed(block)]
        if batch.sample_next:
            batch.sample_next()
        with self._clock("compute"):
            return self._update(loss.detach(), gradient_arrived(), rate_factor)

    def _update(self, loss: Tensor, rows: RowGradient | None, rate_factor: float) -> Tensor:
        # Dense gradients are the same on all ranks by now; each rank has only its own rows' gradients.
        own = torch.stack([loss, _squares(rows.values) if rows else loss.new_zeros(())])
        loss, row_squares = self._world.all_reduce(own)
        gradients = [parameter.grad for parameter in self._learned if parameter.grad is not None]
        norm = (row_squares + _squares(*gradients) if gradients else row_squares).sqrt()
        if self._options.clip:
            scale = (self._options.clip / (norm + 1e-6)).clamp(max=1)
            for gradient in gradients + ([rows.values] if rows else []):
                gradient.mul_(scale)
        self.optimizer.update(rate_factor)
        self.network.zero_grad()
        if rows:
            self.table.update(rows, self.table.lr * rate_factor)
        return torch.stack([loss, norm])

    def _start_rows(self, inputs: InputBatch) -> Callable[[], Tensor]:
        if not self._setup.layout.embedded:
            return lambda: self.table.state["weight"]
        return self.table.start_read(inputs.lookup or self.table.lookup(inputs.rows))

    def dense_state_dict(self) -> dict[str, Tensor]:
        """What all ranks have in common. Copies, since tied weights share memory, which the file format refuses."""
        groups = {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}
        return {
            f"{group}/{name}": x.cpu().clone().contiguous() for group in groups for name, x in groups[group].items()
        }

    def load(self, checkpoint: Checkpoint) -> None:
        self.network.load_state_dict(checkpoint.dense("network"))
        self.optimizer.load_state_dict(checkpoint.dense("optimizer"))
        for part, shard in self.table.state.items():
            fill(shard, self._world, partial(checkpoint.rows, part=part))
        self.table.steps = checkpoint.progress.step


def optimizer_of(network: Network, options: TrainOptions) -> DenseOptimizer:
    """It also freezes the parameters whose learning rate is 0."""
    encoder_lr, dense_lr = options.encoder_lr, options.dense_lr or options.lr
    of_task, rates, learned = set(network.head.parameters()), {}, {}
    for name, parameter in network.named_parameters():
        rate = dense_lr if encoder_lr is None or parameter in of_task else encoder_lr
        if parameter.requires_grad_(parameter.requires_grad and rate > 0).requires_grad:
            rates[name], learned[name] = rate, parameter
    return dense_optimizer(learned, rates, options)


class _Loss(nn.Module):
    """This rank's part of the global batch's loss. DDP must see the task use its head, so it wraps this."""

    def __init__(self, network: Network, objective: Objective, bfloat16: bool) -> None:
        super().__init__()
        self.network, self._objective, self._bfloat16 = network, objective, bfloat16

    def forward(self, batch: Batch, table_rows: Tensor) -> Tensor:
        with torch.autocast(table_rows.device.type, torch.bfloat16) if self._bfloat16 else nullcontext():
            embeddings = self.network(batch.blocks, batch.inputs, table_rows)
        losses = [
            self._objective.loss(
                examples,
                select_rows(embeddings, examples.nodes).float(),
                self.network.head,
                partial(batch.inputs.squared_lengths, table_rows, examples.nodes),
            )
            for examples in batch.examples
        ]
        return losses[0] if len(losses) == 1 else torch.stack(losses).sum()


def _squares(*tensors: Tensor) -> Tensor:
    """The sum of all squares, in two launches however many tensors there are."""
    flat = tensors[0].flatten() if len(tensors) == 1 else torch.cat([x.flatten() for x in tensors])
    return torch.dot(flat, flat)


def _seed_torch(key: int, device: torch.device) -> None:
    """For models that use torch's own generator: a resumed run then draws what the uninterrupted one does."""
    (torch.default_generator if device.type == "cpu" else torch.cuda.default_generators[device.index]).manual_seed(key)


def _replicated(module: nn.Module, world: World, broadcast_buffers: bool) -> nn.Module:
    """DDP that sums gradients, as the table does, where it would average them.

    A bucket travels while the backward pass goes on, and DDP waits for all of them at its end.
    """

    def add_up(_: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
        gradients = bucket.buffer()

        def summed(done: torch.futures.Future[list[Tensor]]) -> Tensor:
            done.value()  # raises if the all-reduce has failed
            return gradients

        return world.start_all_reduce(gradients).get_future().then(summed)

    # Looking for unused parameters also keeps the buckets fixed, and with them the order of sums after a resume.
    parallel = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
    parallel.broadcast_buffers = broadcast_buffers  # torch 2.13 renames the argument, and keeps the attribute
    parallel.register_comm_hook(None, add_up)
    return parallel
