"""Products and sums of weighted relations, as torch's sparse matrices: A[u, v] is the weight of the edge u → v."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from distgnn.graph.graph import StoredGraph
from distgnn.ops.aggregate import reduce_pattern
from distgnn.ops.operands import check_choice, check_rows, result_type, working_type
from distgnn.ops.pattern import Pattern


def adj_matrix(graph: StoredGraph, relation: str | None = None) -> Tensor:
    """float32 [nodes of the source type, nodes of the destination type]: a relation's message edges."""
    names = [each.name for each in graph.schema.relations]
    name = names[0] if relation is None and len(names) == 1 else str(relation)
    check_choice("relation", name, tuple(names))
    chosen = graph.schema.relations[names.index(name)]
    src, dst = graph.schema.node_type(chosen.src), graph.schema.node_type(chosen.dst)
    bounds = graph.indptr[dst.start : dst.stop + 1]
    edges, columns = np.arange(bounds[0], bounds[-1]), np.arange(dst.size).repeat(np.diff(bounds))
    if graph.relation is not None:
        own = graph.relation[edges] == names.index(name)
        edges, columns = edges[own], columns[own]
    weights = torch.ones(len(edges)) if graph.weight is None else torch.from_numpy(graph.weight[edges])
    return _matrix(
        torch.from_numpy(np.stack([graph.indices[edges] - src.start, columns])), weights, (src.size, dst.size)
    )


def adj_product(a: Tensor, b: Tensor) -> Tensor:
    """A B: an edge u → w for each path u → v → w, with the sum over v of the weights' products, even if that is 0."""
    a, b = _edges(a, "a"), _edges(b, "b")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"a ends at {a.shape[1]} nodes and b starts from {b.shape[0]}. They must be the same nodes.")
    dtype = result_type(a, b)
    with torch.autocast(a.device.type, enabled=False), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")  # which the product uses inside
        return torch.sparse.mm(a.to(working_type(dtype)), b.to(working_type(dtype))).coalesce().to(dtype)


def adj_sum(matrices: Sequence[Tensor], coefficients: Tensor | None = None) -> Tensor:
    """Σ_i c_i A_i, with an edge wherever any of them has one. By default the coefficients are 1."""
    parts = [_edges(matrix, "Each matrix") for matrix in matrices]
    if len(shapes := {tuple(part.shape) for part in parts}) != 1:
        raise ValueError(f"adj_sum takes one or more matrices of one shape, and these have {sorted(shapes)}.")
    weights = [part.values() for part in parts]
    if coefficients is not None:
        if len(coefficients) != len(parts):
            raise ValueError(f"coefficients has {len(coefficients)} rows. It needs {len(parts)}, one per matrix.")
        weights = [values * factor for values, factor in zip(weights, coefficients, strict=True)]
    return _matrix(torch.cat([part.indices() for part in parts], 1), torch.cat(weights), shapes.pop())


def adj_propagate(a: Tensor, x: Tensor) -> Tensor:
    """Aᵀ x: out_v = Σ_u A[u, v] x_u. Unlike torch's product, its gradient for A takes no dense matrix of A's shape."""
    a = _edges(a, "a")
    check_rows("x", x, a.shape[0], "source node")
    destinations, order = a.indices()[1].sort(stable=True)
    indptr = torch.searchsorted(destinations, torch.arange(a.shape[1] + 1, device=a.device))
    pattern = Pattern(indptr, a.indices()[0].index_select(0, order).int(), a.shape[0])
    return reduce_pattern(pattern, "mul", "sum", x, a.values().index_select(0, order))


def _edges(matrix: Tensor, name: str) -> Tensor:
    """In COO form, with the weights of repeated edges added."""
    if not isinstance(matrix, Tensor) or not matrix.is_sparse or (matrix.sparse_dim(), matrix.dense_dim()) != (2, 0):
        raise ValueError(
            f"{name} must be a sparse COO matrix with one weight per edge, such as adj_matrix(graph) or "
            "torch.sparse_coo_tensor(edge_index, weights, shape)."
        )
    result_type(matrix)
    return matrix.coalesce()


def _matrix(edges: Tensor, weights: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.sparse_coo_tensor(edges, weights, shape, check_invariants=False).coalesce()
