"""The primitives as calls of numba kernels."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from distgnn.ops.backends.constants import Mask
from distgnn.ops.backends.cpu import (
    elementwise,
    neighbors,
    own_rows,
    products,
    rowwise,
    sparse,
    structure,
    temporal,
    topk,
)
from distgnn.ops.backends.in_edges import InEdges, TimedEdges, Windows
from distgnn.ops.backends.torch.backend import Backend
from distgnn.ops.operands import aligned_empty, array, index_array, widened, working_type
from distgnn.ops.pattern import Pattern
from distgnn.ops.simd import WIDENS_FLOAT16

_WIDEST_SCATTERED = 128  # measured on Gowalla: at 256 the transposed sum is quicker
_NO_ORIGIN, _IN_ORDER = np.empty(0, np.int32), np.empty(0, np.int64)


class CpuBackend(Backend):
    name = "cpu"
    scores_at_a_time = 2**21  # so that they are still in the cache when they are scanned

    def group(self, index: Tensor, count: int) -> Pattern:
        indptr, places, _ = structure.transpose(np.arange(len(index) + 1), array(index.int()), count)
        return Pattern(torch.from_numpy(indptr), torch.from_numpy(places), len(index))

    def transpose(self, pattern: Pattern) -> Pattern:
        indptr, rows, origin = map(torch.from_numpy, structure.transpose(*_csr(pattern), pattern.num_columns))
        return Pattern(indptr, rows, pattern.num_rows, origin)

    def by_relation(self, pattern: Pattern, relation: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        found = structure.by_relation(array(pattern.indptr), array(relation.short()), count)
        order, starts, rows, bounds = map(torch.from_numpy, found)
        return order, starts, rows, bounds

    def repeat(self, pattern: Pattern, values: Tensor) -> Tensor:
        if values.dim() == 1 and values.dtype == torch.float32:
            return torch.from_numpy(structure.repeat(array(pattern.indptr), array(values)))
        return torch.from_numpy(array(widened(values)).repeat(array(pattern.lengths), 0)).to(values.dtype)

    def normalize(self, pattern: Pattern, w: Tensor, of_rows: Tensor, of_columns: Tensor | None) -> Tensor:
        if of_columns is None:
            return super().normalize(pattern, w, of_rows, of_columns)
        factors = array(w), array(of_rows.rsqrt()), array(of_columns.rsqrt())
        return torch.from_numpy(structure.scale_by_ends(*_csr(pattern), *factors))

    def weighted_sum(self, pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        x = widened(x)
        out = x.new_empty(pattern.num_rows, *x.shape[1:])
        origin = _NO_ORIGIN if pattern.origin is None else array(pattern.origin)
        sparse.sum_rows(*_csr(pattern), origin, array(x), _or_empty(w, x), array(out), torch.get_num_threads())
        return out

    def transposed_sum(self, pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        """On one thread, scattering narrow rows is quicker than sorting the entries first, and gives the same bits."""
        heads, width = x.shape[1:]
        is_narrow = heads == 1 and width <= _WIDEST_SCATTERED and width % sparse.SCATTER_LANES == 0
        if w is None or not is_narrow or x.dtype != torch.float32 or torch.get_num_threads() > 1:
            return super().transposed_sum(pattern, x, w)
        out = x.new_zeros(pattern.num_columns, heads, width)
        sparse.scatter_rows(*_csr(pattern), array(x), array(w), array(out))
        return out

    def own_and_sum(self, pattern: Pattern, x: Tensor, w: Tensor, index: Tensor | None) -> Tensor:
        if x.dtype == torch.float16 and WIDENS_FLOAT16:
            x = x.view(torch.uint16)
        elif index is not None and x.element_size() == 2:  # or the whole table would be widened
            x, index = self.take(x, index), None
        order, out = index_array(index), w.new_empty(pattern.num_rows, 2, x.shape[1])
        own_rows.own_and_sum(*_csr(pattern), order, array(widened(x)), array(w), array(out), torch.get_num_threads())
        return out

    def own_and_sum_gradient(self, pattern: Pattern, grad: Tensor, w: Tensor) -> Tensor:
        back, out = self.transposed(pattern), w.new_empty(pattern.num_columns, grad.shape[2])
        assert back.origin is not None
        operands = *_csr(back), array(back.origin), array(widened(grad)), array(w), array(out)
        own_rows.gradient(*operands, torch.get_num_threads())
        return out

    def pairwise(self, pattern: Pattern, a: Tensor, b: Tensor, add: bool) -> Tensor:
        a, b = widened(a), widened(b)
        out = a.new_empty(len(pattern.columns), a.shape[1])
        sparse.pair_rows(*_csr(pattern), array(a), array(b), add, array(out), torch.get_num_threads())
        return out

    def largest(self, pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> tuple[Tensor, Tensor]:
        best = x.new_empty(pattern.num_rows, *x.shape[1:])
        where = torch.empty_like(best, dtype=torch.int32)
        operands = array(x), _or_empty(w, x), add, sign, array(best), array(where)
        sparse.largest_entries(*_csr(pattern), *operands, torch.get_num_threads())
        return best, where

    def largest_gradients(
        self, pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, where: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        back, grad_x = self.transposed(pattern), x.new_empty(x.shape)
        grad_w = None if w is None else w.new_empty(w.shape)
        assert back.origin is not None
        operands = array(x), _or_empty(w, x), add, array(where), array(grad), array(grad_x), _or_empty(grad_w, x)
        sparse.largest_gradients(*_csr(back), array(back.origin), *operands, torch.get_num_threads())
        return grad_x, grad_w

    def softmax(self, pattern: Pattern, scores: Tensor) -> Tensor:
        out, indptr, parts = scores.new_empty(scores.shape), array(pattern.indptr), torch.get_num_threads()
        sparse.softmax_rows(indptr, 0, array(scores), array(out), array(out), parts)
        np.exp(array(out), out=array(out))  # vectorised, which numba's is not
        sparse.softmax_rows(indptr, 1, array(out), array(out), array(out), parts)
        return out

    def softmax_gradient(self, pattern: Pattern, out: Tensor, grad: Tensor) -> Tensor:
        result = grad.new_empty(grad.shape)
        sparse.softmax_rows(array(pattern.indptr), 2, array(out), array(grad), array(result), torch.get_num_threads())
        return result

    def dropout(self, values: Tensor, signs: Tensor | None, index: Tensor | None, rows: Tensor, mask: Mask) -> Tensor:
        def for_kernel(x: Tensor) -> np.ndarray:
            return array(x.view(torch.int16) if x.dtype == torch.bfloat16 else widened(x))

        stored = values.dtype if values.dtype == torch.bfloat16 else working_type(values.dtype)
        given, out = for_kernel(values), values.new_empty(len(rows), values.shape[1], dtype=stored)
        signed = given if signs is None else for_kernel(signs)
        order = index_array(index)
        draws = array(rows.long()), int(mask.key), np.int32(mask.threshold), mask.first_column
        gains = np.array([mask.positive, mask.negative, 0], np.result_type(given, np.float32))
        elementwise.scale_rows(given, signed, order, *draws, gains, for_kernel(out))
        return out.to(values.dtype)

    def interact(self, both: Tensor, grad: Tensor | None) -> Tensor:
        out = both.new_empty(both.shape)
        elementwise.interact(array(both), array(both[:0] if grad is None else grad), array(out))
        return out

    def exponentiate(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        if logits.dtype != torch.float32:
            return super().exponentiate(logits)
        top, total = logits.new_empty(2, len(logits))
        elementwise.exponentiate(logits.numpy(), top.numpy(), total.numpy())
        return top, total

    def top_k_of_one(
        self, query: Tensor, chunks: Iterable[Tensor], k: int, excluded: Tensor
    ) -> tuple[Tensor, Tensor] | None:
        scores, best, offset = np.full(k, -np.inf, np.float32), np.full(k, -1), 0
        for chunk in chunks:
            topk.offer_products(array(query)[0], array(chunk), offset, excluded.numpy(), scores, best)
            offset += len(chunk)
        order = np.lexsort((best, -scores))[None]
        return torch.from_numpy(scores[order]), torch.from_numpy(best[order])

    def offer(self, tile: Tensor, offset: int, bounds: Tensor, excluded: Tensor, scores: Tensor, best: Tensor) -> None:
        topk.offer(tile.numpy(), offset, bounds.numpy(), excluded.numpy(), scores.numpy(), best.numpy())

    def take(self, values: Tensor, index: Tensor) -> Tensor:
        """Torch's gather waits for each scattered value or row in turn, where the kernels have many on their way."""
        width = values.shape[1:].numel()
        if values.dtype in (torch.uint8, torch.int16) and values.dim() == 1:
            rowwise.take(given := array(values), array(index), out := np.empty(len(index), given.dtype))
            return torch.from_numpy(out)
        if values.element_size() != 4 or (values.dim() > 1 and (width < 8 or not values.is_contiguous())):
            return super().take(values, index)
        words, out = array(values).view(np.int32), aligned_empty((len(index), *values.shape[1:]), np.int32)
        if values.dim() == 1:
            rowwise.take(words, array(index), out)
        else:
            table, rows = words.reshape(-1, width), out.reshape(-1, width)
            rowwise.take_rows(table, array(index.long()), rows, torch.get_num_threads())
        return torch.from_numpy(out.view(array(values[:0]).dtype))

    def sum_rows(self, x: Tensor, index: Tensor, count: int) -> Tensor:
        x = widened(x)
        sums = x.new_zeros(count, x.shape[1])
        rowwise.add_rows(sums.numpy(), array(index.int()), array(x))
        return sums

    def adam(self, weight: Tensor, mean: Tensor, square: Tensor, rows: Tensor, grad: Tensor, rate: float) -> None:
        rowwise.adam(weight.detach().numpy(), mean.numpy(), square.numpy(), array(rows), array(grad), np.float32(rate))

    def adagrad(self, weight: Tensor, square: Tensor, rows: Tensor, grad: Tensor, rate: float) -> None:
        rowwise.adagrad(weight.detach().numpy(), square.numpy(), array(rows), array(grad), np.float32(rate))

    def number(self, seen: Tensor, first: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        distinct, numbers = neighbors.number(seen.numpy(), array(first), array(values.long()))
        return torch.from_numpy(distinct), torch.from_numpy(numbers)

    def draw_edges(
        self, key: int, nodes: Tensor, fanouts: Sequence[int], graph: InEdges
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        first = _IN_ORDER if graph.first is None else array(graph.first)
        relation = np.empty(0, np.int16) if graph.relation is None else array(graph.relation)
        drawn = neighbors.draw(key, array(nodes), np.array(fanouts, np.int64), *map(array, graph[:3]), first, relation)
        indptr, edges, reached, correction = map(torch.from_numpy, drawn)
        return indptr, edges, reached, correction

    def count_earlier(self, windows: Windows, edges: TimedEdges) -> Tensor:
        return torch.from_numpy(temporal.count_earlier(*map(array, (*windows, *edges))))

    def draw_earlier(
        self,
        windows: Windows,
        edges: TimedEdges,
        counts: Tensor,
        bounds: Tensor,
        total: int,
        keys: tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        operands = *windows, edges.offsets, edges.time, counts, bounds, *(keys or (counts[:0], counts[:0]))
        chosen, correction, age = map(torch.from_numpy, temporal.draw_earlier(*map(array, operands)))
        return chosen, correction, age

    def number_copies(
        self, nodes: Tensor, owner: Tensor, num_owners: int, indptr: Tensor, sources: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        found = temporal.number_copies(array(nodes), array(owner), num_owners, array(indptr), array(sources))
        nodes, owner, indices = map(torch.from_numpy, found)
        return nodes, owner, indices

    def product(self, a: Tensor, b: Tensor, bias: Tensor | None = None, transposed: bool = False) -> Tensor:
        if products.has_kernel(a, b, bias):
            return products.product(a, b, bias, transposed)
        return super().product(a, b, bias, transposed)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if products.has_kernel(x, weight, bias):
            return products.Linear.apply(x, weight, bias)
        return super().linear(x, weight, bias)

    def segment_product(self, bounds: Tensor, x: Tensor, weights: Tensor, transposed: bool) -> Tensor:
        if products.has_kernel(x):
            return products.segment_product(bounds, x, weights, transposed)
        return super().segment_product(bounds, x, weights, transposed)

    def segment_outer(self, bounds: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return products.segment_outer(bounds, x, y) if products.has_kernel(x) else super().segment_outer(bounds, x, y)

    def summed_product(
        self, bounds: Tensor, x: Tensor, weights: Tensor, transposed: bool, index: Tensor, count: int
    ) -> Tensor:
        if products.has_kernel(x):
            return products.segment_product(bounds, x, weights, transposed, index, count)
        return super().summed_product(bounds, x, weights, transposed, index, count)

    def product_gradients(
        self, bounds: Tensor, x: Tensor | None, weights: Tensor | None, transposed: bool, grad: Tensor,
        index: Tensor | None,
    ) -> tuple[Tensor | None, Tensor | None]:  # fmt: skip
        """The rows of `grad` are read in place, a piece at a time."""
        if index is None or not products.has_kernel(grad):
            return super().product_gradients(bounds, x, weights, transposed, grad, index)
        grad_x = None if weights is None else products.segment_product(bounds, grad, weights, not transposed, index)
        factors = (grad, x, index, None) if transposed else (x, grad, None, index)
        return grad_x, None if x is None else products.segment_outer(bounds, *factors)


def _csr(pattern: Pattern) -> tuple[np.ndarray, np.ndarray]:
    return array(pattern.indptr), array(pattern.columns)


def _or_empty(w: Tensor | None, like: Tensor) -> np.ndarray:
    return array(like.new_empty(0, 0) if w is None else w)
