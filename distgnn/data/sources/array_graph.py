"""Reading a graph's arrays into a RawGraph, for `data=arrays` and `data=dgl`."""

from dataclasses import dataclass, field

import numpy as np

from distgnn.data.features.labels import KeepClasses, check_classes, kept_classes
from distgnn.data.raw_graph import MAX_CLASSES, RawEdges, RawGraph, RawNodes, reverse_name
from distgnn.data.source import Learnable, TargetSpec, require
from distgnn.data.sources import array_edges
from distgnn.data.sources.array_edges import as_matrix
from distgnn.data.sources.array_fields import EDGE_LABEL_FIELDS, Store, Stores, Triple
from distgnn.data.sources.tables import check_names

_MOST_RATINGS = 20  # more different whole numbers on edges are amounts, as they are in a table
_LABELS = {"edge_label", "pos_edge_label_index"}  # a relation with one of these fields has labels


def learnable_in(stores: Stores) -> Learnable:
    """The nodes' labels, else the edges' labels, else the pairs."""
    if labels := [own for store in stores.nodes.values() if (own := store.get("y")) is not None]:
        return "numbers" if any(map(_has_fractions, labels)) else "classes"
    if (main := stores.main) is None:
        return "pairs within a type"
    store = stores.relations[main]
    if (given := array_edges.labelled_pairs(store)) and array_edges.are_links(store, *given):
        return "pairs within a type"  # whatever the types are, since only that task uses given negatives
    if (own := given[1] if given else store.get("edge_label")) is None:
        return "pairs within a type" if main[0] == main[2] else "pairs between types"
    return "numbers" if _has_fractions(own) or len(np.unique(own)) > _MOST_RATINGS else "classes"


def _has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((values % 1 > 0).any())


@dataclass
class ArrayReader:
    """With `as_listed`, loops stay and classes keep their numbers. `directed=None` keeps each edge's direction."""

    stores: Stores
    target_spec: TargetSpec
    directed: bool | None
    keep_classes: KeepClasses
    as_listed: bool
    raw: RawGraph = field(default_factory=lambda: RawGraph({}, {}))

    def read(self) -> RawGraph:
        stores, raw = self.stores, self.raw
        names = {
            triple: triple[1] if sum(other[1] == triple[1] for other in stores.relations) == 1 else "_".join(triple)
            for triple in stores.relations
        }
        target = self._target_relation(names)
        for name, store in stores.nodes.items():
            raw.nodes[name] = self._nodes(name, store, are_examples=target is None)
        relations = [each for triple in names for each in self._edges(triple, names[triple], triple == target)]
        check_names(list(raw.nodes), "node type")
        check_names([each.name for each in relations], "relation")
        raw.edges = {each.name: each for each in relations}
        raw.main = None if stores.main is None else names[stores.main]
        if target and not any(each.dst == target[0] or (each.src == target[0] and each.reverse) for each in relations):
            raw.report.notes.append(f"No message reaches a {target[0]} node. data.directed=false adds reverse edges.")
        stores.name_unused(raw.report)
        return raw

    def _target_relation(self, names: dict[Triple, str]) -> Triple | None:
        """The relation whose pairs or labelled rows are the examples, if there is one."""
        kind, wanted, stores = self.target_spec.kind, self.target_spec.target, self.stores
        named = next((triple for triple, name in names.items() if name == wanted), None)
        if kind == "pairs":
            return None if self.target_spec.triples else named if wanted else stores.main
        if kind not in ("nodes", "values") or (not wanted and any("y" in each.names for each in stores.nodes.values())):
            return None
        if named and self.target_spec.everything:  # newer data may have no labels
            return named
        labelled = [triple for triple in names if stores.relations[triple].names.keys() & _LABELS]
        require(
            wanted or not labelled or stores.main in labelled,
            f"Several relations have labels. Set task.target to one of {', '.join(map(names.__getitem__, labelled))}.",
        )
        return chosen if (chosen := named if wanted else stores.main) in labelled else None

    def _nodes(self, name: str, store: Store, are_examples: bool) -> RawNodes:
        nodes = RawNodes(name, store.size, features=as_matrix(store.get("x")))
        time, nodes.dated = store.times("time")
        nodes.time = None if time is None else np.where(np.isnan(time), -np.inf, time)
        if self.target_spec.kind == "pairs" or not are_examples:
            store.pass_over("y", "_mask", "_idx")
            return nodes
        if (labels := store.get("y")) is not None:
            self._label(nodes, labels, store.names["y"], "node")
        nodes.split = store.split(self.raw.report)
        return nodes

    def _label(self, examples: RawNodes, labels: np.ndarray, place: str, noun: str) -> None:
        require(labels.ndim <= 2, f"{place} has the shape {list(labels.shape)}, not [{noun}s] or [{noun}s, targets].")
        if self.target_spec.kind == "given":
            return _label_as_given(examples, labels, place)
        checked = noun == "row" or self.target_spec.target in (None, examples.name)
        keep_numbers = self.as_listed and noun == "node"
        take_labels(examples, labels, place, self.target_spec, self.keep_classes, noun, checked, keep_numbers)

    def _edges(self, triple: Triple, name: str, is_target: bool) -> list[RawEdges]:
        store, (src, _, dst), kind = self.stores.relations[triple], triple, self.target_spec.kind
        edges = RawEdges(name, src, dst, np.empty(0, np.int64), None)
        array_edges.fill_edges(edges, store)
        if kind == "pairs" or is_target or not self.as_listed:
            edges.split = array_edges.split_of_edges(store, self.raw)
        store.pass_over("_mask", "_idx")
        self._say_why_unused(store, triple, name, is_target)
        if (types := array_edges.edge_types(store)) is not None and is_target:
            advice = f"For the links of one type, set task=link task.target={name}_{types.max()}"
            advice += ", and for those of all types task=link task.decoder=complex"
            store.skip("edge_type", f"all edges are predicted alike. {advice}")
        if is_target and kind != "pairs":
            self._label_rows(edges, store)
            return [edges]
        relations = (
            [edges]
            if is_target or types is None
            else edges.by_type(types, [f"{name}_{k}" for k in range(int(types.max()) + 1)])
        )
        for each in relations:
            if src == dst and self.as_listed and not self.target_spec.triples:
                array_edges.set_loops_aside(each)
            self._set_direction(each)
            self._warn_of_repeats(each, store)
        if is_target:
            array_edges.hold_out_given(edges, store, self.raw)
        return relations

    def _say_why_unused(self, store: Store, triple: Triple, name: str, is_target: bool) -> None:
        """Give the reason why each of the edges' labels would go unused. It is dropped for those that are then read."""
        if is_target:
            store.skip("edge_label", "the task predicts pairs. To predict the labels, set task=classify or regress")
        elif triple[1].startswith("rev_"):
            store.pass_over(*EDGE_LABEL_FIELDS)
        else:
            for each in EDGE_LABEL_FIELDS:
                store.skip(each, f"it needs task=link, classify or regress, with task.target={name}")

    def _set_direction(self, edges: RawEdges, labels: np.ndarray | None = None) -> None:
        edges.reverse = reverse_name(edges.name, edges.src, edges.dst, self.directed is not False)
        if edges.src == edges.dst and self.directed is None:
            array_edges.find_undirected(edges, labels)

    def _label_rows(self, edges: RawEdges, store: Store) -> None:
        """A row's id is its column in `edge_label_index`, or else in `edge_index`."""
        import pyarrow as pa

        labels: np.ndarray | None
        if given := array_edges.labelled_pairs(store):
            columns, labels = given[0], given[1] if store.names.keys() & _LABELS else None
            self._set_direction(edges)
            array_edges.add_labelled_rows(edges, store, columns, self.raw)
        else:
            labels, edges.row = store.get("edge_label"), np.arange(len(edges.pairs))
            self._set_direction(edges, labels)
        numbers, edges.row = edges.row, None
        assert numbers is not None
        rows = edges.examples = RawNodes(edges.name, len(numbers), pa.array(numbers, mask=numbers < 0))
        labels = np.full(len(numbers), np.nan) if labels is None else labels[numbers].astype(np.float64)
        labels[numbers < 0] = np.nan
        self._label(rows, labels, store.names.get("edge_label", "edge_label"), "row")
        rows.labelled = rows.has_label()

    def _warn_of_repeats(self, edges: RawEdges, store: Store) -> None:
        if edges.weight is None and edges.split is None and edges.time is None:
            ordered = np.sort(edges.pairs)
            if (ordered[1:] == ordered[:-1]).any():
                self.raw.report.warn(
                    f"{store.names['edge_index']} repeats some of its columns, and each pair is kept once. "
                    "To count the repeats, give an edge_weight of ones."
                )


def take_labels(
    examples: RawNodes,
    labels: np.ndarray,
    place: str,
    target_spec: TargetSpec,
    keep: KeepClasses,
    noun: str = "node",
    checked: bool = True,
    keep_numbers: bool = False,
) -> None:
    """Set numbers to predict, or set and check classes, of which a negative one means no label unless `keep` names it.

    With `keep_numbers`, class k is also the k-th class, whichever classes occur.
    """
    if target_spec.kind == "unlabelled":
        return
    if target_spec.kind == "values":
        return examples.set_values(labels)
    checked = checked and target_spec.kind == "nodes" and not target_spec.everything
    negative = [str(int(value)) for value in np.unique(labels[(labels < 0) & (labels % 1 == 0)])]
    kept = [int(name) for name in negative if name in kept_classes(keep)]
    is_column = labels.size == examples.size
    require(
        not checked or keep is True or not is_column or len(negative) - len(kept) < 2,
        f"{place} has {len(negative):,} different negative values, which would all mean no label. To predict them as "
        f"numbers, set task=regress. If they are classes, set data.keep_classes=[{','.join(negative[:40])}]. If they "
        "do mean no label, make them all -1.",
    )
    if keep_numbers and is_column and not kept and labels.dtype.kind != "f" and labels.max(initial=0) < MAX_CLASSES:
        _label_as_given(examples, labels, place)
    else:
        examples.set_numeric_labels(labels, place, kept)
    if checked:
        check_classes(examples, place, keep, noun)


def _label_as_given(nodes: RawNodes, labels: np.ndarray, place: str) -> None:
    """Floats stay floats, and integers keep their values. A matrix of 0 and 1 is one of several labels per node."""
    rows = labels.reshape(nodes.size, -1)
    if labels.dtype.kind == "f":
        nodes.labels, nodes.labelled = labels.astype(np.float32), ~np.isnan(rows).all(axis=1)
        return
    least, most, is_column = int(rows.min(initial=0)), int(rows.max(initial=0)), rows.shape[1] == 1
    if not is_column and least >= 0 and most <= 1:
        return nodes.set_numeric_labels(labels, place)
    require(max(-least, most) < 2**31, f"{place} holds integers beyond 32 bits. Give it as floats.")
    nodes.labels, nodes.labelled = (rows[:, 0] if is_column else rows).astype(np.int32), rows.max(axis=1) >= 0
    nodes.classes = [str(number) for number in range(most + 1)] if is_column and most < MAX_CLASSES else []
