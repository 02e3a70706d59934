"""Matrix products over segments of consecutive rows, in a number of calls that does not grow with the segments.

The rows are cut at each multiple of a fixed size, and at each segment's end. So R segments of N rows give
R + N // size *pieces*, whatever their lengths, and the host need not read those. Piece p of segment r lies in the
(p - r)-th stretch of that size. Some pieces are empty.
"""

import torch
from torch import Tensor


def first_pieces(bounds: Tensor, size: int) -> Tensor:
    """int64 [R + 1]: segment r has the pieces from its entry up to the next."""
    return torch.arange(len(bounds), device=bounds.device) + bounds // size


class Padding:
    """Each piece as a matrix of the same size, with zeros for the rows that it lacks. That at most doubles the rows."""

    def __init__(self, bounds: Tensor, rows: int) -> None:
        self._size = size = rows // max(len(bounds) - 1, 1) + 1
        self.first, self.count = first_pieces(bounds, size), len(bounds) - 1 + rows // size
        every = torch.arange(rows, device=bounds.device)
        self._places = every + size * (torch.searchsorted(bounds, every, right=True) - 1)

    @property
    def segments(self) -> Tensor:
        """Of each piece."""
        return torch.searchsorted(self.first, torch.arange(self.count, device=self.first.device), right=True) - 1

    def pad(self, x: Tensor) -> Tensor:
        padded = x.new_zeros(self.count * self._size, x.shape[1]).index_copy_(0, self._places, x)
        return padded.view(self.count, self._size, x.shape[1])

    def unpad(self, pieces: Tensor) -> Tensor:
        return pieces.flatten(0, 1).index_select(0, self._places)
