"""`--multirun`: a job per combination of values, each in a subfolder of run.dir."""

import gc
import logging
import os
import re
import traceback
from collections.abc import Sequence
from pathlib import Path

from distgnn.config.compose import overrides_of, sweep, values_of
from distgnn.config.schema import Config, check
from distgnn.distributed.world import launched
from distgnn.graph.store import digest
from distgnn.runs.report import table, warn_unless_ahead
from distgnn.runs.resuming import FREE_KEYS, configure
from distgnn.runs.submit import is_submitted, submit
from distgnn.runs.train import train
from distgnn.system.errors import Interrupted, RunError, UserError
from distgnn.system.failures import Failure, Lost
from distgnn.system.files import atomically
from distgnn.system.urls import require_local

log = logging.getLogger(__name__)


def run_sweep(overrides: Sequence[str], config_dir: Path | None) -> str | None:
    """Run or submit all jobs. Returns rank 0's summary. If a job fails, the rest still run, and then this raises."""
    root, leader = _root(overrides), not launched() or os.environ["RANK"] == "0"
    jobs = [
        (" ".join(varied), [*job, *overrides_of({"run.dir": str(root / subfolder(varied))})])
        for job, varied in sweep([text for text in overrides if not text.startswith("run.dir=")])
    ]
    configs = [_configured(job, config_dir) for _, job in jobs]
    mistakes = [config for config in configs if isinstance(config, UserError)]
    sound = [(config, job) for config, (_, job) in zip(configs, jobs, strict=True) if isinstance(config, Config)]
    queued = [is_submitted(config) for config, _ in sound]
    if mistakes and (not sound or any(queued)):
        raise mistakes[0]
    if any(queued):
        if not all(queued):
            raise UserError("A sweep runs here or under Slurm, not both. Give launch one value.")
        submit(sound, config_dir)
        return None

    rows: list[list[object]] = []
    statuses = []
    for number, ((name, _), config) in enumerate(zip(jobs, configs, strict=True), 1):
        if leader:
            log.info("Job %s of %s: %s", number, len(jobs), name)
        try:
            rows.append([name, *_results(config)])
        except Exception as error:
            if isinstance(error, Interrupted) or (isinstance(error, Lost) and launched()):
                raise  # no job can follow without that rank
            if leader:
                log.error("%s failed: %s", name, error if isinstance(error, Failure) else traceback.format_exc())
            statuses.append(error.status if isinstance(error, Failure) else RunError.status)
            rows.append([name, "failed", None, None, None])
        gc.collect()  # a failed job's frames hold its tables, and the connections that other ranks are waiting on
    if not leader:
        return None  # if this rank failed, torchrun would end rank 0 before it has written the summary

    summary = table(["overrides", "metric", "val", "test", "seconds"], rows)
    if root.is_dir():
        with atomically(root / "summary.txt") as draft:
            draft.write_text(summary + "\n", encoding="utf-8")
    if statuses:
        kind = UserError if set(statuses) == {UserError.status} else RunError
        raise kind(f"{len(statuses)} of {len(jobs)} jobs failed.\n{summary}")
    return summary


def _root(overrides: Sequence[str]) -> Path:
    """The sweep's folder: run.dir, or a hash of the overrides, without those that may change on a resume."""
    given = values_of([text for text in overrides if text.startswith("run.dir=")]).get("run.dir")
    require_local(given, "run.dir")
    name = digest([text for text in overrides if not text.startswith(("launch=", *FREE_KEYS))])[:8]
    return Path(str(given)).expanduser() if given else Path("runs") / f"sweep-{name}"


def _configured(overrides: Sequence[str], config_dir: Path | None) -> Config | UserError:
    try:
        return check(configure(overrides, {}, config_dir))
    except UserError as error:
        return error


def _results(config: Config | UserError) -> list[object]:
    """The metric, its validation and test values, and the seconds."""
    if isinstance(config, UserError):
        raise config
    folder = train(config)
    if not (folder and (metrics := folder.metrics())):
        return []
    warn_unless_ahead(metrics)
    metric = config.recipe.train.monitor or next(iter(metrics["val"] or metrics["test"]), None)
    return [metric, metrics["val"].get(metric), metrics["test"].get(metric), round(sum(metrics["seconds"].values()))]


def subfolder(varied: Sequence[str]) -> str:
    """Name a job's folder by its own values, so that it is found again when the sweep gets more values."""
    name = "_".join(varied) or "job"
    safe = re.sub(r"[^A-Za-z0-9_.=-]+", "-", name).strip(".-")[:100]
    return safe if safe == name else f"{safe}-{digest(name)[:6]}"
