"""The neighbor draw in tensor operations. Every backend picks the very same edges.

A segment is a node's in-edges of one relation, and its draw is keyed by v · R + r for node v and relation r of R.
Where its d edges exceed the fanout f, they are rotated by a random amount and cut into f strata, and one edge is drawn
from each. That takes O(f), repeats no edge, and gives each edge the probability f / d. With `cumulative` weights, f
edges are instead drawn in proportion to their weight, with replacement.
"""

import torch
from torch import Tensor

from distgnn.ops.backends.in_edges import InEdges, segments_around
from distgnn.ops.keyed import below_tensor, fold_tensor, unit_tensor


def draw(key: int, nodes: Tensor, fanouts: Tensor, graph: InEdges) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """(indptr over the nodes, edges, their sources, their corrections)."""
    segments, numbers, limits, of_nodes = to_draw(nodes, fanouts, graph)
    offsets, cumulative = graph.offsets, graph.cumulative
    degrees = offsets[segments + 1] - offsets[segments]
    counts = torch.minimum(degrees, limits)
    bounds = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    owner = torch.repeat_interleave(counts, output_size=int(bounds[-1]))

    j = torch.arange(len(owner), device=nodes.device) - bounds[owner]
    start, degree, fanout = offsets[segments][owner], degrees[owner], counts[owner]
    own = fold_tensor(key, numbers)[owner]
    if len(cumulative):
        weight = cumulative[start + degree] - cumulative[start]
        points = cumulative[start] + unit_tensor(own, j) * weight
        drawn = torch.minimum(torch.searchsorted(cumulative, points, right=True), start + degree) - 1
        correction = weight / (fanout * (cumulative[drawn + 1] - cumulative[drawn]))
    else:
        drawn, correction = start + stratified(own, j, degree, fanout), degree.double() / fanout
    whole = degree == fanout
    edges, indptr = torch.where(whole, start + j, drawn), bounds if of_nodes is None else bounds[of_nodes]
    return indptr, edges, graph.indices[edges], torch.where(whole, 1, correction).float()


def to_draw(nodes: Tensor, fanouts: Tensor, graph: InEdges) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The nodes' segments, the numbers that key their draws, their fanouts, and where each node's segments begin.

    Where each node has one segment, there is one fanout for all, and the last is None.
    """
    if graph.first is None or graph.relation is None:
        return nodes, nodes, fanouts, None
    segments, places, bounds = segments_around(nodes, graph.first)
    relation = graph.relation.index_select(0, segments).long()
    return segments, nodes.index_select(0, places) * len(fanouts) + relation, fanouts.index_select(0, relation), bounds


def stratified(key: Tensor, j: Tensor, degree: Tensor, fanout: Tensor) -> Tensor:
    """The place among `degree` edges that stratum j of `fanout` gives."""
    stride = (degree << 16) // fanout
    low, high = j * stride >> 16, torch.where(j + 1 < fanout, (j + 1) * stride >> 16, degree)
    return (below_tensor(key, torch.full_like(j, -1), degree) + low + below_tensor(key, j, high - low)) % degree
