"""From a checkpoint and a graph to embeddings and metrics, on one rank with no process group."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from distgnn.distributed.world import World
from distgnn.embedding.rows import ShardedRows, fill
from distgnn.errors import UserError
from distgnn.files import atomically
from distgnn.graph.block import Block
from distgnn.graph.graph import Split
from distgnn.inference.network import NetworkPass
from distgnn.inference.passes import Embeddings, outputs_of, pass_for
from distgnn.inference.scratch import Scratch
from distgnn.jobs.folder import FORMAT, RunFolder
from distgnn.launchers.machine import explaining_memory
from distgnn.loader.features import Placement
from distgnn.tasks.task import Outputs, load_head
from distgnn.training.checkpoint import Progress
from distgnn.training.setup import TrainingSetup
from distgnn.training.transfer import InheritedRows, Trained, changed_features, inherit_weights

_LESS_MEMORY = (
    "The model is saved. Lower eval.memory_gb, or set loader.features=host, loader.graph=host or launch.device=cpu."
)


@dataclass(frozen=True)
class Inferred:
    embeddings: Embeddings
    outputs: Outputs
    outputs_with: Callable[[Callable[[Block], Block]], Outputs]  # from a layer-wise pass whose blocks are changed


@explaining_memory(_LESS_MEMORY)
def infer(setup: TrainingSetup, trained: Trained, device: torch.device) -> Inferred:
    """The setup's graph may be newer than the model. An unseen node with no trained neighbor starts from zeros."""
    world, graph, layout, checkpoint = World(device), setup.graph, setup.layout, trained.checkpoint
    scratch = Scratch(setup.recipe.eval.memory_gb, device)
    network = setup.network(trained.catalog)
    inherit_weights(network, trained, graph, layout)
    load_head(network.head, checkpoint.dense("network"))
    if changed := changed_features(trained, graph, layout):
        raise UserError(f"{changed} Give it the same features, or train on with train.init_from.")
    read: Any = checkpoint.rows
    if graph.key != trained.catalog.graph_key:
        read = InheritedRows(trained, graph, layout, lambda rows: torch.zeros(len(rows), layout.width))
    table = ShardedRows(fill(scratch.matrix(layout.table_rows, layout.width), world, read), world)
    placement: Placement = "host" if setup.recipe.loader.features == "host" else "auto"
    store, lengths = setup.input_store(world, placement), setup.recipe.task.lengths(graph, network.head)
    sampler, sample_on = setup.recipe.sampler, setup.recipe.loader.graph
    inference = pass_for(sampler, network.to(device), graph, store, world, scratch, lengths, sample_on)
    embeddings = inference.embeddings(table)

    def outputs_with(change: Callable[[Block], Block]) -> Outputs:
        assert isinstance(inference, NetworkPass)
        return outputs_of(inference.embeddings(table, change), network.head)

    return Inferred(embeddings, outputs_of(embeddings, network.head), outputs_with)


@torch.no_grad()
def measure(setup: TrainingSetup, outputs: Outputs) -> dict[str, Any]:
    """Per split its metrics; and under "baseline" and "counts", per split, the trivial answer's and the sizes."""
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
    """How the model stands to the baseline, by the monitored metric or else the first that the baseline has."""
    objective, baseline = setup.objective, report["baseline"][split]
    metric = next(name for name in (setup.recipe.train.monitor or "", *objective.metrics) if name in baseline)
    own, trivial = report[split][metric], baseline[metric]
    examples = report["counts"][split].get("ranked") or objective.size(split)
    # One example's deviation: at most this for a score from 0 to 1, and about this for an error under normal noise.
    spread = abs(trivial) / 2**0.5 if metric in objective.lower_is_better else max(trivial * (1 - trivial), 0) ** 0.5
    beats = objective.is_better(metric, own, trivial)
    clearly = beats and abs(own - trivial) > 2 * spread / examples**0.5
    return {"split": split, "metric": metric, "beats_baseline": bool(beats), "beyond_chance": bool(clearly)}


@explaining_memory(_LESS_MEMORY)
def export(folder: RunFolder, setup: TrainingSetup, phases: list[Progress], device: torch.device) -> None:
    """Export the shipped model and measure it, unless that has been done. metrics.json is written last."""
    from distgnn.inference.export import model_id_of, write_embeddings, write_projector

    trained, first, last = folder.trained(), phases[0], phases[-1]
    state = {"model": trained.checkpoint.identity, "steps": last.step, "tested": setup.recipe.eval.test}
    exported = model_id_of(folder.embeddings, setup.graph.schema.node_types) == state["model"]
    if exported and state.items() <= (folder.metrics() or {}).items():
        return
    started = time.perf_counter()
    inferred = infer(setup, trained, device)
    write_embeddings(folder.embeddings, setup.graph, inferred.embeddings, trained.checkpoint.identity)
    write_projector(folder.path / "tensorboard", setup.graph, inferred.embeddings)
    measured = measure(setup, inferred.outputs)
    seconds = {part: sum(phase.seconds[part] for phase in phases) for part in last.seconds}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    metrics = {
        "format": FORMAT,
        "val": first.best,  # after a refit, that of the model before it
        "test": {},
        **measured,
        **state,
        "epochs": last.step / last.steps_per_epoch,
        "best_epoch": (first.best_step or first.step) / first.steps_per_epoch,
        "seconds": seconds | {"export": time.perf_counter() - started},
        "peak_memory_gb": peak / 2**30,
    }
    with atomically(folder.metrics_path) as draft:
        draft.write_text(json.dumps(metrics, indent=1), encoding="utf-8")
