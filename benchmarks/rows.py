"""The rows of the benchmark: who does what, and how often."""

from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.process import SPINS, Side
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
    sides: tuple[Side, ...]  # the first is compared with the fastest of the others
    check: Check | None
    steps: int  # in a turn
    rounds: int = 3  # under each spin setting
    warm_up: int = 2  # steps
    graph: Literal["synthetic", "timed", "typed", "gowalla", "facebook", "demo"] = "synthetic"
    needs: tuple[Need, ...] = ()
    spins: tuple[str, ...] = tuple(SPINS)  # one is enough where no side has several threads, or all are distgnn


OURS = Side("distgnn", "ours")
DGL, GRAPHBOLT, PYG = Side("DGL", "dgl_classic"), Side("GraphBolt", "graphbolt", "graphbolt"), Side("PyG", "pyg", "pyg")
DGL_2 = Side("DGL 2", "dgl_classic", "graphbolt")  # GraphBolt has no subgraph samplers or operators of its own
PEERS = DGL, GRAPHBOLT, PYG
TWO_RANKS = Side("2 ranks", "ours", ranks=2, changes={"threads": 1, "batch": 2 * BATCH})
SAME_LOSS, SHORT = Check("loss", 0.05), ("short",)


def _in_bfloat16(side: Side) -> Side:
    return replace(side, name=f"{side.name}, bfloat16", changes={"bfloat16": True})


def _scaling(model: str, title: str, graph: str, steps: int, *shown: Side) -> Row:
    sides = (
        TWO_RANKS,
        Side("1 rank", "ours", changes={"threads": 1}),
        *shown,
    )
    title = f"{title} on two ranks of one thread, per 1,024 examples"
    return Row(f"{model}_ranks", title, model, sides, None, steps, 7, graph=graph, needs=("two ranks",), spins=SHORT)


ROWS = (
    Row(
        "sampling", "Neighbor sampling", "sampling",
        (OURS, *PEERS, Side("distgnn with distinct input nodes", "ours", work="distinct_sampling", counts=False)),
        Check("edges", 0.03), 15,
    ),
    Row(
        "loader", "The public loader, with features and labels", "loader",
        (OURS, *PEERS, Side("distgnn, only copying the rows", "ours", work="rows_alone", counts=False)),
        Check("edges", 0.03), 10,
    ),
    Row(
        "drop_in", "The loaders of distgnn.pyg, with features", "drop_in",
        (OURS, PYG, replace(PYG, name="PyG with workers", work="drop_in_with_workers")), Check("edges", 0.03), 10,
        warm_up=5,
    ),
    Row(
        "temporal", "Temporal neighbor sampling", "temporal", (OURS, PYG), Check("edges", 0.03), 5, warm_up=4,
        graph="timed",
    ),
    Row("sage", "GraphSAGE step", "sage", (OURS, *PEERS), SAME_LOSS, 3, warm_up=3),
    # A peer may be quicker in float32, so both of its precisions count.
    Row(
        "bfloat16", "GraphSAGE step in bfloat16", "sage", (*map(_in_bfloat16, (OURS, *PEERS)), *PEERS), SAME_LOSS, 2,
        needs=("bfloat16",),
    ),
    Row(
        "bfloat16_accuracy", "A whole run on facebook in bfloat16", "accuracy",
        (_in_bfloat16(Side("distgnn", "commands")), Side("distgnn, float32", "commands")),
        Check("accuracy", 0.003), 1, warm_up=0, graph="facebook", needs=("bfloat16",), spins=SHORT,
    ),
    Row(
        "relations", "GraphSAGE step with 200 relations", "typed",
        (
            replace(OURS, more_steps=10), DGL, DGL_2, PYG,
            replace(PYG, name="PyG, segment_matmul", work="typed_at_once"),
            Side("distgnn, the same edges as 4 relations", "ours", work="few_relations", more_steps=10, counts=False),
            Side("distgnn, as 10,000 with 16 bases", "ours", work="many_relations", more_steps=3, counts=False),
        ),
        SAME_LOSS, 2, graph="typed",
    ),
    # Their sides take the most memory, so they come before this process has grown by partitioning.
    Row(
        "inference_at_once", "Inference, against one call per layer on all nodes", "inference",
        (OURS, replace(DGL, work="at_once")), Check("loss", 1e-4), 1, rounds=2, warm_up=0,
    ),
    Row(
        "inference", "Inference, against batches of nodes", "inference", (OURS, *PEERS), Check("loss", 1e-4), 1,
        rounds=2, warm_up=0,
    ),
    Row(
        "subgraphs", "Subgraph sampling", "subgraphs", (OURS, DGL, DGL_2, PYG), Check("edges", 0.15), 10,
        needs=("partition",),
    ),
    # The peers train without SAINT's normalisations, which spares them work and gives them another loss.
    Row(
        "subgraph_sage", "GraphSAGE step on a subgraph", "subgraph_sage", (OURS, DGL, DGL_2, PYG),
        Check("loss", 0.05, exempt=("node", "edge", "walk")), 3, needs=("partition",),
    ),
    Row(
        "ngcf_sparse", "NGCF step, against its authors' formulation", "ngcf",
        (replace(OURS, more_steps=3), Side("torch.sparse, full graph", "full_ngcf", work="on_sparse")),
        SAME_LOSS, 3, graph="gowalla",
    ),
    Row(
        "ngcf_edges", "NGCF step, against the per-edge layer of DGL's example", "ngcf",
        (replace(OURS, more_steps=10), Side("DGL, full graph", "full_ngcf", work="on_edges")),
        SAME_LOSS, 1, rounds=2, warm_up=1, graph="gowalla",
    ),
    _scaling("sage", "GraphSAGE", "synthetic", 3),
    _scaling(
        "ngcf", "NGCF", "gowalla", 6,
        replace(TWO_RANKS, name="2 ranks with train.transfer=bfloat16", work="ngcf_in_16_bits", counts=False),
    ),
    Row(
        "start", "Start to first step, against importing torch and numba", "start",
        (Side("distgnn", "commands"), Side("import", "commands", work="imports")), None, 1, warm_up=1, graph="demo",
    ),
    Row(
        "top_k", "Top-20 lists for all users, against the bare product and top-k", "recommend",
        (Side("distgnn", "commands"), Side("torch", "commands", work="bare_top_k")), Check("entries", 0), 1,
        warm_up=1, graph="gowalla",
    ),
    Row("operators", "", "operators", (OURS, DGL, DGL_2), Check("loss", 1e-3), 3, warm_up=3, needs=("block",)),
)  # fmt: skip
BY_NAME = {row.name: row for row in ROWS}
