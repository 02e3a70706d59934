"""The temporal draw in tensor operations. Every backend picks the very same edges.

A *copy* is a node as of one time, and its *owner* is the index of that time among the batch's distinct `moments`.
"""

import torch
from torch import Tensor

from distgnn.ops.backends.in_edges import TimedEdges, Windows
from distgnn.ops.backends.torch.neighbors import stratified
from distgnn.ops.keyed import fold_tensor


def count_earlier(windows: Windows, edges: TimedEdges) -> Tensor:
    """A binary search in all windows at once, by steps of falling powers of two."""
    start, now = edges.offsets[windows.segments], windows.moments[windows.owner]
    size, counts = edges.offsets[windows.segments + 1] - start, torch.zeros_like(start)
    for bit in reversed(range(int(size.max()).bit_length() if len(size) else 0)):
        more = counts + (1 << bit)
        inside = more <= size
        counts = more.where(inside & (edges.time[(start + more - 1) * inside] < now), counts)
    return counts


def draw_earlier(
    windows: Windows, edges: TimedEdges, counts: Tensor, bounds: Tensor, total: int, keys: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, Tensor, Tensor]:
    window = torch.repeat_interleave(bounds.diff(), output_size=total)
    j, fanout = torch.arange(total, device=counts.device) - bounds[window], bounds.diff()[window]
    start, degree, owner = edges.offsets[windows.segments][window], counts[window], windows.owner[window]
    place = degree - fanout + j
    if keys is not None:
        own = fold_tensor(fold_tensor(keys[0][owner], edges.time[start].view(torch.int64)), keys[1][window])
        place = place.where(degree == fanout, stratified(own, j, degree, fanout))
    chosen = start + place
    return chosen, (degree.double() / fanout).float(), (windows.moments[owner] - edges.time[chosen]).float()


def number_copies(nodes: Tensor, owner: Tensor, indptr: Tensor, sources: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    count = len(nodes)
    of_edges = owner.repeat_interleave(indptr.diff(), output_size=len(sources))
    ordered, places = torch.cat([owner << 31 | nodes, of_edges << 31 | sources]).sort(stable=True)
    earliest = places[torch.searchsorted(ordered, ordered)]  # the first place of each one's copy
    earliest = torch.empty_like(places).index_copy_(0, places, earliest)[count:]
    new = (earliest == torch.arange(count, len(places), device=nodes.device)).nonzero().squeeze(1)
    new_owners, by_owner = of_edges[new].sort(stable=True)
    new, numbers = new[by_owner], torch.arange(len(places), dtype=torch.int32, device=nodes.device)
    numbers.index_copy_(0, new + count, numbers[count : count + len(new)].clone())
    return torch.cat([nodes, sources[new]]), torch.cat([owner, new_owners]), numbers[earliest]
