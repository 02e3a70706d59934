"""Products and sums of weighted relations, against dense matrices and DGL."""

import pytest
import torch

from distgnn import ops
from tests.cases import dense_adjacency, random_tables, setup_of, typed_tables
from tests.ops.cases import DTYPES


def relation(rows, columns, share, seed, dtype=torch.float64):
    """Edges in no order, and weights from -1, 0 and 1, so that some are zero and some paths cancel."""
    random = torch.Generator().manual_seed(seed)
    edges = (torch.rand(rows, columns, generator=random) < share).nonzero().T
    edges = edges[:, torch.randperm(edges.shape[1], generator=random)]
    weights = torch.randint(-1, 2, (edges.shape[1],), generator=random).to(dtype).requires_grad_()
    return edges, weights, (rows, columns)


def sparse(edges, weights, shape):
    return torch.sparse_coo_tensor(edges, weights, shape, check_invariants=True)


def dense(edges, weights, shape):
    return weights.new_zeros(shape).index_put(tuple(edges), weights, accumulate=True)


def gradients(out, inputs):
    probe = torch.randn(out.shape, dtype=out.dtype, generator=torch.Generator().manual_seed(0))
    return torch.autograd.grad((out * probe).sum(), inputs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("operator", ["product", "sum"])
def test_edges_weights_and_gradients_are_dgls(operator, dtype):
    dgl = pytest.importorskip("dgl")
    for seed in range(5):
        types = [("a", "b"), ("b", "c") if operator == "product" else ("a", "b")]
        parts = [
            relation(9, 7, 0.3, seed, dtype),
            relation(*((7, 8) if operator == "product" else (9, 7)), 0.3, 9 + seed, dtype),
        ]
        graphs = []
        for (src, dst), (edges, weights, shape) in zip(types, parts, strict=True):
            graphs.append(dgl.heterograph({(src, "r", dst): tuple(edges)}, {src: shape[0], dst: shape[1]}))
            graphs[-1].edata["w"] = weights
        matrices, inputs = [sparse(*part) for part in parts], [part[1] for part in parts]
        ours = ops.adj_product(*matrices) if operator == "product" else ops.adj_sum(matrices)
        theirs = dgl.adj_product_graph(*graphs, "w") if operator == "product" else dgl.adj_sum_graph(graphs, "w")
        edges = torch.stack(theirs.edges())
        order = (edges[0] * ours.shape[1] + edges[1]).argsort()
        assert torch.equal(ours.indices(), edges[:, order]) and (ours.values() == 0).any()
        torch.testing.assert_close(ours.values(), theirs.edata["w"][order])
        torch.testing.assert_close(gradients(ours.values(), inputs), gradients(theirs.edata["w"][order], inputs))


@pytest.mark.usefixtures("implementation")
@pytest.mark.parametrize("share", [0, 0.3])
def test_a_learned_metapath_has_the_values_and_gradients_of_dense_matrices(share):
    a, b, c = relation(6, 5, share, 0), relation(5, 7, 0.4, 1), relation(6, 7, share, 2)
    c = c[0].repeat(1, 2), c[1].detach().repeat(2).requires_grad_(), c[2]  # each edge twice
    mix, x = (torch.randn(*shape, dtype=torch.float64, requires_grad=True) for shape in [(2,), (6, 3)])
    ours = ops.adj_propagate(ops.adj_sum([ops.adj_product(sparse(*a), sparse(*b)), sparse(*c)], mix), x)
    expected, inputs = (mix[0] * dense(*a) @ dense(*b) + mix[1] * dense(*c)).T @ x, [a[1], b[1], c[1], mix, x]
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(gradients(ours, inputs), gradients(expected, inputs))


def test_no_step_of_either_pass_is_dense():
    size, weights = 10**6, torch.ones(2, requires_grad=True)  # a dense matrix would take 4 TB
    a = sparse(torch.tensor([[0, 1], [1, size - 1]]), weights, (size, size))
    ops.adj_propagate(ops.adj_sum([ops.adj_product(a, a), a]), torch.ones(size, 1)).sum().backward()
    assert weights.grad.tolist() == [2, 2]


def test_a_graphs_relations_are_numbered_within_their_types():
    for options in (typed_tables(), random_tables(weighted=True) | {"data.directed": True}):
        graph = setup_of(options).graph
        typed = graph.relation is not None
        for index, each in enumerate(graph.schema.relations):
            src, dst = (graph.schema.node_type(name) for name in (each.src, each.dst))
            expected = dense_adjacency(graph, index if typed else None).T[src.start : src.stop, dst.start : dst.stop]
            assert torch.equal(ops.adj_matrix(graph, each.name if typed else None).to_dense(), expected)


def test_wrong_operands_are_refused_by_name():
    a = sparse(*relation(3, 4, 0.5, 0))
    for message, call in {
        "a ends at 4 nodes and b starts from 3": lambda: ops.adj_product(a, a),
        "b must be a sparse COO matrix": lambda: ops.adj_product(a, torch.ones(4, 4)),
        "of one shape": lambda: ops.adj_sum([a, a.t()]),
        "one or more": lambda: ops.adj_sum([]),
        "coefficients has 2 rows": lambda: ops.adj_sum([a], torch.ones(2)),
        "x has 4 rows": lambda: ops.adj_propagate(a, torch.ones(4, 2)),
        "floating-point": lambda: ops.adj_sum([a.detach().long()]),
        "Use one of buys": lambda: ops.adj_matrix(setup_of(typed_tables()).graph),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
