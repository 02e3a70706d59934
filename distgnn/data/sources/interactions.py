"""`data=interactions`: a user–item log."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from distgnn.data.build.merging import turn
from distgnn.data.io.paths import Paths
from distgnn.data.out_of_core import chunked, progress, spill
from distgnn.data.out_of_core.sorting import sort_values
from distgnn.data.raw_graph import RawGraph, ends
from distgnn.data.source import Learnable, TargetSpec, require
from distgnn.data.sources.tables import label_kind
from distgnn.data.tables.specs import ColumnKey, ColumnKeys, FileSource, GraphTables, Keys, NodeTable, listed

RELATION = "interacts"


@dataclass(frozen=True, kw_only=True)
class Interactions(FileSource):
    path: Paths | None = None
    user: ColumnKey | None = None
    item: ColumnKey | None = None
    rating: ColumnKey | None = None
    min_rating: float | None = None
    k_core: int = 0
    user_features: Paths | None = None
    item_features: Paths | None = None
    id: str | list[str] | None = None
    features: ColumnKeys = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path is not None, "data=interactions needs a file of users and items. Set data.path.")
        require(self.k_core >= 0, f"data.k_core is {self.k_core}. It must be 0 or more.")
        for key, names in self._node_columns().items():
            require(
                not listed(names) or self.user_features or self.item_features,
                f"data.{key} names columns of data.user_features or data.item_features. Set one of those.",
            )

    def _node_columns(self) -> dict[str, Any]:
        return self.kinds_of_columns(on_edges=False) | {"id": self.id, "features": self.features}

    def learnable(self) -> Learnable:
        return label_kind(self, of_nodes=False) or "pairs between types"

    def tables(self) -> GraphTables:
        assert self.path is not None
        nodes = {}
        for name, paths in (("user", self.user_features), ("item", self.item_features)):
            is_array = isinstance(paths, str) and paths.lower().endswith(".npy")
            columns = NodeTable(path=paths, label_separator=self.label_separator, **self._node_columns())
            table = NodeTable(features_path=str(paths)) if is_array else columns
            nodes[name] = table, Keys(renamed=dict.fromkeys(("path", "features_path"), f"{name}_features"))
        log = self.edge_table(self.path, src_type="user", dst_type="item", src=self.user, dst=self.item)
        edges = {RELATION: (log, Keys(renamed={"src": "user", "dst": "item"}))}
        return GraphTables(nodes, edges, RELATION, self.rating, self.min_rating, shared_columns=True)

    def read(self, target_spec: TargetSpec) -> RawGraph:
        from distgnn.data.tables.loading import load

        raw = load(self, self.tables(), target_spec)
        if self.k_core:
            keep_core(raw, self.k_core)
        return raw


def _partners(pairs: np.ndarray, indptr: np.ndarray, nodes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the neighbors of `nodes`, a chunk at a time. `pairs` is sorted, and `indptr` has each node's start."""
    for (some,) in chunked.pieces(nodes):
        stops = np.cumsum(indptr[some + 1] - indptr[some])
        for part in chunked.chunks(int(stops[-1])):
            places = np.arange(part.start, part.stop)
            owners = stops.searchsorted(places, "right")
            yield ends(pairs)[1][places + indptr[some[owners] + 1] - stops[owners]]


def _core(pairs: np.ndarray, sizes: tuple[int, int], k: int) -> list[np.ndarray]:
    """Which users and items are in the k-core. A round looks only at the nodes that just left, so all are O(edges)."""
    by_user = sort_values(chunked.copy(pairs))
    by_user = chunked.take(by_user, chunked.firsts(by_user))
    turn(by_item := chunked.copy(by_user))
    sides = [by_user, sort_values(by_item)]
    degrees = [chunked.bincount(ends(side)[0], size) for side, size in zip(sides, sizes, strict=True)]
    indptrs = [chunked.concatenate([np.zeros(1, np.int64), chunked.cumsum(degree)]) for degree in degrees]
    alive = [chunked.computed(lambda own: own >= k, degree) for degree in degrees]
    gone = [chunked.flatnonzero(chunked.computed(np.logical_not, each)) for each in alive]
    while len(gone[0]) or len(gone[1]):
        for side, other in ((0, 1), (1, 0)):
            leaving = spill.GrowingArray(np.int64)
            leaving.append(gone[other])
            for nodes in _partners(sides[side], indptrs[side], gone[side]):
                np.subtract.at(degrees[other], nodes, 1)
                leaving.append(below := np.unique(nodes[alive[other][nodes] & (degrees[other][nodes] < k)]))
                alive[other][below] = False
            gone[side], gone[other] = gone[side][:0], leaving.array
    return alive


def keep_core(raw: RawGraph, k: int) -> None:
    """Remove users and items until each one left has at least k different neighbors, counting all splits."""
    progress.begin(f"finding the {k}-core")
    edges, users, items = raw.edges[RELATION], raw.nodes["user"], raw.nodes["item"]
    alive = _core(edges.pairs, (users.size, items.size), k)
    require(
        alive[0].any(),
        f"No user or item is left once those with fewer than {k} neighbors are removed. Lower data.k_core.",
    )
    rows = len(edges.pairs)
    edges.keep(kept_rows := chunked.computed(lambda src, dst: alive[0][src] & alive[1][dst], *ends(edges.pairs)))
    if edges.examples is not None:
        edges.examples.keep(kept_rows, numbered=False)
    raw.report.drop(f"{RELATION}: rows outside the {k}-core", rows - len(edges.pairs))
    edges.renumber(*(chunked.computed(lambda count: count - 1, chunked.cumsum(each)) for each in alive))
    for nodes, kept in zip((users, items), alive, strict=True):
        raw.report.drop(f"{nodes.name}: nodes outside the {k}-core", nodes.size - np.count_nonzero(kept))
        nodes.keep(kept)
