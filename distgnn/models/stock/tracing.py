"""Finding a stock model's hops, their layers, and the values that pass from one layer to the next."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from distgnn.models.stock.calling import Kind, Subgraph, is_conv
from distgnn.models.stock.intercepting import Interceptor, Site
from distgnn.models.stock.probe import ProbeGraph, agree
from distgnn.system.errors import UserError


@dataclass(eq=False)
class Value:
    """A tensor with a row per node of one type: the model's input, or a hop's output."""

    kind: Kind
    shape: torch.Size  # of a row
    layer: int  # that computes it; -1 for the input
    last_read: int = -1  # the last layer that needs it
    overwritten: bool = False  # whether the model changes it in place


@dataclass
class Hop:
    """One step along the edges. Its layer comes after those of all hops whose outputs it reads."""

    module: nn.Module
    layer: int
    values: list[Value | None]  # the leaves of its output
    structure: TreeSpec
    sums: bool = False  # whether it adds up its messages without normalising them, so that sampling must be corrected


@dataclass
class Trace:
    deep: set[nn.Module]  # see `Interceptor`
    inputs: list[Value] = field(default_factory=list)
    hops: list[Hop] = field(default_factory=list)
    outputs: list[Kind] = field(default_factory=list)  # the node types that the model returns rows for
    node_dropouts: dict[Site, Kind] = field(default_factory=dict)
    edge_dropouts: set[Site] = field(default_factory=set)

    @property
    def depth(self) -> int:
        return 1 + max((hop.layer for hop in self.hops), default=0)

    @property
    def values(self) -> list[Value]:
        return [*self.inputs, *(value for hop in self.hops for value in hop.values if value)]


def trace(module: nn.Module, probe: ProbeGraph, typed: bool) -> Trace:
    """Run the module on the probe. It must be in evaluation mode, which it is left in."""
    graph = Subgraph(probe.block(), typed)
    deep = _StepTracer(module, probe, graph, set(filter(is_conv, module.modules()))).repeating
    found = _Tracer(module, probe, graph, deep)
    doubled = _Tracer(module, probe, Subgraph(probe.block(copies=2), typed), deep, like=found)
    for number, hop in enumerate(found.trace.hops):
        once, twice = found.aggregated[number], doubled.aggregated[number]
        hop.sums = bool(once) and all(agree(b, 2 * a) for a, b in zip(once, twice, strict=True))
    training = _Tracer(module.train(), probe, graph, deep).trace
    module.eval()
    if [hop.module for hop in training.hops] != [hop.module for hop in found.trace.hops]:
        raise UserError(f"{type(module).__name__} must call the same graph layers in training and in evaluation.")
    for value, other in zip(found.trace.values, training.values, strict=True):
        value.last_read = max(value.last_read, other.last_read)
        value.overwritten |= other.overwritten
    found.trace.node_dropouts, found.trace.edge_dropouts = training.node_dropouts, training.edge_dropouts
    return found.trace


def rows_by_kind(result: Any, kinds: list[Kind]) -> dict[Any, Tensor]:
    """A model's result as a matrix for each of the `kinds`. A single tensor is for the only one."""
    return {kind: (result[kind] if isinstance(result, dict) else result).unsqueeze(-1).flatten(1) for kind in kinds}


class _Tracer(Interceptor):
    """Makes each hop's output a leaf of autograd's graph, in which it then finds what the next hops read.

    With `like`, the model goes on with that run's outputs, so that each hop has the same input as it had there.
    """

    def __init__(
        self, module: nn.Module, probe: ProbeGraph, graph: Subgraph, deep: set[nn.Module], like: "_Tracer | None" = None
    ) -> None:
        super().__init__(graph, deep)
        self.trace, self._name, self._like = Trace(deep), type(module).__name__, like
        self.repeating: set[nn.Module] = set()  # the layers in which a hop reads an earlier one of the same call
        self.aggregated: list[list[Tensor]] = []  # by hop
        self.results: list[Any] = []
        self._kinds = {len(nodes): kind for kind, nodes in graph.nodes.items()}
        self._leaves: dict[Tensor, Value] = {}
        self._given: list[tuple[Value, Tensor]] = []
        self._of_this_call: list[Value | None] = []
        with torch.enable_grad():
            x = {kind: self._leaf(rows, -1, self.trace.inputs) for kind, rows in graph.split(probe.x).items()}
            result = self.run(module, x, with_dropout=module.training)
        for value in self._read_by(result):
            value.last_read = self.trace.depth
        for value, given in self._given:
            value.overwritten = given._version > 0
        by_key = result if isinstance(result, dict) else {None: result}
        self.trace.outputs = [self._kind(x, "returns") for x in by_key.values() if x is not None]

    def _kind(self, x: Any, what: str) -> Kind:
        if isinstance(x, Tensor) and x.is_floating_point() and x.dim() and len(x) in self._kinds:
            return self._kinds[len(x)]
        found = f"a tensor of shape {tuple(x.shape)}" if isinstance(x, Tensor) else f"a {type(x).__name__}"
        raise UserError(
            f"{self._name} {what} {found}, on a graph of {' + '.join(map(str, self._kinds))} nodes. It must be a "
            "tensor with a row per node, or a dict of those by node type. Scores of pairs and losses are the task's."
        )

    def _leaf(self, x: Tensor | None, layer: int, values: list[Any]) -> Any:
        if x is None:
            values.append(None)
            return None
        values.append(value := Value(self._kind(x, "has a graph layer that returns"), x.shape[1:], layer))
        self._leaves[leaf := x.detach().clone().requires_grad_()] = value
        self._given.append((value, given := leaf.clone()))
        return given

    def _read_by(self, tensors: Any) -> Iterator[Value]:
        waiting, seen = [x.grad_fn for x in tree_leaves(tensors) if isinstance(x, Tensor)], set()
        while waiting:
            if (step := waiting.pop()) is not None and step not in seen:
                seen.add(step)
                waiting += [earlier for earlier, _ in step.next_functions]
                if value := self._leaves.get(getattr(step, "variable", None)):  # type: ignore[arg-type]
                    yield value

    def on_edges(self, layer: nn.Module, method: Callable[..., Any]) -> Callable[..., Any]:
        self._of_this_call = []
        return method

    def hop(self, layer: nn.Module, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.aggregated.append([])
        self.results.append(result := method(*args, **kwargs))
        read = list(self._read_by([args, kwargs, result]))
        leaves, structure = tree_flatten(self._like.results[self.hops - 1] if self._like else result)
        self.trace.hops.append(hop := Hop(layer, 1 + max((value.layer for value in read), default=-1), [], structure))
        for value in read:
            value.last_read = max(value.last_read, hop.layer)
            if value in self._of_this_call:
                self.repeating.add(layer)
        given = [self._leaf(x, hop.layer, hop.values) for x in leaves]
        self._of_this_call += hop.values
        return tree_unflatten(given, structure)

    def aggregate(self, method: Callable[..., Tensor], messages: Tensor) -> Tensor:
        result = method(messages)
        if isinstance(result, Tensor) and self.aggregated:
            self.aggregated[-1].append(result.detach().clone())
        return result

    def dropout(self, site: Site, x: Tensor, p: float) -> Tensor:
        if x.dim() and len(x) in self._kinds:
            self.trace.node_dropouts[site] = self._kinds[len(x)]
        elif site[1] and self.edges and isinstance(self.edge_index, Tensor) and len(x) == self.edge_index.shape[1]:
            self.trace.edge_dropouts.add(site)
        return super().dropout(site, x, p)


class _StepTracer(_Tracer):
    """Takes each call of `propagate` for a hop, to find the deep layers. In others, its rows may be of any kind."""

    def _kind(self, x: Any, what: str) -> Kind:
        return None if isinstance(x, Tensor) and x.is_floating_point() else super()._kind(x, what)
