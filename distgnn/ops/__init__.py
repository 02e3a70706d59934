"""Message-passing primitives on a Block, with autograd. Each runs numba kernels on the CPU and torch's on CUDA."""

from distgnn.ops.activation import dropout
from distgnn.ops.aggregate import aggregate_linear, segment_reduce, spmm
from distgnn.ops.edgewise import edge_softmax, sddmm
from distgnn.ops.gathered import Gathered
from distgnn.ops.typed import gather_mm, segment_mm

__all__ = [
    "Gathered",
    "aggregate_linear",
    "dropout",
    "edge_softmax",
    "gather_mm",
    "sddmm",
    "segment_mm",
    "segment_reduce",
    "spmm",
]
