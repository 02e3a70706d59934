"""One relation of a graph's arrays as RawEdges: its message edges, and its labelled or held-out pairs."""

import numpy as np

from distgnn.data.build.merging import places_in, put_smaller_first
from distgnn.data.out_of_core import chunked
from distgnn.data.raw_graph import TEST, TRAIN, UNUSED, RawEdges, RawGraph, ends, pack
from distgnn.data.source import require
from distgnn.data.sources.array_fields import Store
from distgnn.graph.given_pairs import GivenPairs
from distgnn.graph.schema import MAX_RELATIONS


def as_matrix(values: np.ndarray | None) -> np.ndarray | None:
    """float32 [rows, all other dimensions]."""
    if values is None:
        return None
    with np.errstate(over="ignore"):  # what overflows is refused as not finite
        return values.reshape(len(values), int(np.prod(values.shape[1:]))).astype(np.float32, copy=False)


def fill_edges(edges: RawEdges, store: Store) -> None:
    """Give `edges` the store's pairs, features, weights and times."""
    columns = store.index("edge_index")
    assert columns is not None
    edges.pairs = pack(*columns)
    if (features := as_matrix(store.get("edge_attr"))) is not None:
        edges.features = chunked.copy(features)
        place = store.names["edge_attr"]
        require(np.isfinite(features).all(), f"{place} holds a value that is no finite number. Fill it in.")
    edges.weight = _weights(store)
    edges.time, edges.dated = store.times("edge_time")
    _require_times(edges.time, store, "edge_time")


def _weights(store: Store) -> np.ndarray | None:
    """A field called just `weight` may be anything, such as a signed score. If unfit it is named, not refused."""
    place = store.names.get("edge_weight", "")
    is_meant = place.endswith("edge_weight")
    weight = as_matrix(store.get("edge_weight") if is_meant else store.column("edge_weight", "biuf"))
    if weight is None:
        return None
    if weight.shape[1] == 1 and (np.isfinite(weight) & (weight > 0)).all():
        return chunked.copy(weight[:, 0])
    require(
        not is_meant,
        f"{place} must be one positive number per edge. Give other values as edge features. Under data=dgl, "
        "data.weight=none leaves the weights out.",
    )
    store.skip("edge_weight", "weights must be positive. Give other values as edge_attr")
    return None


def _require_times(time: np.ndarray | None, store: Store, name: str) -> None:
    if time is not None:
        require(np.isfinite(time).all(), f"{store.names[name]} lacks a time for some edges. Fill those in.")


def edge_types(store: Store) -> np.ndarray | None:
    """The store's `edge_type`, if that tells some edges apart and can be stored."""
    types = store.column("edge_type", "iu")
    if types is None or not types.any():
        return None
    if types.min() < 0 or types.max() >= MAX_RELATIONS:
        store.skip("edge_type", f"it must be 0 to {MAX_RELATIONS - 1}, since each type becomes a relation")
        return None
    return types


def set_loops_aside(edges: RawEdges) -> None:
    is_loop = np.equal(*ends(edges.pairs))
    if is_loop.any():
        own = {name: array[is_loop] for name, array in edges.arrays().items() if name != "split"}
        edges.loops = RawEdges(edges.name, edges.src, edges.dst, reverse=None, **own)
        edges.keep(~is_loop)


def find_undirected(edges: RawEdges, labels: np.ndarray | None = None) -> None:
    """Make the relation undirected if each edge has a reverse with the same weight, features, time and label.

    One direction is kept, unless the two are in different splits: merging then leaves the pair in the earlier one.
    """
    transposed = pack(*ends(edges.pairs)[::-1])
    if not np.array_equal(np.sort(edges.pairs), np.sort(transposed)):
        return

    def agree(*arrays: np.ndarray | None) -> bool:
        if not (given := [array for array in arrays if array is not None]):
            return True
        keys = [] if edges.time is None else [edges.time]
        there, back = np.lexsort([*keys, edges.pairs]), np.lexsort([*keys, transposed])
        return all(np.array_equal(array[there], array[back], equal_nan=True) for array in given)

    if agree(edges.weight, edges.features, edges.time, labels, None if labels is None else edges.split):
        edges.reverse = edges.name
        if agree(edges.split):
            edges.keep(np.less_equal(*ends(edges.pairs)))


def labelled_pairs(store: Store) -> tuple[np.ndarray, np.ndarray] | None:
    """`edge_label_index` and `edge_label`, which may come in a `pos_` and a `neg_` part. Labels default to 1 and 0."""
    all_columns, all_labels = [], []
    for part in ("",) if "edge_label_index" in store.names else ("pos_", "neg_"):
        if (columns := store.index(f"{part}edge_label_index")) is not None:
            labels = store.get(f"{part}edge_label", rows=columns.shape[1])
            all_columns.append(columns)
            all_labels.append(np.full(columns.shape[1], part != "neg_") if labels is None else labels)
    return (np.hstack(all_columns), np.concatenate(all_labels)) if all_columns else None


def are_links(store: Store, columns: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the labels of these pairs only say which are edges: they are 0 or 1, and no edge has a 0."""
    edges = store.index("edge_index")
    assert edges is not None
    is_binary = labels.size == len(labels) and np.isin(labels, (0, 1)).all()
    return bool(is_binary and not np.isin(pack(*columns[:, labels.ravel() == 0]), pack(*edges)).any())


def hold_out_given(edges: RawEdges, store: Store, raw: RawGraph) -> None:
    """Make the store's labelled pairs the test split: those with a label above 0 are edges, and the rest negatives."""
    if (given := labelled_pairs(store)) is None:
        return
    columns, labels = given
    _require_nodes(columns, edges, raw)
    is_edge = (labels > 0).any(axis=tuple(range(1, labels.ndim)))
    positives, either_way = pack(*columns[:, is_edge]), edges.src == edges.dst
    listed = _places(edges.pairs, positives, either_way) >= 0
    if listed.all() or not len(positives):
        raw.report.warn(
            f"The labelled pairs of {edges.name} are no test set: they list {'all' if len(positives) else 'none'} of "
            "its edges, so test pairs are drawn at random. To test on your own, give the test part of RandomLinkSplit."
        )
        return
    raw.report.drop(f"{edges.name}: edges that are test pairs in edge_label_index too", np.count_nonzero(listed))
    times = _label_times(edges, store, columns.shape[1])
    if edges.time is not None and times is None:
        times = np.full(columns.shape[1], np.nextafter(edges.time.max(), np.inf))
    edges.split = np.full(len(edges.pairs), TRAIN, np.int8) if edges.split is None else edges.split
    edges.keep(~listed)
    _append(edges, positives, time=None if times is None else times[is_edge], split=TEST)
    if not is_edge.all():
        edges.given_pairs["test"] = GivenPairs(columns[:, is_edge].T, columns[:, ~is_edge].T)


def add_labelled_rows(edges: RawEdges, store: Store, columns: np.ndarray, raw: RawGraph) -> None:
    """Make each of the labelled `columns` a row, with its number in `edges.row`. Edges that none lists get -1.

    A column that is also an edge replaces it, and takes its weight, features, time and split.
    """
    _require_nodes(columns, edges, raw)
    pairs, times = pack(*columns), _label_times(edges, store, columns.shape[1])
    same = _places(pairs, edges.pairs, edges.symmetric)
    if edges.time is not None and times is None and (same < 0).any():
        store.skip("edge_time", "some labelled pairs have no time. Give edge_label_time")
        edges.time = None
    own = {
        name: chunked.take_or(array, same, {"weight": 1, "split": TRAIN}.get(name, 0))
        for name, array in edges.arrays().items()
        if name != "pairs"
    }
    edges.keep(_places(edges.pairs, pairs, edges.symmetric) < 0)
    edges.row = np.full(len(edges.pairs), -1)
    _append(edges, pairs, **own | ({} if times is None else {"time": times}), row=np.arange(len(pairs)))


def split_of_edges(store: Store, raw: RawGraph) -> np.ndarray | None:
    """An edge that is in no mask still passes messages."""
    split = store.split(raw.report)
    return None if split is None else np.where(split == UNUSED, np.int8(TRAIN), split)


def _label_times(edges: RawEdges, store: Store, count: int) -> np.ndarray | None:
    if edges.time is None:
        store.skip("edge_label_time", "the edges have no times. Give edge_time too")
        return None
    times, _ = store.times("edge_label_time", count)
    _require_times(times, store, "edge_label_time")
    return times


def _require_nodes(columns: np.ndarray, edges: RawEdges, raw: RawGraph) -> None:
    for name, row in zip((edges.src, edges.dst), columns, strict=True):
        require(
            row.max(initial=-1) < raw.nodes[name].size,
            f"The labelled pairs of {edges.name} name the {name} {row.max(initial=0):,}, and there are "
            f"{raw.nodes[name].size:,} of those. Node indices count from 0; set num_nodes if there are more.",
        )


def _places(pairs: np.ndarray, among: np.ndarray, either_way: bool) -> np.ndarray:
    """Where each of the packed `pairs` first stands in `among`, or -1."""
    if either_way:
        put_smaller_first(pairs := pairs.copy())
        put_smaller_first(among := among.copy())
    order = np.argsort(among, kind="stable")
    return chunked.take_or(order, places_in(among[order], pairs), -1)


def _append(edges: RawEdges, pairs: np.ndarray, **given: np.ndarray | int | None) -> None:
    """Add rows, with the `given` arrays or values. Otherwise a row has the weight 1 and features of 0."""
    for name, array in edges.arrays().items():
        value = pairs if name == "pairs" else given.get(name, int(name == "weight"))
        added = np.broadcast_to(np.asarray(value, array.dtype), (len(pairs), *array.shape[1:]))
        setattr(edges, name, np.concatenate([array, added]))
