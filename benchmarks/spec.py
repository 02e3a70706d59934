"""What every side is told. The peers' own interpreters import this, so it needs nothing of distgnn."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FEATURES, HIDDEN, CLASSES, DROPOUT, LR = 100, 256, 47, 0.5, 1e-3
FANOUTS = (15, 10, 5)  # the input layer's first
BATCH = 1024
NODES_PER_PART, PARTS_PER_SUBGRAPH, BUDGET, WALK_LENGTH = 1000, 16, 18_000, 2
NGCF_WIDTH, NGCF_FANOUTS, NGCF_DROPOUT, NGCF_L2, NGCF_INIT = 64, (10, 10, 10), 0.1, 1e-5, 0.1
TOP_K = 20
RELATIONS, TYPED_WIDTH = 200, 64  # the width is that of the features and of both layers

# A piece of work maps a Spec to named cases. Calling a case does one step of it, and returns what is known of that
# step: "loss", "edges" of the last layer, "flops", "bytes". A function among these is called after the clock stops.
Step = Callable[[], dict[str, Any]]
Cases = dict[str, Step]


@dataclass(frozen=True)
class Spec:
    graph: str  # the folder of a prepared graph
    shared: str  # a folder of arrays that all sides use: the partition, a block
    overrides: list[str]  # what names the graph to distgnn
    device: str
    threads: int
    bfloat16: bool = False
    batch: int = BATCH

    def array(self, name: str) -> np.ndarray:
        return np.load(Path(self.graph) / f"{name}.npy")

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return dict(np.load(Path(self.shared) / f"{name}.npz"))


def sage_weights() -> list[np.ndarray]:
    """Where every side's GraphSAGE starts: [out, own ‖ neighbors] per layer, then the head. Biases are zero."""
    shapes = [(HIDDEN, 2 * FEATURES), (HIDDEN, 2 * HIDDEN), (HIDDEN, 2 * HIDDEN), (CLASSES, HIDDEN)]
    draws = np.random.default_rng(0)
    return [(draws.uniform(-1, 1, shape) * (6 / sum(shape)) ** 0.5).astype(np.float32) for shape in shapes]


def typed_weights() -> list[np.ndarray]:
    """The same for the typed model: [out, own ‖ neighbors] per layer, for every relation alike, then the head."""
    shapes = [(TYPED_WIDTH, 2 * TYPED_WIDTH)] * 2 + [(CLASSES, TYPED_WIDTH)]
    draws = np.random.default_rng(0)
    return [(draws.uniform(-1, 1, shape) * (6 / sum(shape)) ** 0.5).astype(np.float32) for shape in shapes]
