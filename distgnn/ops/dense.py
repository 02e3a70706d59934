"""A linear layer's product, by the backend's matrix product."""

from torch import Tensor

from distgnn.ops.backends.choice import backend_for


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, for x [N, in] and weight [out, in]."""
    if x.dim() != 2 or weight.dim() != 2 or x.shape[1] != weight.shape[1]:
        raise ValueError(f"Rows of shape {list(x.shape)} do not fit weights of shape {list(weight.shape)}.")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {list(bias.shape)}. It needs {len(weight)} values, one per output.")
    return backend_for(x).linear(x, weight, bias)
