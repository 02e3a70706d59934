"""`distgnn check`: whether a finished run is fit to replace an earlier one in production."""

from collections.abc import Sequence

from distgnn.api import load
from distgnn.graph.catalog import Catalog
from distgnn.runs.folder import RunFolder
from distgnn.serving.ids import example_types
from distgnn.system.errors import RunError, UserError
from distgnn.tasks.ranking import gets_popular

_LEAST_SHARE = 0.5  # of the earlier run's users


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
    if catalog.target_relation is None or catalog.row_feature_width is not None:
        return 0
    users = example_types(catalog)["src"]
    return int((~gets_popular(users, catalog.connected[users.start : users.stop])).sum())
