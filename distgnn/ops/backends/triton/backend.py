"""The primitives as launches of Triton kernels. Sorts, scans, top-k and plain matrix products stay torch's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from distgnn.ops.backends.constants import ADAGRAD_EPSILON, ADAM_EPSILON, Mask
from distgnn.ops.backends.in_edges import InEdges, TimedEdges, Windows
from distgnn.ops.backends.torch.backend import Backend
from distgnn.ops.backends.torch.neighbors import to_draw
from distgnn.ops.backends.torch.segments import first_pieces
from distgnn.ops.backends.triton import edgewise, elementwise, hubs, neighbors, products, structure, sums, temporal
from distgnn.ops.backends.triton.launch import KernelError, launch, launch_flat, tiled
from distgnn.ops.pattern import Pattern, segments

Method = TypeVar("Method", bound=Callable[..., Any])
_UNCOUNTED = 2**22  # the most edges that a draw allocates unseen; beyond that it waits for their count
_DEPTH, _SOFTMAX_DEPTH = 4, 16  # entries of a row whose loads are in flight together
_REFERENCE = Backend()


def _kernels(method: Method) -> Method:
    """The kernels compute in float32, so float64 goes to the reference. So does a call whose kernel fails."""

    @wraps(method)
    def call(self: "TritonBackend", *arguments: Any) -> Any:
        if torch.float64 not in [getattr(x, "dtype", None) for x in arguments]:
            try:
                return method(self, *arguments)
            except KernelError as error:
                self.on_failure(error)
        return getattr(_REFERENCE, method.__name__)(*arguments)

    return cast(Method, call)


class TritonBackend(Backend):
    name = "triton"

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        """Unless `on_failure` raises, the call whose kernel failed is repeated on the reference."""
        self.on_failure = on_failure

    @_kernels
    def group(self, index: Tensor, count: int) -> Pattern:
        indptr, places, _ = _sorted(index, count, None)
        return Pattern(indptr, places, len(index))

    @_kernels
    def transpose(self, pattern: Pattern) -> Pattern:
        indptr, origin, rows = _sorted(pattern.columns, pattern.num_columns, pattern.indptr)
        return Pattern(indptr, rows, pattern.num_rows, origin)

    @_kernels
    def normalize(self, pattern: Pattern, w: Tensor, of_rows: Tensor, of_columns: Tensor | None) -> Tensor:
        out, count = w.new_empty(w.shape), w.shape[0]
        operands = pattern.indptr, pattern.columns, w, of_rows, of_columns, out
        launch_flat(structure.normalize, count, *operands, pattern.num_rows, count)
        return out

    @_kernels
    def weighted_sum(self, pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        out = x.new_empty(pattern.num_rows, *x.shape[1:], dtype=torch.float32)
        heads, width = (1, x.shape[1:].numel()) if w is None else x.shape[1:]
        return _sum(pattern, x, w, out, heads, width)

    @_kernels
    def own_and_sum(self, pattern: Pattern, x: Tensor, w: Tensor, index: Tensor | None) -> Tensor:
        out = x.new_empty(pattern.num_rows, 2, x.shape[1], dtype=torch.float32)
        return _sum(pattern, x, w, out, 1, x.shape[1], index=None if index is None else index.long(), with_own=True)

    @_kernels
    def own_and_sum_gradient(self, pattern: Pattern, grad: Tensor, w: Tensor) -> Tensor:
        out = grad.new_empty(pattern.num_columns, grad.shape[2])
        return _sum(self.transposed(pattern), grad, w, out, 1, grad.shape[2], paired=True)

    @_kernels
    def pairwise(self, pattern: Pattern, a: Tensor, b: Tensor, add: bool) -> Tensor:
        return _pairwise(pattern, a, b, None, add)

    @_kernels
    def largest(self, pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> tuple[Tensor, Tensor]:
        best = x.new_empty(pattern.num_rows, *x.shape[1:])
        where, (grid, tile) = torch.empty_like(best, dtype=torch.int32), tiled(len(best) * x.shape[1], x.shape[2])
        operands = pattern.indptr, pattern.columns, x, w, best, where, pattern.num_rows, float(sign)
        launch(edgewise.largest, grid, *operands, HEADS=x.shape[1], ADD=add, **tile)
        return best, where

    @_kernels
    def largest_gradients(
        self, pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, where: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        grad, (heads, width) = grad.contiguous(), x.shape[1:]
        grad_x = _sum(self.transposed(pattern), grad, None if add else w, x.new_empty(x.shape), heads, width, where)
        return grad_x, None if w is None else _pairwise(pattern, None if add else x, grad, where, False)

    @_kernels
    def softmax(self, pattern: Pattern, scores: Tensor) -> Tensor:
        return _softmax(pattern, scores, None)

    @_kernels
    def softmax_gradient(self, pattern: Pattern, out: Tensor, grad: Tensor) -> Tensor:
        return _softmax(pattern, out, grad)

    @_kernels
    def dropout(self, values: Tensor, signs: Tensor | None, index: Tensor | None, rows: Tensor, mask: Mask) -> Tensor:
        shape = rows.shape[0], values.shape[1]
        out, (grid, tile) = values.new_empty(shape), tiled(*shape)
        operands = values, signs, None if index is None else index.long(), rows, out, shape[0]
        factors = float(mask.positive), float(mask.negative)
        draws = int(mask.key), mask.threshold, mask.first_column
        launch(elementwise.dropout, grid, *operands, *draws, *factors, **tile)
        return out

    @_kernels
    def interact(self, both: Tensor, grad: Tensor | None) -> Tensor:
        out, (grid, tile) = both.new_empty(both.shape), tiled(len(both), both.shape[2])
        launch(elementwise.interact, grid, both, grad, out, len(both), **tile)
        return out

    @_kernels
    def exponentiate(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        (top, total), (grid, tile) = logits.new_empty(2, len(logits)), tiled(len(logits), 256)
        del tile["WIDTH"]
        launch(elementwise.exponentiate, grid, logits, top, total, *logits.shape, **tile)
        return top, total

    @_kernels
    def adam(self, weight: Tensor, mean: Tensor, square: Tensor, rows: Tensor, grad: Tensor, rate: float) -> None:
        grid, tile = tiled(*grad.shape)
        operands = weight, mean, square, rows, grad, len(rows), float(rate), ADAM_EPSILON
        launch(elementwise.update_rows, grid, *operands, **tile)

    @_kernels
    def adagrad(self, weight: Tensor, square: Tensor, rows: Tensor, grad: Tensor, rate: float) -> None:
        grid, tile = tiled(*grad.shape)
        operands = weight, None, square, rows, grad, len(rows), float(rate), ADAGRAD_EPSILON
        launch(elementwise.update_rows, grid, *operands, **tile)

    @_kernels
    def number(self, seen: Tensor, first: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        with _cleared_on_error(seen):
            sizes = first.shape[0], values.shape[0]
            launch_flat(neighbors.mark, sum(sizes), seen, first, values, *sizes)
            return _number_marked(seen, first, values, None)

    @_kernels
    def draw(
        self, key: int, nodes: Tensor, fanouts: Sequence[int], graph: InEdges, seen: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        (offsets, indices, cumulative), count = graph[:3], nodes.shape[0]
        around, keyed_by, limits, of_nodes = to_draw(nodes, _on_device(tuple(fanouts), nodes.device), graph)
        given, num_segments, typed = (around, limits, offsets), around.shape[0], int(of_nodes is not None)
        counts = offsets.new_empty(num_segments + 1)
        launch_flat(neighbors.count_edges, num_segments + 1, *given, counts, num_segments, TYPED=typed)
        bounds, room = counts.cumsum(0), min(num_segments * max(fanouts), indices.shape[0])
        room = room if room <= _UNCOUNTED else int(bounds[-1])

        edges, sources = offsets.new_empty(room), indices.new_empty(room)
        correction = offsets.new_empty(room, dtype=torch.float32)
        operands = indices, cumulative if cumulative.numel() else None, bounds, edges, sources, correction, seen
        with _cleared_on_error(seen):
            sizes = num_segments, count, key
            launch_flat(neighbors.draw, max(room, count), *given, keyed_by, nodes, *operands, *sizes, TYPED=typed)
            nodes, numbers = _number_marked(seen, nodes, sources, bounds[-1:])
        indptr, drawn = bounds if of_nodes is None else bounds.index_select(0, of_nodes), numbers.shape[0]
        return indptr, numbers, nodes, edges[:drawn], correction[:drawn]

    @_kernels
    def count_earlier(self, windows: Windows, edges: TimedEdges) -> Tensor:
        counts = edges.offsets.new_empty(size := windows.segments.shape[0])
        launch_flat(temporal.count_earlier, size, *windows, edges.offsets, edges.time, counts, size)
        return counts

    @_kernels
    def draw_earlier(
        self,
        windows: Windows,
        edges: TimedEdges,
        counts: Tensor,
        bounds: Tensor,
        total: int,
        keys: tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        chosen, (correction, age) = counts.new_empty(total), counts.new_empty(2, total, dtype=torch.float32)
        given = *windows, edges.offsets, edges.time, counts, bounds, *(keys or (None, None))
        launch_flat(temporal.draw_earlier, total, *given, chosen, correction, age, counts.shape[0], total)
        return chosen, correction, age

    @_kernels
    def segment_product(self, bounds: Tensor, x: Tensor, weights: Tensor, transposed: bool) -> Tensor:
        """16-bit products are torch's, which uses the tensor cores."""
        if x.dtype != torch.float32:
            return super().segment_product(bounds, x, weights, transposed)
        count, width, size = weights.shape[0], weights.shape[1 if transposed else 2], products.PRODUCT_PIECE
        out, grid = x.new_empty(x.shape[0], width), (count + x.shape[0] // size, -(-width // products.SIDE))
        constants = {"IN": x.shape[1], "OUT": width, "TRANSPOSED": transposed, "PIECE": size, "SIDE": products.SIDE}
        launch(products.segment_product, grid, bounds, first_pieces(bounds, size), x, weights, out, count, **constants)
        return out

    @_kernels
    def segment_outer(self, bounds: Tensor, x: Tensor, y: Tensor) -> Tensor:
        if x.dtype != torch.float32:
            return super().segment_outer(bounds, x, y)
        count, size, side = bounds.shape[0] - 1, products.OUTER_PIECE, products.SIDE
        first, parts = first_pieces(bounds, size), x.new_empty(count + x.shape[0] // size, x.shape[1], y.shape[1])
        grid = parts.shape[0], -(-x.shape[1] // side) * -(-y.shape[1] // side)
        constants = {"IN": x.shape[1], "OUT": y.shape[1], "PIECE": size, "SIDE": side}
        launch(products.outer_of_pieces, grid, bounds, first, x, y, parts, count, **constants)
        return self.weighted_sum(segments(first, parts.shape[0]), parts, None)


def _sorted(index: Tensor, count: int, indptr: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Where each of `count` values starts in the sorted index, its places, and given `indptr` those places' rows."""
    ordered, places = index.sort(stable=True)
    starts, size = places.new_empty(count + 1), index.shape[0]
    narrow = index.new_empty(size, dtype=torch.int32)
    rows = narrow if indptr is None else torch.empty_like(narrow)  # without `indptr`, nothing writes or reads them
    sizes = size, count, 0 if indptr is None else indptr.shape[0] - 1
    launch_flat(structure.index_sorted, max(size, count + 1), ordered, places, indptr, starts, narrow, rows, *sizes)
    return starts, narrow, rows


def _sum(
    pattern: Pattern,
    x: Tensor,
    w: Tensor | None,
    out: Tensor,
    heads: int,
    width: int,
    winners: Tensor | None = None,
    index: Tensor | None = None,
    paired: bool = False,
    with_own: bool = False,
) -> Tensor:
    """`sums.sum_rows` explains the operands."""
    num_rows, num_chunks = pattern.num_rows, pattern.columns.shape[0] // hubs.CHUNK
    partial, w = out.new_empty(num_chunks, heads, width), None if w is None else w.contiguous()
    operands = pattern.indptr, pattern.columns, pattern.origin, index, x.contiguous(), w, winners, partial
    grid, constants = tiled(num_chunks * heads, width)
    # Without vector loads each value in flight needs registers for an address of its own, and the full depth spills.
    depth = _DEPTH if width % 4 == 0 else _DEPTH // 2
    constants |= {"HEADS": heads, "DEPTH": depth, "PAIRED": int(paired)}
    launch(sums.sum_chunks, grid, *operands, num_rows, num_chunks, **constants)
    grid, _ = tiled(num_rows * heads, width)
    launch(sums.sum_rows, grid, *operands, out, num_rows, x.shape[0], WITH_OWN=with_own, **constants)
    return out


def _pairwise(pattern: Pattern, a: Tensor | None, b: Tensor, winners: Tensor | None, add: bool) -> Tensor:
    count, (heads, width) = len(pattern.columns), b.shape[1:]
    out, num_chunks = b.new_empty(count, heads, dtype=torch.float32), count // hubs.CHUNK
    (programs, _), tile = tiled((pattern.num_rows + num_chunks) * heads if count else 0, width)
    operands = pattern.indptr, pattern.columns, a, b, winners, out, pattern.num_rows, num_chunks
    launch(edgewise.pairwise, (programs, 1), *operands, HEADS=heads, DEPTH=_DEPTH, ADD=add, **tile)
    return out


def _softmax(pattern: Pattern, x: Tensor, grad: Tensor | None) -> Tensor:
    out, (grid, tile) = x.new_empty(x.shape), tiled(pattern.num_rows * x.shape[1], _SOFTMAX_DEPTH)
    constants = {"HEADS": x.shape[1], "ROWS": tile["ROWS"], "DEPTH": _SOFTMAX_DEPTH}
    launch(edgewise.softmax, grid, pattern.indptr, x, grad, out, pattern.num_rows, **constants)
    return out


def _number_marked(seen: Tensor, first: Tensor, values: Tensor, filled: Tensor | None) -> tuple[Tensor, Tensor]:
    """Number the first `filled[0]` of `values`. This waits for the device, once."""
    num_first, room = first.shape[0], values.shape[0]
    total = num_first + room
    earliest, ranks, numbers = seen.new_empty(total), seen.new_empty(total), seen.new_empty(room)
    distinct, sizes = first.new_empty(min(total, seen.shape[0])), first.new_empty(2)
    if not total:
        return distinct, numbers
    given = seen, first, values, filled, num_first, room
    launch_flat(neighbors.find_earliest, total, *given, earliest, ranks)
    ranks.cumsum_(0)  # from whether each value is new
    launch_flat(neighbors.assign_numbers, total, *given, earliest, ranks, distinct, numbers, sizes)
    num_distinct, count = sizes.tolist()
    return distinct[:num_distinct], numbers[:count]


@contextmanager
def _cleared_on_error(seen: Tensor) -> Iterator[None]:
    try:
        yield
    except BaseException:
        seen.zero_()
        raise


@lru_cache(maxsize=256)
def _on_device(fanouts: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(fanouts).to(device)
