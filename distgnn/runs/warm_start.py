"""Warm starts: choosing the model to start from, and refusing one that has trained on held-out examples.

Each phase records what its model has trained on, its ancestors' examples included, so earlier runs may be deleted.
The record is the difference from the catalog's training examples, which is small.
"""

import logging
from pathlib import Path

import numpy as np

from distgnn.config.schema import check
from distgnn.distributed.world import World
from distgnn.graph.catalog import Catalog
from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.runs.folder import RunFolder
from distgnn.runs.migrate import examples_of
from distgnn.runs.own_graph import own_graph
from distgnn.runs.trained import trained_model
from distgnn.system.damage import Damaged, fact_about, reading
from distgnn.system.errors import UserError
from distgnn.system.files import atomically, check_format
from distgnn.training.checkpoint import Checkpoints
from distgnn.training.setup import TrainingSetup
from distgnn.training.warm_start.matching import Renumbering, among, keys_of
from distgnn.training.warm_start.transfer import Trained

log = logging.getLogger(__name__)
FORMAT = 1
_RECORD = "trained_on.npz"
_ANOTHER_START = "Restore it, or name another run as train.init_from."
# The share of a split from which a leak stops the run. Any growing log leaks a little, since the one pair that each
# user keeps for training may change.
_NOTABLE = 0.01
_NONE = np.empty(0, np.int64)


def begin_phase(run: RunFolder, phase: Path, setup: TrainingSetup, world: World) -> Trained | None:
    """Collective, before a phase's first step: the model that it starts from, if the run has `train.init_from`."""
    init_from = setup.recipe.train.init_from
    refitted = world.patient().together(lambda: _plan(run, phase, setup) if world.rank == 0 else False)[0]
    if not init_from:
        return None
    parent = RunFolder(init_from)
    if refitted or _last_phase(parent) == parent.path:
        return trained_model(parent, world)
    if best := Checkpoints(parent.path / "checkpoints", world).best():
        return Trained(best, parent.catalog)
    raise Damaged(fact_about(parent.path / "checkpoints"), _ANOTHER_START)


def _plan(run: RunFolder, phase: Path, setup: TrainingSetup) -> bool:
    """Write the phase's record. Returns whether it starts from a refitted model."""
    graph, init_from, is_last = setup.graph, setup.recipe.train.init_from, setup.graph.key == run.catalog.graph_key
    if is_last and not init_from:
        return False
    inherited, refitted = _NONE, False
    if init_from:
        parent, task, val = RunFolder(init_from), run.stored()[0]["task"]["_target_"], _keys(graph, "val")
        inherited = _trained_on(parent, _last_phase(parent), graph, task)
        if phase == run.path:  # a refit has the same test examples, and must not be refused once training has begun
            _refuse_leak(among(_keys(graph, "test"), inherited), "test", parent.path)
        refitted = _last_phase(parent) == parent.refit
        if refitted and (leaked := among(val, inherited).sum()):
            before = _trained_on(parent, parent.path, graph, task)
            if among(val, before).sum() < leaked:
                log.info("Validation starts from the model that %s had before its refit saw such data.", parent.path)
                inherited, refitted = before, False
        _refuse_leak(among(val, inherited), "val", parent.path)
    difference = np.setxor1d(np.union1d(_keys(graph, "train"), inherited), _training_keys(run), True)
    with atomically(phase / _RECORD) as draft, draft.open("wb") as file:
        np.savez(file, format=FORMAT, difference=difference)
    return refitted


def _refuse_leak(leaked: np.ndarray, split: Split, parent: Path) -> None:
    if not leaked.any():
        return
    text = (
        f"The model in {parent}, or one that it started from, has trained on {leaked.sum():,} of this run's "
        f"{len(leaked):,} {'validation' if split == 'val' else split} examples ({leaked.mean():.1%})."
    )
    if leaked.mean() >= _NOTABLE:
        raise UserError(
            f"{text} This run's figures would be too high. Start from a run with the same data.split and data.seed, "
            "or drop train.init_from. To train on without measuring, set data.val_fraction=0 data.test_fraction=0."
        )
    log.warning("%s They can raise that split's figures by about this share at most.", text)


def _keys(graph: StoredGraph, split: Split) -> np.ndarray:
    """A split's examples as distinct, ascending keys. A labelled pair that an earlier split has too is left out."""
    if graph.has_table or graph.triples:
        return np.unique(graph.example_keys(split))
    keys = keys_of(graph.split_examples(split))
    if graph.rows is None:
        return keys
    earlier = [_keys(graph, other) for other in SPLITS[: SPLITS.index(split)]]
    return np.setdiff1d(keys, np.concatenate([_NONE, *earlier]))


def _training_keys(run: RunFolder) -> np.ndarray:
    catalog = run.catalog
    if catalog.has_table or catalog.has_triples:
        return np.unique(catalog.example_keys("train"))
    keys = keys_of(examples_of(catalog, "train", lambda: own_graph(run, check(*run.stored()))))
    return keys if catalog.row_feature_width is None else np.unique(keys)


def _last_phase(run: RunFolder) -> Path:
    """The folder of the run's last phase that has a checkpoint."""
    return run.refit if any(run.refit.glob("checkpoints/step-*")) else run.path


def _trained_on(run: RunFolder, phase: Path, graph: StoredGraph, task: str) -> np.ndarray:
    """The graph's examples that a phase's model has trained on, as ascending keys.

    Where a phase has no record, or had another kind of target, the run that it started from is asked in turn.
    """
    found, visited = _NONE, set()
    while run.path.resolve() not in visited:
        visited.add(run.path.resolve())
        try:
            (plain, origin), catalog = run.stored(), run.catalog
        except (UserError, OSError):  # an ancestor that has been deleted
            break
        if _has_same_target(catalog, graph, plain["task"]["_target_"] == task):
            is_due = origin.graph is not None and bool(plain["train"]["init_from"] or phase != _last_phase(run))
            keys, difference = _training_keys(run), _recorded(phase, is_due, phase == _last_phase(run))
            keys = keys if difference is None else np.setxor1d(keys, difference, True)
            found = np.union1d(found, keys if graph.has_table or graph.triples else Renumbering(catalog, graph)(keys))
            if difference is not None:
                break
        if not plain["train"]["init_from"]:
            break
        run = RunFolder(origin.folder / Path(plain["train"]["init_from"]).expanduser())
        phase = _last_phase(run)
    return found


def _recorded(phase: Path, is_due: bool, is_last: bool) -> np.ndarray | None:
    """Read a phase's record; `is_due` if it must have one. The earlier runs can stand in for a last phase's."""
    path = phase / _RECORD
    try:
        with reading(path, _ANOTHER_START), path.open("rb") as file, np.load(file) as record:
            check_format(int(record["format"]), FORMAT, path)
            return record["difference"]
    except Damaged as damage:
        if is_due or path.exists():
            if not is_last:
                raise
            log.warning("%s Leaks of held-out examples are looked for in the earlier runs that remain.", damage.fact)
    return None


def _has_same_target(catalog: Catalog, graph: StoredGraph, same_task: bool) -> bool:
    """Whether an example of the run, under the same ids, gives away the answer to one of the graph."""
    if (catalog.classes or graph.classes) and not set(catalog.classes) & set(graph.classes):
        return False
    if catalog.has_table != graph.has_table or catalog.has_triples != bool(graph.triples):
        return False
    if catalog.target_relation is None or graph.target_relation is None:
        return same_task and catalog.target_type == graph.target_type
    if (catalog.row_feature_width is None) != (graph.rows is None):  # that an edge exists says nothing of its label
        return False
    old, new = catalog.schema.relations[catalog.target_relation], graph.schema.relations[graph.target_relation]
    others = {relation.name for relation in graph.schema.relations} - {new.name}
    return (old.src, old.dst) == (new.src, new.dst) and old.name not in others
