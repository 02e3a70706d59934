"""`distgnn compare` shows how two runs differ, and `distgnn check` whether one is fit to replace the other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from distgnn.api import Run, load
from distgnn.config.checking import flattened
from distgnn.graph.catalog import Catalog
from distgnn.runs.folder import RunFolder
from distgnn.runs.report import table
from distgnn.serving.ids import example_types
from distgnn.system.errors import RunError, UserError
from distgnn.tasks.ranking import gets_popular
from distgnn.tasks.task import fixed_sample

_K, _SAMPLE = 10, 1000  # the length of the lists that are compared, and the most users or nodes
_LEAST_SHARE = 0.5  # of the earlier run's users that `check` wants served


def comparison(arguments: Sequence[str]) -> Iterator[str]:
    """The paragraphs of the report. A sweep's folders have = in their names, so the command takes no keys."""
    if len(arguments) != 2:
        raise UserError("Name two run folders: distgnn compare runs/a runs/b")
    runs = [load(name) for name in arguments]
    folders = [RunFolder(run.dir) for run in runs]
    metrics = [folder.require_metrics() if folder.metrics_path.exists() else None for folder in folders]
    differing = _differing(*map(_keys, folders))
    yield table(["key", *arguments], differing) if differing else "The runs have the same keys."
    if any(metrics):
        yield table(["metric", *arguments, "change"], _side_by_side(*(_figures(each) for each in metrics)))
    if unfinished := [name for name, each in zip(arguments, metrics, strict=True) if each is None]:
        yield "\n".join(f"{name} has not finished, so it has no metrics or lists to compare." for name in unfinished)
        return
    catalogs = [folder.catalog for folder in folders]
    if catalogs[0].graph_key != catalogs[1].graph_key:
        yield "The runs have different graphs, so their metrics may be measured on different examples."
    try:
        yield _overlap(runs, catalogs)
    except UserError as error:
        yield f"The lists cannot be compared. {error}"


def _keys(folder: RunFolder) -> dict[str, Any]:
    """A run's keys by their dotted names. `model._target_` is shown as `model`, and so for the other sections."""
    keys = {}
    for key, value in flattened(folder.stored()[0]):
        is_class = key.endswith("._target_")
        is_ours = is_class and str(value).startswith("distgnn.")
        keys[key.removesuffix("._target_")] = value.rpartition(".")[2] if is_ours else value
    del keys["run.dir"]
    return keys


def _differing(first: dict[str, Any], second: dict[str, Any]) -> list[list[str]]:
    """A key that a run lacks has an empty cell. Where the other run has it at null, it is left out."""

    def written(keys: dict[str, Any], key: str) -> str:
        if key not in keys or isinstance(keys[key], str):
            return keys.get(key, "")
        return yaml.safe_dump([keys[key]], default_flow_style=True, width=2**31, allow_unicode=True).strip()[1:-1]

    differing = sorted(key for key in first | second if first.get(key) != second.get(key))
    return [[key, written(first, key), written(second, key)] for key in differing]


def _figures(metrics: dict[str, Any] | None) -> dict[str, float]:
    if metrics is None:
        return {}
    figures = {f"{split} {name}": value for split in ("val", "test") for name, value in metrics[split].items()}
    return figures | {"steps": metrics["steps"], "seconds": round(sum(metrics["seconds"].values()))}


def _side_by_side(first: dict[str, float], second: dict[str, float]) -> Iterator[list[object]]:
    for name in sorted(first | second, key=lambda name: (not name.startswith("val "), not name.startswith("test "))):
        change = second[name] - first[name] if name in first and name in second else None
        shown = None if change is None else f"{change:+.4f}" if isinstance(change, float) else f"{change:+}"
        yield [name, first.get(name), second.get(name), shown]


def _overlap(runs: list[Run], catalogs: list[Catalog]) -> str:
    """Describe how much the runs' recommendations overlap or, unless both have any, their lists of similar nodes."""
    users = {_user_type(catalog) for catalog in catalogs}
    recommends = len(users) == 1 and None not in users
    shared = set.intersection(*({kind.name for kind in catalog.schema.node_types} for catalog in catalogs))
    wanted = users if recommends else (list(example_types(catalog).values())[-1].name for catalog in catalogs)
    if (name := next((name for name in wanted if name in shared), None)) is None:
        raise UserError("The runs are about different node types.")
    first, second = (catalog.ids(catalog.schema.node_type(name)) for catalog in catalogs)
    common = first.filter(pc.is_in(first, value_set=second)).sort()
    if not len(common):
        raise UserError(f'The runs have no id of the type "{name}" in common.')
    ids = common.take(fixed_sample(np.arange(len(common)), _SAMPLE)).to_pylist()
    if recommends:
        ours, theirs = (_lists(run.recommend(ids, k=_K), "user", "item") for run in runs)
    else:
        ours, theirs = (_lists(run.similar(ids, k=_K, node_type=name), "id", "similar") for run in runs)
    if not (listed := ours.keys() | theirs.keys()):
        raise UserError("They are empty.")
    overlap = np.mean([len({*ours[i]} & {*theirs[i]}) / max(len(ours[i]), len(theirs[i])) for i in listed])
    same_first = np.mean([ours[i][:1] == theirs[i][:1] for i in listed])
    some = "the" if len(ids) == len(common) else f"{len(ids):,} of the"
    what = "recommendations" if recommends else "most similar nodes"
    return (
        f'For {some} {len(common):,} "{name}" ids that both runs have, the top {_K} {what} overlap by {overlap:.1%}.\n'
        f"{same_first:.1%} of the lists have the same first entry."
    )


def _user_type(catalog: Catalog) -> str | None:
    """The node type that the run has recommendations for."""
    if catalog.target_relation is None or catalog.row_feature_width is not None:
        return None
    return catalog.schema.relations[catalog.target_relation].src


def _lists(answer: pa.Table | None, query: str, entry: str) -> dict[str, list[str]]:
    assert answer is not None
    lists = defaultdict(list)
    for one, other in zip(answer[query].to_pylist(), answer[entry].to_pylist(), strict=True):
        lists[one].append(other)
    return lists


def check_run(folders: Sequence[str]) -> str:
    """Raise a RunError if the first run is unfit, and otherwise say what was checked."""
    if len(folders) not in (1, 2):
        raise UserError("Name a run folder, and optionally an earlier one: distgnn check runs/today runs/yesterday")
    runs = [load(folder) for folder in folders]
    metrics, lines = runs[0].metrics, []
    if verdict := metrics.get("verdict"):
        split, metric, baseline = verdict["split"], verdict["metric"], metrics["baseline"]
        own, trivial = metrics[split][metric], baseline[split][metric]
        lines.append(f'Its {split} {metric} is {own:.4f}, against {trivial:.4f} for the "{baseline["name"]}" baseline.')
        if not verdict["beats_baseline"] and own != trivial:
            raise RunError(f"{folders[0]} loses to its baseline. {lines[-1]}")
    else:
        lines.append("It has not been compared with a baseline.")
    users = [_served_users(RunFolder(run.dir).catalog) for run in runs]
    if len(users) == 2 and users[1]:
        lines.append(f"It has lists of their own for {users[0]:,} users, and {folders[1]} for {users[1]:,}.")
        if users[0] < _LEAST_SHARE * users[1]:
            raise RunError(f"{folders[0]} serves far fewer users, so its data may be incomplete. {lines[-1]}")
    return " ".join([f"{folders[0]} passes.", *lines])


def _served_users(catalog: Catalog) -> int:
    """How many users get the model's recommendations, and not just the popular items."""
    if _user_type(catalog) is None:
        return 0
    users = example_types(catalog)["src"]
    return int((~gets_popular(users, catalog.connected_in_export[users.start : users.stop])).sum())
