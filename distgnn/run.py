"""`Run`: a run folder, and the questions that it answers."""

import math
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from distgnn import data
from distgnn.bounds import Count, Threads
from distgnn.config.checking import converted
from distgnn.errors import UserError
from distgnn.files import atomically, remove_atomically
from distgnn.graph.graph import Split
from distgnn.jobs.folder import RunFolder
from distgnn.jobs.report import warn_unless_ahead
from distgnn.launchers.machine import guest
from distgnn.memory import require_memory
from distgnn.ops.backends.choice import BackendName, use_backend

if TYPE_CHECKING:
    import pyarrow as pa

    from distgnn.jobs.serving import Serving
    from distgnn.serving.export import OpenExport
    from distgnn.serving.ids import IdIndex

Ids = Iterable[object] | str | None
PathLike = str | os.PathLike[str]
Pairs = Any  # a mapping from an id to one value or several, a pandas or Arrow table, or the path of a table

Method = TypeVar("Method", bound=Callable[..., Any])


def _as_guest(method: Method) -> Method:
    """The call has `launch.threads` and `launch.backend`, if they were given, and leaves the process as it found it."""

    @wraps(method)
    def call(run: "Run", *arguments: Any, **keywords: Any) -> Any:
        with guest(run._threads), run._using_backend():
            return method(run, *arguments, **keywords)

    return cast(Method, call)


class Run:
    """A run folder. Get one from `train` or `load`.

    It keeps what it has loaded until the folder has a newer export, and threads may share it.

    An answer is an Arrow table or, given `out`, a .parquet or .csv file, which takes bounded memory. In a CSV file,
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
                from distgnn.jobs.serving import Serving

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
        """metrics.json."""
        return self._folder.require_metrics()

    @_as_guest
    def evaluate(self) -> dict[str, Any]:
        """The metrics of each split and of the trivial baseline, measured anew; with newer labelled data, on that."""
        warn_unless_ahead(metrics := self._serving.evaluate())
        return metrics

    @_as_guest
    def embed(self, out: PathLike | None = None) -> Path:
        """The folder with a Parquet file, or a folder of parts, per node type. It is exported if need be."""
        serving = self._serving
        folder = serving.export().folder
        folder = self._folder.embeddings if folder == self._folder.embeddings.resolve() else folder
        if out is None or Path(out).resolve() == folder.resolve():
            return folder
        if Path(out).resolve() == self._folder.embeddings.resolve():
            raise UserError(f"{out} holds the embeddings of the run's own data. Choose another out.")
        copies = {file: Path(out) / file.name for file in folder.glob("*.parquet")}
        for copy in copies.values():
            serving.check_out(copy)
        for file, copy in copies.items():
            with atomically(copy) as draft:
                (shutil.copytree if file.is_dir() else shutil.copyfile)(file, draft)
                if file.is_dir() or copy.is_dir():  # a rename replaces only a file with a file
                    remove_atomically(copy)
        return Path(out)

    @_as_guest
    def embeddings(self, node_type: str | None = None) -> "pa.Table":
        """`id` and `embedding` for a node type: by default the items, or the only type."""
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
        exclude_pairs: Pairs = None,
        exclude_seen: bool = True,
        categories: Pairs = None,
        per_category: int | None = None,
        unknown: Literal["error", "popular"] = "error",
        unknown_items: Literal["error", "ignore"] = "error",
        mark_popular: bool = False,
        out: PathLike | None = None,
        escape: bool = True,
    ) -> "pa.Table | None":
        """`user`, `rank`, `item` and `score`: the k best items for some users, for all, or for a stranger's `history`.

        items          the only items that may be listed
        exclude        items that nobody gets
        exclude_pairs  (user, item) pairs that are not listed
        exclude_seen   false lets in the items that the user already has
        categories     (item, category) pairs; a list has at most `per_category` items of each category
        unknown        "popular" gives unknown users the popular items
        unknown_items  "ignore" passes over unknown ids in `items` and `history`
        mark_popular   adds the column `popular`, true where a list has the popular items and not the model's
        """
        from distgnn.serving.recommender import Recommender, Rules

        if history is not None and (users is not None or exclude_pairs is not None):
            raise UserError("history stands for one stranger. Give it no users, and exclude in place of exclude_pairs.")
        if (categories is None) != (per_category is None):
            raise UserError("A cap needs both categories, which pairs items with categories, and per_category.")
        rules = Rules(
            k=_count("k", k),
            items=_ids(items),
            exclude=_ids(exclude),
            exclude_pairs=_pairs(exclude_pairs, "exclude_pairs", ("user", "item")),
            exclude_seen=converted("exclude_seen", exclude_seen, bool),
            categories=_pairs(categories, "categories", ("item", "category")),
            per_category=None if per_category is None else _count("per_category", per_category),
            unknown_users_get_popular=_is_chosen("unknown", unknown, "popular"),
            ignore_unknown_items=_is_chosen("unknown_items", unknown_items, "ignore"),
            mark_popular=converted("mark_popular", mark_popular, bool),
        )
        recommender, stranger = Recommender(self._export), _ids(history)
        if stranger is None:
            asked = _ids(users)
            if out is None and rules.per_category is None:
                _require_room(asked, recommender.users, rules.items, recommender.items, rules.k)
            batches = recommender.for_users(asked, rules)
        else:
            batches = recommender.for_history(stranger, rules)
        columns = {"user": recommender.users, "item": recommender.items}
        files = [Path(each).expanduser() for each in (exclude_pairs, categories) if isinstance(each, str | os.PathLike)]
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
        """`id`, `rank`, `similar` and `score`: the k nearest of the same type by the cosine, among `items` or all."""
        from distgnn.serving.answers import similar

        export = self._export
        kind = export.node_type(node_type)
        asked, among, k = _ids(ids), _ids(items), _count("k", k)
        if out is None:
            _require_room(asked, export.index(kind), among, export.index(kind), k)
        batches = similar(export, kind, asked, among, k)
        return self._deliver(batches, dict.fromkeys(("id", "similar"), export.index(kind)), out, escape)

    @_as_guest
    def predict(self, ids: Ids = None, *, out: PathLike | None = None, escape: bool = True) -> "pa.Table | None":
        """`id` and the task's columns, for some nodes of the labelled type or for all.

        A classifier gives `label` and a column `p_<class>` per class, and a regression a column per target.
        Where edges have the labels, it answers for the rows of the edge table, with their `src` and `dst`.
        """
        from distgnn.serving.answers import predict

        catalog = (serving := self._serving).catalog
        if catalog.row_feature_width is not None:
            predictor = serving.predictor()
            return self._deliver(predictor.rows(_ids(ids)), predictor.id_columns, out, escape)
        if catalog.schema.timed and catalog.target_type is not None:
            predictor = serving.predictor()
            kind = predictor.graph.schema.node_type(catalog.target_type)
            return self._deliver(predictor.nodes(kind, _ids(ids)), {"id": predictor.indices[kind]}, out, escape)
        export = serving.export()
        kind = export.node_type(catalog.target_type)
        batches = predict(export, serving.predictions, kind, _ids(ids))
        return self._deliver(batches, {"id": export.index(kind)}, out, escape)

    @_as_guest
    def score(self, pairs: Pairs, *, out: PathLike | None = None, escape: bool = True) -> "pa.Table | None":
        """`src`, `dst` and the `score` of each pair, in their order; for labelled edges, the columns of `predict`.

        For those, a table also has the run's `data.head_features` and, to be scored as of a time, its time column.
        """
        from distgnn.serving.edges import end_types, scores_from_export

        catalog = (serving := self._serving).catalog
        if catalog.target_relation is None:
            raise UserError(f"{self.dir} learned about single nodes, so it scores no pairs. Use predict or similar.")
        is_file = isinstance(pairs, str | os.PathLike)
        table = pairs if is_file or hasattr(pairs, "columns") else _pairs(pairs, "pairs", ("src", "dst"))
        if not is_file and (table is None or not len(table)):
            raise UserError("There are no pairs to score.")
        asked = serving.asked_pairs(os.fspath(pairs) if is_file else data.stage(table))
        read_files = [Path(pairs).expanduser()] if is_file else []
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
        read_files: Iterable[Path] = (),
    ) -> Any:
        """A table, or None after writing `out`, which may be none of the run's inputs or of the `read_files`."""
        import pyarrow as pa

        from distgnn.serving.ids import with_integer_ids
        from distgnn.serving.output import write_answer

        if self._integer_ids:
            batches = with_integer_ids(batches, id_columns)
        if out is None:
            return pa.Table.from_batches(batches)
        self._serving.check_out(path := Path(out).expanduser(), read_files)
        return write_answer(batches, path, escape)


def _count(key: str, value: object) -> int:
    return value if type(value) is int and 0 < value < 2**31 else min(converted(key, value, Count), 2**31 - 1)


def _require_room(asked: Sized | None, queries: "IdIndex", among: Sized | None, items: "IdIndex", k: int) -> None:
    """For lists that are returned as one table. A row has a rank, a score, and two ids with their offsets."""
    rows = len(queries.ids if asked is None else asked) * min(k, len(items.ids if among is None else among))
    require_memory(18 * rows, f"A table of {rows:,} rows", "Lower k, or name a file with out, which takes little.")


def _is_chosen(key: str, value: object, choice: str) -> bool:
    if value not in ("error", choice):
        raise UserError(f"{key} cannot be {value!r}: it should be 'error' or '{choice}'.")
    return value == choice


def _ids(ids: Any) -> list[str] | None:
    if ids is None:
        return None
    return [str(one) for one in ids] if isinstance(ids, Iterable) and not isinstance(ids, str) else [str(ids)]


def _pairs(pairs: Pairs, key: str, roles: tuple[str, str]) -> "pa.Table | None":
    """Two columns of text. A table goes through the one reader of files; a mapping is quick enough for a request."""
    if pairs is None:
        return None
    import pyarrow as pa

    from distgnn.data.io.matrices import read_pairs

    if isinstance(pairs, str | os.PathLike):
        return read_pairs(os.fspath(pairs), key, roles)
    if hasattr(pairs, "columns") and len(pairs):
        return read_pairs(data.stage(pairs), key, roles)
    try:
        given = [] if hasattr(pairs, "columns") else pairs.items() if hasattr(pairs, "items") else pairs
        filled = ((one, others) for one, others in given if not (isinstance(others, float) and math.isnan(others)))
        rows = [(str(one), other) for one, others in filled for other in _ids(others) or ()]
    except (TypeError, ValueError):
        raise UserError(f"{key} must be a mapping, a table or a file of ({', '.join(roles)}) pairs.") from None
    return pa.table({role: pa.array([row[place] for row in rows], pa.string()) for place, role in enumerate(roles)})
