"""PyG's two neighbor loaders, with our sampler in place of its own, and our kernel to copy the features."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData

from distgnn.ops.operands import array
from distgnn.ops.rowwise import take
from distgnn.pyg.draws import is_forked
from distgnn.pyg.edges import check_nodes, column
from distgnn.pyg.graph import NODE
from distgnn.pyg.sampler import NeighborSampler
from distgnn.system.errors import UserError

_MANY_ROWS = 4096  # with fewer, our copy gains less than it costs to arrange
_OF_THE_SAMPLER = "replace", "subgraph_type", "disjoint", "temporal_strategy", "time_attr", "weight_attr", "directed"


class _Loader(torch.utils.data.DataLoader[Any]):
    """What both loaders change in PyG's. It comes before that in their bases."""

    data: Data | HeteroData
    transform: Callable[[Any], Any] | None
    transform_sampler_output: Callable[[Any], Any] | None
    neighbor_sampler: Any

    def _build(self, arguments: dict[str, Any]) -> None:
        """Call PyG's constructor with the `locals()` of ours, and our sampler."""
        named = {name: value for name, value in arguments.items() if name not in ("self", "kwargs")}
        if named["neighbor_sampler"] is None:
            options = {name: named[name] for name in _OF_THE_SAMPLER}
            on_host = bool(arguments["kwargs"].get("num_workers"))
            named["neighbor_sampler"] = NeighborSampler(
                named["data"], named["num_neighbors"], **options, on_host=on_host
            )
        # Lightning makes a loader anew for several ranks, from the attributes that are named as its arguments.
        vars(self).update(named)
        try:
            super().__init__(**named, **arguments["kwargs"])
        except AssertionError:
            seeds = "input_nodes" if "input_nodes" in named else "edge_label_index"
            if not isinstance(named["data"], HeteroData):
                raise
            raise UserError(f"For a HeteroData, {seeds} is one of its types, or (type, indices).") from None

    def _check_seeds(self, nodes: Tensor, node_type: str | None, name: str) -> None:
        if isinstance(self.neighbor_sampler, NeighborSampler):
            sizes = self.neighbor_sampler.graph.num_nodes
            if (node_type or NODE) not in sizes:
                raise UserError(f'{name} names the node type "{node_type}". The types are {", ".join(sizes)}.')
            check_nodes(nodes, sizes[node_type or NODE], name)

    def collate_fn(self, index: Any) -> Any:
        """A loader's own `generator` also decides the neighbors and negatives. Workers are seeded from it already."""
        sample = super().collate_fn
        if self.generator is None or get_worker_info() is not None:
            return sample(index)
        with torch.random.fork_rng(devices=[]):
            seed = torch.empty((), dtype=torch.int64, device=self.generator.device).random_(generator=self.generator)
            torch.default_generator.manual_seed(int(seed))
            return sample(index)

    def filter_fn(self, out: Any) -> Data | HeteroData:
        """PyG makes the batch from a graph whose feature matrices have no columns, and we copy their rows."""
        if get_worker_info() is not None or is_forked():  # in a worker, PyG copies straight into shared memory
            return super().filter_fn(out)  # type: ignore[misc]
        out = self.transform_sampler_output(out) if self.transform_sampler_output else out
        plain = copy(self)
        plain.transform = plain.transform_sampler_output = None
        nodes = out.node if isinstance(out.node, dict) else {None: out.node}
        many = [kind for kind, rows in nodes.items() if len(rows) >= _MANY_ROWS]
        matrices = {kind: _feature_matrices(_store(self.data, kind)) for kind in many}
        plain.data = copy(self.data) if matrices else self.data
        for kind, own in matrices.items():
            _store(plain.data, kind).update({name: x[:, :0] for name, x in own.items()})
        batch = super(_Loader, plain).filter_fn(out)  # type: ignore[misc]
        for kind, own in matrices.items():
            store, rows = _store(batch, kind), nodes[kind].long()
            # PyG may have put its own value under a name, such as `edge_label`.
            empty = [name for name in own if getattr(store.get(name), "shape", None) == (len(rows), 0)]
            store.update({name: _rows(own[name], rows) for name in empty})
        return batch if self.transform is None else self.transform(batch)


def _store(data: Data | HeteroData, node_type: str | None) -> Any:
    return data.stores[0] if node_type is None else data[node_type]


def _rows(x: Tensor, nodes: Tensor) -> Tensor:
    if array(nodes).view(np.uint64).max(initial=0) >= len(x):  # the kernels check no bound
        return x.index_select(0, nodes)
    return take(x, nodes)


def _feature_matrices(store: Any) -> dict[str, Tensor]:
    """The attributes of nodes that are plain float32 matrices on the host."""
    return {
        name: x
        for name, x in store.items()
        if type(x) is Tensor
        and (x.dtype, x.layout, x.dim(), x.is_cpu, x.requires_grad) == (torch.float32, torch.strided, 2, True, False)
        and store.is_node_attr(name)
        and store._parent().__cat_dim__(name, x, store) == 0
    }


class NeighborLoader(_Loader, pyg.NeighborLoader):
    """`torch_geometric.loader.NeighborLoader`, with the same arguments and batches.

    `torch.manual_seed`, or a `generator`, fixes the batches. `is_sorted` is not needed, since the order is checked.
    """

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        self._build(locals())
        seeds, sampler = self.input_data, self.neighbor_sampler
        is_temporal = isinstance(sampler, NeighborSampler) and sampler.is_temporal
        self._check_seeds(seeds.node, seeds.input_type, "input_nodes")
        if input_time is not None:
            column(input_time, len(seeds.node), "input_time")
        elif is_temporal and (seeds.input_type or NODE) not in sampler.graph.node_time:
            raise UserError(f'The input nodes have no attribute "{time_attr}". Give their times as input_time.')


class LinkNeighborLoader(_Loader, pyg.LinkNeighborLoader):
    """`torch_geometric.loader.LinkNeighborLoader`, with the same arguments and batches, as `NeighborLoader` is."""

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        self._build(locals())
        seeds = self.input_data
        src, _, dst = seeds.input_type or (None, None, None)
        self._check_seeds(seeds.row, src, "edge_label_index[0]")
        self._check_seeds(seeds.col, dst, "edge_label_index[1]")
        if edge_label_time is not None:
            column(edge_label_time, len(seeds.row), "edge_label_time")
        if edge_label is not None and len(edge_label) != len(seeds.row):
            raise UserError(
                f"edge_label has {len(edge_label):,} rows. It needs one for each of {len(seeds.row):,} edges."
            )
