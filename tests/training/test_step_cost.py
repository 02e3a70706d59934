"""A step's work follows its batch, and not the graph."""

import tracemalloc

import pytest
from torch.profiler import profile

from tests.cases import LOG, trainer_of

NODES = 100_000


@pytest.mark.slow
def test_no_step_allocates_two_bytes_per_node_even_when_an_epoch_ends(tmp_path):
    options = LOG | {"data.nodes": NODES, "data.edges": 2 * NODES, "model": "lightgcn", "model.hidden": 16}
    options |= {
        "sampler.fanouts": [2, 2],
        "train.batch_size": 4,
        "task.loss": "bpr",
        "task.negative_sampling": "popularity",
    }
    trainer = trainer_of(options, tmp_path)
    epoch = len(trainer.way.loader)
    list(trainer.steps(range(2)))
    with profile(profile_memory=True) as of_torch:
        tracemalloc.start()  # it sees NumPy's arrays and numba's
        try:
            list(trainer.steps(range(epoch - 1, epoch + 1)))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert 0 < peak < 2 * NODES and 0 < max(event.cpu_memory_usage for event in of_torch.events()) < 2 * NODES
