"""What training changes: a rank's network, its share of the embedding table, and their optimisers."""

from contextlib import nullcontext
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn

from distgnn.distributed.embedding import RowGradient, ShardedEmbedding
from distgnn.distributed.world import World
from distgnn.models.inputs import InputBatch
from distgnn.models.network import Network
from distgnn.models.view import View
from distgnn.ops import select_rows
from distgnn.sampling.batch import Examples
from distgnn.sampling.examples.epochs import ExampleBatches
from distgnn.tasks.task import Step
from distgnn.training.checkpoint import Checkpoint
from distgnn.training.optimizer import DenseAdam, TorchOptimizer
from distgnn.training.parallel.exchange import Tape
from distgnn.training.parallel.ways import Share, Way
from distgnn.training.setup import TrainingSetup


class TrainState:
    def __init__(self, setup: TrainingSetup, network: Network, way: Way) -> None:
        options, layout = setup.recipe.train, setup.layout
        world = way.grid.world
        self._options, self._world, self._zero = options, world, torch.zeros((), device=world.device)
        self.network = network.to(world.device)
        self.network.inputs.columns = way.grid.columns(layout.width)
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
            distributed=way.grid,
        )
        self.table.requires_grad_(self.table.lr > 0)
        self.optimizer = optimizer_of(self.network, setup)
        self._learned = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        sharing = world if isinstance(way.batches, ExampleBatches) else World(world.device)
        self.loss: nn.Module = _Loss(self.network, setup, sharing)
        # DDP's buckets would travel between the exchanges of the other ways, in an order that could differ by rank.
        self._has_ddp = way.name == "examples"
        if self._learned and world.size > 1 and self._has_ddp:
            self.loss = _replicated(self.loss, world, any(True for _ in self.network.model.buffers()))
        elif not self._has_ddp:  # a model may draw its first weights from a generator that we do not seed
            _copy_from_rank_0([*self.network.parameters(), *self.network.buffers()], world)

    def update(self, loss: Tensor, rows: RowGradient | None, rate_factor: float) -> Tensor:
        """Collective: clip the gradients and apply them. Returns the global batch's loss and gradient norm."""
        if self._learned and not self._has_ddp:
            _sum_gradients(self._learned, self._world)
            _copy_from_rank_0(list(self.network.model.buffers()), self._world)
        # Dense gradients are the same on all ranks by now; each rank has only its own rows' gradients.
        squares = _squares(rows.values) if rows else self._zero
        if self._world.has_group:
            loss, squares = self._world.all_reduce(torch.stack([loss, squares]))
        gradients = [parameter.grad for parameter in self._learned if parameter.grad is not None]
        norm = (squares + _squares(*gradients) if gradients else squares).sqrt()
        if self._options.clip:
            scale = (self._options.clip / (norm + 1e-6)).clamp(max=1)
            for gradient in gradients + ([rows.values] if rows else []):
                gradient.mul_(scale)
        self.optimizer.update(rate_factor)
        for parameter in self._learned:
            parameter.grad = None
        if rows:
            self.table.update(rows, self.table.lr * rate_factor)
        return torch.stack([loss, norm])

    def dense_state_dict(self) -> dict[str, Tensor]:
        """The state that all ranks share. It is copied, because safetensors refuses tied weights."""
        groups = {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}
        return {
            f"{group}/{name}": x.cpu().clone().contiguous() for group in groups for name, x in groups[group].items()
        }

    def load(self, checkpoint: Checkpoint) -> None:
        self.network.load_state_dict(checkpoint.dense("network", self.network))
        self.optimizer.load_state_dict(checkpoint.dense("optimizer", self.network))
        for part in self.table.state:
            self.table.fill(partial(checkpoint.rows, part=part), part)
        self.table.steps = checkpoint.progress.step


def optimizer_of(network: Network, setup: TrainingSetup) -> DenseAdam | TorchOptimizer:
    """Make the network's optimiser, and freeze the parameters whose learning rate is 0."""
    options = setup.recipe.train
    encoder_lr, dense_lr = options.encoder_lr, options.dense_lr or options.lr
    of_task, rates, learned = set(network.head.parameters()), {}, {}
    for name, parameter in network.named_parameters():
        rate = dense_lr if encoder_lr is None or parameter in of_task else encoder_lr
        if parameter.requires_grad_(parameter.requires_grad and rate > 0).requires_grad:
            rates[name], learned[name] = rate, parameter
    if options.optimizer.lower() == "adam" and not options.optimizer_args:
        return DenseAdam(learned, rates, setup.weight_decay)
    return TorchOptimizer(learned, rates, setup.weight_decay, options)


class _Loss(nn.Module):
    """This rank's share of the global batch's loss. DDP wraps this and not the network, to see the head being used."""

    def __init__(self, network: Network, setup: TrainingSetup, world: World) -> None:
        """`world` has the ranks that share a batch of examples."""
        super().__init__()
        self.network, self._world, self._bfloat16 = network, world, setup.recipe.train.precision == "bfloat16"
        self._loss = partial(setup.recipe.task.step_loss, setup.objective)

    def forward(self, share: Share, inputs: InputBatch, table_rows: Tensor, tape: Tape) -> Tensor:
        network = self.network
        views: dict[int, Tensor] = {}  # a view is computed once for all of the step's subgraphs

        def embed(positions: Tensor, view: View) -> list[Tensor]:
            if view.number not in views:
                precision = torch.autocast(table_rows.device.type, torch.bfloat16) if self._bfloat16 else nullcontext()
                with precision, network.viewed(view):
                    views[view.number] = share.embeddings(network, inputs, table_rows, tape)
            # Either way a task gets rows of its own, which it may change. The gradient of `select_rows` needs a sort.
            rows = views[view.number]
            return network.parts((rows.clone() if share.batch.in_order else select_rows(rows, positions)).float())

        def step(examples: Examples) -> Step:
            penalty = partial(share.squared_lengths, inputs, table_rows, positions := examples.nodes, tape)
            nodes = partial(share.nodes, positions)
            return Step(examples, partial(embed, positions), nodes, network.head, penalty, self._world)

        losses = [self._loss(step(examples)) for examples in share.batch.examples]
        return losses[0] if len(losses) == 1 else torch.stack(losses).sum()


def _sum_gradients(parameters: list[nn.Parameter], world: World) -> None:
    """Collective: what DDP does, after the backward pass. A parameter that no rank has used keeps no gradient."""
    used = world.start_any_rank(*(x.grad is not None for x in parameters))
    flat = torch.cat([(torch.zeros_like(x) if x.grad is None else x.grad).flatten() for x in parameters])
    sums = world.all_reduce(flat).split([x.numel() for x in parameters])
    for parameter, gradient, is_used in zip(parameters, sums, used(), strict=True):
        parameter.grad = gradient.view_as(parameter).to(parameter.dtype) if is_used else None


@torch.no_grad()
def _copy_from_rank_0(tensors: list[Tensor], world: World) -> None:
    for x in tensors:
        values = x.clone() if world.rank == 0 else torch.zeros_like(x)
        x.copy_(world.all_reduce(values.contiguous()))


def _squares(*tensors: Tensor) -> Tensor:
    """The sum of all squares, in two launches however many tensors there are."""
    flat = tensors[0].flatten() if len(tensors) == 1 else torch.cat([x.flatten() for x in tensors])
    return torch.dot(flat, flat)


def _replicated(module: nn.Module, world: World, broadcast_buffers: bool) -> nn.Module:
    """Wrap the module in DDP, with a hook that sums the ranks' gradients instead of averaging them.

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
