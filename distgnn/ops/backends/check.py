"""A backend's check against the reference, on a small input with empty rows, a hub and repeated columns."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from distgnn.ops.backends.constants import Mask
from distgnn.ops.backends.in_edges import InEdges, TimedEdges, Windows
from distgnn.ops.backends.torch.backend import Backend
from distgnn.ops.pattern import Pattern

Case = Callable[[Backend], Any]
_KEY = -0x1234_5678_9ABC_DEF0


def differences(backend: Backend, device: torch.device, **sizes: int) -> list[str]:
    """The cases in which a backend's results are not the reference's: exactly for integers, and else to rounding."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        calls = cases(device, **sizes)
        return [name for name, call in calls.items() if not _same(call(backend), call(Backend()))]


def cases(device: torch.device, heads: int = 2, width: int = 20, rows: int = 12) -> dict[str, Case]:
    """Calls that together launch every kernel. There are at least 4 `rows`, and twice as many columns."""
    generator, nodes = torch.Generator().manual_seed(rows), 2 * rows

    def floats(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)

    def integers(bound: int, count: int) -> Tensor:
        return torch.randint(bound, (count,), generator=generator, device="cpu")

    degrees = integers(7, nodes)
    degrees[0], degrees[2] = 0, 140
    offsets = torch.cat([degrees.new_zeros(1), degrees.cumsum(0)])
    count, indices = int(offsets[rows]), integers(nodes, int(offsets[-1])).int()
    indices[:count:2] = 3  # a hub of the transpose
    cumulative = torch.cat([degrees.new_zeros(1), (integers(9, len(indices)) + 1).cumsum(0)]).double().to(device) / 8
    offsets, indices, order = offsets.to(device), indices.to(device), integers(2**31, nodes).argsort().to(device)
    seeds, unweighted = torch.arange(rows, device=device).flip(0), cumulative[:0]
    x, own, w = floats(nodes, heads, width), floats(rows, heads, width), floats(count, heads)
    flat, both, weights = x.flatten(1), floats(rows, 2, heads * width), floats(count)
    in_pairs = torch.arange(0, nodes + 1, 2, device=device), (torch.arange(nodes, device=device) % 2).short()
    mask, low = Mask(_KEY, -(2**30), 4 / 3, 0.25, 5), flat.bfloat16()

    def pattern() -> Pattern:
        """A new one each time, so that nothing is remembered from another backend."""
        return Pattern(offsets[: rows + 1], indices[:count], nodes)

    def largest(backend: Backend) -> Any:
        best, where = backend.largest(pattern(), x, w, False, -1)
        return best, *backend.largest_gradients(pattern(), x, w, False, where, own)

    def softmax(backend: Backend) -> Any:
        return (out := backend.softmax(pattern(), w)), backend.softmax_gradient(pattern(), out, w)

    def exponentiate(backend: Backend) -> Any:
        return *backend.exponentiate(logits := flat * 3), logits

    def optimisers(backend: Backend) -> Any:
        weight, mean, square = flat.clone(), flat / 2, flat * flat
        backend.adam(weight, mean, square, order[:rows], own.flatten(1), 0.1)
        backend.adagrad(weight, square, order[1 : rows + 1], own.flatten(1), 0.1)
        return weight, mean, square

    def draw(backend: Backend, fanouts: list[int], graph: InEdges) -> Any:
        seen = torch.zeros(nodes, dtype=torch.int32, device=device)
        return *backend.draw(_KEY, seeds, fanouts, graph, seen), seen

    def earlier(backend: Backend) -> Any:
        """The sums of weights rise within each segment, and so serve as times."""
        edges = TimedEdges(offsets, cumulative[1:], unweighted, unweighted)
        windows, counts = Windows(order, order, cumulative[offsets[1:]]), (offsets.diff() - 1).clamp(min=0)[order]
        bounds = torch.cat([counts.new_zeros(1), counts.clamp(max=3).cumsum(0)])
        given = windows, edges, counts, bounds, int((degrees - 1).clamp(0, 3).sum())
        draws = (backend.draw_earlier(*given, keys) for keys in (None, (order << 40, counts)))
        return backend.count_earlier(windows, edges), *draws

    def products(backend: Backend) -> Any:
        bounds, matrices = offsets[:5], flat[:8].view(4, 2, -1)
        wide = flat.index_select(0, indices[: int(degrees[:4].sum())]) / 8
        narrow = backend.segment_product(bounds, wide, matrices, True)
        back = backend.segment_product(bounds, narrow, matrices, False)
        return narrow, back, backend.segment_outer(bounds, wide, narrow)

    return {
        "sum": lambda b: b.weighted_sum(pattern(), x, w),
        "own and sum": lambda b: b.own_and_sum(pattern(), low, weights, order),
        "own and sum's gradient": lambda b: b.own_and_sum_gradient(pattern(), both, weights),
        "normalize": lambda b: b.normalize(pattern(), weights, own[:, 0, 0].exp(), x[:, 0, 0].exp()),
        "pairwise": lambda b: b.pairwise(pattern(), x, own, False),
        "largest": largest,
        "softmax": softmax,
        "dropout": lambda b: b.dropout(flat, None, order, order << 30, mask),
        "interact": lambda b: (b.interact(both, None), b.interact(both, both)),
        "exponentiate": exponentiate,
        "optimisers": optimisers,
        "number": lambda b: b.number(order.int() * 0, order[:3], indices.long()),
        "draw": lambda b: draw(b, [3], InEdges(offsets, indices, unweighted)),
        "weighted draw by relation": lambda b: draw(b, [4, 2], InEdges(offsets, indices, cumulative, *in_pairs)),
        "temporal draw": earlier,
        "segment products": products,
    }


def _same(found: Any, expected: Any) -> bool:
    if isinstance(expected, tuple):
        return all(map(_same, found, expected))
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    return torch.allclose(found, expected, 1e-4, 1e-4) if found.is_floating_point() else torch.equal(found, expected)
