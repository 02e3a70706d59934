"""What one of the benchmark's steps asks of a GPU, sampling included: `python -m tests.training.pretend_steps SHRINK`.

The graphs and the batch are SHRINK times smaller than the benchmark's, so that a node is drawn about as often, and the
bytes are scaled up again. The weights do not shrink, so that overstates them. It prints JSON.
"""

import json
import sys
import tempfile

from benchmarks import spec as s
from benchmarks.sides import ours
from tests import pretend
from tests.training.pretend_runs import use_pretend_device

_GAT = ["model=gat", "model.layers=3", f"model.hidden={s.HIDDEN}", "model.heads=4", f"model.dropout={s.DROPOUT}"]


def steps(shrink):
    def spec(*overrides, **sizes):
        data = [f"data.{key}={size}" for key, size in sizes.items()]
        return s.Spec("", tempfile.mkdtemp(), ["data=synthetic", *data, *overrides], "cuda", 1, batch=s.BATCH // shrink)

    nodes = {"nodes": 10**6 // shrink, "edges": 25 * 10**6 // shrink, "features": s.FEATURES, "classes": s.CLASSES}
    log = {"kind": "interactions", "nodes": 70_839 // shrink, "edges": 2_054_740 // shrink}  # Gowalla's size

    def gat():
        given = spec("task=classify", **nodes)
        trainer = ours._trainer(given, [*_GAT, *ours._neighbor(given, s.FANOUTS)])
        return ours._training(trainer, [s.FEATURES, s.HIDDEN, s.HIDDEN], s.HIDDEN)

    return {
        "sage": lambda: ours.sage(spec("task=classify", "model=sage", **nodes))[""],
        "ngcf": lambda: ours.ngcf(spec("task=recommend", **log))[""],
        "gat": gat,
    }


def main(shrink, *names):
    use_pretend_device()
    ours.choose_device = lambda *_: pretend.DEVICE
    counts = {}
    for name, make in steps(shrink).items():
        if name in (names or [name]):
            step = make()
            step()  # the first also checks the kernels and copies the fanouts
            with pretend.recording() as record:
                step()
            scaled = {kernel: moved * shrink for kernel, moved in record.bytes.most_common()}
            counts[name] = vars(record) | {"bytes": scaled}
    print(json.dumps(counts))


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
