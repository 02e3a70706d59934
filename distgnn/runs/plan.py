"""A training job's plan: its phases, its computed keys and its folder, all checked before any rank starts."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distgnn.config.choices import Plain
from distgnn.config.compose import assigned
from distgnn.config.schema import Config, check
from distgnn.data import Source, prepare
from distgnn.distributed.world import World
from distgnn.graph.graph import StoredGraph
from distgnn.graph.store import digest
from distgnn.models import SAGE
from distgnn.models.checks import require_trainable
from distgnn.runs.folder import RunFolder
from distgnn.runs.own_graph import are_equal, data_changes, has_inputs, key_change, own_graph, own_source, path_keys
from distgnn.runs.resuming import fixed_keys, resumed, source_of
from distgnn.runs.trained import trained_model
from distgnn.sampling.adjacency import CPU
from distgnn.system.errors import UserError
from distgnn.training.footprint import MemoryCheck
from distgnn.training.setup import TrainingSetup
from distgnn.training.state import optimizer_of
from distgnn.training.warm_start.transfer import inherit_weights

RUNS = Path("runs")


@dataclass(frozen=True)
class Plan:
    config: Config
    phases: list[TrainingSetup]  # what is trained, in order; the last one's model is exported
    computed: dict[str, Any]  # the values of the computed keys, which all phases use
    folder: RunFolder

    @property
    def plain(self) -> Plain:
        """The configuration as it is stored."""
        return assigned(self.config.plain, self.computed)


def plan_of(config: Config) -> Plan:
    """Plan a job. This raises any error that a rank would, and fills the caches, so no rank waits for that later."""
    if folder := _named_folder(config):
        require_same_run(folder, config)
    first, *refit = phases(config)
    computed = _checked(first, config, is_new=not (folder and folder.started))
    plain = assigned(config.plain, computed)
    refit = [replace(setup, recipe=check(plain, config.origin).recipe) for setup in refit]
    for setup in refit:
        _checked(setup, config)
    setups = [first, *refit]
    if folder is None:
        names = "-".join(plain[name]["_target_"].rpartition(".")[2].lower() for name in ("data", "model"))
        folder = RunFolder(RUNS / f"{names}-{digest([setups[-1].graph.key, fixed_keys(plain, data=False)])[:8]}")
        others = [] if folder.started else sorted(RUNS.glob(f"{names}-????????"))
        if stored := next(filter(None, (_as_stored(RunFolder(path), config, plain, setups) for path in others)), None):
            return plan_of(stored)
    if config.recipe.train.init_from and not folder.started:
        parent = trained_model(RunFolder(config.recipe.train.init_from))
        inherit_weights(first.network(), parent, first.graph, first.layout, warm_start=True)
    return Plan(config, setups, computed, folder)


def phases(config: Config) -> list[TrainingSetup]:
    """The phases of training: one, or two under train.refit=true. A run that has started keeps its graph."""
    recipe, refit, folder = config.recipe, config.recipe.train.refit, _named_folder(config)
    if folder and folder.started:
        # The run knows only its last phase's whole graph. Any other is built by today's rules, which must agree.
        source = own_source(folder, config)
        last = own_graph(folder, config, refit is True or recipe.inductive, config.launch.device)
    else:
        source, last = source_of(config.plain, config.origin), None
    if refit is True and (first := _setup(source, config, refit=False)).monitor:
        return [first, _setup(source, config, refit=True, graph=last)]
    return [_setup(source, config, refit=refit == "only", graph=last)]


def _setup(source: Source, config: Config, refit: bool, graph: StoredGraph | None = None) -> TrainingSetup:
    recipe, device = config.recipe, config.launch.device
    graph = graph or prepare(source, recipe.target_spec(refit=refit, inductive=False), device)
    training_graph = prepare(source, recipe.target_spec(refit=refit), device) if recipe.inductive else graph
    return TrainingSetup(recipe, graph, training_graph)


def _named_folder(config: Config) -> RunFolder | None:
    return RunFolder(Path(config.run.dir).expanduser()) if config.run.dir else None


def _checked(setup: TrainingSetup, config: Config, is_new: bool = False) -> dict[str, Any]:
    """Build the network and the loader as a rank would, and check their memory. Returns the computed keys' values."""
    (memory := MemoryCheck(setup, config.launch.ranks, config.launch.device)).check_model()
    network = setup.network()
    if is_new:  # a stored run goes on as it was trained
        require_trainable(network)
    _ = setup.monitor, optimizer_of(network, setup)
    memory.check_batch(network, loader := setup.loader(network.depth, World(CPU)))
    own = network.model.computed if isinstance(network.model, SAGE) and "bases" in config.plain["model"] else {}
    return setup.computed(network.depth, len(loader)) | {f"model.{key}": value for key, value in own.items()}


def require_same_run(folder: RunFolder, config: Config, computed: dict[str, Any] | None = None) -> None:
    """Refuse a configuration that would overwrite or spoil what the folder holds.

    Until the `computed` keys are known, `auto` passes for any stored value.
    """
    folder.require_usable()
    if not folder.started:
        return
    before, now = fixed_keys(folder.stored()[0], data=False), fixed_keys(config.plain, data=False)
    keys = sorted(key for key in before | now if before.get(key) != now.get(key))
    if computed is None:
        computed = {key: before.get(key) for key in keys if now.get(key) == "auto"}
    changes = [key_change(key, before, now) for key in keys if (key, before.get(key)) not in computed.items()]
    changes += data_changes(folder, config.plain, config.source)
    if changes:
        raise UserError(
            "\n  ".join([f"{folder.path} holds another run:", *changes])
            + f"\nChoose a new run.dir. To start from its model, add train.init_from={folder.path}."
        )


def _as_stored(folder: RunFolder, config: Config, plain: Plain, setups: list[TrainingSetup]) -> Config | None:
    """The configuration that resumes the folder's run, if that run has the values of `plain` and these graphs.

    A folder's default name is a hash of its keys, and so changes when a release adds one.
    """
    with suppress(UserError):
        stored, catalog, graph = folder.stored()[0], folder.catalog, setups[-1].graph
        before, now, given = (fixed_keys(each, data=False) for each in (stored, plain, config.plain))
        computed = {key: now[key] for key in now if now[key] != given.get(key) and before.get(key) in (None, "auto")}
        is_alike = before | computed == now and stored["data"]["_target_"] == plain["data"]["_target_"]
        if folder.started and is_alike and has_inputs(catalog.inputs, graph.inputs):
            length = {f"train.{key}": plain["train"][key] for key in ("epochs", "patience")}
            own = path_keys(plain, config.source) | length | {"run.dir": str(folder.path)}
            found = check(resumed(stored, config.plain, own), config.origin)
            if not set(catalog.differences(graph)) - {"features"} and _have_equal_graphs(phases(found), setups):
                return found
    return None


def _have_equal_graphs(first: list[TrainingSetup], second: list[TrainingSetup]) -> bool:
    """Every phase counts: a refit's graph does not show which of its examples the first phase validated on."""
    return len(first) == len(second) and all(are_equal(a.graph, b.graph) for a, b in zip(first, second, strict=True))
