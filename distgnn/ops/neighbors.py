"""The neighbor draw, which picks the very same edges on every backend.

A segment is a node's in-edges of one relation: segment v · R + r is edges offsets[v · R + r]:offsets[v · R + r + 1].
Where its d edges exceed the fanout f, they are rotated by a random amount and cut into f strata, and one edge is drawn
from each. That takes O(f), repeats no edge, and gives each edge the probability f / d. With `cumulative` weights, f
edges are instead drawn in proportion to their weight, with replacement.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from distgnn.ops.backends.choice import backend_for
from distgnn.ops.rowwise import Numbering

ALL = 2**62  # a fanout that no degree reaches


def draw_neighbors(
    key: int,
    nodes: Tensor,
    fanouts: Sequence[int],
    offsets: Tensor,
    indices: Tensor,
    cumulative: Tensor,
    numbering: Numbering | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """A Block's indptr, indices, nodes, edges and correction, around distinct int64 `nodes`.

    There is a fanout per relation. `cumulative` is float64 [E + 1], or empty for a uniform draw. Without a
    `numbering` the block has a source per edge, as `Block` describes.
    """
    backend, graph = backend_for(nodes), (offsets, indices, cumulative)
    if numbering is not None:
        return backend.draw(key, nodes, fanouts, graph, numbering.seen)
    indptr, edges, reached, correction = backend.draw_edges(key, nodes, fanouts, graph)
    places = torch.arange(len(nodes), len(reached), dtype=torch.int32, device=nodes.device)
    return indptr, places, reached, edges, correction
