"""The check that messages reach the labelled nodes."""

import numpy as np

from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import RawGraph, RawNodes, ends
from distgnn.data.source import TargetSpec, require


def require_messages(raw: RawGraph, nodes: RawNodes, target_spec: TargetSpec) -> None:
    """Stop if the labelled nodes have edges, but all point away from them: a model would then ignore the graph."""
    if target_spec.kind not in ("nodes", "values") or target_spec.everything or nodes.labels is None:
        return
    labelled = chunked.computed(lambda own: own >= 0, nodes.labels) if nodes.labelled is None else nodes.labelled

    def has_labelled(side: np.ndarray, other_side: np.ndarray, within_type: bool) -> bool:
        parts = chunked.pieces(side, other_side)
        return any((labelled[own] & ((own != other) | (not within_type))).any() for own, other in parts)

    outgoing = []
    for edges in raw.edges.values():
        (src, dst), within_type = ends(edges.pairs), edges.src == edges.dst
        if edges.dst == nodes.name and has_labelled(dst, src, within_type):
            return
        if edges.src == nodes.name and has_labelled(src, dst, within_type):
            if edges.reverse is not None:
                return
            outgoing.append(edges.name)
    require(
        not outgoing,
        f'No message reaches a labelled node of the type "{nodes.name}": the edges of {", ".join(outgoing)} only lead '
        "away from them, so a model would ignore the graph. Set data.directed=false to add the reverse edges. (An "
        "entry of data.edges may have a `directed` of its own.)",
    )
