"""`--multirun`: a job per combination of values, each in a subfolder of run.dir."""

import logging
import re
import traceback
from collections.abc import Sequence
from pathlib import Path

from distgnn.config.compose import compose, sweep, values_of
from distgnn.config.schema import check
from distgnn.errors import Interrupted, RunError, UserError
from distgnn.files import atomically
from distgnn.graph.store import digest
from distgnn.jobs.report import table
from distgnn.jobs.train import train

log = logging.getLogger(__name__)


def run_sweep(overrides: Sequence[str], config_dir: Path | None) -> str | None:
    """The summary; None on the ranks other than 0. A job that fails spares the rest, and fails the sweep at its end."""
    jobs = list(sweep(overrides))
    given = values_of([text for text in overrides if text.startswith("run.dir=")]).get("run.dir")
    root = Path(str(given)).expanduser() if given else Path("runs") / f"sweep-{digest(list(overrides))[:8]}"
    rows: list[list[object]] = []
    failures: list[Exception] = []
    leader = True
    for number, (job, varied) in enumerate(jobs, 1):
        name = " ".join(varied)
        log.info("Job %s of %s: %s", number, len(jobs), name)
        try:
            config = check(compose(job, {"run.dir": str(root / subfolder(varied))}, config_dir))
            folder = train(config)
        except Interrupted:
            raise
        except Exception as error:
            log.error(
                "%s failed: %s", name, error if isinstance(error, UserError | RunError) else traceback.format_exc()
            )
            failures.append(error)
            rows.append([name, "failed", None, None, None])
            continue
        leader = folder is not None
        if folder and (metrics := folder.metrics()):
            metric = config.recipe.train.monitor or next(iter(metrics["val"] or metrics["test"]), None)
            scores = [metrics[split].get(metric) for split in ("val", "test")]
            rows.append([name, metric, *scores, round(sum(metrics["seconds"].values()))])

    summary = table(["overrides", "metric", "val", "test", "seconds"], rows)
    if leader and root.is_dir():
        with atomically(root / "summary.txt") as draft:
            draft.write_text(summary + "\n", encoding="utf-8")
    if failures:
        kind = UserError if all(isinstance(error, UserError) for error in failures) else RunError
        raise kind(f"{len(failures)} of {len(jobs)} jobs failed.\n{summary}")
    return summary if leader else None


def subfolder(varied: Sequence[str]) -> str:
    """Named by the job's own values, so that it keeps its folder when the sweep is run again with more of them."""
    name = "_".join(varied) or "job"
    safe = re.sub(r"[^A-Za-z0-9_.=-]+", "-", name).strip(".-")[:100]
    return safe if safe == name else f"{safe}-{digest(name)[:6]}"
