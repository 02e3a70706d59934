"""Validation recall against time on Gowalla: our sampled NGCF, and NGCF on the whole graph with `torch.sparse`.

Both have the same weights at the start, examples, loss, rates and ranking. They take turns on the same cores,
and each one's clock runs only during its own steps.
"""

import time
from itertools import count
from pathlib import Path

import torch
from torch.nn.functional import dropout, leaky_relu, normalize

from benchmarks.accuracy.runs import COMMON, OUT
from distgnn.config.compose import compose
from distgnn.config.schema import check
from distgnn.distributed.world import World
from distgnn.ops.keyed import permuted
from distgnn.runs.plan import phases
from distgnn.system.machine import configure_process
from distgnn.tasks.task import Outputs
from distgnn.training.loop import Trainer

PLOT = Path(__file__).parents[2] / "docs" / "ngcf-against-time.png"
TURNS, SECONDS, USERS = 6, 25, 3000


def _sampled(trainer):
    return (
        trainer.steps(range(10**9)),
        lambda: trainer.inference.embeddings(trainer.state.table.rows).shard,
    )


def _full_graph(trainer):
    setup, options = trainer.setup, trainer.options
    objective, layers = setup.objective, setup.network().model.layers
    indptr, sources = torch.tensor(setup.graph.indptr), torch.tensor(setup.graph.indices).long()
    degrees = indptr.diff()
    matrix = torch.sparse_csr_tensor(
        indptr, sources, (degrees[sources] * degrees.repeat_interleave(degrees)).float().rsqrt()
    )
    table = trainer.state.table.state["weight"].clone().requires_grad_()
    optimizer = torch.optim.Adam(
        [{"params": table}, {"params": layers.parameters(), "lr": options.dense_lr}], options.lr, fused=True
    )

    def forward(training):
        outputs = [table]
        for layer in layers:
            h, gathered = outputs[-1], torch.sparse.mm(matrix, outputs[-1])
            h = leaky_relu((h + gathered) @ layer.w1.T + (h * gathered) @ layer.w2.T, 0.2)
            outputs.append(dropout(h, layer.activation.p, training))
        return outputs

    def steps():
        size, per_epoch = setup.batch_size, objective.example_source.num_examples // setup.batch_size
        for step in count():
            epoch, place = divmod(step, per_epoch)
            chosen = permuted(epoch, place * size, (place + 1) * size, objective.example_source.num_examples)
            examples = objective.example_source.sample(step, chosen, slice(0, size)).examples
            optimizer.zero_grad()
            objective.loss(
                examples, torch.cat([h.index_select(0, examples.nodes) for h in forward(True)], 1), None, None
            ).backward()
            yield optimizer.step()

    lengths = setup.recipe.task.lengths(setup.graph)[:, None]
    return steps(), torch.no_grad()(lambda: normalize(torch.cat(forward(False), 1)) * lengths)


def ngcf_against_time():
    import matplotlib.pyplot as plt

    world = World(torch.device("cpu"))
    configure_process(world.device, COMMON["launch.threads"])
    options = {"experiment": "ngcf_gowalla", "train.refit": False, "train.schedule": "constant"}
    trainer = Trainer(phases(check(compose([], options)))[0], world, OUT / "curve")
    sides = {"full graph, torch.sparse": _full_graph(trainer), "distgnn, sampled": _sampled(trainer)}
    curves = {name: [] for name in sides}
    for _ in range(TURNS):
        for name, (steps, embeddings) in sides.items():
            # Processor time per thread is the wall time that the cores would need if they had nothing else to do.
            seconds, done, _ = curves[name][-1] if curves[name] else (0, 0, 0)
            start = time.process_time()
            while (spent := (time.process_time() - start) / torch.get_num_threads()) < SECONDS:
                next(steps)
                done += 1
            outputs = Outputs(embeddings().__getitem__, world)
            recall = trainer.setup.objective.evaluate("val", outputs, USERS)["recall@20"]
            curves[name].append((round(seconds + spent), done, round(recall, 4)))

    figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
    for name, points in curves.items():
        axes.plot([point[0] for point in points], [point[2] for point in points], marker="o", label=name)
    axes.set(xlabel=f"seconds of training on {torch.get_num_threads()} core(s)", ylabel="validation Recall@20", xlim=0)
    axes.set_title("NGCF on Gowalla")
    axes.legend()
    figure.savefig(PLOT, dpi=110)
    return curves


ROWS = (ngcf_against_time,)
