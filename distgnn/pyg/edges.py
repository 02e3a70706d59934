"""One edge type of a PyG graph, checked and sorted by destination."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from distgnn.ops.backends.choice import backend_for
from distgnn.pyg import draws
from distgnn.system.errors import UserError


@dataclass(frozen=True)
class InEdges:
    """Node v's in-edges are indptr[v]:indptr[v + 1], in order of time or else as they were given."""

    indptr: Tensor  # int64 [destinations + 1]
    sources: Tensor  # int32 [E]
    ids: Tensor | None  # int32 [E]: columns of the user's edge_index; None if that was in this order
    weight: Tensor | None  # as `draws.draw` takes it
    moments: Tensor | None  # the distinct times, ascending
    keys: Tensor | None  # int64 [E], ascending: destination · len(moments) + the rank of the edge's time

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in vars(self).values() if x is not None)

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: x.to(device) for name, x in vars(self).items() if x is not None})

    def windows(self, nodes: Tensor, seeds: Tensor | None, seed_times: Tensor | None) -> tuple[Tensor, Tensor]:
        """The start and the number of each node's edges that are not later than `seed_times[seeds]`."""
        start = draws.read(self.indptr, nodes)
        degree = draws.read(self.indptr, nodes + 1).sub_(start)
        if self.moments is None or self.keys is None:
            return start, degree
        assert seeds is not None and seed_times is not None
        common = torch.int64 if _is_whole(self.moments) and _is_whole(seed_times) else torch.float64
        reached = torch.searchsorted(self.moments.to(common), seed_times.to(common), right=True)
        return start, draws.count_below(self.keys, start, degree, nodes * len(self.moments) + reached[seeds])


def _is_whole(x: Tensor) -> bool:
    return not x.is_floating_point()


def edge_index_of(store: Any, sizes: tuple[int, int], name: str) -> Tensor:
    """A store's edge_index, checked and on the host. `sizes` are the numbers of sources and destinations."""
    if sparse := next((key for key in ("adj_t", "adj") if key in store), None):
        raise UserError(f"distgnn.pyg does not support {name}.{sparse}. Give the edges as edge_index.")
    edge_index = store.get("edge_index", torch.empty(2, 0, dtype=torch.int64))
    edge_index = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    if not isinstance(edge_index, Tensor) or edge_index.dim() != 2 or len(edge_index) != 2:
        raise UserError(f"{name}.edge_index must be a tensor of shape [2, edges].")
    if max(*sizes, edge_index.shape[1]) >= 2**31:
        raise UserError(f"{name} has 2^31 or more nodes or edges, which distgnn.pyg does not support.")
    edge_index = edge_index.cpu()
    for row, size in enumerate(sizes):
        check_nodes(edge_index[row], size, f"{name}.edge_index[{row}]")
    return edge_index.long()


def check_nodes(nodes: Tensor, size: int, name: str) -> None:
    """The kernels check no bound."""
    if nodes.dim() != 1 or (len(nodes) and (nodes.is_floating_point() or nodes.dtype == torch.bool)):
        raise UserError(f"{name} is {nodes.dtype} of shape {list(nodes.shape)}. Give a row of node indices.")
    for node in map(int, nodes.aminmax() if len(nodes) else ()):
        if not 0 <= node < size:
            raise UserError(f"{name} has node {node}, but num_nodes is {size}. Set num_nodes, or mend the indices.")


def column(values: Any, count: int, name: str) -> Tensor:
    """`count` times or weights, on the host, as int64 or float64."""
    values = torch.as_tensor(values).detach().cpu()
    if values.shape not in ((count,), (count, 1)):
        raise UserError(f"{name} has shape {list(values.shape)}. It needs one number for each of {count:,} entries.")
    if values.isnan().any():
        raise UserError(f"{name} has a NaN. Fill it in, or drop that entry.")
    return values.reshape(-1).to(torch.int64 if _is_whole(values) else torch.float64).contiguous()


def in_edges(edge_index: Tensor, num_dst: int, time: Tensor | None, weight: Tensor | None, summed: bool) -> InEdges:
    """`time` and `weight` have a value per edge. With `summed`, the weights are kept for draws with replacement."""
    (src, dst), moments, keys, ids = edge_index, None, None, None
    if time is not None:
        moments, ranks = time.unique(return_inverse=True)
        keys, ids = (dst * len(moments) + ranks).sort(stable=True)
    elif (dst[1:] < dst[:-1]).any():
        ids = backend_for(dst).group(dst, num_dst).columns
    degree = dst.bincount(minlength=num_dst)
    indptr = torch.cat([degree.new_zeros(1), degree.cumsum(0)])
    sources = _narrow(src if ids is None else draws.read(src, ids.long()))
    if weight is not None:
        weight = weight.double() if ids is None else weight.double().index_select(0, ids)
        weight = _running_shares(weight, degree) if summed else weight
    return InEdges(indptr, sources, None if ids is None else _narrow(ids), weight, moments, keys)


def _narrow(values: Tensor) -> Tensor:
    """As int32 in NumPy's memory, whose huge pages make scattered reads quicker."""
    return torch.from_numpy(values.numpy().astype(np.int32))


def _running_shares(weight: Tensor, degree: Tensor) -> Tensor:
    """Each weight is divided by its node's total, to keep small ones precise. Weights that are all 0 count as equal."""
    nodes = torch.repeat_interleave(degree)
    totals = weight.new_zeros(len(degree)).index_add_(0, nodes, weight)[nodes]
    return torch.cat([weight.new_zeros(1), torch.where(totals > 0, weight / totals, 1).cumsum(0)])
