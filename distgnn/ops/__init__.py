"""Message-passing primitives on a Block, with autograd. The tensors' device chooses their backend."""

from distgnn.ops.activation import dropout
from distgnn.ops.aggregate import aggregate_linear, segment_reduce, spmm
from distgnn.ops.backends.choice import use_backend
from distgnn.ops.dense import gather_mm, segment_mm
from distgnn.ops.edgewise import edge_softmax, sddmm
from distgnn.ops.exporting import any_size
from distgnn.ops.gathered import Gathered
from distgnn.ops.groups import by_relation
from distgnn.ops.relations import adj_matrix, adj_product, adj_propagate, adj_sum
from distgnn.ops.rowwise import select_rows

__all__ = [
    "Gathered",
    "adj_matrix",
    "adj_product",
    "adj_propagate",
    "adj_sum",
    "aggregate_linear",
    "any_size",
    "by_relation",
    "dropout",
    "edge_softmax",
    "gather_mm",
    "sddmm",
    "segment_mm",
    "segment_reduce",
    "select_rows",
    "spmm",
    "use_backend",
]
