"""The Python API: `train`, `load` and `to_dgl`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from distgnn import data
from distgnn.config.python_options import Options, new_data_values, plain_values
from distgnn.config.schema import check
from distgnn.runs import train as training
from distgnn.runs.folder import RunFolder
from distgnn.runs.plan import phases, plan_of
from distgnn.runs.report import show_logs, warn_unless_ahead
from distgnn.runs.resuming import configure
from distgnn.runs.submit import is_submitted, submit_values
from distgnn.serving.run import PathLike, Run
from distgnn.system.errors import UserError
from distgnn.system.machine import library_call
from distgnn.system.urls import refuse_credentials, require_local
from distgnn.training.callbacks import Callback

if TYPE_CHECKING:
    import dgl


@library_call()
def train(options: Options | None = None, callbacks: Iterable[Callback] = ()) -> Run:
    """Train or resume a run. The options are the keys of `distgnn train`.

    For example `train({"data": "interactions", "data.path": frame, "launch.nproc": 2})`. A table or an array can
    replace a path, a graph in memory can be the value of "data", and a class that of "model", "task" or "sampler".
    With `"launch": "slurm"` the job is only submitted, and the Run has results once it has ended; `"launch.wait": True`
    waits for that.

    The `callbacks` are called in this process, also where it starts several ranks. Under torchrun, rank 0 calls them.
    """
    show_logs()
    config = check(configure([], values := plain_values(options)))
    callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if wrong := [each for each in callbacks if not isinstance(each, Callback)]:
        raise UserError(f"callbacks has {wrong[0]!r}. Give instances of subclasses of distgnn.Callback.")
    if callbacks and is_submitted(config):
        raise UserError("Callbacks cannot follow a job to Slurm. Use train.loggers, or call distgnn.train in the job.")
    data.keep_staged(values)
    launch = {"launch.threads": config.launch.threads, "launch.backend": config.launch.backend}
    if is_submitted(config):
        submit_values(config, values)
    elif folder := training.train(config, callbacks):
        warn_unless_ahead(folder.metrics() or {})
        return Run(folder.path, launch)
    return Run(Path(config.run.dir).expanduser() if config.run.dir else plan_of(config).folder.path, launch)


def load(run_dir: PathLike, options: Options | None = None, *, integer_ids: bool = False) -> Run:
    """Open a trained run. If the options have `data.*` keys, its queries are about that new data, without retraining.

    Ids are returned as text. With `integer_ids`, a node type's ids are int64 if all of them are integers.
    """
    show_logs()
    require_local(run_dir, "run.dir")
    plain, _ = RunFolder(Path(run_dir).expanduser()).stored()
    refuse_credentials((values := new_data_values(options, plain["data"])).values())
    return Run(Path(run_dir).expanduser(), values, integer_ids)


@library_call()
def to_dgl(options: Options) -> "dgl.DGLGraph":
    """The graph that `train` would train on, as a DGL graph with its features, labels and masks."""
    config = check(configure([], plain_values(options)))
    return data.to_dgl(phases(config)[0].graph)
