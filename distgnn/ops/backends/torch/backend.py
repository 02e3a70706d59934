"""Every primitive in torch's own operations. This class is also the interface: other backends override its methods."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from distgnn.ops.backends.constants import (
    ADAGRAD_EPSILON,
    ADAM_EPSILON,
    BETAS,
    COLUMN_FIRST,
    COLUMN_SECOND,
    COLUMN_STEP,
    Mask,
)
from distgnn.ops.backends.in_edges import InEdges, TimedEdges, Windows
from distgnn.ops.backends.torch import neighbors, temporal
from distgnn.ops.backends.torch.segments import Padding
from distgnn.ops.keyed import fold_tensor
from distgnn.ops.operands import widened
from distgnn.ops.pattern import Pattern, segments

_PIECE = 2**24  # values of entries × width that exist at a time


class Backend:
    """Node values are [nodes, H, F] and edge values [entries, H]. Sums of 16-bit values are float32.

    No method checks its operands or adds floats in an order that can vary. Only `product` and `linear` have a
    gradient.
    """

    name = "torch"
    scores_at_a_time = 2**26  # in top-k

    # Structure

    def rows(self, pattern: Pattern) -> Tensor:
        """int32 [entries]: each entry's row."""
        count = pattern.columns.shape[0]
        return pattern.memo("rows", lambda: torch.repeat_interleave(pattern.lengths, output_size=count).int())

    def group(self, index: Tensor, count: int) -> Pattern:
        """Row v lists, ascending, the places at which `index` holds v."""
        ordered, places = index.int().sort(stable=True)
        bounds = torch.arange(count + 1, dtype=torch.int32, device=index.device)
        return Pattern(torch.searchsorted(ordered, bounds), places.int(), index.shape[0])

    def transpose(self, pattern: Pattern) -> Pattern:
        """Each column's entries stay in their order, which fixes the order of a gradient's sums."""
        grouped = self.group(pattern.columns, pattern.num_columns)
        rows = self.rows(pattern).index_select(0, grouped.columns)
        return Pattern(grouped.indptr, rows, pattern.num_rows, grouped.columns)

    def transposed(self, pattern: Pattern) -> Pattern:
        """`transpose`, once per pattern."""
        return pattern.memo("transposed", lambda: self.transpose(pattern))

    def through(self, pattern: Pattern, index: Tensor, num_columns: int) -> Pattern:
        """The pattern with each column c replaced by index[c]."""
        return Pattern(pattern.indptr, self.take(index.int(), pattern.columns), num_columns)

    def by_relation(self, pattern: Pattern, relation: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The entries in G groups, one for each relation and row that has any. This waits for the device.

        Returns the entries in the order of the groups (int32), the groups' bounds among those [G + 1], each group's
        row [G], and the relations' bounds among the groups [count + 1]. A row's entries must be ordered by relation.
        """
        ordered = self.group(relation.int(), count)
        keys = (relation.long() << 32 | self.rows(pattern)).index_select(0, ordered.columns)
        edge = keys.new_full((1,), -1)
        starts = (torch.cat([edge, keys]) != torch.cat([keys, edge - 1])).nonzero().squeeze(1)
        rows = keys.index_select(0, starts[:-1]) & 2**32 - 1
        return ordered.columns, starts, rows, torch.searchsorted(starts, ordered.indptr)

    # Over a pattern's entries

    def repeat(self, pattern: Pattern, values: Tensor) -> Tensor:
        """[rows, …] → [entries, …]."""
        return values.index_select(0, self.rows(pattern))

    def normalize(self, pattern: Pattern, w: Tensor, of_rows: Tensor, of_columns: Tensor | None) -> Tensor:
        """float32 [entries]: w / of_rows, or w / √(of_rows · of_columns)."""
        if of_columns is None:
            return w / self.repeat(pattern, of_rows)
        return self.take(of_columns.rsqrt(), pattern.columns).mul_(self.repeat(pattern, of_rows.rsqrt())).mul_(w)

    def weighted_sum(self, pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        """out[i, h] = Σ w[e, h] · x[column(e), h] over row i's entries. A transpose reads w at their origins."""
        x, (_, heads, width), total = widened(x.detach()), x.shape, len(pattern.columns)
        if not x.numel() or not total:
            return x.new_zeros(pattern.num_rows, heads, width)
        places, starts, weights = pattern.columns.long(), pattern.indptr[:-1], None
        if w is None:
            table, heads = x.flatten(1), 1
        else:
            w = w.detach() if pattern.origin is None else w.detach().index_select(0, pattern.origin)
            table, weights = x.flatten(0, 1), w.T.flatten()
        if heads > 1:  # a bag takes one weight per entry, so each head has bags of its own
            head = torch.arange(heads, device=x.device)[:, None]
            places, starts = (places * heads + head).flatten(), (starts + head * total).flatten()
        bags = functional.embedding_bag(places, table, starts, mode="sum", per_sample_weights=weights)
        by_row = bags.view(heads, pattern.num_rows, -1).transpose(0, 1).contiguous()
        return by_row.view(-1, *x.shape[1:]).detach()  # autograd forbids changing a view that a Function returns

    def transposed_sum(self, pattern: Pattern, x: Tensor, w: Tensor | None) -> Tensor:
        """`weighted_sum` over the pattern's transpose, which is the gradient of its node values."""
        return self.weighted_sum(self.transposed(pattern), x, w)

    def own_and_sum(self, pattern: Pattern, x: Tensor, w: Tensor, index: Tensor | None) -> Tensor:
        """[rows, 2, F]: x[i] beside Σ w[e] · x[column(e)], for x [nodes, F], or for x[index]."""
        if index is not None and x.element_size() == 2:  # or the sum would widen the whole table
            x, index = self.take(x, index), None
        own = x[: pattern.num_rows] if index is None else x.index_select(0, index[: pattern.num_rows])
        pattern = pattern if index is None else self.through(pattern, index, len(x))
        return torch.cat([widened(own)[:, None], self.weighted_sum(pattern, x[:, None], w[:, None])], 1)

    def own_and_sum_gradient(self, pattern: Pattern, grad: Tensor, w: Tensor) -> Tensor:
        """[columns, F]: the gradient of `own_and_sum` with respect to x."""
        out = self.weighted_sum(self.transposed(pattern), grad[:, 1:], w[:, None])[:, 0]
        out[: len(grad)] += grad[:, 0]
        return out

    def pairwise(self, pattern: Pattern, a: Tensor, b: Tensor, add: bool) -> Tensor:
        """out[e, h] = a[column(e), h] · b[row(e), h], a dot product over F; or their sum, where F is 1."""
        a, b, rows = widened(a), widened(b), self.rows(pattern)
        out = a.new_empty(len(rows), a.shape[1])
        for piece in _pieces(len(rows), a.shape[1:].numel()):
            left, right = a.index_select(0, pattern.columns[piece]), b.index_select(0, rows[piece])
            out[piece] = (left.add_(right) if add else left.mul_(right)).sum(2)
        return out

    def largest(self, pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, sign: int) -> tuple[Tensor, Tensor]:
        """Each row's largest (sign 1) or smallest (-1) x · w or x + w, and the first entry that has it (int32).

        Both are [rows, H, F]. A NaN wins. An empty row has the value 0, and any entry.
        """
        last = len(pattern.columns)
        best = x.new_zeros(pattern.num_rows, *x.shape[1:])
        where = torch.full_like(best, last, dtype=torch.int32)
        places = torch.arange(last, dtype=torch.int32, device=x.device)[:, None, None]
        for piece in _pieces(x.shape[2], last * x.shape[1]):
            values = x[:, :, piece].index_select(0, pattern.columns)
            if w is not None:
                values = values + w[:, :, None] if add else values * w[:, :, None]
            values *= sign
            rows = self.rows(pattern).long()[:, None, None].expand_as(values)
            top = best[:, :, piece].scatter_reduce_(0, rows, values, "amax", include_self=False)
            wins = (values == top.gather(0, rows)) | values.isnan()
            where[:, :, piece].scatter_reduce_(0, rows, places.where(wins, last), "amin")
        return best.mul_(sign), where

    def largest_gradients(
        self, pattern: Pattern, x: Tensor, w: Tensor | None, add: bool, where: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The gradients of x and w: each entry takes that of the values that it won."""
        rows, back = self.rows(pattern), self.transposed(pattern).entries
        grad_x, grad_w = x.new_empty(x.shape), None if w is None else torch.zeros_like(w)
        places = torch.arange(len(rows), dtype=torch.int32, device=x.device)[:, None, None]
        for piece in _pieces(x.shape[2], len(rows) * x.shape[1]):
            won = where[:, :, piece].index_select(0, rows) == places
            shares = grad[:, :, piece].index_select(0, rows).where(won, 0)
            if w is not None and grad_w is not None:
                grad_w += (shares if add else shares * x[:, :, piece].index_select(0, pattern.columns)).sum(2)
                shares = shares if add else shares * w[:, :, None]
            grad_x[:, :, piece] = self.weighted_sum(back, shares, None)
        return grad_x, grad_w

    def softmax(self, pattern: Pattern, scores: Tensor) -> Tensor:
        """The softmax of [entries, H] over each row's entries."""
        top = self.largest(pattern.entries, scores[:, None], None, False, 1)[0][:, 0]
        out = (scores - self.repeat(pattern, top)).exp_()
        return out.div_(self._row_totals(pattern, out))

    def softmax_gradient(self, pattern: Pattern, out: Tensor, grad: Tensor) -> Tensor:
        return out * (grad - self._row_totals(pattern, out * grad))

    def _row_totals(self, pattern: Pattern, values: Tensor) -> Tensor:
        return self.repeat(pattern, self.weighted_sum(pattern.entries, values[:, None], None)[:, 0])

    # One pass over a matrix

    def dropout(self, values: Tensor, signs: Tensor | None, index: Tensor | None, rows: Tensor, mask: Mask) -> Tensor:
        """[len(rows), F]: `values`, or values[index], times the mask's factors at `signs`, by default themselves.

        Both the operator's result and its gradient have this form.
        """
        values = values if index is None else values.index_select(0, index)
        factors = torch.full((), mask.positive, dtype=widened(values[:0]).dtype, device=values.device)
        if mask.negative != mask.positive:
            factors = factors.where((values if signs is None else signs) > 0, mask.negative)
        if mask.threshold > -(2**31):
            row_keys = fold_tensor(mask.key, rows)[:, None]
            columns = torch.arange(values.shape[1], dtype=torch.int32, device=rows.device) + mask.first_column
            x = row_keys.int() + columns * COLUMN_STEP
            x = ((x ^ ((x >> 16) & 0xFFFF)) * COLUMN_FIRST) ^ (row_keys >> 32).int()
            factors = factors.where((x ^ ((x >> 13) & 0x7FFFF)) * COLUMN_SECOND >= mask.threshold, 0)
        return (values * factors).to(values.dtype)

    def interact(self, both: Tensor, grad: Tensor | None) -> Tensor:
        """[rows, 2, F] (a, b) → (a + b, a ⊙ b), or with a `grad` the gradient of that."""
        a, b = both.unbind(1)
        if grad is None:
            return torch.stack([a + b, a * b], 1)
        return grad[:, :1] + grad[:, 1:] * torch.stack([b, a], 1)

    def exponentiate(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Turn each row into exp(row - its maximum), in place. Returns the maxima and the new rows' sums."""
        top = logits.amax(1)
        return top, logits.sub_(top[:, None]).exp_().sum(1)

    def top_k_of_one(
        self, query: Tensor, chunks: Iterable[Tensor], k: int, excluded: Tensor
    ) -> tuple[Tensor, Tensor] | None:
        """`top_k` for a float32 query [1, width], where the backend has a quicker way than tiles. Here it has none."""
        return None

    def offer(self, tile: Tensor, offset: int, bounds: Tensor, excluded: Tensor, scores: Tensor, best: Tensor) -> None:
        """Update each query's best `scores` and their indices with a tile of later candidates, which is overwritten.

        Ties go to the lower index. Query i never gets excluded[bounds[i]:bounds[i + 1]].
        """
        count, k = tile.shape[1], best.shape[1]
        if not count or not k:
            return
        columns, rows = excluded - offset, torch.repeat_interleave(bounds.diff(), output_size=len(excluded))
        # Picking those that lie in this tile would wait for the device. The others cap some score at infinity instead.
        inside = columns.clamp(0, count - 1)
        caps = tile.new_full(inside.shape, torch.inf).masked_fill_(inside == columns, -torch.inf)
        tile.nan_to_num_(-torch.inf, torch.inf, -torch.inf).view(-1).scatter_reduce_(
            0, rows * count + inside, caps, "amin"
        )
        # topk takes any of equal scores, so it only finds the cut, and a second one takes the earliest that reach it.
        cut = tile.topk(min(k, count)).values[:, -1:]
        earliness = torch.arange(count, 0, -1, dtype=torch.int32, device=tile.device)
        priority = earliness.where(tile == cut, 0).masked_fill_(tile > cut, count + 1)
        new = priority.topk(min(k, count)).indices.sort().values
        merged, order = torch.cat([scores, tile.gather(1, new) + 0], 1).sort(descending=True, stable=True)  # no -0
        scores.copy_(merged[:, :k])
        best.copy_(torch.cat([best, new + offset], 1).gather(1, order[:, :k]))

    # Chosen rows of a table

    def take(self, values: Tensor, index: Tensor) -> Tensor:
        """values[index]."""
        return (values.detach() if values.requires_grad else values).index_select(0, index)

    def sum_rows(self, x: Tensor, index: Tensor, count: int) -> Tensor:
        """[count, F]: the sums of the rows of x that share an index, each in their order."""
        return self.weighted_sum(self.group(index, count), x[:, None], None)[:, 0]

    def adam(self, weight: Tensor, mean: Tensor, square: Tensor, rows: Tensor, grad: Tensor, rate: float) -> None:
        """Update distinct rows in place. `rate` includes the correction of the moments' bias."""
        mean[rows] = new_mean = mean[rows].lerp_(grad, 1 - BETAS[0])
        square[rows] = new_square = square[rows].lerp_(grad * grad, 1 - BETAS[1])
        weight[rows] = weight[rows].addcdiv_(new_mean, new_square.sqrt() + ADAM_EPSILON, value=-rate)

    def adagrad(self, weight: Tensor, square: Tensor, rows: Tensor, grad: Tensor, rate: float) -> None:
        square[rows] = new_square = square[rows].addcmul_(grad, grad)
        weight[rows] = weight[rows].addcdiv_(grad, new_square.sqrt() + ADAGRAD_EPSILON, value=-rate)

    # Sampling

    def number(self, seen: Tensor, first: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct values (int64) in order of appearance after the distinct `first`, and each value's number.

        `seen` has an int32 for each possible value, which is 0 before and after.
        """
        values = torch.cat([first, values.long()])
        earliness = torch.arange(len(values), 0, -1, dtype=torch.int32, device=values.device)
        seen.scatter_reduce_(0, values, earliness, "amax")
        distinct = values[seen[values] == earliness]
        seen[distinct] = torch.arange(len(distinct), dtype=torch.int32, device=values.device)
        numbers = seen[values[len(first) :]]
        seen.index_fill_(0, distinct, 0)
        return distinct, numbers

    def draw(
        self, key: int, nodes: Tensor, fanouts: Sequence[int], graph: InEdges, seen: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """A Block's indptr, indices, nodes, edges and correction, around distinct int64 `nodes`.

        There is a fanout for each relation, or one where each node has one segment.
        """
        indptr, edges, reached, correction = self.draw_edges(key, nodes, fanouts, graph)
        nodes, indices = self.number(seen, nodes, reached[len(nodes) :])
        return indptr, indices, nodes, edges, correction

    def draw_edges(
        self, key: int, nodes: Tensor, fanouts: Sequence[int], graph: InEdges
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`draw` with a source per edge: indptr, edges, `nodes` followed by each edge's source, and corrections."""
        limits = torch.tensor(fanouts).to(nodes.device, non_blocking=True)
        indptr, edges, sources, correction = neighbors.draw(key, nodes, limits, graph)
        return indptr, edges, torch.cat([nodes, sources]), correction

    def count_earlier(self, windows: Windows, edges: TimedEdges) -> Tensor:
        """int64 [K]: the edges of each window that are strictly earlier than its moment."""
        return temporal.count_earlier(windows, edges)

    def draw_earlier(
        self,
        windows: Windows,
        edges: TimedEdges,
        counts: Tensor,
        bounds: Tensor,
        total: int,
        keys: tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The `total` edges, their corrections and their ages. Window k gives those at bounds[k]:bounds[k + 1].

        They are the latest of its first `counts`. With `keys`, which are one per moment and one per window, they are
        drawn as `neighbors` describes. The time of the segment's first edge then joins the two keys.
        """
        return temporal.draw_earlier(windows, edges, counts, bounds, total, keys)

    def number_copies(
        self, nodes: Tensor, owner: Tensor, num_owners: int, indptr: Tensor, sources: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Give each owner one copy of each source that it lacks: (nodes, owners, each edge's source among those).

        The new copies follow the given ones, by owner and then in order of appearance.
        """
        return temporal.number_copies(nodes, owner, indptr, sources)

    # Matrix products

    def product(self, a: Tensor, b: Tensor, bias: Tensor | None = None, transposed: bool = False) -> Tensor:
        """a @ b + bias, or a.T @ b if `transposed`."""
        a = a.T if transposed else a
        return a @ b if bias is None else torch.addmm(bias, a, b)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return functional.linear(x, weight, bias)

    def segment_product(self, bounds: Tensor, x: Tensor, weights: Tensor, transposed: bool) -> Tensor:
        """[N, out]: rows bounds[r]:bounds[r + 1] of x times weights[r], or times its transpose."""
        padding = Padding(bounds, len(x))
        matrices = weights.index_select(0, padding.segments)
        return padding.unpad(torch.bmm(padding.pad(x), matrices.mT if transposed else matrices))

    def segment_outer(self, bounds: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """[R, x's width, y's width]: xᵀ y over each segment's rows."""
        padding = Padding(bounds, len(x))
        of_pieces = torch.bmm(padding.pad(x).mT, padding.pad(y))
        return self.weighted_sum(segments(padding.first, padding.count), of_pieces, None).to(x.dtype)

    def summed_product(
        self, bounds: Tensor, x: Tensor, weights: Tensor, transposed: bool, index: Tensor, count: int
    ) -> Tensor:
        """[count, out]: `sum_rows` of `segment_product`. The index ascends within each segment."""
        sums = self.sum_rows(self.segment_product(bounds, x, weights, transposed), index, count)
        return sums.to(x.dtype).detach()  # autograd would forbid changing a view in place

    def product_gradients(
        self, bounds: Tensor, x: Tensor | None, weights: Tensor | None, transposed: bool, grad: Tensor,
        index: Tensor | None,
    ) -> tuple[Tensor | None, Tensor | None]:  # fmt: skip
        """Of `segment_product`, or with its `index` of `summed_product`: for x, from the weights, and the reverse."""
        grad = grad if index is None else grad.index_select(0, index)
        grad_x = None if weights is None else self.segment_product(bounds, grad, weights, not transposed)
        return grad_x, None if x is None else self.segment_outer(bounds, *((grad, x) if transposed else (x, grad)))


def _pieces(count: int, size: int) -> Iterator[slice]:
    """Slices over `count` items of `size` values each, with about `_PIECE` values in a slice."""
    step = max(_PIECE // max(size, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))
