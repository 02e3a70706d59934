"""`torch.compile` and `torch.export` through the operators, against the same calls made directly."""

import runpy
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch.fx.experimental.proxy_tensor import make_fx

import distgnn
from distgnn import ops
from distgnn.models.layer import mean_weights
from distgnn.ops.backends import choice
from tests.cases import LOG, NODES, QUICK, setup_of
from tests.docs import save_files
from tests.ops.cases import assert_same, block_of, calls, random_block
from tests.training.device_cases import assert_same_run

pytestmark = pytest.mark.filterwarnings("ignore:dynamo_pgo force disabled")
BLOCK = block_of([0, 3, 0, 2, 4], [5, 5, 1, 0, 5, 2, 6, 3, 1], 7)
OPERATORS = sorted(calls(BLOCK))


@pytest.fixture(autouse=True)
def nothing_compiled():
    """Torch's caches know an operator by its name, so they would hide a change to its gradient."""
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


@pytest.fixture
def manual(tmp_path, monkeypatch):
    """The variables of the manual's script, after it has run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_models", raising=False)
    save_files("docs/writing-a-model.md", tmp_path)
    return runpy.run_path("export_model.py")


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(module, *inputs):
    return torch.export.export(module, inputs, dynamic_shapes=ops.any_size(inputs)).module()


def output_and_gradients(run, model, *inputs):
    out = run(*inputs)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(0))
    return out, torch.autograd.grad(out, list(model.parameters()), upstream, materialize_grads=True)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_the_manuals_model_trains_as_one_graph_that_serves_every_batch_after_the_first(manual, backend):
    model, counter = manual["model"].train(), CompileCounterWithBackend(backend)
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for batch in manual["loader"].steps(range(12)):  # each has other sizes, and another key for dropout
        found, expected = (output_and_gradients(run, model, batch.blocks, batch.x) for run in (compiled, model))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert counter.frame_count == 2


def test_the_manuals_saved_program_gives_the_same_embeddings_on_blocks_of_other_sizes(manual):
    loaded = torch.export.load("gin.pt2").module()
    graph, schema = manual["graph"], manual["graph"].schema
    batches = [next(iter(distgnn.DataLoader(graph, range(n), distgnn.NeighborSampler([9, 3])))) for n in (1, 37, 2000)]
    lone = replace(block_of([0], [], 1), schema=schema)
    for blocks, x in [*((batch.blocks, batch.x) for batch in batches), ([lone, lone], torch.ones(1, 32))]:
        torch.testing.assert_close(loaded(blocks, x), manual["model"](blocks, x))


@pytest.mark.slow
def test_a_process_that_only_imports_the_operators_runs_the_saved_program(manual):
    torch.save(manual["model"](*manual["inputs"]), "expected.pt")
    script = """
import torch, distgnn.ops
program = torch.export.load("gin.pt2")
torch.testing.assert_close(program.module()(*program.example_inputs[0]), torch.load("expected.pt"))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_compiles_and_exports_with_its_gradients(name):
    function, inputs = calls(BLOCK, width=8)[name]
    assert_same(torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True), function, *inputs)
    assert_same(torch.export.export(Calling(function), tuple(inputs)).module(), function, *inputs)


class EveryOperator(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrices = nn.Parameter(torch.randn(2, 4, 4))

    def forward(self, block, x):
        own, of_edges = x[: block.num_dst], ops.select_rows(x, block.indices)
        attention = ops.edge_softmax(block, ops.sddmm(block, "dot", x, own) + ops.sddmm(block, "add", x, own))
        typed = ops.dropout(ops.gather_mm(x, self.matrices, block.nodes % 2), 0.3, block.key, block.nodes, 0.1)
        fixed = ops.Gathered(x.detach(), block.nodes.flip(0))
        parts = [
            ops.spmm(block, "mul", "mean", typed, attention),
            ops.spmm(block, "copy", "max", x),
            ops.spmm(block, "copy", "sum", fixed),
            ops.segment_reduce(of_edges, block.indptr.diff(), "min"),
            ops.aggregate_linear(block, x, block.scale, self.matrices.view(4, 8)),
            ops.aggregate_linear(block, fixed, block.scale, self.matrices.view(4, 8)),
        ]
        return torch.cat(parts, 1)


@pytest.mark.slow
def test_no_operator_ties_an_exported_or_compiled_program_to_one_size():
    model, example = EveryOperator(), (BLOCK, torch.randn(7, 4))
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    shapes = [(40, 11, 4), (9, 9, 12), (5, 1, 3), (4, 2, 0)]
    blocks = [replace(random_block(*shape), key=-(2**63) + shape[0], schema=BLOCK.schema) for shape in shapes]
    for run, chosen in ((exported(model, *example), blocks), (compiled, blocks[:1])):
        for block in chosen:
            assert_same(partial(run, block), partial(model, block), torch.randn(block.num_src, 4))


class CheckingShapes(torch.fx.Interpreter):
    """Runs a trace, and compares the results of distgnn's operators with what the trace was told of them."""

    seen = frozenset()

    def run_node(self, node):
        def layouts(value):
            tensors = filter(torch.is_tensor, value if isinstance(value, tuple) else [value])
            return [(x.shape, x.dtype, x.is_contiguous()) for x in tensors]

        result = super().run_node(node)
        if getattr(node.target, "namespace", None) == "distgnn":
            assert layouts(result) == layouts(node.meta["val"]), node.target
            self.seen |= {node.target.overloadpacket.__name__}
        return result


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_kernel_gives_the_shapes_and_types_that_the_compiler_is_told(dtype, implementation):
    def both_passes(function, *inputs):
        return torch.autograd.grad(function(*inputs).sum(), inputs, materialize_grads=True)

    every, seen = calls(BLOCK, width=8), set()
    every["mean"] = lambda x: ops.spmm(BLOCK, "mul", "sum", x, mean_weights(BLOCK)), every["weighted sum"][1]
    for function, inputs in every.values():
        inputs = [x.to(dtype).requires_grad_() for x in inputs]
        trace = make_fx(partial(both_passes, function), tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
        (checking := CheckingShapes(trace)).run(*inputs)
        seen |= checking.seen
    assert seen >= {name.lstrip("_") for name in vars(choice._TRACED)}


BUILT_IN = [{"model": name} for name in ("sage", "gat", "gin", "ngcf", "lightgcn", "mlp")]
BUILT_IN.append({"model": "sage", "model.aggregator": "pool"})


@pytest.mark.slow
@pytest.mark.parametrize("model", BUILT_IN, ids=lambda model: "-".join(model.values()))
def test_the_built_in_layers_compile_with_their_gradients_and_export(model):
    options = NODES | model | {"data.features": 8, "model.hidden": 8, "model.layers": 2, "model.dropout": 0.2}
    layer = setup_of(options).network().model.layers[-1]
    other = replace(random_block(40, 11, 4), key=-7, schema=BLOCK.schema)
    small, large = ((block, torch.randn(block.num_src, 8)) for block in (BLOCK, other))
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for run in (compiled, exported(layer, *small)):
        for block, x in (small, large):
            assert_same(partial(run, block), partial(layer, block), x)


@pytest.mark.slow
def test_a_layer_with_node_types_and_relations_compiles_and_exports():
    setup = setup_of(LOG | {"model": "sage", "model.hidden": 8, "model.layers": 2})
    graph, layer = setup.graph, setup.network().model.layers[-1]
    seeds = [torch.arange(0, graph.num_nodes, step) for step in (7, 3)]
    blocks = [next(iter(distgnn.DataLoader(graph, some, distgnn.NeighborSampler([3])))).blocks[0] for some in seeds]
    small, (block, x) = ((block, torch.randn(block.num_src, 8)) for block in blocks)
    for run in (torch.compile(layer, backend="aot_eager", fullgraph=True), exported(layer, *small)):
        assert_same(partial(run, block), partial(layer, block), x)


@pytest.mark.slow
def test_the_trainer_gives_the_same_run_with_compiled_layers(manual):
    compiling = "        for layer in self.layers:\n            layer.compile(backend='aot_eager')\n"
    Path("compiled_models.py").write_text(Path("my_models.py").read_text() + compiling)
    options = QUICK | NODES | {"train.max_steps": 6, "eval.every": 3}
    counters.clear()
    runs = [distgnn.train(options | {"model._target_": f"{name}.GIN"}) for name in ("compiled_models", "my_models")]
    assert_same_run(runs[0].dir, runs[1].dir)
    assert counters["stats"]["unique_graphs"] and not counters["graph_break"]


def test_a_bad_index_is_refused_by_a_compiled_program_before_a_kernel_reads_it():
    compiled = torch.compile(ops.segment_reduce, backend="aot_eager", fullgraph=True)
    assert compiled(torch.ones(3, 1), torch.tensor([1, 2]), "sum").tolist() == [[1], [2]]
    with pytest.raises(ValueError, match="add up to the 3 rows"):
        compiled(torch.ones(3, 1), torch.tensor([1, 10**9]), "sum")


def test_other_threads_keep_their_kernels_while_one_is_traced():
    def traced(x):
        (thread := threading.Thread(target=lambda: names.append(choice.backend_for(torch.ones(1)).name))).start()
        thread.join()
        names.append(choice.backend_for(x).name)
        return x + 1

    names = []
    torch.export.export(Calling(traced), (torch.ones(3),))
    assert names == ["cpu", "traced"]
