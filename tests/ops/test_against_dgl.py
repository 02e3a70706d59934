"""Every operator against DGL's, in both implementations."""

# ruff: noqa: B023 (each closure is called within its own iteration)

from itertools import product

import pytest
import torch

from distgnn import ops
from tests.ops.cases import BINARY, DTYPES, assert_same, blocks, values

dgl = pytest.importorskip("dgl")
pytestmark = pytest.mark.usefixtures("implementation")
ROW_SHAPES = [((), ()), ((9,), (1,)), ((9,), (9,)), ((3, 4), (3, 1)), ((1, 4), (3, 1))]


def graphs():
    """DGL gives no gradient, or no result, without edges; the dense references cover that."""
    for block in blocks():
        if block.num_edges:
            ends = block.indices.long(), torch.repeat_interleave(block.indptr.diff())
            yield block, dgl.create_block(ends, block.num_src, block.num_dst)


def masked(out, lengths):
    """DGL leaves infinities where a max or min has no operand."""
    return out.masked_fill((lengths == 0).view(-1, *[1] * (out.dim() - 1)), 0)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_spmm_and_segment_reduce_equal_dgls(reduce):
    for (block, graph), (of_node, of_edge), dtype in product(graphs(), ROW_SHAPES, DTYPES):
        x, w = values(block.num_src, *of_node, dtype=dtype), values(block.num_edges, *of_edge, dtype=dtype)
        lengths = block.indptr.diff()

        def theirs(op, x, w):
            return masked(dgl.ops.gspmm(graph, op, reduce, x, w), lengths)

        for op in BINARY:
            assert_same(lambda x, w: ops.spmm(block, op, reduce, x, w), lambda x, w: theirs(op, x, w), x, w)
        assert_same(lambda x: ops.spmm(block, "copy", reduce, x), lambda x: theirs("copy_lhs", x, None), x)
        assert_same(lambda w: ops.spmm(block, "copy", reduce, w=w), lambda w: theirs("copy_rhs", None, w), w)
        assert_same(
            lambda w: ops.segment_reduce(w, lengths, reduce),
            lambda w: masked(dgl.ops.segment_reduce(lengths, w.contiguous(), reduce), lengths),
            w,
        )


@pytest.mark.parametrize("op", [*BINARY, "dot"])
def test_sddmm_equals_dgls(op):
    shapes = [((9,), (9,)), ((3, 4), (1, 4))] if op == "dot" else ROW_SHAPES
    for (block, graph), (of_src, of_dst), dtype in product(graphs(), shapes, DTYPES):
        assert_same(
            lambda src, dst: ops.sddmm(block, op, src, dst),
            lambda src, dst: dgl.ops.gsddmm(graph, op, src, dst),
            values(block.num_src, *of_src, dtype=dtype),
            values(block.num_dst, *of_dst, dtype=dtype),
        )


def test_edge_softmax_equals_dgls():
    for (block, graph), shape, dtype in product(graphs(), [(1,), (4, 1)], DTYPES):
        scores = values(block.num_edges, *shape, dtype=dtype)
        assert_same(lambda s: ops.edge_softmax(block, s), lambda s: dgl.ops.edge_softmax(graph, s.contiguous()), scores)


@pytest.mark.parametrize("dtype", DTYPES)
def test_typed_products_equal_dgls(dtype):
    torch.manual_seed(0)
    inputs = values(30, 7, dtype=dtype), values(4, 7, 5, dtype=dtype)
    lengths, index = torch.tensor([10, 0, 19, 1]), torch.randint(4, (30,))
    assert_same(lambda x, m: ops.segment_mm(x, m, lengths), lambda x, m: dgl.ops.segment_mm(x, m, lengths), *inputs)
    assert_same(lambda x, m: ops.gather_mm(x, m, index), lambda x, m: dgl.ops.gather_mm(x, m, idx_b=index), *inputs)
