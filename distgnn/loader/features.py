"""Where the features and the graph are kept during a run: on the device, sharded over the ranks, or on the host."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from distgnn.distributed.routing import ShardedRows, pieces, rows_on
from distgnn.distributed.world import World
from distgnn.graph.graph import StoredGraph
from distgnn.graph.schema import NodeType, Schema
from distgnn.ops.gathered import Gathered, Widened
from distgnn.ops.rowwise import shared_tensor
from distgnn.sampling.adjacency import CPU, Adjacency, Owner, adjacency_bytes
from distgnn.system.machine import free_memory

Placement = Literal["auto", "device", "sharded", "host"]
SampleOn = Literal["auto", "host"]
_SHARE_OF_DEVICE = 0.4  # of a GPU's free memory, that a graph or a matrix may take if it could also stay on the host


class Features(Protocol):
    def view(self, rows: Tensor) -> Tensor | Gathered:
        """These rows of the matrix, on the rank's device. Collective if the matrix is sharded."""


@dataclass(frozen=True)
class TypeFeatures:
    """The features of a batch's input nodes of one type."""

    node_type: str
    x: Tensor | Gathered
    positions: Tensor | None  # int64: where those nodes are among all input nodes; None if the graph has one type
    codes: Tensor | None = None  # int32 [nodes, columns]: of the type's `categories`, if it has any

    def tensors(self) -> Iterator[Tensor]:
        """The tensors that were allocated for this batch."""
        yield self.x.index if isinstance(self.x, Gathered) else self.x
        yield from (x for x in (self.positions, self.codes) if x is not None)


class FeatureStore:
    """The feature matrices of some node types, kept where `placement` says."""

    def __init__(self, graph: StoredGraph, kinds: Sequence[NodeType], placement: Placement, world: World) -> None:
        self._kinds, self._schema = kinds, graph.schema
        self.matrices = []
        self._codes = {kind: shared_tensor(x) for kind in kinds if (x := graph.categories(kind.name)) is not None}
        self._device = world.device
        for kind in kinds:
            features = graph.features(kind.name)
            assert features is not None
            self.matrices.append(place(features, graph.out_degree[kind.start : kind.stop], placement, world))

    def gather(self, nodes: Tensor) -> list[TypeFeatures]:
        """Collective if the features are sharded."""
        located = [locate(nodes, [kind], self._schema) for kind in self._kinds]
        return [
            TypeFeatures(kind.name, matrix.view(rows), positions, self._codes_of(kind, rows))
            for kind, matrix, (rows, positions) in zip(self._kinds, self.matrices, located, strict=True)
        ]

    def _codes_of(self, kind: NodeType, rows: Tensor) -> Tensor | None:
        return self._codes[kind][rows.cpu()].to(self._device) if kind in self._codes else None


def locate(nodes: Tensor, kinds: Sequence[NodeType], schema: Schema) -> tuple[Tensor, Tensor | None]:
    """Find the `nodes` that are of these types.

    Returns their rows in a matrix that holds those types one after another, and their positions in `nodes`. The
    positions are None if the graph has no other type.
    """
    if len(kinds) == len(schema.node_types):
        return nodes, None
    if not kinds:
        return nodes[:0], nodes[:0]
    rows, first = torch.full_like(nodes, -1), 0
    for kind in kinds:
        rows = torch.where((nodes >= kind.start) & (nodes < kind.stop), nodes - kind.start + first, rows)
        first += kind.size
    positions = (rows >= 0).nonzero().squeeze(1)
    return rows[positions], positions


def room_on(device: torch.device) -> float:
    """The bytes that a graph or a matrix may take on the device. The CPU has no limit, since it maps files."""
    return _SHARE_OF_DEVICE * free_memory(device)


def graph_device(
    graph: StoredGraph, device: torch.device, sample_on: SampleOn, owner: Owner | None = None
) -> torch.device:
    """Where to sample neighbors: on the device if it has a copy of the graph or room for one, else on the CPU."""
    fits = Adjacency.on(graph, device, owner) or adjacency_bytes(graph, owner) < room_on(device)
    return device if sample_on == "auto" and fits else CPU


def _copy_of_rows(mapped: Tensor, rows: Tensor, device: torch.device) -> Tensor:
    """`mapped[rows]` on the device, a piece at a time, since the host may have no room for them all."""
    copy = torch.empty(len(rows), mapped.shape[1], dtype=mapped.dtype, device=device)
    for piece in pieces(copy):
        copy[piece] = mapped[rows[piece]]
    return copy


class HostFeatures:
    """Features that stay mapped on the host, with the most sampled rows cached on the device."""

    def __init__(self, features: np.ndarray, out_degree: np.ndarray, cached: int, device: torch.device) -> None:
        self._features, self._device = shared_tensor(features), device
        hot = torch.from_numpy(np.sort(np.argpartition(-out_degree, cached - 1)[:cached]))
        self._cache = _copy_of_rows(self._features, hot, device)
        self._slots = torch.full((len(features),), -1, dtype=torch.int32)
        self._slots[hot] = torch.arange(cached, dtype=torch.int32)

    def view(self, rows: Tensor) -> Tensor:
        rows, device = rows.cpu(), self._device
        slots = self._slots[rows]
        missed = (slots < 0).nonzero().squeeze(1)
        staged = rows_on(device, self._features, rows[missed])
        result = self._cache.index_select(0, slots.clamp(min=0).to(device, non_blocking=True))
        return result.index_copy_(0, missed.to(device, non_blocking=True), staged)


class Float16Features:
    """Features that are kept and sent in 16 bits. The model gets a batch's rows in float32."""

    def __init__(self, stored: Features) -> None:
        self._stored = stored

    def view(self, rows: Tensor) -> Tensor | Gathered:
        x = self._stored.view(rows)
        return Widened(x.table, x.index) if isinstance(x, Gathered) else x.float()


def place(features: np.ndarray, out_degree: np.ndarray, placement: Placement, world: World) -> Features:
    """Collective on GPUs. `auto` takes the first of device, sharded and host that fits on every rank."""
    device = world.device
    room = room_on(device) if device.type == "cpu" else min(world.gather(room_on(device)))
    if placement == "auto":
        placement = "device" if features.nbytes < room else "sharded" if features.nbytes < room * world.size else "host"
    stored: Features
    if placement == "sharded":
        own = torch.arange(len(features))[world.rank :: world.size]
        stored = ShardedRows(_copy_of_rows(shared_tensor(features), own, device), world.staging)
    elif placement == "host" and device.type != "cpu":
        stored = HostFeatures(features, out_degree, int(np.clip(room // features[0].nbytes, 1, len(features))), device)
    else:
        stored = ShardedRows(shared_tensor(features).to(device), World(device))
    return Float16Features(stored) if features.dtype == np.float16 else stored
