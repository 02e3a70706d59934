"""Random blocks and operands, and the comparison of two functions by their outputs and gradients."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from distgnn import ops
from distgnn.graph.block import Block
from distgnn.graph.schema import NodeType, Relation, Schema
from distgnn.ops.aggregate import sum_and_product
from distgnn.ops.backends.cpu import gemm, gemm_sparse
from distgnn.ops.dense import segment_outer, segment_product
from distgnn.ops.log_sum_exp import log_sum_exp
from distgnn.ops.rowwise import sum_rows

DTYPES = (torch.float32, torch.float64)
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}


def block_of(degrees, sources, num_src):
    degrees, count = torch.as_tensor(degrees, dtype=torch.int64), len(sources)
    return Block(
        indptr=torch.cat([degrees.new_zeros(1), degrees.cumsum(0)]),
        indices=torch.as_tensor(sources, dtype=torch.int32),
        nodes=torch.arange(num_src),
        edges=torch.arange(count),
        correction=torch.ones(count),
        src_degree=torch.ones(num_src),
        dst_degree=degrees.float(),
        schema=Schema((NodeType("node", 0, num_src),), (Relation("edge", "node", "node"),)),
    )


def random_block(num_src, num_dst, most):
    """Degrees are uniform on 0 … most, and sources are drawn with replacement."""
    degrees = torch.randint(most + 1, (num_dst,))
    return block_of(degrees, torch.randint(max(num_src, 1), (int(degrees.sum()),)), num_src)


def blocks():
    """No nodes; no destinations; no edges; isolated nodes at both ends, a loop and parallel edges; random ones."""
    torch.manual_seed(0)
    by_hand = block_of([0, 3, 0, 2, 0], [5, 5, 1, 0, 5], 7)
    shapes = [(0, 0, 0), (3, 0, 0), (4, 2, 0), (9, 9, 12), (40, 11, 4)]
    return [by_hand, *(random_block(*shape) for shape in shapes)]


def with_hubs():
    """Rows that hold two chunks, exactly one, and none though they cross a bound; and a hub of the transpose."""
    torch.manual_seed(0)
    degrees = [0, 3, 189, 64, 1, 70, 0, 5, 2, 0]
    return block_of(degrees, torch.randint(12, (sum(degrees),)).masked_fill(torch.rand(sum(degrees)) < 0.45, 4), 12)


def values(*shape, dtype=torch.float32):
    """Of both signs and away from 0; every other call gives a tensor that is not contiguous."""
    x = (torch.rand(*shape, 2, dtype=dtype) + 0.5) * (torch.randint(2, (*shape, 2)) * 2 - 1)
    return x[..., 0] if torch.rand(()) < 0.5 else x[..., 0].clone()


def aligned(a, b):
    """The two with their rows' axes lined up from the right."""
    rank = max(a.dim(), b.dim())
    return [x.reshape(len(x), *[1] * (rank - x.dim()), *x.shape[1:]) for x in (a, b)]


def reduce_runs(messages, lengths, reduce):
    """The plain reference for every reduction: one run of rows at a time."""
    one = {"sum": lambda m: m.sum(0), "mean": lambda m: m.mean(0), "max": lambda m: m.max(0)[0]}
    one["min"] = lambda m: m.min(0)[0]
    runs = [one[reduce](run) if len(run) else run.sum(0) for run in messages.split(lengths.tolist())]
    return torch.stack(runs) if runs else messages[:0]


def with_gradients(function, inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    out = function(*leaves)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return [out.detach(), *torch.autograd.grad(out, leaves, upstream, materialize_grads=True)]


def assert_same(ours, reference, *inputs):
    tolerance = 1e-4 if inputs[0].dtype == torch.float32 else 1e-11
    expected = with_gradients(reference, inputs)
    torch.testing.assert_close(with_gradients(ours, inputs), expected, rtol=tolerance, atol=tolerance)


class Largest(TorchDispatchMode):
    """`size` is the most values in a tensor that was made.

    The interpreter's views of memory as bytes do not count, nor does the matrix product's fixed scratch.
    """

    size = 0

    def __init__(self, only=None):
        super().__init__()
        self._only = only

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        made = [x for x in (result if isinstance(result, tuple) else [result]) if torch.is_tensor(x)]
        made = [x for x in made if x.shape[1:] != (max(gemm.SCRATCH, gemm_sparse.SCRATCH),)]
        self.size = max(
            [self.size, *(x.numel() for x in made if x.dtype != torch.uint8 and self._only in (None, x.dtype))]
        )
        return result


def calls(block, device="cpu", width=40):
    """Each operator as (function, inputs)."""
    torch.manual_seed(0)
    s, d, e = block.num_src, block.num_dst, block.num_edges
    lengths, w, kinds = block.indptr.diff(), values(e).to(device), torch.randint(3, (s,)).to(device)
    block = block.apply(lambda x: x.to(device))
    runs, bias, masked = torch.tensor([s - 3, 0, 3]), values(s).to(device), torch.arange(0, d * s, 7, device=device)
    halves, ends = torch.tensor([0, s, 2 * s], device=device), torch.arange(s, device=device).repeat(2)
    shapes = {
        "weighted sum": (lambda x: ops.spmm(block, "mul", "sum", x, w), (s, width)),
        "heads": (lambda x, a: ops.spmm(block, "mul", "mean", x, a), (s, 2, width), (e, 2, 1)),
        "max": (lambda x, a: ops.spmm(block, "sub", "max", x, a), (s, width), (e, 1)),
        "dot": (lambda a, b: ops.sddmm(block, "dot", a, b), (s, width), (d, width)),
        "add": (lambda a, b: ops.sddmm(block, "add", a, b), (s, 4), (d, 4)),
        "div": (lambda a, b: ops.sddmm(block, "div", a, b), (s, 4), (d, 4)),
        "softmax": (lambda a: ops.edge_softmax(block, a), (e, 4)),
        "segments": (lambda a: ops.segment_reduce(a, lengths, "mean"), (e, width)),
        "segment_mm": (lambda x, m: ops.segment_mm(x, m, runs), (s, width), (3, width, 9)),
        "gather_mm": (lambda x, m: ops.gather_mm(x, m, kinds), (s, width), (3, width, 9)),
        "summed products": (lambda x, m: segment_product(halves, x, m.mT, ends, s), (2 * s, width), (2, 9, width)),
        "outer": (lambda x, y: segment_outer(block.indptr, x, y), (e, 3), (e, width)),
        "sum first": (lambda *a: ops.aggregate_linear(block, a[0], w, *a[1:]), (s, width), (50, 2 * width), (50,)),
        "product first": (lambda *a: ops.aggregate_linear(block, a[0], w, *a[1:]), (s, width), (2, 2 * width), (2,)),
        "interaction": (lambda x: sum_and_product(block, x, w), (s, width)),
        "repeated rows": (lambda x: ops.select_rows(x, block.indices), (s, width)),
        "summed rows": (lambda a: sum_rows(a, block.indices, s), (e, 3)),
        "log_sum_exp": (lambda q, k: log_sum_exp(q / width, k, bias, masked), (d, width), (s, width)),
        "dropout": (lambda x: ops.dropout(x, 0.4, 7, block.nodes, 0.2), (s, width)),
    }
    return {name: (call, [values(*shape).to(device) for shape in rest]) for name, (call, *rest) in shapes.items()}
