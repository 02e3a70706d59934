"""ShardedEmbedding: learned embeddings, sharded by row and updated outside DDP. A step costs O(rows looked up)."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

import torch
from annotated_types import Le
from torch import Tensor, nn

from distgnn.distributed.columns import Grid
from distgnn.distributed.routing import Route, ShardedRows, fill, own_rows, rows_on
from distgnn.distributed.world import World, current_world
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.backends.constants import BETAS
from distgnn.ops.keyed import key_of, uniform_rows
from distgnn.ops.rowwise import Numbering, sum_rows, table_of_zeros
from distgnn.system.bounds import NonNegative, Whole, converted
from distgnn.system.errors import UserError
from distgnn.system.machine import free_memory
from distgnn.system.memory import require_memory

log = logging.getLogger(__name__)
RowOptimizer = Literal["adam", "adagrad"]
TablePlacement = Literal["auto", "device", "host"]
Transfer = Literal["float32", "bfloat16"]
_SHARE_OF_DEVICE = 0.7  # of a GPU's free memory; the steps need the rest
Numbered = tuple[Tensor, Tensor | None]  # the distinct rows; and each lookup's place among them, if any row repeats
_UNSTEPPED = 100  # gradients that may arrive before the first step()


@dataclass(frozen=True)
class RowGradient:
    rows: Tensor  # distinct rows of this rank's shard
    values: Tensor  # summed over all lookups on all ranks; on the rank's device


@dataclass(frozen=True)
class Lookup:
    """The routing of a lookup. It does not depend on the table's values, so it can be made a step ahead."""

    route: Route
    requested: Tensor  # `route.requested`, on the device that holds the shard
    numbered: Numbered | None = None

    def tensors(self) -> list[Tensor]:
        return [*self.route.tensors(), *(x for x in self.numbered or () if x is not None)]


class ShardedEmbedding(nn.Module):
    """An embedding table whose row i lives on rank i mod the world size, with its own row-sparse optimiser.

    Call it on node indices, and call `step()` after the backward pass. Both are collective. It has no parameters, so it
    may sit inside a model that DDP wraps and a torch optimiser trains. Rows start as a function of `seed` and their
    index, with mean 0 and deviation `std`, whatever the number of ranks.

    Lookups come out on `device`. With `placement="host"` the rows and moments stay in the host's memory and are updated
    there; "auto" does that where this rank's would take over 70% of the GPU's free memory.

    With `transfer="bfloat16"` rows and their gradients travel in half the bytes. They are rounded on one rank too, so a
    lookup gives the same values on any number of ranks. The table and the sums of gradients stay in float32.

    `state` has this rank's rows of "weight" and of the optimiser's moments, and `state_dict()` has the same. So each
    rank saves its own, or one saves the result of `whole_state_dict()`, which loads on any number of ranks.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        lr: float = 0.01,
        optimizer: RowOptimizer = "adam",
        std: float = 0.05,
        seed: int = 0,
        device: torch.device | str = "cpu",
        placement: TablePlacement = "auto",
        transfer: Transfer = "float32",
        distributed: bool | World | Grid = True,
    ) -> None:
        super().__init__()
        self.num_embeddings = converted("num_embeddings", num_embeddings, Annotated[Whole, Le(2**62)])
        self.embedding_dim = converted("embedding_dim", embedding_dim, Annotated[Whole, Le(2**62)])
        self.lr, self.optimizer = converted("lr", lr, NonNegative), converted("optimizer", optimizer, RowOptimizer)
        # Only the trainer gives a Grid. The table is then this rank's slice of the columns, sharded by row as usual.
        self.grid = distributed if isinstance(distributed, Grid) else Grid(current_world(device, distributed))
        self.world, self.columns, self.steps = self.grid.down, self.grid.columns(self.embedding_dim), 0
        self._lacks_group = distributed is True and not torch.distributed.is_initialized()
        self._key, self._std, self.learns = key_of(seed, "table"), std, True
        self._sent_as: torch.dtype = getattr(torch, converted("transfer", transfer, Transfer))
        self._lookups: list[tuple[Tensor, Lookup]] = []
        self._unstepped: int | None = 0  # the lookups that have got a gradient; None after the first step()
        own = len(own_rows(self.num_embeddings, self.world))
        parts = ("weight", "mean", "square") if optimizer == "adam" else ("weight", "square")
        width = self.columns.stop - self.columns.start
        size = 4 * own * (len(parts) * width + 1)
        device = _shard_device(converted("placement", placement, TablePlacement), size, self.world)
        if device.type == "cpu":
            what = f"{own:,} rows of width {width:,}, with their optimiser's state,"
            require_memory(size, what, "Make the table smaller, or shard it over more hosts.")
        self.state = {part: table_of_zeros(own, width, device) for part in parts}
        self._numbering = Numbering(own, device)
        draw = partial(uniform_rows, self._key, width=width, deviation=std, first_column=self.columns.start)
        fill(self.state["weight"], self.world, lambda rows: draw(rows.to(device)))

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, rank {self.world.rank} of {self.world.size}"

    def initial_rows(self, rows: Tensor) -> Tensor:
        return uniform_rows(self._key, rows, self.embedding_dim, self._std)

    def fill(self, read: Callable[[Tensor], Tensor], part: str = "weight") -> None:
        """Overwrite the weights or a moment with `read(rows)`, which gives whole rows."""
        fill(self.state[part], self.world, lambda rows: read(rows)[:, self.columns])

    @property
    def rows(self) -> ShardedRows:
        return ShardedRows(self.state["weight"], self.world)

    def forward(self, indices: Tensor) -> Tensor:
        """[…] → […, embedding_dim]."""
        if indices.is_cpu and indices.numel() and not 0 <= indices.min() <= indices.max() < self.num_embeddings:
            raise UserError(f"This table has rows 0 to {self.num_embeddings - 1}, and was asked for others.")
        if self._lacks_group and self.learns and torch.is_grad_enabled() and current_world("cpu", True).size > 1:
            raise UserError(
                "This ShardedEmbedding was made before the process group, so each rank would train its own copy. Make "
                "it after init_process_group; under Lightning, in setup(). To keep the copies, set distributed=False."
            )
        self.require_stepped(_UNSTEPPED)
        values = self.start_read(self.lookup(indices.flatten()))()
        if self._unstepped is not None and values.requires_grad:
            values.register_hook(self._count_gradient)
        return values if indices.dim() == 1 else values.view(*indices.shape, self.embedding_dim)

    def _count_gradient(self, gradient: Tensor) -> None:
        if self._unstepped is not None:
            self._unstepped += 1

    def require_stepped(self, gradients: int = 1) -> None:
        """Raise if that many gradients have arrived and `step()` was never called, so that nothing was learned."""
        if (self._unstepped or 0) >= gradients:
            raise UserError(
                "This ShardedEmbedding has got gradients, but its step() was never called, so it has learned nothing. "
                "torch's optimisers do not update it: call step() after each backward pass. To keep it fixed, call "
                "requires_grad_(False) on it. To accumulate gradients for longer, call step() once before the loop."
            )

    def lookup(
        self, indices: Tensor, ahead: bool = False, distinct: bool = False, counts: Tensor | None = None
    ) -> Lookup:
        """Collective: tell the owners which rows are wanted.

        `ahead` of its step, it also finds the distinct rows now, since that waits for the device. `distinct` promises
        that no index repeats, and `counts` are as in `Route`.
        """
        route = Route(indices.to(self.world.device, torch.int64), self.world, ahead, counts)
        requested = route.requested.to(self.state["weight"].device)
        if distinct and self.world.size == 1:
            return Lookup(route, requested, (requested, None))
        return Lookup(route, requested, self._number(requested) if ahead and self.learns else None)

    def _number(self, requested: Tensor) -> Numbered:
        rows, numbers = self._numbering(requested)
        return rows, None if len(rows) == len(numbers) else numbers.to(self.world.device, non_blocking=True)

    def start_read(self, lookup: Lookup) -> Callable[[], Tensor]:
        """Collective: start sending the rows' present values. Returns a function that waits for them."""
        rows = rows_on(self.world.device, self.state["weight"], lookup.requested)
        return partial(self._await_rows, lookup, lookup.route.start_from_owners(rows, self._sent_as))

    def _await_rows(self, lookup: Lookup, arrived: Callable[[], Tensor]) -> Tensor:
        values = arrived()
        if self.learns and torch.is_grad_enabled():
            self._lookups.append((values.requires_grad_(), lookup))
        return values

    def step(self) -> None:
        """Update the rows that were looked up since the last step, by the ranks' average gradient, as DDP's is."""
        self._unstepped = None
        if gradient := self.start_gradient()():
            gradient.values.div_(self.world.size)
            self.update(gradient, self.lr)

    def start_gradient(self) -> Callable[[], RowGradient | None]:
        """Collective: start sending each owner its rows' gradients, and forget the lookups.

        Returns a function that waits for the gradient of this rank's rows, which is None if nothing was looked up.
        """
        made, self._lookups = self._lookups, []
        gradients = [(torch.zeros_like(x) if x.grad is None else x.grad, lookup) for x, lookup in made]
        arriving = [lookup.route.start_to_owners(gradient, self._sent_as) for gradient, lookup in gradients]
        return lambda: self._sum_by_row([arrived() for arrived in arriving], [lookup for _, lookup in made])

    def _sum_by_row(self, received: list[Tensor], lookups: list[Lookup]) -> RowGradient | None:
        if not lookups:
            return None
        if len(lookups) == 1:
            values, (rows, numbers) = received[0], lookups[0].numbered or self._number(lookups[0].requested)
        else:
            values, (rows, numbers) = torch.cat(received), self._number(torch.cat([x.requested for x in lookups]))
        return RowGradient(rows, values if numbers is None else sum_rows(values, numbers, len(rows)))

    def update(self, gradient: RowGradient, lr: float) -> None:
        """The update of `torch.optim.SparseAdam` or `torch.optim.Adagrad`, in place."""
        state, self.steps = self.state, self.steps + 1
        weight = state["weight"]
        backend, rows, values = backend_for(weight), gradient.rows, gradient.values.to(weight.device)
        if self.optimizer == "adam":
            rate = lr * (1 - BETAS[1] ** self.steps) ** 0.5 / (1 - BETAS[0] ** self.steps)
            backend.adam(weight, state["mean"], state["square"], rows, values, rate)
        else:
            backend.adagrad(weight, state["square"], rows, values, lr)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for values, _ in self._lookups:  # they are kept, since this may be called before the backward pass
            values.grad = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.learns = requires_grad
        return self

    def whole_state_dict(self) -> dict[str, Tensor]:
        """Collective: the state of the whole table, on the host of every rank. "weight" is nn.Embedding's."""
        whole = {part: ShardedRows(shard, self.world).whole(self.num_embeddings) for part, shard in self.state.items()}
        return whole | {"steps": torch.tensor(self.steps)}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        place = {"steps": torch.tensor(self.steps), "shard": torch.tensor([self.world.rank, self.world.size])}
        destination.update({prefix + name: x for name, x in (self.state | place).items()})

    def _load_from_state_dict(
        self, stored: dict[str, Any], prefix: str, metadata: Any, strict: bool, missing: list[str], *_: Any
    ) -> None:
        """Load this rank's own shard, or a whole table. Moments that are absent start from zero."""
        if prefix + "weight" not in stored:
            missing.append(prefix + "weight")
            return
        world, (rank, size) = self.world, stored.get(prefix + "shard", torch.tensor([0, 1])).tolist()
        if size > 1 and (rank, size) != (world.rank, world.size):
            raise UserError(
                f"This state is the shard of rank {rank} of {size}, and this is rank {world.rank} of {world.size}. "
                "Load each rank's own state_dict(), or save whole_state_dict(), which suits any number of ranks."
            )
        shape = len(range(rank, self.num_embeddings, size)), self.embedding_dim
        if (found := tuple(stored[prefix + "weight"].shape)) != shape:
            raise UserError(f"The stored {prefix}weight has shape {found}, and this table needs {shape}.")
        own = slice(None) if size > 1 else slice(world.rank, None, world.size)
        for part, shard in self.state.items():
            shard.copy_(stored[prefix + part][own].detach()) if prefix + part in stored else shard.zero_()
        self.steps = int(stored.get(prefix + "steps", 0))

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Refuse `model.to(another device)`, which would silently leave the table where it is."""
        probe = torch.empty(0, device=self.world.device)
        if (device := function(probe).device) != probe.device:
            raise UserError(f"A ShardedEmbedding stays where it was made. Make it with device={str(device)!r}.")
        return self


def _shard_device(placement: TablePlacement, size: int, world: World) -> torch.device:
    """Where a shard of `size` bytes is kept. No collective depends on it, so each rank chooses for itself."""
    if placement == "auto" and size > _SHARE_OF_DEVICE * free_memory(world.device):
        log.info("rank %s: its %.1f GB of embeddings and moments stay on the host", world.rank, size / 2**30)
        placement = "host"
    return torch.device("cpu") if placement == "host" and size else world.device
