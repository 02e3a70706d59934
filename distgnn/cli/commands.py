"""Each command's keys, and what it prints."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from distgnn import data
from distgnn.config.checking import converted
from distgnn.config.compose import values_of
from distgnn.config.targets import target_spec_of
from distgnn.runs.report import metrics_text, table, time_text, warn_unless_ahead
from distgnn.runs.resuming import configure, source_of
from distgnn.system.bounds import NonNegative
from distgnn.system.environment import gc_paused
from distgnn.system.errors import UserError
from distgnn.system.memory import explaining_host_memory


@explaining_host_memory()
def run(options: Namespace) -> None:
    command, overrides = options.command, options.overrides
    if (options.multirun and command != "train") or (options.cfg and command not in ("train", "prepare")):
        raise UserError(f"`distgnn {command}` does not take {'--multirun' if options.multirun else '--cfg'}.")
    if command == "cache":
        _cache(overrides)
    elif command in ("compare", "check"):
        from distgnn.cli.compare import check_run, comparison

        print(check_run(overrides) if command == "check" else "\n\n".join(comparison(overrides)))
    elif command not in ("train", "prepare"):
        from distgnn.cli.queries import run_query

        run_query(command, overrides)
    elif options.cfg:
        print(yaml.safe_dump(configure(overrides, {}, options.config_dir), sort_keys=False, allow_unicode=True), end="")
    elif command == "prepare":
        _prepare(configure(overrides, {}, options.config_dir))
    elif options.multirun:
        from distgnn.runs.sweep import run_sweep

        if summary := run_sweep(overrides, options.config_dir):
            print(summary)
    else:
        _train(overrides, options.config_dir)


def _prepare(plain: dict[str, Any]) -> None:
    source, device = source_of(plain), plain["launch"].get("device", "auto")
    target_spec = target_spec_of(plain, refit=plain["train"]["refit"] == "only")
    if isinstance(source, data.Database) and source.examples is None:
        target_spec = data.TargetSpec("context")
    graph = data.prepare(source, replace(target_spec, inductive=False), device)
    if target_spec.inductive:
        data.prepare(source, target_spec, device)
    print(f"{data.describe(graph, warnings=True)}\nGraph: {graph.path}")


def _train(overrides: Sequence[str], config_dir: Path | None) -> None:
    with gc_paused():
        from distgnn.config.schema import check
        from distgnn.runs.submit import is_submitted, submit
        from distgnn.runs.train import train

    config = check(plain := configure(overrides, {}, config_dir))
    if is_submitted(config):
        return submit([(config, overrides)], config_dir)
    folder = train(config)
    if folder is None:
        return
    metrics = folder.require_metrics()
    print(f"\n{metrics_text(metrics)}\n\n{time_text(metrics)}\n")
    if plain["data"]["_target_"].endswith(".Demo") and folder.catalog.target_relation is not None:
        from distgnn.cli.queries import first_users, rows_text
        from distgnn.serving.run import Run

        demo = Run(folder.path, {"launch.threads": config.launch.threads})
        print(rows_text(demo.recommend(first_users(demo, 2), k=3)), end="\n\n")
    print(f"Embeddings: {folder.embeddings}", flush=True)
    warn_unless_ahead(metrics)


def _cache(overrides: Sequence[str]) -> None:
    values = values_of(overrides)
    limits = {key: converted(key, values.pop(key, None), NonNegative | None) for key in ("older_than_days", "max_gb")}
    run_inputs = converted("run_inputs", values.pop("run_inputs", False), bool)
    for key in values:
        raise UserError(f"{key} is no key of this command. It takes older_than_days, max_gb and run_inputs.")
    if any(limit is not None for limit in limits.values()):
        removed = data.cache.prune(**limits, run_inputs=run_inputs)
        print(f"Removed {len(removed)} entries, {sum(entry.size for entry in removed) / 1e9:.2f} GB.")
    rows = []
    for entry in data.cache.entries():
        used = "in use" if entry.in_use else f"{datetime.fromtimestamp(entry.last_used):%F %R}"
        rows.append((entry.kind, entry.key, f"{entry.size / 1e6:,.1f}", used, entry.description))
    print(table(["kind", "key", "MB", "last used", ""], rows))
