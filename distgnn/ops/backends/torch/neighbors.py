"""The neighbor draw in tensor operations. Every backend picks the very same edges.

A segment is a node's in-edges of one relation: segment v · R + r is edges offsets[v · R + r]:offsets[v · R + r + 1].
Where its d edges exceed the fanout f, they are rotated by a random amount and cut into f strata, and one edge is drawn
from each. That takes O(f), repeats no edge, and gives each edge the probability f / d. With `cumulative` weights, f
edges are instead drawn in proportion to their weight, with replacement.
"""

import torch
from torch import Tensor

from distgnn.ops.keyed import below_tensor, fold_tensor, unit_tensor


def draw(
    key: int, nodes: Tensor, fanouts: Tensor, offsets: Tensor, indices: Tensor, cumulative: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """(indptr over the nodes, edges, their sources, their corrections)."""
    relations, device = len(fanouts), nodes.device
    segments = (nodes[:, None] * relations + torch.arange(relations, device=device)).flatten()
    degrees = offsets[segments + 1] - offsets[segments]
    counts = torch.minimum(degrees.view(-1, relations), fanouts).flatten()
    bounds = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    owner = torch.repeat_interleave(counts, output_size=int(bounds[-1]))

    j = torch.arange(len(owner), device=device) - bounds[owner]
    start, degree, fanout = offsets[segments][owner], degrees[owner], counts[owner]
    own = fold_tensor(key, segments)[owner]
    if len(cumulative):
        weight = cumulative[start + degree] - cumulative[start]
        points = cumulative[start] + unit_tensor(own, j) * weight
        drawn = torch.minimum(torch.searchsorted(cumulative, points, right=True), start + degree) - 1
        correction = weight / (fanout * (cumulative[drawn + 1] - cumulative[drawn]))
    else:
        stride = (degree << 16) // fanout
        low, high = j * stride >> 16, torch.where(j + 1 < fanout, (j + 1) * stride >> 16, degree)
        rotation = below_tensor(own, torch.full_like(j, -1), degree)
        drawn = start + (rotation + low + below_tensor(own, j, high - low)) % degree
        correction = degree.double() / fanout
    whole = degree == fanout
    edges = torch.where(whole, start + j, drawn)
    return bounds[::relations].contiguous(), edges, indices[edges], torch.where(whole, 1, correction).float()
