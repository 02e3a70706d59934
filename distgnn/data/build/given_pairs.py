"""Writing the positives and negatives that came with a relation's split."""

from pathlib import Path

import numpy as np

from distgnn.data.build.files import save_rows
from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import RawEdges
from distgnn.data.source import TargetSpec


def write_given_pairs(edges: RawEdges, target_spec: TargetSpec, starts: dict[str, int], folder: Path) -> None:
    """`starts` has the global index of each node type's first node."""
    for split, given in edges.given_pairs.items():
        if target_spec.everything or (target_spec.refit and split == "val"):
            continue
        for name, rows in (("positives", given.positives), ("negatives", given.negatives)):
            shift = np.array([starts[edges.src]] + [starts[edges.dst]] * (rows.shape[1] - 1))
            parts = (part + shift for (part,) in chunked.pieces(rows))
            save_rows(folder / f"{split}_{name}.npy", rows.shape, np.int32, parts)
