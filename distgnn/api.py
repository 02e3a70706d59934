"""The commands as functions: `train` or `load` a Run, and ask it."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from distgnn import data
from distgnn.bounds import Count
from distgnn.config.checking import converted
from distgnn.config.continuing import configure
from distgnn.config.schema import check
from distgnn.errors import UserError
from distgnn.files import atomically
from distgnn.jobs import train as training
from distgnn.jobs.folder import RunFolder
from distgnn.jobs.report import show_logs
from distgnn.jobs.submit import is_submitted, submit_values

if TYPE_CHECKING:
    import dgl
    import pyarrow as pa

    from distgnn.jobs.serving import Serving

Options = Mapping[str, Any]
Ids = Iterable[object] | str | None
PathLike = str | os.PathLike[str]


def train(options: Options | None = None) -> "Run":
    """Train, or continue, the run that the command's keys describe.

    For example `train({"data": "interactions", "data.path": frame, "launch.nproc": 2})`. A pandas or Arrow table or a
    DGL graph may stand for a path, and a class for the model. With `"launch": "slurm"` the job is submitted, and the
    Run has results once it has ended, which `"launch.wait": True` waits for.
    """
    show_logs()
    config = check(configure([], values := _values(options)))
    if is_submitted(config):
        submit_values(config, values)
    elif folder := training.train(config):
        return Run(folder.path)
    return Run(Path(config.run.dir or training.folder_of(config, training.phases(config)).path).expanduser())


def load(run_dir: PathLike, options: Options | None = None) -> "Run":
    """A trained run. With data keys among the options, it answers for that newer data without retraining."""
    show_logs()
    RunFolder(Path(run_dir).expanduser()).stored()
    return Run(Path(run_dir).expanduser(), _values(options))


def to_dgl(options: Options) -> "dgl.DGLGraph":
    """The graph that the data keys describe, as it is prepared for training, with its features, labels and masks."""
    config = check(configure([], _values(options)))
    return data.to_dgl(training.phases(config)[0].graph)


def _values(options: Options | None) -> dict[str, Any]:
    options = options or {}
    values = {key: _plain(value) for key, value in options.items() if not isinstance(value, type)}
    if isinstance(model := options.get("model"), type):
        values = {"model": "custom", "model._target_": f"{model.__module__}.{model.__qualname__}"} | values
    return values


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "ndim", None) == 0:  # one of NumPy's numbers
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else data.stage(value)


def _ids(ids: Ids) -> list[str] | None:
    return None if ids is None else [str(ids)] if isinstance(ids, str | int) else [str(one) for one in ids]


class Run:
    """A run folder. Get one from `train` or `load`.

    An answer is an Arrow table or, given `out`, a .parquet or .csv file, which takes bounded memory. In a CSV file,
    text that a spreadsheet would run as a formula gets an apostrophe in front unless `escape` is false.
    """

    def __init__(self, path: Path, values: Options | None = None) -> None:
        self.dir = path.absolute()
        self._folder, self._values = RunFolder(self.dir), values or {}

    def __repr__(self) -> str:
        return f"Run({str(self.dir)!r})"

    @property
    def _serving(self) -> "Serving":
        from distgnn.jobs.serving import Serving

        return Serving(self._folder, self._values)

    @property
    def metrics(self) -> dict[str, Any]:
        """metrics.json."""
        if (metrics := self._folder.metrics()) is None:
            raise UserError(f"{self.dir} has not finished. Train it again to continue it.")
        return metrics

    def evaluate(self) -> dict[str, Any]:
        """The metrics of each split and of the trivial baseline, measured anew from the checkpoint."""
        return self._serving.evaluate()

    def embed(self, out: PathLike | None = None) -> Path:
        """The folder with a Parquet file of embeddings per node type, which is exported if need be."""
        folder = self._serving.served().folder
        if out is None or Path(out).resolve() == folder.resolve():
            return folder
        if Path(out).resolve() == self._folder.embeddings.resolve():
            raise UserError(f"{out} holds the embeddings of the run's own data. Choose another out.")
        for file in folder.glob("*.parquet"):
            with atomically(Path(out) / file.name) as draft:
                shutil.copyfile(file, draft)
        return Path(out)

    def embeddings(self, node_type: str | None = None) -> "pa.Table":
        """`id` and `embedding` for a node type: by default the items, or the only type."""
        import pyarrow.parquet as pq

        served = self._serving.served()
        return pq.ParquetFile(served.folder / f"{served.node_type(node_type).name}.parquet").read()

    def recommend(
        self,
        users: Ids = None,
        *,
        k: int = 10,
        items: Ids = None,
        unknown: Literal["error", "popular"] = "error",
        out: PathLike | None = None,
        escape: bool = True,
    ) -> "pa.Table | None":
        """`user`, `rank`, `item` and `score`: the k best unseen items of some users or of all, among `items` or all."""
        popular = converted("unknown", unknown, Literal["error", "popular"]) == "popular"
        batches = self._serving.served().recommend(_ids(users), _ids(items), converted("k", k, Count), popular)
        return _deliver(batches, out, escape)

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
        batches = self._serving.served().similar(_ids(ids), node_type, _ids(items), converted("k", k, Count))
        return _deliver(batches, out, escape)

    def predict(self, *, out: PathLike | None = None, escape: bool = True) -> "pa.Table | None":
        """`id`, `label` and a column `p_<class>` per class, for every node of the classified type."""
        trained = self._folder.trained()
        state, catalog = trained.checkpoint.dense("network"), trained.catalog
        if "head.weight" not in state:
            raise UserError(f"{self.dir} was not trained with task=classify, so it has no classes to predict.")
        return _deliver(self._serving.served().predict(state["head.weight"], state["head.bias"], catalog), out, escape)


def _deliver(batches: Iterator["pa.RecordBatch"], out: PathLike | None, escape: bool) -> "pa.Table | None":
    import pyarrow as pa

    from distgnn.serving.output import write_answer

    if out is None:
        return pa.Table.from_batches(batches)
    write_answer(batches, Path(out).expanduser(), escape)
    return None
