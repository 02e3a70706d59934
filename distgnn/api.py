"""The commands as functions: `train` or `load` a Run, and ask it."""

from pathlib import Path
from typing import TYPE_CHECKING

from distgnn import data
from distgnn.config.continuing import configure
from distgnn.config.python_options import Options, plain_values
from distgnn.config.schema import check
from distgnn.jobs import train as training
from distgnn.jobs.folder import RunFolder
from distgnn.jobs.report import show_logs, warn_unless_ahead
from distgnn.jobs.submit import is_submitted, submit_values
from distgnn.launchers.machine import guest
from distgnn.run import PathLike, Run
from distgnn.urls import refuse_credentials, require_local

if TYPE_CHECKING:
    import dgl


@guest()
def train(options: Options | None = None) -> Run:
    """Train, or continue, the run that the command's keys describe.

    For example `train({"data": "interactions", "data.path": frame, "launch.nproc": 2})`. A table or an array may
    stand for a path, a graph in memory for "data", and a class for the model, the task or the sampler. With
    `"launch": "slurm"` the job is submitted, and the Run has results once it has ended, which `"launch.wait": True`
    waits for.
    """
    show_logs()
    config = check(configure([], values := plain_values(options)))
    if is_submitted(config):
        submit_values(config, values)
    elif folder := training.train(config):
        warn_unless_ahead(folder.metrics() or {})
        return Run(folder.path)
    return Run(Path(config.run.dir or training.folder_of(config, training.phases(config)).path).expanduser())


def load(run_dir: PathLike, options: Options | None = None, *, integer_ids: bool = False) -> Run:
    """A trained run. With data keys among the options, it answers for that newer data without retraining.

    Answers give ids as text. With `integer_ids`, those of a node type that has only integers are int64.
    """
    show_logs()
    require_local(run_dir, "run.dir")
    RunFolder(Path(run_dir).expanduser()).stored()
    refuse_credentials((values := plain_values(options)).values())
    return Run(Path(run_dir).expanduser(), values, integer_ids)


@guest()
def to_dgl(options: Options) -> "dgl.DGLGraph":
    """The graph that the data keys describe, as it is prepared for training, with its features, labels and masks."""
    config = check(configure([], plain_values(options)))
    return data.to_dgl(training.phases(config)[0].graph)
