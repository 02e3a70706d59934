"""Whole steps with our own matrix product and with torch's, in turns: `python -m benchmarks.products [THREADS]`."""

import sys
import tempfile
import time
from contextlib import nullcontext
from statistics import median
from unittest.mock import patch

from benchmarks.inputs import overrides_for
from benchmarks.sides import ours
from benchmarks.spec import Spec
from distgnn.ops.backends.cpu import products

_WARM_UP, _STEPS = 3, 25


def main(threads: int) -> None:
    for name, work, graph in [("GraphSAGE", ours.sage, "synthetic"), ("NGCF", ours.ngcf, "gowalla")]:
        with tempfile.TemporaryDirectory() as folder:
            step = work(Spec("", folder, overrides_for(graph, quick=False), "cpu", threads))[""]
            seconds: dict[str, list[float]] = {"ours": [], "torch": []}
            for _ in range(_WARM_UP + _STEPS):
                for side, times in seconds.items():
                    with patch.object(products, "has_kernel", lambda *_: False) if side == "torch" else nullcontext():
                        start = time.perf_counter()
                        step()
                        times.append(time.perf_counter() - start)
        own, theirs = (median(times[_WARM_UP:]) for times in seconds.values())
        print(f"{name} step, {threads} threads: {own * 1e3:.0f} ms, and {theirs * 1e3:.0f} ms with torch's product")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2)
