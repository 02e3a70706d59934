"""The neighbor draw in tensor operations. `distgnn.ops.neighbors` defines it."""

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
