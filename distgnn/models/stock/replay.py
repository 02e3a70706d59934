"""Running one layer of a stock model on a block.

The model's own `forward` is called each time. The hops of earlier layers are not computed again: their outputs arrive
in `h`, side by side. The pass is broken off after this layer's last hop, and what later layers need goes on in `h`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from distgnn.graph.block import Block
from distgnn.models.stock.calling import Subgraph, is_conv, takes_pair
from distgnn.models.stock.degrees import InDegrees, counts_degrees, with_whole_degrees
from distgnn.models.stock.intercepting import Interceptor, Site
from distgnn.models.stock.tracing import Trace, Value, rows_by_kind
from distgnn.ops import dropout
from distgnn.ops.keyed import fold_tensor, key_of


@dataclass(frozen=True)
class Replay:
    """A traced model, and the shortcuts that it allows. Neither changes a result."""

    module: nn.Module
    trace: Trace
    typed: bool
    lean: bool  # a value that nothing needs any more is not passed on, and a tensor without rows stands in for it
    bipartite: bool  # a layer that takes (sources, destinations) computes only the destinations

    def carried(self, layer: int) -> list[Value]:
        """The values that `h` holds before that layer."""
        earlier = [value for value in self.trace.values if value.layer < layer]
        return [value for value in earlier if value.last_read >= layer or not self.lean or not layer]

    def layer(self, layer: int, block: Block, h: Tensor, degrees: InDegrees) -> Tensor:
        graph = Subgraph(block, self.typed)
        known = _unpacked(graph.split(h), self.carried(layer))
        with suppress(_Done):
            _Pass(self, layer, graph, known, degrees, h).result()
        own = {value: rows[: graph.num_dst[value.kind]] for value, rows in known.items()}
        if layer + 1 < self.trace.depth:
            return graph.merge(_packed({value: own[value] for value in self.carried(layer + 1)}))
        # What follows the last hop needs no edges, and is computed for the destinations alone.
        result = _Pass(self, layer + 1, Subgraph(_destinations(block), self.typed), own, degrees, h).result()
        return graph.merge(rows_by_kind(result, self.trace.outputs))


def _packed(values: dict[Value, Tensor]) -> dict[Any, Tensor]:
    by_kind: dict[Any, list[Tensor]] = {}
    for value, rows in values.items():
        by_kind.setdefault(value.kind, []).append(rows.reshape(len(rows), value.shape.numel()))
    return {kind: parts[0] if len(parts) == 1 else torch.cat(parts, 1) for kind, parts in by_kind.items()}


def _unpacked(by_kind: dict[Any, Tensor], values: list[Value]) -> dict[Value, Tensor]:
    found, used = {}, dict.fromkeys(by_kind, 0)
    for value in values:
        rows, start, width = by_kind[value.kind], used[value.kind], value.shape.numel()
        part = rows if width == rows.shape[1] else rows[:, start : start + width].contiguous()
        found[value], used[value.kind] = part.view(len(rows), *value.shape), start + width
    return found


def _destinations(block: Block) -> Block:
    """The block's destinations, without edges."""
    count, empty = block.num_dst, block.select(block.edges[:0].bool())
    copies = None if block.copies is None else block.copies[:count]
    return replace(empty, nodes=block.nodes[:count], src_degree=block.src_degree[:count], copies=copies)


class _Done(BaseException):
    """Ends a forward pass. It is no Exception, so that the model's own code does not catch it."""


class _Pass(Interceptor):
    """Computes the hops of one layer, and adds their outputs to `known`."""

    def __init__(
        self, replay: Replay, layer: int, graph: Subgraph, known: dict[Value, Tensor], degrees: InDegrees, like: Tensor
    ) -> None:
        super().__init__(graph, replay.trace.deep)
        self._replay, self._trace, self._layer = replay, replay.trace, layer
        self._known, self._degrees, self._like = known, degrees, like
        self._last = max((number for number, hop in enumerate(self._trace.hops, 1) if hop.layer == layer), default=0)

    def result(self) -> Any:
        trace, module = self._trace, self._replay.module
        x = {value.kind: self._rows(value) for value in trace.inputs}
        return self.run(module, x, with_dropout=module.training and bool(trace.node_dropouts or trace.edge_dropouts))

    def _rows(self, value: Value) -> Tensor:
        """An earlier layer's value, or else a stand-in that no hop of this layer reads."""
        is_wanted = value.last_read >= self._layer or not self._replay.lean
        if value.layer < self._layer and is_wanted:
            return self._known[value].clone() if value.overwritten else self._known[value]
        count = 0 if self._replay.lean else len(self.graph.nodes[value.kind])
        return self._like.new_full((count, *value.shape), torch.nan)

    def on_edges(self, layer: nn.Module, method: Callable[..., Any]) -> Callable[..., Any]:
        if self.edges is None or not counts_degrees(layer):
            return method
        return partial(with_whole_degrees, method, layer, self.graph, self.edges, self._degrees)

    def hop(self, layer: nn.Module, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hop = self._trace.hops[self.hops - 1]
        if hop.layer == self._layer:
            leaves = tree_flatten(method(*self._paired(layer, args), **kwargs))[0]
            self._known |= {value: rows for value, rows in zip(hop.values, leaves, strict=True) if value}
            if self.hops == self._last:
                raise _Done
        return tree_unflatten([value and self._rows(value) for value in hop.values], hop.structure)

    def _paired(self, layer: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        allowed = self._replay.bipartite and is_conv(layer) and layer not in self._trace.deep
        if not (allowed and args and self.edges and takes_pair(type(layer))):
            return args
        src, dst = args[0] if isinstance(args[0], tuple) else (args[0], args[0])
        return (src, dst[: self.graph.num_dst[self.edges.dst]]), *args[1:]

    def aggregate(self, method: Callable[..., Tensor], messages: Tensor) -> Tensor:
        """A sum over sampled edges is scaled to estimate the sum over all."""
        if self._trace.hops[self.hops - 1].sums and self.edges and len(messages) == self.edge_index.shape[1]:
            corrections = self.edges.corrections(self.edge_index).to(messages.dtype)
            messages = messages * corrections.view(-1, *[1] * (messages.dim() - 1))
        return method(messages)

    def dropout(self, site: Site, x: Tensor, p: float) -> Tensor:
        """The mask follows from the step and the node or edge, as that of `distgnn.Dropout` does."""
        ids, edges = self.graph.ids, self.edges
        if site in self._trace.node_dropouts:
            rows = ids[self._trace.node_dropouts[site]][: len(x)]
        elif site in self._trace.edge_dropouts and edges:
            rows = fold_tensor(fold_tensor(0, ids[edges.src][self.edge_index[0]]), ids[edges.dst][self.edge_index[1]])
        else:
            return super().dropout(site, x, p)
        return dropout(x, p, key_of(self.graph.block.key, *site), rows) if len(x) else x
