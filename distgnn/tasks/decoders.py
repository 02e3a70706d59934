"""The decoders of triples. Each turns an anchor and a role into the vector that answers are scored against."""

from typing import Literal

import torch
from torch import Tensor, nn

from distgnn.ops import select_rows
from distgnn.system.errors import UserError

_TINY = 1e-12  # keeps the gradient of a square root finite at 0


class DistMult(nn.Module):
    """score(u, r, v) = Σ_i u_i r_i v_i (Yang et al. 2015).

    Each direction of a relation has a vector of its own (Lacroix et al. 2018).
    """

    def __init__(self, roles: int, width: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.randn(roles, width))

    def forward(self, anchors: Tensor, roles: Tensor) -> Tensor:
        """[n, width]: the vectors whose dot product with a node's embedding is its score as the answer."""
        return self.product(anchors, select_rows(self.vectors, roles))

    def product(self, anchors: Tensor, vectors: Tensor) -> Tensor:
        return anchors * vectors

    def cubes(self, rows: Tensor) -> Tensor:
        """[n]: Σ_i |x_i|³, the terms of the N3 penalty."""
        return (rows.square() * rows.abs()).sum(1)


class ComplEx(DistMult):
    """score(u, r, v) = Re Σ_i u_i r_i conj(v_i) (Trouillon et al. 2016). A row has its real parts first."""

    def __init__(self, roles: int, width: int) -> None:
        if width % 2:
            raise UserError(f"task.decoder=complex needs embeddings of an even width, not {width}. Set model.hidden.")
        super().__init__(roles, width)

    def product(self, anchors: Tensor, vectors: Tensor) -> Tensor:
        (a, b), (c, d) = anchors.chunk(2, 1), vectors.chunk(2, 1)
        return torch.cat([a * c - b * d, a * d + b * c], 1)

    def cubes(self, rows: Tensor) -> Tensor:
        squares = torch.add(*rows.square().chunk(2, 1))
        return (squares * (squares + _TINY).sqrt()).sum(1)


TypedDecoder = Literal["distmult", "complex"]
DECODERS: dict[str, type[DistMult]] = {"distmult": DistMult, "complex": ComplEx}
