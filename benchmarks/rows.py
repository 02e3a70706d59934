"""The rows of the benchmark: who does what, how often, and what ratio we hold ourselves to."""

from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.process import Side
from benchmarks.spec import BATCH

Need = Literal["bfloat16", "partition", "block", "two ranks"]


@dataclass(frozen=True)
class Check:
    """All sides must agree on a quantity, over the last steps that they have in common."""

    quantity: str
    tolerance: float  # relative
    exempt: tuple[str, ...] = ()  # cases


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    work: str
    target: float | None  # the least speed of the first side, over that of the fastest other
    sides: tuple[Side, ...]
    check: Check | None
    steps: int  # in a turn
    rounds: int = 5
    warm_up: int = 2  # steps
    graph: Literal["synthetic", "timed", "gowalla", "facebook", "demo"] = "synthetic"
    needs: tuple[Need, ...] = ()
    memory: float | None = None  # the most that the first side may take, as a share of the other's
    geometric_mean: float | None = None  # a target over all cases


OURS = Side("distgnn", "ours")
DGL, GRAPHBOLT, PYG = Side("DGL", "dgl_classic"), Side("GraphBolt", "graphbolt", "graphbolt"), Side("PyG", "pyg", "pyg")
DGL_2 = Side("DGL 2", "dgl_classic", "graphbolt")  # GraphBolt has no subgraph samplers or operators of its own
SAME_LOSS = Check("loss", 0.05)


def _in_bfloat16(side: Side) -> Side:
    return replace(side, name=f"{side.name}, bfloat16", changes={"bfloat16": True}, counts=False)


def _scaling(model: str, title: str, target: float, graph: str, steps: int) -> Row:
    sides = (
        Side("2 ranks", "ours", ranks=2, changes={"threads": 1, "batch": 2 * BATCH}),
        Side("1 rank", "ours", changes={"threads": 1}),
        Side("2 ranks sharing 1,024", "ours", ranks=2, changes={"threads": 1}, counts=False),
    )
    title = f"{title} on ranks of one thread, per 1,024 examples"
    return Row(f"{model}_ranks", title, model, target, sides, None, steps, graph=graph, needs=("two ranks",))


ROWS = (
    Row("sampling", "Neighbor sampling", "sampling", 5, (OURS, DGL, GRAPHBOLT, PYG), Check("edges", 0.03), 30),
    Row(
        "loader", "The public loader, with features and labels", "loader", 3, (OURS, DGL, GRAPHBOLT, PYG),
        Check("edges", 0.03), 15,
    ),
    Row(
        "temporal", "Temporal neighbor sampling", "temporal", 3, (OURS, PYG), Check("edges", 0.03), 5, warm_up=4,
        graph="timed",
    ),
    Row("sage", "GraphSAGE step", "sage", 3, (OURS, DGL, GRAPHBOLT, PYG), SAME_LOSS, 3, warm_up=4),
    Row(
        "bfloat16", "GraphSAGE step in bfloat16", "sage", 6,
        (_in_bfloat16(OURS), DGL, GRAPHBOLT, PYG, _in_bfloat16(DGL), _in_bfloat16(PYG)),
        SAME_LOSS, 3, needs=("bfloat16",),
    ),
    Row(
        "bfloat16_accuracy", "A whole run on facebook in bfloat16", "accuracy", None,
        (_in_bfloat16(Side("distgnn", "commands")), Side("distgnn, float32", "commands")),
        Check("accuracy", 0.003), 1, rounds=3, warm_up=0, graph="facebook", needs=("bfloat16",),
    ),
    # Its sides take the most memory, so it comes before this process has grown by partitioning.
    Row(
        "inference", "Layer-wise inference", "inference", 2, (OURS, DGL, GRAPHBOLT, PYG), Check("loss", 1e-4), 1,
        rounds=3, warm_up=0, memory=1,
    ),
    Row(
        "inference_at_once", "Inference, against one call a layer on all nodes", "inference", None,
        (OURS, replace(DGL, work="at_once")), Check("loss", 1e-4), 1, rounds=3, warm_up=0,
    ),
    Row(
        "subgraphs", "Subgraph sampling", "subgraphs", 3, (OURS, DGL, DGL_2, PYG), Check("edges", 0.15), 20,
        needs=("partition",),
    ),
    # The peers train without SAINT's normalisations, which spares them work and gives them another loss.
    Row(
        "subgraph_sage", "GraphSAGE step on a subgraph", "subgraph_sage", 2, (OURS, DGL, DGL_2, PYG),
        Check("loss", 0.05, exempt=("node", "edge", "walk")), 3, warm_up=2, needs=("partition",),
    ),
    Row(
        "ngcf_edges", "NGCF step, against a layer on each edge", "ngcf", 50,
        (replace(OURS, more_steps=10), Side("DGL, full graph", "full_ngcf", work="on_edges")),
        SAME_LOSS, 1, rounds=3, warm_up=1, graph="gowalla", memory=0.1,
    ),
    Row(
        "ngcf_sparse", "NGCF step, against torch.sparse", "ngcf", 6,
        (replace(OURS, more_steps=3), Side("torch.sparse, full graph", "full_ngcf", work="on_sparse")),
        SAME_LOSS, 3, graph="gowalla",
    ),
    _scaling("sage", "GraphSAGE", 1.7, "synthetic", 3),
    _scaling("ngcf", "NGCF", 1.5, "gowalla", 8),
    Row(
        "start", "Start to first step, against importing torch and numba", "start", 1 / 1.5,
        (Side("distgnn", "commands"), Side("import", "commands", work="imports")), None, 1, warm_up=1, graph="demo",
    ),
    Row(
        "top_k", "Top-20 lists for all users, against the bare product and top-k", "recommend", 1 / 1.5,
        (Side("distgnn", "commands"), Side("torch", "commands", work="bare_top_k")), Check("entries", 0), 1,
        rounds=3, warm_up=1, graph="gowalla",
    ),
    Row(
        "operators", "Forward and backward", "operators", 1, (OURS, DGL, DGL_2), Check("loss", 1e-3), 3, warm_up=3,
        needs=("block",), geometric_mean=1.5,
    ),
)  # fmt: skip
