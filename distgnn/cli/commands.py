"""Each command's keys, and what it prints."""

import csv
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from distgnn import data
from distgnn.bounds import NonNegative
from distgnn.config.checking import converted, instantiate
from distgnn.config.compose import values_of
from distgnn.config.continuing import configure
from distgnn.config.targets import target_spec_of
from distgnn.environment import gc_paused
from distgnn.errors import UserError
from distgnn.jobs.report import metrics_text, table, time_text

if TYPE_CHECKING:
    import pyarrow as pa

    from distgnn.api import Run

_SHOWN = 20  # users or nodes, where all are asked for and no file is named
_LISTS = ("users", "items", "similar")
_OWN_KEYS = {
    "recommend": ("k", "unknown", "node_type", "out", "escape", *_LISTS, *(f"{name}_from" for name in _LISTS)),
    "predict": ("out", "escape"),
    "embed": ("out",),
    "evaluate": (),
}


def run(options: Namespace) -> None:
    command, overrides = options.command, options.overrides
    if (options.multirun and command != "train") or (options.cfg and command not in ("train", "prepare")):
        raise UserError(f"`distgnn {command}` does not take {'--multirun' if options.multirun else '--cfg'}.")
    if command == "cache":
        _cache(overrides)
    elif command in _OWN_KEYS:
        _ask(command, overrides)
    elif options.cfg:
        print(yaml.safe_dump(configure(overrides, {}, options.config_dir), sort_keys=False, allow_unicode=True), end="")
    elif command == "prepare":
        _prepare(configure(overrides, {}, options.config_dir))
    elif options.multirun:
        from distgnn.jobs.sweep import run_sweep

        if summary := run_sweep(overrides, options.config_dir):
            print(summary)
    else:
        _train(overrides, options.config_dir)


def _prepare(plain: dict[str, Any]) -> None:
    source = instantiate("data", plain["data"], data.Source)
    target_spec = target_spec_of(plain, refit=plain["train"]["refit"] == "only")
    graph = data.prepare(source, replace(target_spec, inductive=False))
    if target_spec.inductive:
        data.prepare(source, target_spec)
    print(f"{data.describe(graph)}\nGraph: {graph.path}")


def _train(overrides: Sequence[str], config_dir: Path | None) -> None:
    with gc_paused():
        from distgnn.api import Run
        from distgnn.config.schema import check
        from distgnn.jobs.submit import is_submitted, submit
        from distgnn.jobs.train import train

    config = check(plain := configure(overrides, {}, config_dir))
    if is_submitted(config):
        return submit([(config, overrides)], config_dir)
    folder = train(config)
    if folder is None:
        return
    trained, catalog = Run(folder.path), folder.catalog
    print(f"\n{metrics_text(trained.metrics)}\n\n{time_text(trained.metrics)}\n")
    if plain["data"]["_target_"].endswith(".Demo") and catalog.target_relation is not None:
        print(_rows(trained.recommend(_first(trained, 2), k=3)), end="\n\n")
    print(f"Embeddings: {folder.embeddings}")


def _ask(command: str, overrides: Sequence[str]) -> None:
    """The command's own keys are text as typed, so that the id 007 does not become 7. The rest go through Hydra."""
    from distgnn.api import load

    pairs = [text.partition("=") for text in overrides]
    own = {key: value for key, _, value in pairs if key in ("run.dir", *_OWN_KEYS[command])}
    values = values_of([text for text, (key, _, _) in zip(overrides, pairs, strict=True) if key not in own])
    if not own.get("run.dir"):
        raise UserError(f"Name the run: distgnn {command} run.dir=<folder>")
    trained, out = load(_path(own["run.dir"]), values), _path(own["out"]) if own.get("out") else None
    delivery: dict[str, Any] = {"out": out, "escape": converted("escape", own.get("escape", True), bool)}
    if command == "evaluate":
        print(metrics_text(trained.evaluate()))
    elif command == "embed":
        if out is None and any(key.partition(".")[0] == "data" for key in values):
            raise UserError("The embeddings of newer data need a folder of their own. Add out=<folder>.")
        print(f"Embeddings: {trained.embed(out)}")
    elif command == "predict":
        answer = trained.predict(**delivery)
        print(f"Wrote {out}" if answer is None else _rows(answer[:_SHOWN]) + _more(len(answer) > _SHOWN))
    else:
        _recommend(trained, own, delivery)


def _recommend(trained: "Run", own: dict[str, str], delivery: dict[str, Any]) -> None:
    users, items, similar = (_listed(own, name) for name in _LISTS)
    options: dict[str, Any] = {"k": own.get("k", 10), "items": items, **delivery}
    if similar is not None and users is not None:
        raise UserError("Ask for users= or for similar=, not both.")
    cut = users is None and similar is None and delivery["out"] is None
    if similar is not None:
        answer = trained.similar(similar, node_type=own.get("node_type"), **options)
    else:
        options["unknown"] = own.get("unknown", "error")
        answer = trained.recommend(_first(trained, _SHOWN) if cut else users, **options)
    print(f"Wrote {delivery['out']}" if answer is None else _rows(answer) + _more(cut))


def _first(trained: "Run", count: int) -> list[str] | None:
    """The first users' ids."""
    catalog = trained._serving.served().catalog
    if catalog.target_relation is None:
        return None
    users = catalog.schema.node_type(catalog.schema.relations[catalog.target_relation].src)
    return catalog.ids(users)[:count].to_pylist()


def _path(text: str) -> Path:
    """With or without the quotes that `distgnn train` needs around some paths."""
    if text[:1] in "'\"":
        with suppress(UserError):
            text = values_of([f"path={text}"])["path"]
    return Path(text).expanduser()


def _listed(own: dict[str, str], name: str) -> list[str] | None:
    if name not in own and f"{name}_from" not in own:
        return None
    typed = next(csv.reader([own.get(name, "")], skipinitialspace=True), [])
    return typed + (data.read_ids(str(_path(own[f"{name}_from"]))) if f"{name}_from" in own else [])


def _rows(answer: "pa.Table | None") -> str:
    assert answer is not None
    return table(answer.column_names, zip(*(column.to_pylist() for column in answer.columns), strict=True))


def _more(cut: bool) -> str:
    return f"\nAt most {_SHOWN} are shown. For all, add out=<file>.parquet or out=<file>.csv." if cut else ""


def _cache(overrides: Sequence[str]) -> None:
    values = values_of(overrides)
    limits = {key: converted(key, values.pop(key, None), NonNegative | None) for key in ("older_than_days", "max_gb")}
    for key in values:
        raise UserError(f"{key} is no key of this command. It takes older_than_days and max_gb.")
    if any(limit is not None for limit in limits.values()):
        removed = data.cache.prune(**limits)
        print(f"Removed {len(removed)} entries, {sum(entry.size for entry in removed) / 1e9:.2f} GB.")
    rows = [
        (
            e.kind,
            e.key,
            f"{e.size / 1e6:,.1f}",
            "in use" if e.in_use else f"{datetime.fromtimestamp(e.last_used):%F %R}",
            e.description,
        )
        for e in data.cache.entries()
    ]
    print(table(["kind", "key", "MB", "last used", ""], rows))
