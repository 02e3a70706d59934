"""A prepared graph: a folder of arrays that every process of a host maps read-only."""

import json
import mmap
import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from distgnn.graph.events import Events, events_in
from distgnn.graph.examples import ExampleTable, table_in
from distgnn.graph.given_pairs import given_pairs_in
from distgnn.graph.history import history_in, without_empty_segments
from distgnn.graph.schema import Schema
from distgnn.graph.triples import triples_in
from distgnn.system.damage import RUN_AGAIN, Damaged, check_ends, check_sizes, fact_about, reading
from distgnn.system.files import check_format
from distgnn.system.locks import share
from distgnn.system.resources import total_memory

if TYPE_CHECKING:
    import pyarrow as pa

# 2 allows float16 features, 3 implies `hides_mirrors`, 4 allows a table of examples, and 5 has no array of N × R
FORMAT = 5
HUGE_PAGE = 2**21  # bytes
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


def mapped(path: Path, way_out: str = RUN_AGAIN) -> np.ndarray:
    """Memory-map an .npy file as a plain read-only array, since slicing an `np.memmap` is slow.

    Huge pages make scattered reads a third quicker. Each is read from disk whole, so they are used only for files that
    can stay in memory. `way_out` is the advice to give if the file is damaged.
    """
    with reading(path, way_out):
        array = np.load(path, mmap_mode="r")
    if HUGE_PAGE < array.nbytes < total_memory() // 4:
        with suppress(AttributeError, OSError):
            array.base.madvise(mmap.MADV_HUGEPAGE)
    return np.asarray(array)


def ids_in(path: Path, way_out: str = RUN_AGAIN) -> "pa.ChunkedArray":
    import pyarrow.parquet as pq

    with reading(path, way_out):
        return pq.ParquetFile(path.absolute(), page_checksum_verification=True).read()["id"]


def positions_in(known: "pa.Array", ids: "pa.Array | pa.ChunkedArray") -> np.ndarray:
    """int64: where each of the ids is among the known ones, or -1."""
    import pyarrow.compute as pc

    return np.array(pc.index_in(ids.cast("large_string"), known.cast("large_string")).fill_null(-1), np.int64)


def folder_after(split: str) -> str:
    """The subfolder with the edge arrays of a graph that also has the rows up to the end of this split."""
    return f"after-{split}"


class StoredGraph:
    """N nodes, E message edges and R relations. Held-out edges are not among the E.

    A graph is prepared for one target: the labelled nodes of `target_type`, the edges of `target_relation`, the
    `triples` of all relations, or a table of examples (`has_table`), whose nodes or sources are of `target_type`.
    Pickling a graph stores only its path. An open graph holds a shared lock on graph.json, so it is never pruned.

    indptr           int64 [N + 1]    node v's in-edges are indptr[v]:indptr[v + 1], ordered by (relation, source)
    indices          int32 [E]        each edge's source; only in a multigraph does a (relation, source) repeat
    relation         uint8 [E]        int16 where R is above 256, and None where it is 1
    weight           float32 [E]      positive; None where all are 1
    edge_features    float32 [E, F]   or None
    in_degree        float32 [N]      sums of weights, as is the next
    out_degree       float32 [N]
    labels           over the target type's nodes: int32 [n], an index into `classes` or -1; or uint8 [n, classes]
    node_time        float64 [N]      under temporal sampling, where nodes have times; -inf for those without
    history          all edges in order of time, if the graph was prepared for temporal sampling
    rows             the table of examples, or the target relation's labelled rows; `labels` is then over those
    given_pairs      by split, the positives and negatives to measure `link` on, where the data lists them
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path / "graph.json"):
            descriptor = os.open(path / "graph.json", os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            share(descriptor)
            manifest = json.loads((path / "graph.json").read_text(encoding="utf-8"))
            check_format(manifest.get("format"), FORMAT, path)
            self.hides_mirrors: bool = manifest["format"] >= 3
            self.key: str = manifest["key"]
            self.schema = Schema.from_json(manifest["schema"])
            self.target_type: str | None = manifest["target_type"]
            self.target_relation: int | None = manifest["target_relation"]
            self.example_types, self.has_table = self.schema.types_of_examples(manifest), "example_types" in manifest
            self.exported_types = self.schema.types_to_export(manifest)
            self.classes: list[str] = manifest["classes"]
            self.inputs: dict[str, str] = manifest["inputs"]  # path → SHA-256
            self.report: dict[str, Any] = manifest["report"]  # what `prepare` read, dropped and split
        if not check_sizes(path):
            self._check_unlisted()

        self._arrays = {file.stem: mapped(file) for file in path.glob("*.npy")}
        if "history_offsets" in self._arrays and "relation" in self._arrays and "history_first" not in self._arrays:
            sizes = self.num_nodes, len(self.schema.relations)
            self._arrays |= without_empty_segments(self._arrays["history_offsets"], *sizes)
        self._take_edges(self._arrays)
        self.labels = self._arrays.get("labels")
        self.node_time = self._arrays.get("node_time")
        self.history, self.rows = history_in(self._arrays), table_in(self._arrays)
        self.given_pairs = given_pairs_in(self._arrays)
        self.triples = triples_in(manifest, self.schema, self._arrays.__getitem__)
        self.row_feature_width = None if self.rows is None else self.rows.features.shape[1]

    def _take_edges(self, arrays: dict[str, np.ndarray]) -> None:
        self.indptr = arrays["indptr"]
        self.indices = arrays["indices"]
        self.in_degree = arrays["in_degree"]
        self.out_degree = arrays["out_degree"]
        self.relation = arrays.get("relation")
        self.weight = arrays.get("weight")
        self.edge_features = arrays.get("edge_features")

    def after(self, split: Split) -> "StoredGraph":
        """For a recommender's log with times: the graph in which the rows up to the end of `split` pass messages.

        Any other graph stays as it is.
        """
        for name in reversed(SPLITS[1 : SPLITS.index(split) + 1]):
            if (folder := self.path / folder_after(name)).is_dir():
                return _LaterGraph(folder)
        return self

    def _check_unlisted(self) -> None:
        """Check a folder that has no sizes.json. The manifest and the degrees tell which files it must have."""
        schema, kinds = self.schema, list(enumerate(self.schema.node_types))
        arrays = ["indptr", "indices", "in_degree", "out_degree"]
        arrays += [f"features-{position}" for position, kind in kinds if kind.feature_width]
        arrays += ["relation"] if len(schema.relations) > 1 else []
        arrays += ["edge_features"] if schema.edge_feature_width else []
        arrays += ["labels"] if self.classes else []
        examples = "pairs" if self.target_relation is not None else "triples" if self.target_type is None else "nodes"
        arrays += [f"{split}_{examples}" for split in SPLITS]
        check_ends(self.path, [*(f"{name}.npy" for name in arrays), *(f"ids-{place}.parquet" for place, _ in kinds)])
        if not (self.path / "weight.npy").exists():
            some, indptr = slice(None, None, self.num_nodes // 4096 + 1), mapped(self.path / "indptr.npy")
            if not np.allclose(mapped(self.path / "in_degree.npy")[some], indptr[1:][some] - indptr[:-1][some]):
                raise Damaged(fact_about(self.path / "weight.npy"), RUN_AGAIN)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return StoredGraph, (self.path,)

    @property
    def num_nodes(self) -> int:
        return self.schema.num_nodes

    @property
    def num_edges(self) -> int:
        return len(self.indices)

    @property
    def multilabel(self) -> bool:
        return self.labels is not None and self.labels.ndim == 2

    def relations_to_hide(self, relation: int) -> tuple[int, ...]:
        """The relations in which a pair of `relation` passes no message while it is an example.

        These are all between its two node types, since any of them may mirror it. Runs on a graph before format 3 were
        trained with only the relation and its reverse hidden, and must resume so.
        """
        relations, own = self.schema.relations, self.schema.relations[relation]
        if not self.hides_mirrors:
            return (relation,) if own.reverse in (None, relation) else (relation, own.reverse)
        return tuple(index for index, each in enumerate(relations) if {each.src, each.dst} == {own.src, own.dst})

    def relabelled(self, labels: np.ndarray, classes: list[str], splits: dict[Split, np.ndarray]) -> "StoredGraph":
        """A copy with other labels and splits for its nodes or rows. It is not stored, so pickling loses them."""
        graph, kind = StoredGraph(self.path), "nodes" if self.rows is None else "rows"
        graph.labels, graph.classes = labels, classes
        graph._arrays |= {f"{split}_{kind}": members for split, members in splits.items()}
        return graph

    def _position(self, node_type: str) -> int:
        return self.schema.node_types.index(self.schema.node_type(node_type))

    def features(self, node_type: str) -> np.ndarray | None:
        """[nodes of the type, feature width], in the type that data.feature_dtype names. None without features."""
        return self._arrays.get(f"features-{self._position(node_type)}")

    def categories(self, node_type: str) -> np.ndarray | None:
        """int32 [nodes of the type, columns]: the codes of its `categories`, with 0 for a missing or rare value."""
        return self._arrays.get(f"categories-{self._position(node_type)}")

    def ids_path(self, node_type: str) -> Path:
        """A Parquet file with one string column, `id`: the user's ids of a type, in node order."""
        return self.path / f"ids-{self._position(node_type)}.parquet"

    def ids(self, node_type: str) -> "pa.ChunkedArray":
        return self._ids_in(self.ids_path(node_type))

    def nodes(self, split: Split) -> np.ndarray:
        """int32 [n], ascending: the split's labelled nodes, as global indices.

        For a table of examples, it is each example's node, or [n, 2] for pairs, in the table's order.
        """
        return self._arrays[f"{split}_nodes"]

    def pairs(self, split: Split) -> np.ndarray:
        """int32 [m, 2], ascending: the split's (source, destination) edges of the target relation.

        No pair is a loop or is in two splits. An undirected edge within one type is listed once, smaller index first.
        Labelled rows are the exception: each is listed as the table has it.
        """
        return self._arrays[f"{split}_pairs"]

    def split_examples(self, split: Split) -> np.ndarray:
        """The split's `nodes`, `pairs` or triples, whichever the graph was prepared for."""
        if self.triples:
            return self.triples.splits[split]
        return self.nodes(split) if self.target_relation is None else self.pairs(split)

    def pair_times(self, split: Split) -> np.ndarray | None:
        """float64 [m]: when each of `pairs` first occurred, if the graph was prepared for temporal sampling."""
        return self._arrays.get(f"{split}_times")

    def events(self, split: Split) -> Events:
        """`pairs`, with their times and weights if the graph was prepared for a recommender."""
        return events_in(self._arrays.get, split)

    def rows_of(self, split: Split) -> np.ndarray:
        """int64 [m], ascending: the split's labelled rows, as indices into `rows`."""
        return self._arrays[f"{split}_rows"]

    def members(self, split: Split) -> np.ndarray:
        """Ascending: the numbers of the split's labelled examples. A labelled node's is its index."""
        return self.nodes(split) if self.rows is None else self.rows_of(split)

    @property
    def first_member(self) -> int:
        """The number of the example that has the first row of `labels`."""
        return self.example_types[0].start if self.rows is None else 0

    def times_of(self, nodes: np.ndarray) -> np.ndarray | None:
        """Under temporal sampling, each node's own time. A node without one is seen as of the end of the data."""
        if self.node_time is None or self.history is None:
            return None
        return np.nan_to_num(self.node_time[nodes], neginf=self.history.end)

    def examples(self, members: np.ndarray) -> ExampleTable:
        """Those examples as a table, however they are stored."""
        if self.rows is not None:
            return self.rows.take(members)
        no_features = np.empty((len(members), 0), np.float32)
        return ExampleTable(members.astype(np.int64)[:, None], no_features, self.times_of(members))

    def example_keys(self, split: Split) -> np.ndarray:
        """int64 [m]: for each triple, or each of `rows_of` a table of examples, a hash that any graph shares."""
        return self._arrays[f"{split}_keys"] if self.triples else self._arrays["row_keys"][self.rows_of(split)]

    def row_ids(self) -> "pa.ChunkedArray | None":
        """The user's ids of `rows`, if a column was named."""
        path = self.path / "ids-rows.parquet"
        return self._ids_in(path) if path.exists() else None

    def _ids_in(self, path: Path) -> "pa.ChunkedArray":
        """Opening the graph checks only the files' sizes, so it would not rebuild one whose content is damaged."""
        return ids_in(path, f"Delete {self.path} and run the command again, which rebuilds it.")


class _LaterGraph(StoredGraph):
    """The graph that `folder` lies in, with that folder's edges."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder.parent)
        self._folder, self.key = folder, f"{self.key}-{folder.name}"
        self._take_edges({file.stem: mapped(file) for file in folder.glob("*.npy")})

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return _LaterGraph, (self._folder,)
