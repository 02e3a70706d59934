"""The backend that `torch.compile` and `torch.export` see. Its methods are operators, which choose a real one later.

The methods that it leaves alone are the torch backend's, which a compiler may fuse with what surrounds them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from distgnn.ops.backends.constants import Mask
from distgnn.ops.backends.torch.backend import Backend
from distgnn.ops.library import opaque
from distgnn.ops.operands import working_type
from distgnn.ops.pattern import Pattern


class TracedBackend(Backend):
    name = "traced"

    def __init__(self, backend_for: Callable[[Tensor], Backend]) -> None:
        """This registers the operators, so there is only one."""

        def of_real_backend(method: str) -> Callable[..., Any]:
            def call(first: Tensor | Pattern, *rest: Any) -> Any:
                return getattr(backend_for(first if isinstance(first, Tensor) else first.indptr), method)(first, *rest)

            return call

        def transpose(pattern: Pattern) -> tuple[Tensor, Tensor, Tensor | None]:
            back = backend_for(pattern.indptr).transpose(pattern)
            return back.indptr, back.columns, back.origin

        self._transpose = opaque("transpose", transpose, _empty_transpose)
        for method, empty in vars(_Results).items():
            if isinstance(empty, staticmethod):
                setattr(self, method, opaque(method, of_real_backend(method), empty.__func__))

    def transpose(self, pattern: Pattern) -> Pattern:
        indptr, rows, origin = self._transpose(pattern)
        return Pattern(indptr, rows, pattern.num_rows, origin)


def _empty_transpose(pattern: Pattern) -> tuple[Tensor, Tensor, Tensor]:
    rows, origin = (pattern.columns.new_empty(pattern.columns.shape, dtype=torch.int32) for _ in range(2))
    return pattern.indptr.new_empty(pattern.num_columns + 1), rows, origin


def _sums(x: Tensor, *shape: int) -> Tensor:
    return x.new_empty(shape, dtype=working_type(x.dtype))


class _Results:
    """The shapes and types of what the methods of these names return."""

    @staticmethod
    def normalize(pattern: Pattern, w: Tensor, of_rows: Tensor, of_columns: Tensor | None) -> Tensor:
        return w.new_empty(w.shape)

    @staticmethod
    def weighted_sum(pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        return _sums(x, pattern.num_rows, *x.shape[1:])

    @staticmethod
    def transposed_sum(pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        return _sums(x, pattern.num_columns, *x.shape[1:])

    @staticmethod
    def own_and_sum(pattern: Pattern, x: Tensor, w: Tensor, index: Tensor | None) -> Tensor:
        return _sums(x, pattern.num_rows, 2, x.shape[1])

    @staticmethod
    def own_and_sum_gradient(pattern: Pattern, grad: Tensor, w: Tensor) -> Tensor:
        return _sums(grad, pattern.num_columns, grad.shape[2])

    @staticmethod
    def pairwise(pattern: Pattern, a: Tensor, b: Tensor, add: bool) -> Tensor:
        return _sums(a, pattern.columns.shape[0], a.shape[1])

    @staticmethod
    def largest(pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> tuple[Tensor, Tensor]:
        best = x.new_empty(pattern.num_rows, *x.shape[1:])
        return best, torch.empty_like(best, dtype=torch.int32)

    @staticmethod
    def largest_gradients(
        pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, where: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        return x.new_empty(x.shape), None if w is None else w.new_empty(w.shape)

    @staticmethod
    def softmax(pattern: Pattern, scores: Tensor) -> Tensor:
        return scores.new_empty(scores.shape)

    @staticmethod
    def softmax_gradient(pattern: Pattern, out: Tensor, grad: Tensor) -> Tensor:
        return grad.new_empty(grad.shape)

    @staticmethod
    def dropout(values: Tensor, signs: Tensor | None, index: Tensor | None, rows: Tensor, mask: Mask) -> Tensor:
        return values.new_empty(rows.shape[0], values.shape[1])

    @staticmethod
    def sum_rows(x: Tensor, index: Tensor, count: int) -> Tensor:
        return _sums(x, count, x.shape[1])

    @staticmethod
    def segment_product(bounds: Tensor, x: Tensor, weights: Tensor, transposed: bool) -> Tensor:
        return x.new_empty(x.shape[0], weights.shape[1 if transposed else 2])

    @staticmethod
    def segment_outer(bounds: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return x.new_empty(bounds.shape[0] - 1, x.shape[1], y.shape[1])
