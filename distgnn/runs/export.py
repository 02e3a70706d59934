"""From a checkpoint and a graph to embeddings and metrics, on one rank or shared by all."""

import json
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from distgnn.distributed.columns import Grid
from distgnn.distributed.routing import ShardedRows, fill
from distgnn.distributed.world import World
from distgnn.graph.block import Block
from distgnn.graph.graph import SPLITS, Split, StoredGraph
from distgnn.graph.store import digest
from distgnn.inference.layer_files import LayerFiles
from distgnn.inference.passes import Exported, NetworkPass, Pass, outputs_of, pass_for
from distgnn.inference.scratch import Scratch
from distgnn.loader.features import Placement
from distgnn.models.inputs import InputLayout, InputStore
from distgnn.models.network import Network
from distgnn.runs.folder import FORMAT, RunFolder
from distgnn.runs.report import baseline_warning, cause_in_data, cause_in_loss
from distgnn.runs.resuming import fixed_keys
from distgnn.runs.trained import model_to_export
from distgnn.sampling.adjacency import CPU
from distgnn.system.errors import UserError
from distgnn.system.files import atomically, remove
from distgnn.system.machine import explaining_memory
from distgnn.tasks.task import Outputs, load_head
from distgnn.training.checkpoint import Progress
from distgnn.training.setup import TrainingSetup
from distgnn.training.warm_start.transfer import InheritedRows, Trained, changed_features, inherit_weights

LAYERS = ".layers"  # in the run folder, while an export is unfinished
_TABLE_VALUES = 2**21  # at a time
_TRACE = 0.1
_LESS_MEMORY = (
    "The model is saved. Lower eval.memory_gb, or set loader.features=host, loader.graph=host or launch.device=cpu."
)


@dataclass(frozen=True)
class Inferred:
    embeddings: Exported
    outputs: Outputs
    outputs_with: Callable[[Callable[[Block], Block]], Outputs]  # from a layer-wise pass whose blocks are changed
    network: Network
    store: InputStore
    table: ShardedRows  # the learned input embeddings


@explaining_memory(_LESS_MEMORY)
def infer(setup: TrainingSetup, trained: Trained, device: torch.device, files: LayerFiles | None = None) -> Inferred:
    """Run the trained model on the setup's graph, which may be newer. An unseen node without trained neighbors gets
    zeros as its input. With `files` this is collective among their ranks, and each can then fetch any embeddings alone.

    On a recommender's log with times, the held-out rows pass messages too, but not when their own split is measured.
    """
    world, graph, layout, checkpoint = World(device), setup.graph, setup.layout, trained.checkpoint
    scratch = Scratch(setup.recipe.eval.memory_gb, device)
    network = setup.network(trained.catalog)
    inherit_weights(network, trained, graph, layout)
    load_head(network.head, checkpoint.dense("network"))
    if changed := changed_features(trained, graph, layout):
        raise UserError(f"{changed} Give it the same features, or train on with train.init_from.")
    placement: Placement = "host" if setup.recipe.loader.features == "host" else "auto"
    store, lengths = setup.input_store(world, placement), setup.recipe.task.lengths(graph, network.head)
    sampler, sample_on, network = setup.recipe.sampler, setup.recipe.loader.graph, network.to(device)

    def unseen(rows: Tensor) -> Tensor:
        """A trace of its random start lets the held-out edges tell a node of the run's own graph from the others."""
        is_own = graph.key == trained.catalog.graph_key
        return _TRACE * checkpoint.rows(rows) if is_own else torch.zeros(len(rows), layout.width)

    def pass_on(edges: StoredGraph, files: LayerFiles | None) -> tuple[Pass, ShardedRows]:
        read: Any = checkpoint.rows
        if edges.key != trained.catalog.graph_key:
            read = InheritedRows(trained, edges, layout, unseen, graph.history is None)
        table = ShardedRows(_table(read, layout, scratch, files), world)
        inputs = sampler, network, edges, store, Grid(world), scratch, lengths, sample_on
        return pass_for(*inputs, files=files, workers=setup.loader_workers(world)), table

    def before(split: Split) -> Callable[..., Tensor]:
        inference, table = pass_on(graph.after(SPLITS[SPLITS.index(split) - 1]), files and files.within(split))
        return inference.embeddings(table).fetch

    def outputs_with(change: Callable[[Block], Block]) -> Outputs:
        assert isinstance(inference, NetworkPass)
        return outputs_of(inference.embeddings(table, change), network.head)

    inference, table = pass_on(whole := graph.after("test"), files)
    outputs = outputs_of(embeddings := inference.embeddings(table), network.head)
    exported = Exported(*setup.recipe.task.export(graph, outputs), embeddings.width, world)
    outputs = outputs if whole is graph else replace(outputs, before=before)
    return Inferred(exported, outputs, outputs_with, network, store, table)


def _table(read: Callable[[Tensor], Tensor], layout: InputLayout, scratch: Scratch, files: LayerFiles | None) -> Tensor:
    """The learned embeddings as one matrix, whatever the number of ranks that trained them."""
    count, step = layout.table_rows, max(1, _TABLE_VALUES // layout.width)
    if files is None or not count:
        return fill(scratch.matrix(count, layout.width), World(CPU), read)
    chunks = [(start, min(start + step, count)) for start in range(0, count, step)]
    return scratch.near(files.matrix("table", chunks, lambda start, stop: read(torch.arange(start, stop))))


@torch.no_grad()
def measure(setup: TrainingSetup, outputs: Outputs) -> dict[str, Any]:
    """Each split's metrics, with the baseline's under "baseline" and the splits' sizes under "counts"."""
    objective, options = setup.objective, setup.recipe.eval
    splits = [split for split in objective.splits if objective.size(split) and (options.test or split != "test")]
    report: dict[str, Any] = {split: objective.evaluate(split, outputs, options.sample) for split in splits}
    report |= {"baseline": {}, "counts": {split: objective.counts(split, options.sample) for split in splits}}
    for split in splits:
        if baseline := objective.baseline(split, outputs.world, options.sample):
            report["baseline"]["name"], report["baseline"][split] = baseline
    if held_out := [split for split in splits if split != "train" and split in report["baseline"]]:
        report["verdict"] = _verdict(setup, report, held_out[-1])
    return report


def _verdict(setup: TrainingSetup, report: dict[str, Any], split: Split) -> dict[str, Any]:
    """Compare the model with the baseline, by the monitored metric or else the first that the baseline has."""
    objective, baseline = setup.objective, report["baseline"][split]
    metric = next(name for name in (setup.recipe.train.monitor or "", *objective.metrics) if name in baseline)
    own, trivial = report[split][metric], baseline[metric]
    examples = report["counts"][split].get("ranked") or objective.size(split)
    # One example's standard deviation: at most this for a score from 0 to 1, about this for a normal error.
    spread = abs(trivial) / 2**0.5 if metric in objective.lower_is_better else max(trivial * (1 - trivial), 0) ** 0.5
    beats = objective.is_better(metric, own, trivial)
    clearly = beats and abs(own - trivial) > 2 * spread / examples**0.5
    verdict = {"split": split, "metric": metric, "beats_baseline": bool(beats), "beyond_chance": bool(clearly)}
    trained_on = objective.example_source.num_examples
    return verdict | ({} if clearly else cause_in_data(split, report["counts"][split], trained_on))


def _verdict_before_refit(setup: TrainingSetup, val: dict[str, float], world: World) -> dict[str, Any]:
    """If a refit leaves no held-out data, compare the first phase's validation metrics with the baseline."""
    objective, limit = setup.validation_sample()
    if not val or not (baseline := objective.baseline("val", world, limit)):
        return {}
    report = {"baseline": {"name": baseline[0], "val": baseline[1]}}
    counts = {"val": objective.counts("val", limit)}
    return report | {"verdict": _verdict(setup, report | {"val": val, "counts": counts}, "val")}


@explaining_memory(_LESS_MEMORY)
def export(
    folder: RunFolder,
    setups: list[TrainingSetup],
    phases: list[Progress],
    device: torch.device,
    world: World | None = None,
    sources: Mapping[str, str] = {},
    warnings: Sequence[str] = (),
) -> None:
    """Export the final model and measure it, unless that has been done. metrics.json is written last.

    The ranks of `world` share the work; it must have no timeout. `sources` are the digests of the user's own classes.
    """
    from distgnn.inference.embedding_files import model_id_of
    from distgnn.inference.embedding_writer import write_embeddings, write_projector

    world, setup = world or World(device), setups[-1]
    if (trained := model_to_export(folder, phases[-1].step, setup.recipe.eval.test, world)) is None:
        return
    graph, leader = setup.graph, world.rank == 0
    state = {"model": trained.checkpoint.identity, "steps": phases[-1].step, "tested": setup.recipe.eval.test}

    def remaining() -> str | None:
        """The key for the export's LayerFiles, or None if this model has been exported and measured."""
        exported = model_id_of(folder.embeddings, graph.exported_types) == state["model"]
        if exported and state.items() <= (folder.metrics() or {}).items():
            return None
        return digest([state["model"], graph.key, fixed_keys(folder.stored()[0], data=False), dict(sources)])

    if key := world.together(remaining if leader else lambda: None)[0]:
        started = time.perf_counter()
        inferred = infer(setup, trained, device, LayerFiles(folder.path / LAYERS, key, world))
        write_embeddings(folder.embeddings, graph, inferred.embeddings, trained.checkpoint.identity, world)
        write_projector(folder.path / "tensorboard", graph, inferred.embeddings, world)
        measured: dict[str, Any] = measure(setup, replace(inferred.outputs, world=world)) | state
        del inferred  # NFS keeps a file, and so its folder, for as long as it is mapped
        if "verdict" not in measured and len(setups) > 1:
            measured |= _verdict_before_refit(setups[0], phases[0].best, world)
        if not measured.get("verdict", {}).get("beyond_chance", True):
            measured["verdict"] |= cause_in_loss(phases[-1].losses)
        said = [*graph.report.get("warnings", []), *warnings, baseline_warning({"val": phases[0].best} | measured)]
        measured["warnings"] = list(dict.fromkeys(filter(None, said)))
        world.together(lambda: _write_metrics(folder, measured, phases, started) if leader else None)
    if leader:
        remove(folder.path / LAYERS)


def _write_metrics(folder: RunFolder, measured: dict[str, Any], phases: list[Progress], started: float) -> None:
    first, last = phases[0], phases[-1]
    seconds = {part: sum(phase.seconds[part] for phase in phases) for part in last.seconds}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    metrics = {
        "format": FORMAT,
        "val": first.best,  # after a refit, that of the model before it
        "test": {},
        **measured,
        "epochs": last.step / last.steps_per_epoch,
        "best_epoch": (first.best_step or first.step) / first.steps_per_epoch,
        "seconds": seconds | {"export": time.perf_counter() - started},
        "parallel": {"way": last.way, "repeated": last.repeated, "sent_bytes": sum(x.sent_bytes for x in phases)},
        "peak_memory_gb": peak / 2**30,
    }
    with atomically(folder.metrics_path) as draft:
        draft.write_text(json.dumps(metrics, indent=1), encoding="utf-8")
