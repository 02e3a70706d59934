"""What holds for all operators alike: repeatability, autocast, devices, errors; and dropout's draws."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from distgnn import ops
from distgnn.ops import use_backend
from distgnn.ops.backends.choice import backend_for
from distgnn.ops.backends.cpu import products
from distgnn.ops.backends.cpu.rowwise import STREAMED_BYTES
from distgnn.ops.backends.torch import backend as reference
from distgnn.ops.pattern import Pattern
from tests.ops.cases import Largest, block_of, calls, random_block, values, with_gradients


def check_thread_counts():
    torch.manual_seed(0)
    for name, (function, inputs) in calls(random_block(6000, 3000, 12)).items():
        results = []
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            results.append(with_gradients(function, inputs))
        assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other, strict=True)), name


def test_results_and_gradients_are_the_same_bits_on_one_two_and_three_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    program = "from tests.ops.test_guarantees import check_thread_counts; check_thread_counts()"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16])
def test_bfloat16_autocast_stays_close_to_float32(implementation, given):
    for name, (function, inputs) in calls(random_block(30, 20, 6)).items():
        inputs = [x.bfloat16().float() for x in inputs]
        lowered = torch.autocast("cpu", torch.bfloat16)(function)
        found = with_gradients(lowered, [inputs[0].to(given), *inputs[1:]])
        for ours, exact in zip(found, with_gradients(function, inputs), strict=True):
            assert (ours - exact).norm() <= 0.02 * exact.norm(), name


def test_dropout_rounds_to_bfloat16_as_torch_does():
    every_value = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16).view(256, 256)
    found = ops.dropout(every_value, 0.3, 1, torch.arange(256), 0.2)
    expected = ops.dropout(every_value.float(), 0.3, 1, torch.arange(256), 0.2).bfloat16()
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_the_torch_backend_reads_no_value_on_the_host_and_keeps_to_its_device():
    """Meta tensors have no values, so whatever would wait for a GPU fails on them."""
    for name, (function, inputs) in calls(random_block(30, 20, 6), "meta").items():
        assert all(x.is_meta for x in with_gradients(function, inputs)), name


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_gives_what_the_cpu_gives():
    block = random_block(300, 200, 6)
    on_cuda = calls(block, "cuda")
    for name, call in calls(block).items():
        found, expected = with_gradients(*on_cuda[name]), with_gradients(*call)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3, check_device=False)


def test_sums_products_and_maxima_make_no_tensor_of_edges_by_width(implementation, monkeypatch):
    monkeypatch.setattr(reference, "_PIECE", 2**17)
    torch.manual_seed(0)
    block = random_block(30, 20, 8000)
    every = calls(block)
    with Largest() as largest:
        for name in ("weighted sum", "sum first", "product first", "heads", "max", "dot"):
            with_gradients(*every[name])
    assert 0 < largest.size < block.num_edges * 10


def test_a_result_may_be_changed_in_place(implementation):
    for name, (function, inputs) in calls(random_block(30, 20, 6)).items():
        if name != "softmax":  # which needs its result for the gradient, as torch's does
            doubled = with_gradients(lambda *x, function=function: function(*x).mul_(2), inputs)
            torch.testing.assert_close(doubled, [2 * x for x in with_gradients(function, inputs)])


def test_the_first_of_equal_maxima_gets_the_gradient_and_nan_is_not_hidden(implementation):
    x = torch.tensor([[1, 0, -torch.inf], [1, torch.nan, -torch.inf], [1, 2, -torch.inf]], requires_grad=True)
    out = ops.spmm(block_of([3], [2, 1, 0], 3), "copy", "max", x)
    torch.testing.assert_close(out, torch.tensor([[1, torch.nan, -torch.inf]]), equal_nan=True)
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [[0, 0, 0], [0, 1, 0], [1, 0, 1]]


def test_a_node_without_edges_may_be_a_divisor_of_zero(implementation):
    block = block_of([0, 1], [0], 2)
    found = with_gradients(lambda a, b: ops.sddmm(block, "div", a, b), [torch.ones(2), torch.tensor([0.0, 2.0])])
    assert all(x.isfinite().all() for x in found)


def test_a_nodes_mask_is_the_same_in_any_batch_and_on_both_backends():
    rows, x = torch.tensor([0, 5, 2**31 - 1, 2**40, 5]), torch.ones(5, 77)
    for key in (0, -(2**63), 2**63 - 1, 123456789):
        mask = ops.dropout(x, 0.5, key, rows)
        assert torch.equal(mask[[4, 2], :9], ops.dropout(x[:2, :9], 0.5, key, rows[1:3]))
        with use_backend("torch"):
            assert torch.equal(mask, ops.dropout(x, 0.5, key, rows))


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_draws_have_the_stated_rate_and_are_uncorrelated_across_columns_rows_and_keys(p):
    count, width = 20_000, 128
    first, second = (
        ((ops.dropout(torch.ones(count, width), p, key, torch.arange(count)) == 0).float() - p) / (p - p * p) ** 0.5
        for key in (1, 2)
    )
    limit = 5 / count**0.5
    assert first.mean(0).abs().max() < limit
    assert (first.T @ first / count).fill_diagonal_(0).abs().max() < limit
    assert (first[1:].T @ first[:-1] / count).abs().max() < limit
    assert (first.T @ second / count).abs().max() < limit


BLOCK = block_of([1, 2], [0, 2, 1], 4)
ONES = {count: torch.ones(count, 2) for count in range(6)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.spmm(BLOCK, "times", "sum", ONES[4], ONES[3]), 'op is "times"'),
        (lambda: ops.spmm(BLOCK, "copy", "avg", ONES[4]), 'reduce is "avg"'),
        (lambda: ops.spmm(BLOCK, "copy", "sum", ONES[4], ONES[3]), "one of x and w"),
        (lambda: ops.spmm(BLOCK, "mul", "sum", ONES[4]), "one of x and w"),
        (lambda: ops.spmm(BLOCK, "copy", "sum", ONES[2]), "x has 2 rows. It needs 4"),
        (lambda: ops.spmm(BLOCK, "mul", "sum", ONES[4], ONES[2]), "w has 2 rows. It needs 3"),
        (lambda: ops.spmm(BLOCK, "mul", "sum", ONES[4], torch.ones(3, 5)), "broadcast"),
        (lambda: ops.spmm(BLOCK, "copy", "sum", ONES[4].long()), "floating-point"),
        (lambda: ops.sddmm(BLOCK, "dot", ONES[4], ONES[4]), "dst has 4 rows. It needs 2"),
        (lambda: ops.edge_softmax(BLOCK, ONES[4]), "scores has 4 rows"),
        (lambda: ops.segment_reduce(ONES[4], torch.tensor([5, -1]), "sum"), "lengths must"),
        (lambda: ops.segment_mm(ONES[4], torch.ones(2, 2, 2), torch.tensor([4, 1])), "lengths must"),
        (lambda: ops.segment_mm(ONES[4], torch.ones(1, 3, 2), torch.tensor([4])), "weights"),
        (lambda: ops.gather_mm(ONES[2], torch.ones(2, 2, 2), torch.tensor([0, 2])), "index must"),
        (lambda: ops.aggregate_linear(BLOCK, ONES[4], torch.ones(3), ONES[5]), "weight has 2 columns"),
        (lambda: ops.aggregate_linear(BLOCK, ONES[4], torch.ones(3), torch.ones(5, 4), torch.ones(2)), "bias"),
        (lambda: ops.dropout(ONES[4], 1.5, 0, torch.arange(4)), "between 0 and 1"),
        (lambda: ops.dropout(ONES[4], 0.5, 0, torch.arange(3)), "rows has 3 rows"),
    ],
)
def test_operands_that_do_not_fit_are_refused_before_a_kernel_reads_them(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 1), (70, 130, 65), (530, 64, 300), (9, 2100, 200)])
def test_skipping_zeros_changes_no_bit_of_a_product(monkeypatch, shape, transposed):
    torch.manual_seed(0)
    m, k, n = shape
    a, b, bias = values(m, k) * (torch.rand(m, k) < 0.2), values(k, n), values(n)
    results = []
    for skips in (False, True):
        monkeypatch.setattr(products, "_skipping_pays", lambda *_, skips=skips: skips)
        results.append(
            torch.stack([products.product(a.T if transposed else a, b, each, transposed) for each in (bias, None)])
        )
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], torch.stack([a @ b + bias, a @ b]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [100, 102])
def test_a_gather_that_is_larger_than_the_cache_has_the_same_rows(width):
    generator = torch.Generator().manual_seed(0)
    table = torch.randn(1000, width, generator=generator)
    index = torch.randint(1000, (STREAMED_BYTES // (4 * width) + 1,), generator=generator)
    assert torch.equal(ops.Gathered(table, index).dense(), table[index])


@pytest.mark.parametrize("width", [8, 24, 32, 128])
def test_scattering_narrow_gradients_on_one_thread_gives_the_bits_of_the_transposed_sum(width):
    backend, before = backend_for(torch.empty(0)), torch.get_num_threads()
    generator = torch.Generator().manual_seed(width)
    columns = torch.randint(50, (600,), generator=generator, dtype=torch.int32)
    pattern = Pattern(torch.arange(0, 601, 20), columns, 53)
    x, w = torch.randn(30, 1, width, generator=generator), torch.randn(600, 1, generator=generator)
    torch.set_num_threads(1)
    try:
        scattered = backend.transposed_sum(pattern, x, w)
    finally:
        torch.set_num_threads(before)
    assert not pattern.remembers("transposed")
    assert torch.equal(scattered, backend.weighted_sum(backend.transposed(pattern), x, w))
    dense = torch.zeros(53, width).index_add_(0, columns, w * x[:, 0].repeat_interleave(20, 0))
    torch.testing.assert_close(scattered[:, 0], dense)
