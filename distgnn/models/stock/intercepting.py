"""Standing between a stock model and its graph layers, to watch their calls, change them, or skip them."""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import dropout
from torch.overrides import TorchFunctionMode

from distgnn.models.stock.calling import Edges, Subgraph, is_conv, is_from, takes_edges

Site = tuple[int, bool, int]  # a call of dropout: the hops begun before it, whether it is within one, and its number
_current: ContextVar["Interceptor | None"] = ContextVar("interceptor", default=None)


def intercept(module: nn.Module) -> None:
    """Route the calls of the module's graph layers through whichever Interceptor is running it."""
    for layer in _graph_layers(module):
        for name in ("forward", "propagate", "edge_updater", "aggregate") if is_conv(layer) else ("forward",):
            setattr(layer, name, partial(_intercepted, layer, name, getattr(layer, name)))


def _graph_layers(module: nn.Module) -> list[nn.Module]:
    """PyG's message passing layers and, of the user's other modules that take edges, the innermost."""
    if is_conv(module):
        return [module]
    inner = dict.fromkeys(layer for child in module.children() for layer in _graph_layers(child))
    is_own = takes_edges(type(module)) and not is_from("torch_geometric", module)
    return list(inner) or ([module] if is_own else [])


def _intercepted(layer: nn.Module, name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if (interceptor := _current.get()) is None:
        return method(*args, **kwargs)
    return getattr(interceptor, f"_{name}")(layer, method, args, kwargs)


class Interceptor(TorchFunctionMode):
    """Runs a forward pass, and hands each hop, aggregation and dropout in it to a method.

    A hop is a call of a graph layer. In the `deep` layers, which take several steps along the edges as APPNP does, it
    is a call of `propagate`.
    """

    def __init__(self, graph: Subgraph, deep: set[nn.Module]) -> None:
        super().__init__()
        self.graph, self._deep = graph, deep
        self.hops = 0  # begun so far
        self.edges: Edges | None = None  # the relation that the running layer works on, if it is known
        self.edge_index: Any = None  # what it is passing messages along; it may have added loops
        self._within_hop, self._dropouts = False, 0

    def run(self, module: nn.Module, x: dict[Any, Tensor], with_dropout: bool) -> Any:
        token = _current.set(self)
        try:
            with self if with_dropout else nullcontext():
                return self.graph.call(module, x)
        finally:
            _current.reset(token)

    def hop(self, layer: nn.Module, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def aggregate(self, method: Callable[..., Tensor], messages: Tensor) -> Tensor:
        return method(messages)

    def dropout(self, site: Site, x: Tensor, p: float) -> Tensor:
        return dropout(x, p)

    def on_edges(self, layer: nn.Module, method: Callable[..., Any]) -> Callable[..., Any]:
        """The layer's `forward`, with whatever has to be done to the edges that it gets."""
        return method

    def _forward(self, layer: nn.Module, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.edges = next(filter(None, map(self.graph.find, (*args, *kwargs.values()))), None)
        method = self.on_edges(layer, method)
        return method(*args, **kwargs) if layer in self._deep else self._hop(layer, method, args, kwargs)

    def _propagate(self, layer: nn.Module, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._note(args[0] if args else kwargs.get("edge_index"))
        return self._hop(layer, method, args, kwargs) if layer in self._deep else method(*args, **kwargs)

    def _edge_updater(self, layer: nn.Module, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._note(args[0] if args else kwargs.get("edge_index"))
        return method(*args, **kwargs)

    def _aggregate(self, layer: nn.Module, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not args or not isinstance(args[0], Tensor):
            return method(*args, **kwargs)
        return self.aggregate(lambda messages: method(messages, *args[1:], **kwargs), args[0])

    def _note(self, edge_index: object) -> None:
        self.edge_index, self.edges = edge_index, self.graph.find(edge_index) or self.edges

    def _hop(self, layer: nn.Module, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.hops, self._within_hop, self._dropouts = self.hops + 1, True, 0
        result = self.hop(layer, method, args, kwargs)
        self._within_hop, self._dropouts = False, 0
        return result

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not dropout or not (kwargs["training"] and kwargs["p"]):
            return func(*args, **kwargs or {})
        self._dropouts += 1
        site, x = (self.hops, self._within_hop, self._dropouts), args[0]
        if kwargs["inplace"]:
            return x.copy_(self.dropout(site, x.clone(), kwargs["p"]))
        return self.dropout(site, x, kwargs["p"])
