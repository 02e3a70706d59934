"""Dense matrix products: a linear layer's, and those in which each row has a type and each type its own matrix."""

from torch import Tensor

from distgnn.ops.backends.choice import backend_for
from distgnn.ops.operands import check_index, check_lengths, check_rows


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, for x [N, in] and weight [out, in]."""
    if x.dim() != 2 or weight.dim() != 2 or x.shape[1] != weight.shape[1]:
        raise ValueError(f"Rows of shape {list(x.shape)} do not fit weights of shape {list(weight.shape)}.")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {list(bias.shape)}. It needs {weight.shape[0]} values, one per output.")
    return backend_for(x).linear(x, weight, bias)


def segment_mm(x: Tensor, weights: Tensor, lengths: Tensor) -> Tensor:
    """Multiply segment r of x [N, in], which is `lengths[r]` consecutive rows, by weights[r] [in, out].

    Keep `lengths` on the CPU, whatever the device of x: they size the products, so the host has to read them.
    """
    check_rows("lengths", lengths, weights.shape[0], "matrix")
    lengths = check_lengths(lengths.cpu(), x.shape[0])
    _check_shapes(x, weights)
    return backend_for(x).segment_mm(x, weights, lengths.tolist())


def gather_mm(x: Tensor, weights: Tensor, index: Tensor) -> Tensor:
    """Multiply row n of x [N, in] by weights[index[n]] [in, out]."""
    check_rows("index", index, x.shape[0], "row of x")
    index = check_index(index, weights.shape[0], "matrix")
    _check_shapes(x, weights)
    return backend_for(x).gather_mm(x, weights, index)


def _check_shapes(x: Tensor, weights: Tensor) -> None:
    if x.dim() != 2 or weights.dim() != 3 or x.shape[1] != weights.shape[1]:
        raise ValueError(f"Rows of shape {list(x.shape)} do not fit weights of shape {list(weights.shape)}.")
