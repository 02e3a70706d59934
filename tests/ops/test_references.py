"""Every operator against a plain formula, on the CPU's backend and on torch's."""

# ruff: noqa: B023 (each closure is called within its own iteration)

from itertools import product

import pytest
import torch
from torch.nn.functional import leaky_relu, linear

from distgnn import ops
from distgnn.ops import dense
from distgnn.ops.aggregate import aggregate_heads
from distgnn.ops.dense import segment_product
from distgnn.ops.log_sum_exp import log_sum_exp
from distgnn.ops.rowwise import sum_rows, take
from tests.ops.cases import BINARY, DTYPES, aligned, assert_same, blocks, reduce_runs, values

pytestmark = pytest.mark.usefixtures("implementation")
REDUCERS = ("sum", "mean", "max", "min")
ROW_SHAPES = [
    ((), ()),
    ((100,), ()),
    ((7,), (1,)),
    ((19,), (19,)),
    ((1,), (5,)),
    ((3, 20), (3, 1)),
    ((1, 4), (3, 1)),
    ((2, 3), (3,)),
    ((0,), ()),
]


@pytest.mark.parametrize("reduce", REDUCERS)
@pytest.mark.parametrize("op", BINARY)
def test_spmm_reduces_each_nodes_messages(op, reduce):
    for block, (of_node, of_edge), dtype in product(blocks(), ROW_SHAPES, DTYPES):
        assert_same(
            lambda x, w: ops.spmm(block, op, reduce, x, w),
            lambda x, w: reduce_runs(BINARY[op](*aligned(x[block.indices], w)), block.indptr.diff(), reduce),
            values(block.num_src, *of_node, dtype=dtype),
            values(block.num_edges, *of_edge, dtype=dtype),
        )


@pytest.mark.parametrize("reduce", REDUCERS)
def test_copies_and_segments_reduce_the_rows_that_they_name(reduce):
    for block, shape, dtype in product(blocks(), [(), (1,), (2, 3), (64,), (131,)], DTYPES):
        lengths = block.indptr.diff()
        x, w = values(block.num_src, *shape, dtype=dtype), values(block.num_edges, *shape, dtype=dtype)
        assert_same(
            lambda x: ops.spmm(block, "copy", reduce, x), lambda x: reduce_runs(x[block.indices], lengths, reduce), x
        )
        assert_same(lambda w: ops.spmm(block, "copy", reduce, w=w), lambda w: reduce_runs(w, lengths, reduce), w)
        assert_same(lambda w: ops.segment_reduce(w, lengths, reduce), lambda w: reduce_runs(w, lengths, reduce), w)


@pytest.mark.parametrize("op", [*BINARY, "dot"])
def test_sddmm_combines_each_edges_ends(op):
    combine = BINARY.get(op, lambda a, b: (a * b).sum(-1, keepdim=True) if a.dim() > 1 else a * b)
    for block, (of_src, of_dst), dtype in product(blocks(), ROW_SHAPES, DTYPES):
        assert_same(
            lambda src, dst: ops.sddmm(block, op, src, dst),
            lambda src, dst: combine(*aligned(src[block.indices], dst[torch.repeat_interleave(block.indptr.diff())])),
            values(block.num_src, *of_src, dtype=dtype),
            values(block.num_dst, *of_dst, dtype=dtype),
        )


@pytest.mark.parametrize("size", [1, 1000])
def test_edge_softmax_is_a_softmax_over_each_nodes_edges_at_any_size_of_score(size):
    for block, shape, dtype in product(blocks(), [(), (4, 1), (11,)], DTYPES):
        assert_same(
            lambda s: ops.edge_softmax(block, s),
            lambda s: torch.cat([s[:0], *(run.softmax(0) for run in s.split(block.indptr.diff().tolist()))]),
            values(block.num_edges, *shape, dtype=dtype) * size,
        )


def own_products(x, matrices, kinds):
    """In float64, so that the rounding of a long sum in the reference does not count against ours."""
    return (x.double()[:, None] @ matrices.double()[kinds])[:, 0].to(x.dtype)


@pytest.mark.parametrize("lengths", [[0], [0, 0], [5], [3, 0, 70, 1], [2112, 0, 3, 4300, 0]])
def test_typed_products_use_each_rows_own_matrix(lengths):
    torch.manual_seed(0)
    lengths = torch.tensor(lengths)
    ordered = torch.repeat_interleave(lengths)
    shuffled = ordered[torch.randperm(len(ordered))]
    for (width, out), dtype in product([(1, 1), (7, 33), (40, 3)], DTYPES):
        inputs = values(len(ordered), width, dtype=dtype), values(len(lengths), width, out, dtype=dtype)
        assert_same(lambda x, m: ops.segment_mm(x, m, lengths), lambda x, m: own_products(x, m, ordered), *inputs)
        turned = inputs[0], inputs[1].mT.contiguous()  # as nn.Linear keeps its weights
        assert_same(lambda x, m: ops.segment_mm(x, m.mT, lengths), lambda x, m: own_products(x, m.mT, ordered), *turned)
        assert_same(lambda x, m: ops.gather_mm(x, m, shuffled), lambda x, m: own_products(x, m, shuffled), *inputs)


@pytest.mark.parametrize("lengths", [[0], [5], [3, 0, 300, 1], [2112, 0, 3, 2300]])
def test_summed_typed_products_add_each_rows_product_to_its_own_sum(lengths):
    torch.manual_seed(0)
    count, ordered = max(lengths) + 2, torch.repeat_interleave(torch.tensor(lengths))
    bounds = torch.tensor([0, *lengths]).cumsum(0)
    index = torch.cat([torch.randperm(count)[:length].sort().values for length in lengths])
    shapes = [(1, 1), (7, 33), (40, 3), *([(270, 260)] if sum(lengths) < 100 else [])]
    for (width, out), dtype, turned in product(shapes, DTYPES, (False, True)):
        matrices = values(len(lengths), *((out, width) if turned else (width, out)), dtype=dtype)

        def reference(x, m):
            products = own_products(x, m.mT if turned else m, ordered)
            return products.new_zeros(count, out).index_add(0, index, products)

        assert_same(
            lambda x, m: segment_product(bounds, x, m.mT if turned else m, index, count),
            reference,
            values(len(ordered), width, dtype=dtype),
            matrices,
        )


@pytest.mark.parametrize(("width", "out"), [(5, 18), (50, 3)], ids=["sum first", "product first"])
def test_aggregate_linear_is_a_linear_layer_on_own_and_summed_rows(width, out):
    for block, dtype in product(blocks(), DTYPES):
        w = values(block.num_edges)

        def reference(x, *parameters):
            summed = reduce_runs(x[block.indices] * w[:, None], block.indptr.diff(), "sum")
            return linear(torch.cat([x[: block.num_dst], summed], 1), *parameters)

        inputs = [values(*shape, dtype=dtype) for shape in [(block.num_src, width), (out, 2 * width), (out,)]]
        for count in (2, 3):
            assert_same(lambda x, *rest: ops.aggregate_linear(block, x, w, *rest), reference, *inputs[:count])


@pytest.mark.parametrize(("width", "out"), [(3, 18), (50, 2)], ids=["sum first", "product first"])
def test_aggregate_heads_sums_each_heads_projections(width, out):
    for block, dtype in product(blocks(), DTYPES):

        def reference(x, w, weight):
            messages = torch.einsum("ei,eh,hfi->ehf", x[block.indices], w, weight)
            return reduce_runs(messages, block.indptr.diff(), "sum")

        x, *rest = (
            values(*shape, dtype=dtype) for shape in [(block.num_src, width), (block.num_edges, 2), (2, out, width)]
        )
        assert_same(lambda *given: aggregate_heads(block, *given), reference, x, *rest)
        assert_same(lambda *given: aggregate_heads(block, x, *given), lambda *given: reference(x, *given), *rest)


@pytest.mark.parametrize("slope", [0, 0.2, 1])
@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_dropout_is_leaky_relu_times_a_mask(p, slope):
    torch.manual_seed(0)
    for shape, dtype in product([(0, 3), (6,), (9, 70), (5, 2, 3)], DTYPES):
        rows = torch.randint(2**31, shape[:1])
        kept = ops.dropout(torch.ones(shape), p, -5, rows) != 0
        assert_same(
            lambda x: ops.dropout(x, p, -5, rows, slope),
            lambda x: leaky_relu(x, slope) * kept / ((1 - p) or 1),
            values(*shape, dtype=dtype),
        )


def test_gathered_rows_give_what_their_copy_gives():
    for block in blocks():
        lazy = ops.Gathered(values(50, 24), torch.randint(50, (block.num_src,)))
        x, w = lazy.dense(), values(block.num_edges)
        assert (lazy.shape, len(lazy), lazy.dtype, lazy.device) == (x.shape, len(x), x.dtype, x.device)
        assert torch.equal(lazy[:2].dense(), x[:2])
        assert torch.equal(ops.dropout(lazy, 0.5, 1, block.nodes, 0.2), ops.dropout(x, 0.5, 1, block.nodes, 0.2))
        for op, reduce, edge_values in product(BINARY, REDUCERS, [w, values(block.num_edges, 2, 1)]):
            assert_same(
                lambda w: ops.spmm(block, op, reduce, lazy, w), lambda w: ops.spmm(block, op, reduce, x, w), edge_values
            )
        for out in (2, 30):
            assert_same(
                lambda weight: ops.aggregate_linear(block, lazy, w, weight),
                lambda weight: ops.aggregate_linear(block, x, w, weight),
                values(out, 48),
            )


@pytest.mark.parametrize(
    "shape", [(0, 3, 2), (4, 0, 2), (4, 3, 0), (1, 1, 1), (7, 16, 32), (530, 300, 275), (2100, 9, 47), (13, 600, 513)]
)
def test_linear_equals_torchs_across_the_edges_of_its_tiles(shape):
    torch.manual_seed(0)
    rows, width, out = shape
    for dtype in DTYPES:
        inputs = values(rows, width, dtype=dtype) / 4, values(out, width, dtype=dtype), values(out, dtype=dtype)
        assert_same(dense.linear, linear, *inputs)


@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (1, 1), (9, 37), (300, 1100)])
@pytest.mark.parametrize("size", [0.3, 3])
def test_log_sum_exp_leaves_out_the_masked_pairs_even_a_whole_row_of_them(shape, size):
    torch.manual_seed(0)
    masked, bias = torch.rand(shape) < 0.1, values(shape[1])
    masked[:1] = True
    assert_same(
        lambda q, k: log_sum_exp(q, k, bias, masked.flatten().nonzero()[:, 0]),
        lambda q, k: (q @ k.T + bias).masked_fill(masked, -1e4).logsumexp(1),
        values(shape[0], 6) * size,
        values(shape[1], 6),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.float64, torch.uint8])
def test_take_is_indexing(dtype):
    source = torch.randint(200, (50, 21)).to(dtype)
    tables = [source, source[:, 1], source[:, :2], source[:, :9], source.view(50, 7, 3)]
    for given, index in product(tables, [torch.randint(50, (70,)).int(), torch.arange(0)]):
        assert torch.equal(take(given, index), given[index])


@pytest.mark.parametrize("shape", [(), (5,), (2, 3)])
def test_selected_and_summed_rows_equal_index_select_and_index_add(shape):
    for count, dtype in product([0, 40], DTYPES):
        index, zeros = torch.randint(7, (count,)), torch.zeros(9, *shape, dtype=dtype)
        assert_same(lambda x: ops.select_rows(x, index), lambda x: x[index], values(9, *shape, dtype=dtype))
        assert_same(
            lambda x: sum_rows(x, index, 9), lambda x: zeros.index_add(0, index, x), values(count, *shape, dtype=dtype)
        )
