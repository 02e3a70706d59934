"""What a step asks of a GPU as the relations grow: `python -m tests.training.pretend_relations`. It prints JSON."""

import json
import tempfile
from pathlib import Path

from distgnn.distributed.world import World
from distgnn.training.loop import Trainer
from tests import pretend
from tests.cases import many_relations, setup_of
from tests.training.pretend_runs import use_pretend_device

MODELS = {
    "sage": {"model": "sage"},
    "sum": {"model": "sage", "model.combine": "sum"},
    "bases": {"model": "sage", "model.bases": 2},
    "gat": {"model": "gat", "model.heads": 2},
    "relational": {"model": "relational"},
}


def counts(options):
    options |= {"model.hidden": 8, "model.layers": 1, "train.batch_size": 8, "loader.workers": 0}
    with tempfile.TemporaryDirectory() as folder:
        steps = Trainer(setup_of(options), World(pretend.DEVICE), Path(folder)).steps(range(9))
        next(steps)  # the first also checks the kernels
        with pretend.recording() as record:
            next(steps)
    return {"launches": record.launches, "waits": record.waits.total(), "unordered": record.unordered}


if __name__ == "__main__":
    use_pretend_device()
    print(json.dumps({name: [counts(many_relations(n) | keys) for n in (4, 200)] for name, keys in MODELS.items()}))
