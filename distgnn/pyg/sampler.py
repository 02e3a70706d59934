"""PyG's `BaseSampler` on our kernels: a batch is one subgraph, in which each node draws its neighbors once."""

from collections.abc import Callable
from functools import cached_property
from operator import index
from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, NumNeighbors, SamplerOutput
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from distgnn.ops.keyed import key_of
from distgnn.ops.rowwise import Numbering
from distgnn.pyg import draws
from distgnn.pyg.graph import EDGE, NODE, EdgeType, typed_graph
from distgnn.sampling.neighbor import ALL
from distgnn.system.errors import UserError

Number = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # as a `Numbering`
_NODE_BITS = 2**32 - 1


class Reached:
    """The nodes of one type that a batch has so far. In disjoint subgraphs each is `its seed's number << 32 | node`.

    A seed that is given twice has two places, and each draws its own neighbors. Edges from it leave the first.
    """

    def __init__(self, seeds: Tensor, number: Number) -> None:
        self._seeds, self._number = seeds, number
        self.frontier, self.counts = seeds, [len(seeds)]  # the last hop's new nodes; how many each hop has added
        self._distinct, numbers = number(seeds, seeds[:0]) if len(seeds) else (seeds, seeds)
        self._repeats = len(seeds) - len(self._distinct)
        if self._repeats:
            places, first = torch.arange(len(seeds), device=seeds.device), torch.zeros_like(self._distinct)
            self._first_places = first.scatter_reduce_(0, numbers.long(), places, "amin", include_self=False)

    @property
    def nodes(self) -> Tensor:
        if not self._repeats:
            return self._distinct
        return torch.cat([self._seeds, self._distinct[len(self._first_places) :]])

    def add(self, sources: Tensor) -> Tensor:
        """Take one hop to the sources. Returns their places among `nodes`."""
        before = len(self._distinct)
        self._distinct, numbers = self._number(sources, self._distinct) if len(sources) else (self._distinct, sources)
        self.frontier = self._distinct[before:]
        self.counts.append(len(self.frontier))
        if not self._repeats:
            return numbers
        later = torch.arange(len(self._seeds), sum(self.counts), device=sources.device)
        return torch.cat([self._first_places, later]).index_select(0, numbers)


class NeighborSampler(BaseSampler):
    """With PyG's arguments. Each batch takes one number from torch's generator, and hashes its draws from that."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        *,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
        directed: bool,
        on_host: bool,
    ) -> None:
        self.subgraph_type = getattr(subgraph_type, "value", subgraph_type) if directed else "induced"
        self.replace, self.disjoint = bool(replace), bool(disjoint) or time_attr is not None
        self.temporal_strategy = temporal_strategy
        if self.subgraph_type not in ("directional", "bidirectional", "induced"):
            raise UserError(f"subgraph_type is {subgraph_type!r}. Use directional, bidirectional or induced.")
        if temporal_strategy not in ("uniform", "last"):
            raise UserError(f"temporal_strategy is {temporal_strategy!r}. Use uniform or last.")
        if self.subgraph_type == "induced" and self.disjoint:
            raise UserError('subgraph_type="induced" is not supported with disjoint or time_attr. Leave one out.')
        if time_attr is not None and weight_attr is not None:
            raise UserError("weight_attr is not supported together with time_attr. Leave one out.")
        self.graph = typed_graph(data, time_attr, weight_attr, self.replace, on_host)
        self.is_hetero, self.is_temporal = NODE not in self.graph.num_nodes, time_attr is not None
        self.num_neighbors = num_neighbors
        if on_host:
            self._load_kernels()

    @property
    def num_neighbors(self) -> NumNeighbors:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: Any) -> None:
        kinds = list(self.graph.edges)
        try:
            counts = given if isinstance(given, NumNeighbors) else NumNeighbors(given)
            lists = counts.get_values(kinds) if self.is_hetero else {EDGE: counts.get_values()}
            self._fanouts = {kind: [ALL if index(x) < 0 else min(index(x), ALL) for x in lists[kind]] for kind in kinds}
        except (AssertionError, TypeError, ValueError) as error:
            raise UserError(
                f"num_neighbors cannot be {given!r} ({error}). Give a list with a whole number per hop or, for a "
                "HeteroData, such a list for each edge type."
            ) from None
        self._num_neighbors = counts

    def sample_from_nodes(self, index: Any, **_: Any) -> SamplerOutput | HeteroSamplerOutput:
        return node_sample(index, self._sample)

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> SamplerOutput | HeteroSamplerOutput:
        sizes, times = self.graph.num_nodes, self.graph.node_time
        if self.is_hetero:
            return edge_sample(index, self._sample, sizes, self.disjoint, times or None, neg_sampling)
        return edge_sample(index, self._sample, sizes[NODE], self.disjoint, times.get(NODE), neg_sampling)

    def __getstate__(self) -> dict[str, Any]:
        """Spawned workers would share the numberings' scratch space, since torch sends tensors by shared memory."""
        return {name: value for name, value in vars(self).items() if name != "_numberings"}

    @cached_property
    def _numberings(self) -> dict[str, Number]:
        sizes, device = self.graph.num_nodes, self.graph.device
        return {kind: draws.number_sparse if self.disjoint else Numbering(sizes[kind], device) for kind in sizes}

    def _load_kernels(self) -> None:
        """Before workers are forked, or each would load or compile the kernels itself, in every epoch."""
        nothing = torch.empty(0, dtype=torch.int64)
        for kind in self.graph.edges:
            self._numberings[kind[0]](nothing, nothing)
            self._draw(0, kind, nothing, 1, nothing)

    def _sample(self, seed: Any, seed_time: Any = None) -> SamplerOutput | HeteroSamplerOutput:
        """The function that PyG's `node_sample` and `edge_sample` take. Arguments are by node type for a HeteroData."""
        if self.is_hetero:
            out = self._subgraph(seed, seed_time or {})
        else:
            typed = self._subgraph({NODE: seed}, {} if seed_time is None else {NODE: seed_time})
            out = SamplerOutput(**{name: each and next(iter(each.values())) for name, each in vars(typed).items()})
        if self.subgraph_type == "bidirectional":
            out = out.to_bidirectional()
        # PyG moves row and col to the device of edge_index, and leaves these on the host, where programs expect them.
        out.node, out.edge, out.batch = map(_on_host, (out.node, out.edge, out.batch))
        return out

    def _subgraph(self, seeds: dict[str, Tensor], seed_times: dict[str, Tensor]) -> HeteroSamplerOutput:
        key, times = int(torch.empty((), dtype=torch.int64, device="cpu").random_()), self._times(seeds, seed_times)
        reached = self._start(seeds)
        hops = [self._hop(key, hop, reached, times) for hop in range(self.num_neighbors.num_hops)]
        nodes = {kind: each.nodes for kind, each in reached.items()}
        if self.subgraph_type == "induced":
            return self._output(nodes, [{kind: self._induced(kind, nodes) for kind in self.graph.edges}])
        out = self._output(nodes, hops)
        out.num_sampled_nodes = {kind: each.counts for kind, each in reached.items()}
        out.num_sampled_edges = {kind: [len(hop[kind][0]) for hop in hops] for kind in self.graph.edges}
        return out

    def _times(self, seeds: dict[str, Tensor], given: dict[str, Tensor]) -> Tensor | None:
        """The time of each seed, of all types in turn. By default it is the node's own."""
        if not self.is_temporal:
            return None
        own = self.graph.node_time
        times = [given[kind] if given else own[kind][nodes.long()] for kind, nodes in seeds.items()]
        return torch.cat([each.flatten() for each in times]).to(self.graph.device)

    def _start(self, seeds: dict[str, Tensor]) -> dict[str, Reached]:
        device, count = self.graph.device, 0
        first = dict.fromkeys(self.graph.num_nodes, torch.empty(0, dtype=torch.int64, device=device))
        for kind, nodes in seeds.items():
            first[kind] = nodes.to(device, torch.int64)
            if self.disjoint:
                first[kind] = torch.arange(count, count := count + len(nodes), device=device) << 32 | first[kind]
        return {kind: Reached(nodes, self._numberings[kind]) for kind, nodes in first.items()}

    def _hop(
        self, key: int, hop: int, reached: dict[str, Reached], times: Tensor | None
    ) -> dict[EdgeType, tuple[Tensor, Tensor, Tensor]]:
        """Draw around the last hop's new nodes. Returns each edge type's sources, destinations and edge ids."""
        drawn = {}
        for number, (kind, fanouts) in enumerate(self._fanouts.items()):
            nodes, done = reached[kind[2]].frontier, sum(reached[kind[2]].counts[:-1])
            if len(nodes) and fanouts[hop]:
                sources, among, ids = self._draw(key_of(key, hop, number), kind, nodes, fanouts[hop], times)
                drawn[kind] = sources, among.add_(done), ids
            else:
                drawn[kind] = (nodes[:0],) * 3
        for node_type, own in reached.items():
            kinds = [kind for kind in drawn if kind[0] == node_type]
            places = own.add(_joined([drawn[kind][0] for kind in kinds], own.frontier))
            for kind, part in zip(kinds, places.split([len(drawn[kind][0]) for kind in kinds]), strict=True):
                drawn[kind] = part, drawn[kind][1], drawn[kind][2]
        return drawn

    def _draw(
        self, key: int, kind: EdgeType, nodes: Tensor, fanout: int, times: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The drawn edges' sources, their destinations as places in `nodes`, and their ids."""
        edges, seeds = self.graph.edges[kind], nodes >> 32 if self.disjoint else None
        start, degree = edges.windows(nodes & _NODE_BITS if self.disjoint else nodes, seeds, times)
        if self.temporal_strategy == "last" and edges.keys is not None:
            start, degree = start + (degree - fanout).clamp(min=0), degree.clamp(max=fanout)
        among, places, sources = draws.draw(key, start, degree, fanout, self.replace, edges.weight, edges.sources)
        if seeds is not None:
            sources |= draws.read(seeds << 32, among)
        return sources, among, places if edges.ids is None else draws.read(edges.ids, places)

    def _induced(self, kind: EdgeType, nodes: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """All edges of a type between the nodes."""
        sources, among, ids = self._draw(0, kind, nodes[kind[2]], ALL, None)
        places = Reached(nodes[kind[0]], self._numberings[kind[0]]).add(sources)
        within = (places < len(nodes[kind[0]])).nonzero().squeeze(1)
        return places[within], among[within], ids[within]

    def _output(
        self, nodes: dict[str, Tensor], hops: list[dict[EdgeType, tuple[Tensor, Tensor, Tensor]]]
    ) -> HeteroSamplerOutput:
        like = next(iter(nodes.values()))
        row, col, edge = (
            {kind: _joined([hop[kind][part].long() for hop in hops], like) for kind in self.graph.edges}
            for part in range(3)
        )
        if not self.disjoint:
            return HeteroSamplerOutput(nodes, row, col, edge)
        batch = {kind: each >> 32 for kind, each in nodes.items()}
        return HeteroSamplerOutput({kind: each & _NODE_BITS for kind, each in nodes.items()}, row, col, edge, batch)


def _joined(parts: list[Tensor], like: Tensor) -> Tensor:
    """`torch.cat`, with no copy of a single part. `like` gives the type and the device if there is none."""
    parts = [part for part in parts if len(part)]
    return torch.cat(parts) if len(parts) > 1 else parts[0] if parts else like.new_empty(0)


def _on_host(value: Any) -> Any:
    if isinstance(value, dict):
        return {kind: _on_host(each) for kind, each in value.items()}
    return None if value is None else value.cpu()
