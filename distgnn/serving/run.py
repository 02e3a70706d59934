"""`Run`: the Python interface to a trained run."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import nullcontext
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar, cast, overload

import numpy as np
import pyarrow as pa

from distgnn import data
from distgnn.config.checking import converted
from distgnn.graph.graph import Split
from distgnn.ops.backends.choice import BackendName, use_backend
from distgnn.runs.folder import RunFolder
from distgnn.runs.report import warn_unless_ahead
from distgnn.serving.arguments import (
    Ids,
    PairTable,
    as_read_back,
    clicks_of,
    count_of,
    ids_of,
    is_chosen,
    pairs_of,
    triples_of,
)
from distgnn.serving.ids import IdIndex, example_types, with_integer_ids
from distgnn.serving.lists import parts, similar_nodes
from distgnn.serving.loaded_run import LoadedRun
from distgnn.serving.output import copy_embeddings, write_answer
from distgnn.serving.recommender import Recommender, Rules
from distgnn.serving.triples import RelationRecommender, split_of
from distgnn.system.bounds import Threads
from distgnn.system.errors import UserError
from distgnn.system.machine import library_call
from distgnn.system.memory import require_memory
from distgnn.system.urls import location

PathLike = str | os.PathLike[str]
Method = TypeVar("Method", bound=Callable[..., Any])


def require_room(asked: Sized | None, queries: IdIndex, among: Sized | None, items: IdIndex, k: int) -> None:
    """Refuse lists that would not fit in memory as one table. A row has a rank, a score, and two ids."""
    rows = len(queries.ids if asked is None else asked) * min(k, len(items.ids if among is None else among))
    require_memory(18 * rows, f"A table of {rows:,} rows", "Lower k, or name a file with out, which takes little.")


def _path_of(table: PairTable) -> str | None:
    return None if table is None else os.fspath(table) if isinstance(table, str | os.PathLike) else data.stage(table)


def _name(relation: object) -> str | None:
    return None if relation is None else str(relation)


def _refuse_relation(relation: object) -> None:
    if relation is not None:
        raise UserError("relation is for runs with task.decoder=distmult or complex, and this is none. Drop it.")


def _query(method: Method) -> Method:
    """Run a method with the Run's `launch.threads` and `launch.backend`, and then restore the caller's settings."""

    @wraps(method)
    def call(run: "Run", *arguments: Any, **keywords: Any) -> Any:
        with library_call(run._threads), nullcontext() if run._backend == "auto" else use_backend(run._backend):
            return method(run, *arguments, **keywords)

    return cast(Method, call)


class Run:
    """A trained run, for queries. Get one from `train` or `load`.

    It keeps what it has loaded until the folder has a newer export, and threads may share it.

    A query returns an Arrow table or, given `out`, writes a .parquet or .csv file or URL in bounded memory. In CSV,
    text that a spreadsheet would run as a formula gets an apostrophe in front unless `escape` is false.
    """

    def __init__(self, path: Path, values: Mapping[str, Any] | None = None, integer_ids: bool = False) -> None:
        self.dir = path.absolute()
        self._folder, self._values, self._integer_ids = RunFolder(self.dir), values or {}, integer_ids
        self._backend = converted("launch.backend", self._values.get("launch.backend", "auto"), BackendName)
        self._threads = converted("launch.threads", self._values.get("launch.threads"), Threads | None)
        self._loaded: LoadedRun | None = None
        self._current: Run | None = None  # the same on the database as it is now
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Run({str(self.dir)!r})"

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Run, (self.dir, self._values, self._integer_ids)

    def _load(self, only_export: bool = False) -> LoadedRun:
        """The folder's current state. A query that needs `only_export` keeps a loaded one while it is replaced."""
        with self._lock:
            loaded = self._loaded
            if not loaded or (not (only_export and loaded.is_export_being_replaced()) and loaded.is_outdated()):
                loaded = self._loaded = LoadedRun(self._folder, self._values)
            return loaded

    def _recommender(self, relation: object = None) -> Recommender:
        if (loaded := self._load(only_export=True)).catalog.has_triples:
            return RelationRecommender(loaded.triple_predictor(), _name(relation))
        _refuse_relation(relation)
        return Recommender(loaded.export(), loaded.query_vectors)

    @property
    def metrics(self) -> dict[str, Any]:
        """The metrics that training saved in metrics.json."""
        return self._folder.require_metrics()

    @_query
    def evaluate(self) -> dict[str, Any]:
        """Measure the model and its baseline again: on each split, or on the labels of the new data given to `load`."""
        warn_unless_ahead(metrics := self._load().evaluate())
        return metrics

    @overload
    def embed(self, out: os.PathLike[str] | None = None) -> Path: ...

    @overload
    def embed(self, out: str) -> Any: ...

    @_query
    def embed(self, out: PathLike | None = None) -> Path | str:
        """The folder with a Parquet file, or a folder of parts, per node type. It is exported if missing or damaged.

        If `out` is a URL, that is returned.
        """
        place, loaded = None if out is None else location(out, "out"), self._load()
        folder, own = loaded.export_folder(verify=True), self._folder.embeddings
        folder = own if folder == own.resolve() else folder
        if place is None or (isinstance(place, Path) and place.resolve() == folder.resolve()):
            return folder
        if isinstance(place, Path) and place.resolve() == own.resolve():
            raise UserError(f"{out} holds the embeddings of the run's own data. Choose another out.")
        copies = {file: place / file.name for file in folder.glob("*.parquet")}
        for copy in copies.values():
            loaded.check_out(copy)
        copy_embeddings(copies)
        return place if isinstance(place, Path) else str(place)

    @_query
    def embeddings(self, node_type: str | None = None) -> pa.Table:
        """A table of `id` and `embedding` for one node type: by default the items, or the only type."""
        export = self._load(only_export=True).export()
        kind = export.node_type(node_type)
        return self._deliver(iter(export.table(kind).to_batches()), {"id": export.index(kind)}, None, True)

    @_query
    def recommend(
        self,
        users: Ids = None,
        *,
        k: int = 10,
        relation: str | int | None = None,
        history: Ids | Mapping[Any, float] = None,
        histories: PairTable = None,
        items: Ids = None,
        exclude: Ids = None,
        exclude_pairs: PairTable = None,
        exclude_seen: bool = True,
        categories: PairTable = None,
        per_category: int | None = None,
        unknown: Literal["error", "popular"] = "error",
        unknown_items: Literal["error", "ignore"] = "error",
        mark_popular: bool = False,
        out: PathLike | None = None,
        escape: bool = True,
    ) -> pa.Table | None:
        """The top k items for some `users`, for all users, or for new users with the items in `history` or `histories`.

        The columns are `user`, `rank`, `item` and `score`.

        relation       for a run on triples: the users are its sources and the items its destinations, or the other
                       way round for rev_<name>
        history        a list of items, oldest first, or a mapping from each to its weight. With one of `users`, they
                       are that user's fresh clicks
        histories      a mapping from names to such histories, or a table of (name, item). With `users`, the names are
                       among those
        items          list only these items
        exclude        list these items for nobody
        exclude_pairs  do not list these (user, item) pairs
        exclude_seen   false allows the items that a user already has
        categories     (item, category) pairs; a list has at most `per_category` items of each category
        unknown        "popular" gives unknown users the popular items
        unknown_items  "ignore" skips unknown ids in `items` and `history`
        mark_popular   adds the column `popular`, true where a list has the popular items instead of the model's
        """
        if history is not None and histories is not None:
            raise UserError("Give history for one user, or histories for several, and not both.")
        if history is not None and users is None and exclude_pairs is not None:
            raise UserError("This history is of a user without a name. Give exclude for exclude_pairs.")
        if (categories is None) != (per_category is None):
            raise UserError(
                "A limit per category needs both categories, a table of (item, category), and per_category."
            )
        recommender = self._recommender(relation)
        user_ids, item_ids = recommender.users, recommender.items
        rules = Rules(
            k=count_of("k", k),
            items=ids_of(items, item_ids),
            exclude=ids_of(exclude, item_ids),
            exclude_pairs=pairs_of(exclude_pairs, "exclude_pairs", ("user", "item"), [user_ids, item_ids]),
            exclude_seen=converted("exclude_seen", exclude_seen, bool),
            categories=pairs_of(categories, "categories", ("item", "category"), [item_ids]),
            per_category=None if per_category is None else count_of("per_category", per_category),
            unknown_users_get_popular=is_chosen("unknown", unknown, "popular"),
            ignore_unknown_items=is_chosen("unknown_items", unknown_items, "ignore"),
            mark_popular=converted("mark_popular", mark_popular, bool),
        )
        asked = ids_of(users, user_ids)
        clicked = clicks_of(asked, history, histories, user_ids, item_ids)
        if out is None and rules.per_category is None:
            require_room(clicked if asked is None else asked, user_ids, rules.items, item_ids, rules.k)
        batches = recommender.for_histories(asked, clicked, rules) if clicked else recommender.for_users(asked, rules)
        read = [exclude_pairs, categories, histories]
        return self._deliver(batches, {"user": user_ids, "item": item_ids}, out, escape, read)

    @_query
    def similar(
        self,
        ids: Ids = None,
        *,
        k: int = 10,
        node_type: str | None = None,
        items: Ids = None,
        out: PathLike | None = None,
        escape: bool = True,
    ) -> pa.Table | None:
        """The k nodes of the same type with the highest cosine to each of `ids`, among `items` or all nodes.

        The columns are `id`, `rank`, `similar` and `score`.
        """
        export = self._load(only_export=True).export()
        kind = export.node_type(node_type)
        index = export.index(kind)
        asked, among, k = ids_of(ids, index), ids_of(items, index), count_of("k", k)
        if out is None:
            require_room(asked, index, among, index, k)
        batches = similar_nodes(export, kind, asked, among, k)
        return self._deliver(batches, dict.fromkeys(("id", "similar"), index), out, escape)

    @_query
    def predict(
        self, ids: Ids = None, *, examples: PairTable = None, out: PathLike | None = None, escape: bool = True
    ) -> pa.Table | None:
        """Predictions for the nodes in `ids`, for a table of `examples`, or else for the run's own nodes or examples.

        After `id`, a classifier gives `label` and a probability `p_<class>` per class, and a regression a column per
        target. With labelled edges, it predicts the rows of the edge table, and adds their `src` and `dst`.
        `examples` has the columns of `data.examples` without the labels, and is answered in its order.
        """
        catalog = (loaded := self._load()).catalog
        if examples is not None and ids is None and (catalog.target_relation is not None or catalog.has_triples):
            return self.score(examples, out=out, escape=escape)
        if examples is not None or (ids is not None and catalog.has_table):
            graph_predictor, asked = self._load_for(ids, examples).asked(ids, _path_of(examples))
            return self._deliver(graph_predictor.answers(asked), graph_predictor.indices, out, escape, [examples])
        timed_nodes = catalog.schema.timed and catalog.target_type is not None
        predictor = loaded.predictor(needs_graph=timed_nodes or catalog.row_feature_width is not None)
        return self._deliver(predictor.predict(ids), predictor.indices, out, escape)

    @_query
    def explain(
        self,
        ids: Ids = None,
        *,
        examples: PairTable = None,
        k: int = 10,
        out: PathLike | None = None,
        escape: bool = True,
    ) -> pa.Table | None:
        """For each prediction that `ids` or `examples` ask for, as in `predict`: the k cells that moved it most.

        After the example's own columns come `of`, the class or value that is explained; the cell's `table`, `row` and
        `column`; and its `effect`. With neither, it gives each `table`'s and `column`'s `share` in the run's effects.
        """
        if ids is None and examples is None:
            return self._deliver(iter([self._load().explainer().shares()]), {}, out, escape)
        explainer = (loaded := self._load_for(ids, examples)).explainer()
        if examples is None and not loaded.catalog.classes:
            raise UserError("This run scores pairs. Give those to explain as examples.")
        predictor, asked = loaded.asked(ids, _path_of(examples))
        batches = explainer.predictions(asked, count_of("k", k))
        return self._deliver(batches, predictor.indices, out, escape, [examples])

    def _load_for(self, ids: Ids, examples: PairTable) -> LoadedRun:
        """The run, with the data that it answers from when it is asked about other examples than its own."""
        if ids is not None and examples is not None:
            raise UserError("Give ids or examples, not both.")
        if not (keys := (loaded := self._load()).keys_for_examples()):
            return loaded
        with self._lock:
            if self._current is None or self._current._values != {**self._values, **keys}:
                self._current = Run(self.dir, {**self._values, **keys})
            return self._current._load()

    @_query
    def score(
        self, pairs: PairTable, *, relation: str | int | None = None, out: PathLike | None = None, escape: bool = True
    ) -> pa.Table | None:
        """Score the given pairs, in their order: `src`, `dst` and `score`, or for labelled edges `predict`'s columns.

        For labelled edges, `pairs` also needs the run's `data.head_features` and, to score as of a time, a time column.
        For a run on triples, each pair has a relation between its two ids, or `relation` is that of all.
        """
        catalog = (loaded := self._load()).catalog
        if catalog.has_triples:
            is_table = isinstance(pairs, str | os.PathLike) or hasattr(pairs, "columns")
            triples = loaded.read_triples(str(_path_of(pairs))) if is_table else triples_of(pairs)
            return self._deliver(
                *loaded.triple_predictor().score(triples, _name(relation), pairs), out, escape, [pairs]
            )
        _refuse_relation(relation)
        if catalog.has_table and len(catalog.example_types) == 2:
            is_table = isinstance(pairs, str | os.PathLike) or hasattr(pairs, "columns")
            return self.predict(
                examples=pairs if is_table else pairs_of(pairs, "pairs", ("src", "dst")), out=out, escape=escape
            )
        if catalog.target_relation is None:
            raise UserError(f"{self.dir} learned about single nodes, so it scores no pairs. Use predict or similar.")
        is_file = isinstance(pairs, str | os.PathLike)
        table = pairs if is_file or hasattr(pairs, "columns") else pairs_of(pairs, "pairs", ("src", "dst"))
        if not is_file and (table is None or not len(table)):
            raise UserError("There are no pairs to score.")
        asked = loaded.read_pairs(os.fspath(pairs) if is_file else data.stage(table))
        predictor = loaded.predictor(needs_graph=catalog.schema.timed and catalog.row_feature_width is not None)
        src, dst = (as_read_back(getattr(asked, end), pairs, index) for end, index in predictor.indices.items())
        return self._deliver(predictor.score(replace(asked, src=src, dst=dst)), predictor.indices, out, escape, [pairs])

    @_query
    def split(self, name: Split, *, out: PathLike | None = None, escape: bool = True) -> pa.Table | None:
        """The run's "train", "val" or "test" examples: `user` and `item` of each pair, or the `id` of each node.

        Triples have `src`, `relation` and `dst`.
        """
        catalog = (loaded := self._load()).catalog
        if catalog.has_triples:
            return self._deliver(*split_of(catalog, converted("name", name, Split)), out, escape)
        types = example_types(catalog)
        if "src" in types and catalog.row_feature_width is None:
            types = {"user": types["src"], "item": types["dst"]}
        indices = {column: IdIndex(kind.name, catalog.ids(kind)) for column, kind in types.items()}
        examples = loaded.examples(converted("name", name, Split)).reshape(-1, len(types))

        def batch(nodes: np.ndarray) -> pa.RecordBatch:
            columns = zip(types.items(), nodes.T, strict=True)
            return pa.record_batch({column: indices[column].at(own - kind.start) for (column, kind), own in columns})

        return self._deliver((batch(examples[part]) for part in parts(len(examples) or 1, 1)), indices, out, escape)

    def _deliver(
        self,
        batches: Iterator[pa.RecordBatch],
        id_columns: Mapping[str, IdIndex],
        out: PathLike | None,
        escape: bool,
        arguments: Iterable[object] = (),
    ) -> Any:
        """Return the batches as a table, or write them to `out`. That may not be a file that `arguments` names."""
        if self._integer_ids and id_columns:
            batches = with_integer_ids(batches, id_columns)
        if out is None:
            return pa.Table.from_batches(batches)
        files = [os.fspath(each) for each in arguments if isinstance(each, str | os.PathLike)]
        (loaded := self._load()).check_out(path := location(out, "out"), files)
        return write_answer(batches, path, escape, loaded.catalog.classes)
