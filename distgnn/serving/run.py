"""`Run`: the Python interface to a trained run."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

from distgnn import data
from distgnn.config.checking import converted
from distgnn.graph.graph import Split
from distgnn.ops.backends.choice import BackendName, use_backend
from distgnn.runs.folder import RunFolder
from distgnn.runs.report import warn_unless_ahead
from distgnn.serving.arguments import PairTable, count_of, ids_of, is_chosen, pairs_of, require_room
from distgnn.system.bounds import Threads
from distgnn.system.errors import UserError
from distgnn.system.machine import guest
from distgnn.system.urls import location

if TYPE_CHECKING:
    import pyarrow as pa

    from distgnn.serving.embeddings import OpenExport
    from distgnn.serving.ids import IdIndex
    from distgnn.serving.open_run import Serving

Ids = Iterable[object] | str | None
PathLike = str | os.PathLike[str]

Method = TypeVar("Method", bound=Callable[..., Any])


def _as_guest(method: Method) -> Method:
    """The call has `launch.threads` and `launch.backend`, if they were given, and leaves the process as it found it."""

    @wraps(method)
    def call(run: "Run", *arguments: Any, **keywords: Any) -> Any:
        with guest(run._threads), run._using_backend():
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
        self._opened: Serving | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Run({str(self.dir)!r})"

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Run, (self.dir, self._values, self._integer_ids)

    def _using_backend(self) -> AbstractContextManager[None]:
        """With "auto", a caller's own `use_backend` stands."""
        return nullcontext() if self._backend == "auto" else use_backend(self._backend)

    @property
    def _serving(self) -> "Serving":
        with self._lock:
            if self._opened is None or self._opened.is_outdated():
                from distgnn.serving.open_run import Serving

                self._opened = Serving(self._folder, self._values)
            return self._opened

    @property
    def _export(self) -> "OpenExport":
        """While a newer export is being moved into place, the open one still serves."""
        opened = self._opened
        with self._using_backend():
            return (opened if opened and opened.is_only_in_memory() else self._serving).export()

    @property
    def metrics(self) -> dict[str, Any]:
        """The metrics that training saved in metrics.json."""
        return self._folder.require_metrics()

    @_as_guest
    def evaluate(self) -> dict[str, Any]:
        """Measure the model and its baseline again: on each split, or on the labels of the new data given to `load`."""
        warn_unless_ahead(metrics := self._serving.evaluate())
        return metrics

    @overload
    def embed(self, out: os.PathLike[str] | None = None) -> Path: ...

    @overload
    def embed(self, out: str) -> Any: ...

    @_as_guest
    def embed(self, out: PathLike | None = None) -> Path | str:
        """The folder with a Parquet file, or a folder of parts, per node type. It is exported if need be.

        If `out` is a URL, that is returned.
        """
        from distgnn.serving.output import copy_embeddings

        place, serving = None if out is None else location(out, "out"), self._serving
        folder, own = serving.export().folder, self._folder.embeddings
        folder = own if folder == own.resolve() else folder
        if place is None or (isinstance(place, Path) and place.resolve() == folder.resolve()):
            return folder
        if isinstance(place, Path) and place.resolve() == own.resolve():
            raise UserError(f"{out} holds the embeddings of the run's own data. Choose another out.")
        copies = {file: place / file.name for file in folder.glob("*.parquet")}
        for copy in copies.values():
            serving.check_out(copy)
        copy_embeddings(copies)
        return place if isinstance(place, Path) else str(place)

    @_as_guest
    def embeddings(self, node_type: str | None = None) -> "pa.Table":
        """A table of `id` and `embedding` for one node type: by default the items, or the only type."""
        export = self._export
        kind = export.node_type(node_type)
        return self._deliver(iter(export.table(kind).to_batches()), {"id": export.index(kind)}, None, True)

    @_as_guest
    def recommend(
        self,
        users: Ids = None,
        *,
        k: int = 10,
        history: Ids = None,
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
    ) -> "pa.Table | None":
        """The top k items for some `users`, for all users, or for a new user with the items in `history`.

        The columns are `user`, `rank`, `item` and `score`.

        items          list only these items
        exclude        list these items for nobody
        exclude_pairs  do not list these (user, item) pairs
        exclude_seen   false allows the items that a user already has
        categories     (item, category) pairs; a list has at most `per_category` items of each category
        unknown        "popular" gives unknown users the popular items
        unknown_items  "ignore" skips unknown ids in `items` and `history`
        mark_popular   adds the column `popular`, true where a list has the popular items instead of the model's
        """
        from distgnn.serving.recommender import Recommender, Rules

        if history is not None and (users is not None or exclude_pairs is not None):
            raise UserError("history stands for one stranger. Give it no users, and exclude in place of exclude_pairs.")
        if (categories is None) != (per_category is None):
            raise UserError("A cap needs both categories, which pairs items with categories, and per_category.")
        rules = Rules(
            k=count_of("k", k),
            items=ids_of(items),
            exclude=ids_of(exclude),
            exclude_pairs=pairs_of(exclude_pairs, "exclude_pairs", ("user", "item")),
            exclude_seen=converted("exclude_seen", exclude_seen, bool),
            categories=pairs_of(categories, "categories", ("item", "category")),
            per_category=None if per_category is None else count_of("per_category", per_category),
            unknown_users_get_popular=is_chosen("unknown", unknown, "popular"),
            ignore_unknown_items=is_chosen("unknown_items", unknown_items, "ignore"),
            mark_popular=converted("mark_popular", mark_popular, bool),
        )
        recommender, stranger = Recommender(self._export), ids_of(history)
        if stranger is None:
            asked = ids_of(users)
            if out is None and rules.per_category is None:
                require_room(asked, recommender.users, rules.items, recommender.items, rules.k)
            batches = recommender.for_users(asked, rules)
        else:
            batches = recommender.for_history(stranger, rules)
        columns = {"user": recommender.users, "item": recommender.items}
        files = [os.fspath(each) for each in (exclude_pairs, categories) if isinstance(each, str | os.PathLike)]
        return self._deliver(batches, columns, out, escape, files)

    @_as_guest
    def similar(
        self,
        ids: Ids = None,
        *,
        k: int = 10,
        node_type: str | None = None,
        items: Ids = None,
        out: PathLike | None = None,
        escape: bool = True,
    ) -> "pa.Table | None":
        """The k nodes of the same type with the highest cosine to each of `ids`, among `items` or all nodes.

        The columns are `id`, `rank`, `similar` and `score`.
        """
        from distgnn.serving.answers import similar

        export = self._export
        kind = export.node_type(node_type)
        asked, among, k = ids_of(ids), ids_of(items), count_of("k", k)
        if out is None:
            require_room(asked, export.index(kind), among, export.index(kind), k)
        batches = similar(export, kind, asked, among, k)
        return self._deliver(batches, dict.fromkeys(("id", "similar"), export.index(kind)), out, escape)

    @_as_guest
    def predict(self, ids: Ids = None, *, out: PathLike | None = None, escape: bool = True) -> "pa.Table | None":
        """Predictions for the nodes in `ids`, or for all nodes of the labelled type.

        After `id`, a classifier gives `label` and a probability `p_<class>` per class, and a regression a column per
        target. With labelled edges, it predicts the rows of the edge table, and adds their `src` and `dst`.
        """
        from distgnn.serving.answers import predict

        catalog = (serving := self._serving).catalog
        if catalog.row_feature_width is not None:
            predictor = serving.predictor()
            return self._deliver(predictor.rows(ids_of(ids)), predictor.id_columns, out, escape)
        if catalog.schema.timed and catalog.target_type is not None:
            predictor = serving.predictor()
            kind = predictor.graph.schema.node_type(catalog.target_type)
            return self._deliver(predictor.nodes(kind, ids_of(ids)), {"id": predictor.indices[kind]}, out, escape)
        export = serving.export()
        kind = export.node_type(catalog.target_type)
        batches = predict(export, serving.predictions, kind, ids_of(ids))
        return self._deliver(batches, {"id": export.index(kind)}, out, escape)

    @_as_guest
    def score(self, pairs: PairTable, *, out: PathLike | None = None, escape: bool = True) -> "pa.Table | None":
        """Score the given pairs, in their order: `src`, `dst` and `score`, or for labelled edges `predict`'s columns.

        For labelled edges, `pairs` also needs the run's `data.head_features` and, to score as of a time, a time column.
        """
        from distgnn.serving.edges import end_types, scores_from_export

        catalog = (serving := self._serving).catalog
        if catalog.target_relation is None:
            raise UserError(f"{self.dir} learned about single nodes, so it scores no pairs. Use predict or similar.")
        is_file = isinstance(pairs, str | os.PathLike)
        table = pairs if is_file or hasattr(pairs, "columns") else pairs_of(pairs, "pairs", ("src", "dst"))
        if not is_file and (table is None or not len(table)):
            raise UserError("There are no pairs to score.")
        asked = serving.asked_pairs(os.fspath(pairs) if is_file else data.stage(table))
        read_files = [os.fspath(pairs)] if is_file else []
        if catalog.schema.timed and catalog.row_feature_width is not None:
            predictor = serving.predictor()
            return self._deliver(predictor.pairs(asked), predictor.id_columns, out, escape, read_files)
        export = serving.export()
        src, dst = map(export.index, end_types(export.catalog.schema, catalog.target_relation))
        batches = scores_from_export(export, asked, serving.pair_columns)
        return self._deliver(batches, {"src": src, "dst": dst}, out, escape, read_files)

    @_as_guest
    def split(self, name: Split, *, out: PathLike | None = None, escape: bool = True) -> "pa.Table | None":
        """The run's "train", "val" or "test" examples: `user` and `item` of each pair, or the `id` of each node."""
        from distgnn.serving.answers import example_columns, named_examples
        from distgnn.serving.ids import IdIndex

        serving = self._serving
        examples, catalog = serving.examples(converted("name", name, Split)), serving.catalog
        kinds = example_columns(catalog)
        indices = {column: IdIndex(kind.name, catalog.ids(kind)) for column, kind in kinds.items()}
        return self._deliver(named_examples(examples, kinds, indices), indices, out, escape)

    def _deliver(
        self,
        batches: Iterator["pa.RecordBatch"],
        id_columns: Mapping[str, "IdIndex"],
        out: PathLike | None,
        escape: bool,
        read_files: Iterable[str] = (),
    ) -> Any:
        """A table, or None after writing `out`, which may be none of the run's inputs or of the `read_files`."""
        import pyarrow as pa

        from distgnn.serving.ids import with_integer_ids
        from distgnn.serving.output import write_answer

        if self._integer_ids:
            batches = with_integer_ids(batches, id_columns)
        if out is None:
            return pa.Table.from_batches(batches)
        self._serving.check_out(path := location(out, "out"), read_files)
        return write_answer(batches, path, escape)
