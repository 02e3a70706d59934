"""The commands that query a trained run, such as `recommend`, `predict` and `score`."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from distgnn.api import load
from distgnn.config.checking import converted
from distgnn.config.compose import values_of
from distgnn.runs.report import metrics_text, table
from distgnn.serving.arguments import Ids, IdsWithFile
from distgnn.serving.output import refuse_to_overwrite
from distgnn.serving.run import Run
from distgnn.system.errors import UserError
from distgnn.system.urls import is_url, location

_SHOWN = 20  # users or nodes, where all are asked for and no file is named
_LISTS = ("users", "history", "items", "exclude", "similar")
_LIST_FILES = tuple(f"{name}_from" for name in _LISTS)
_TABLES = ("histories", "exclude_pairs", "categories")
_RULES = ("relation", "exclude_seen", "per_category", "unknown", "unknown_items", "mark_popular")
_OUTPUT = ("out", "escape", "integer_ids")
_OWN_KEYS = {
    "recommend": ("k", "node_type", *_LISTS, *_LIST_FILES, *_TABLES, *_RULES, *_OUTPUT),
    "predict": ("ids", "ids_from", "examples", *_OUTPUT),
    "explain": ("ids", "ids_from", "examples", "k", *_OUTPUT),
    "score": ("pairs", "relation", *_OUTPUT),
    "split": ("name", *_OUTPUT),
    "embed": ("out",),
    "evaluate": (),
}


def run_query(command: str, overrides: Sequence[str]) -> None:
    """The command's own keys stay text as typed, so that the id 007 does not become 7. Hydra parses the others."""
    pairs = [text.partition("=") for text in overrides]
    own = {key: value for key, _, value in pairs if key in ("run.dir", *_OWN_KEYS[command])}
    values = values_of([text for text, (key, _, _) in zip(overrides, pairs, strict=True) if key not in own])
    if not own.get("run.dir"):
        raise UserError(f"Name the run: distgnn {command} run.dir=<folder>")
    integer_ids = converted("integer_ids", own.get("integer_ids", False), bool)
    run = load(_path(own["run.dir"]), values, integer_ids=integer_ids)
    out = _path(own["out"]) if own.get("out") else None
    if out is not None:
        refuse_to_overwrite(location(out, "out"), [_path(own[key]) for key in (*_LIST_FILES, "ids_from") if key in own])
    output: dict[str, Any] = {"out": out, "escape": converted("escape", own.get("escape", True), bool)}
    if command == "evaluate":
        print(metrics_text(run.evaluate()))
    elif command == "embed":
        if out is None and run._load().has_new_data:
            raise UserError("The embeddings of new data need a folder of their own. Add out=<folder>.")
        print(f"Embeddings: {run.embed(out)}")
    elif command == "recommend":
        _recommend(run, own, output)
    else:
        answer = _answer(run, command, own, output)
        print(f"Wrote {out}" if answer is None else rows_text(answer[:_SHOWN]) + _more(len(answer) > _SHOWN))


def _answer(run: Run, command: str, own: dict[str, Any], output: dict[str, Any]) -> pa.Table | None:
    examples = _path(own["examples"]) if own.get("examples") else None
    if command == "predict":
        return run.predict(_listed(own, "ids"), examples=examples, **output)
    if command == "explain":
        return run.explain(_listed(own, "ids"), examples=examples, k=own.get("k", 10), **output)
    if command == "split":
        return run.split(own.get("name", "test"), **output)
    if not own.get("pairs"):
        raise UserError("Name the pairs: distgnn score run.dir=<folder> pairs=<file>")
    return run.score(_path(own["pairs"]), relation=own.get("relation"), **output)


def _recommend(run: Run, own: dict[str, str], output: dict[str, Any]) -> None:
    users, history, items, exclude, similar = (_listed(own, name) for name in _LISTS)
    options: dict[str, Any] = {"k": own.get("k", 10), "items": items, **output}
    rules: dict[str, Any] = {key: _path(own[key]) for key in _TABLES if key in own}
    rules |= {key: own[key] for key in _RULES if key in own}
    asked = [name for name, ids in (("users", users), ("history", history), ("similar", similar)) if ids is not None]
    if len(asked) > 1 and similar is not None:
        raise UserError(f"Ask for {asked[0]}= or for similar=, not both.")
    cut = not asked and "histories" not in own and output["out"] is None
    if similar is None:
        users = first_users(run, _SHOWN, own.get("relation")) if cut else users
        answer = run.recommend(users, history=history, exclude=exclude, **rules, **options)
    elif unused := [key for key in own if key in rules.keys() - {"unknown"} or key in ("exclude", "exclude_from")]:
        raise UserError(f"{unused[0]} is a rule for users' lists. With similar=, choose the candidates by items=.")
    else:
        answer = run.similar(similar, node_type=own.get("node_type"), **options)
    print(f"Wrote {output['out']}" if answer is None else rows_text(answer) + _more(cut))


def first_users(run: Run, count: int, relation: str | None = None) -> list[str]:
    return run._recommender(relation).users.ids[:count].to_pylist()


def _path(text: str) -> str:
    """The path, without the quotes that a user may have added because `distgnn train` needs them."""
    if text[:1] in "'\"":
        with suppress(UserError):
            text = values_of([f"path={text}"])["path"]
    return text if is_url(text) else str(Path(text).expanduser())


def _listed(own: dict[str, str], name: str) -> Ids:
    typed = next(csv.reader([own.get(name, "")], skipinitialspace=True), [])
    if f"{name}_from" in own:
        return IdsWithFile(typed, _path(own[f"{name}_from"]))
    return typed if name in own else None


def rows_text(answer: pa.Table | None) -> str:
    assert answer is not None
    return table(answer.column_names, zip(*(column.to_pylist() for column in answer.columns), strict=True))


def _more(cut: bool) -> str:
    return f"\nAt most {_SHOWN} are shown. For all, add out=<file>.parquet or out=<file>.csv." if cut else ""
