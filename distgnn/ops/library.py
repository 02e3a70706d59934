"""Registering functions as `torch.ops.distgnn.*`, which is how `torch.compile` and `torch.export` see them.

A registered function is called directly unless it is being traced, since torch's dispatcher would cost more than a
small block's kernel. Its schema follows from its annotations. A record, such as a Pattern, is passed as its fields.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, get_args

import torch
from torch import Tensor

from distgnn.graph.tracing import is_tracing

Function = TypeVar("Function", bound=Callable[..., Any])
_LIBRARY = torch.library.Library("distgnn", "DEF")
_TYPES = {
    Tensor: "Tensor", Tensor | None: "Tensor?", int | Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool",
    str: "str",
}  # fmt: skip


def differentiable(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """`function.apply`. An exported program calls just that, and a compiler looks inside, down to `opaque` calls."""
    operator = _Operator(function.__name__.lstrip("_"), function.forward, skip=1)
    _LIBRARY.impl(operator.name, operator.taking_fields(function.apply), "CompositeImplicitAutograd")
    return operator.in_place_of(function.apply)


def opaque(name: str, function: Function, empty: Callable[..., Any]) -> Function:
    """`function`, which a trace does not look into. It has no gradient, and changes none of its arguments.

    `empty` takes the same arguments, and gives contiguous tensors of the results' shapes and types. One of the two has
    the annotations.
    """
    operator = _Operator(name, empty if empty.__annotations__ else function)
    run = operator.taking_fields(function)

    def kernel(*values: Any) -> Any:
        def own(x: Tensor | None) -> Tensor | None:
            return x if x is None else (x.clone() if any(x is value for value in values) else x).contiguous()

        return tuple(map(own, result)) if isinstance(result := run(*values), tuple) else own(result)

    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, operator.taking_fields(empty), "Meta")
    return cast(Function, operator.in_place_of(function))


class _Operator:
    def __init__(self, name: str, annotated: Callable[..., Any], skip: int = 0) -> None:
        signature = inspect.signature(annotated)
        parameters = list(signature.parameters.values())[skip:]
        self.name, self._kinds = name, [each.annotation for each in parameters]
        self._fields = [() if kind in _TYPES else kind.__match_args__ for kind in self._kinds]
        arguments: list[str] = []
        for each, fields in zip(parameters, self._fields, strict=True):
            parts = [f"{_TYPES[each.annotation.__annotations__[field]]} {each.name}_{field}" for field in fields]
            arguments += parts or [f"{_TYPES[each.annotation]} {each.name}"]
        results = get_args(signature.return_annotation) or [signature.return_annotation]
        _LIBRARY.define(f"{name}({', '.join(arguments)}) -> ({', '.join(_TYPES[kind] for kind in results)})")

    def taking_fields(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*values: Any) -> Any:
            rest, parameters = iter(values), zip(self._kinds, self._fields, strict=True)
            return function(*[kind(*[next(rest) for _ in own]) if own else next(rest) for kind, own in parameters])

        return call

    def in_place_of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        operator, fields = getattr(torch.ops.distgnn, self.name).default, self._fields

        def call(*arguments: Any) -> Any:
            return operator(*_spread(arguments, fields)) if is_tracing() else function(*arguments)

        return call


def _spread(arguments: Sequence[Any], fields: Sequence[Sequence[str]]) -> list[Any]:
    values: list[Any] = []
    for argument, own in zip(arguments, fields, strict=True):
        values += [getattr(argument, field) for field in own] or [argument]
    return values
