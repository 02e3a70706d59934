"""The parameters of a run on one rank, and one step of gradient descent on them."""

from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn

from distgnn.distributed.world import World
from distgnn.embedding.rows import fill
from distgnn.embedding.table import ShardedTable
from distgnn.models.inputs import InputBatch
from distgnn.ops.keyed import key_of, uniform_rows
from distgnn.sampling.batch import Batch
from distgnn.training.clock import Clock
from distgnn.training.optimizer import DenseAdam
from distgnn.training.setup import TrainingSetup


class TrainStep:
    def __init__(self, setup: TrainingSetup, world: World, clock: Clock) -> None:
        options, layout = setup.recipe.train, setup.layout
        self._setup, self._options, self._world, self._clock = setup, options, world, clock
        self.network = setup.network(setup.objective.num_outputs).to(world.device)
        self.table = ShardedTable(layout.table_rows, layout.width, options.table_optimizer, world)
        fill(self.table.state["weight"], world, self.initial_rows)

        encoder_lr, dense_lr = options.encoder_lr, options.dense_lr or options.lr
        self._table_lr = (options.lr if encoder_lr is None else encoder_lr) if layout.embedded else 0
        rates, learned = {}, {}
        for name, parameter in self.network.named_parameters():
            rate = dense_lr if encoder_lr is None or name.startswith("head.") else encoder_lr
            if parameter.requires_grad_(parameter.requires_grad and rate > 0).requires_grad:
                rates[name], learned[name] = rate, parameter
        self.optimizer = DenseAdam(learned, rates, options.weight_decay)
        self._parallel = _replicated(self.network, world) if learned and world.size > 1 else self.network

    def initial_rows(self, rows: Tensor) -> Tensor:
        layout = self._setup.layout
        return uniform_rows(key_of(self._setup.recipe.seed, "table"), rows, layout.width, layout.deviation)

    def step(self, batch: Batch, input_batch: InputBatch, number: int, rate_factor: float) -> Tensor:
        """Collective. Returns the global batch's loss and gradient norm, on the device."""
        world = self._world
        with self._clock("fetching"):
            lookup = self.table.lookup(input_batch.rows) if self._setup.layout.embedded else None
        with self._clock("compute"):
            _seed_torch(key_of(self._setup.recipe.seed, number, world.rank), world.device)
            embeddings = (
                self.table.state["weight"] if lookup is None else lookup.values.requires_grad_(self._table_lr > 0)
            )
            loss = self._loss(batch, input_batch, embeddings)
            loss.backward()

            rows = self.table.gradient(lookup) if lookup and self._table_lr else None
            # Dense gradients are the same on all ranks by now; each rank has only its own rows' gradients.
            loss, row_squares = world.all_reduce(
                torch.stack([loss.detach(), _squares([rows.values] if rows else [], loss)])
            )
            gradients = self.optimizer.gradients()
            norm = (row_squares + _squares(gradients, loss)).sqrt()
            if self._options.clip:
                scale = (self._options.clip / (norm + 1e-6)).clamp(max=1)
                for gradient in gradients + ([rows.values] if rows else []):
                    gradient.mul_(scale)
            self.optimizer.update(rate_factor)
            if rows:
                self.table.update(rows, self._table_lr * rate_factor, number + 1)
        return torch.stack([loss, norm])

    def _loss(self, batch: Batch, input_batch: InputBatch, embeddings: Tensor) -> Tensor:
        """This rank's part of the global batch's loss."""
        with torch.autocast(self._world.device.type, torch.bfloat16, enabled=self._options.precision == "bfloat16"):
            outputs = self._parallel(batch.blocks, input_batch, embeddings)
        losses = [
            self._setup.objective.loss(
                examples,
                outputs.index_select(0, examples.nodes).float(),
                partial(input_batch.squared_lengths, embeddings, examples.nodes),
            )
            for examples in batch.examples
        ]
        return torch.stack(losses).sum() if losses else outputs.float().sum()  # without examples there are no outputs


def _squares(tensors: list[Tensor], like: Tensor) -> Tensor:
    return sum((torch.dot(x.flatten(), x.flatten()) for x in tensors), like.new_zeros(()))


def _seed_torch(key: int, device: torch.device) -> None:
    """For models that use torch's own generator: a resumed run then draws what the uninterrupted one does."""
    (torch.default_generator if device.type == "cpu" else torch.cuda.default_generators[device.index]).manual_seed(key)


def _replicated(network: nn.Module, world: World) -> nn.Module:
    """DDP that sums gradients, as the table does, where it would average them."""

    def add_up(_: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
        future: torch.futures.Future[Tensor] = torch.futures.Future()
        future.set_result(world.all_reduce(bucket.buffer()))
        return future

    # Looking for unused parameters also keeps the buckets fixed, and with them the order of sums after a resume.
    parallel = nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)
    parallel.register_comm_hook(None, add_up)
    return parallel
