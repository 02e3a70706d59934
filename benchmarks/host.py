"""The host's time for a step on a GPU, with the kernels' work left out, in turns with an earlier commit.

It needs no GPU: benchmarks/sides/host.py says what stands in for one.
"""

import argparse
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import mean, median

from benchmarks.inputs import overrides_for
from benchmarks.process import ROOT, Running, Side
from benchmarks.spec import Spec

# The host's time does not depend on the graph's size, so GraphSAGE has the small one.
WORKS = {"sage": overrides_for("synthetic", quick=True), "recommender": overrides_for("gowalla", quick=False)}
TIMES = {"main": "the main thread", "processor": "all threads"}
_STEPS = 48


def check_out(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    shutil.copy(ROOT / "benchmarks/sides/host.py", folder / "benchmarks/sides")
    return folder


def measure(work: str, roots: list[Path], rounds: int, logs: Path) -> list[list[dict[str, float]]]:
    """For each checkout and round, the mean seconds of a step."""
    with tempfile.TemporaryDirectory() as shared, ExitStack() as stack:
        spec, sides = Spec("", shared, WORKS[work], "meta", 1), []
        for number, root in enumerate(roots):
            log = logs / f"host-{work}-{number}.log"
            sides.append(stack.enter_context(closing(Running(Side("", "host", root=root), work, spec, "short", log))))
            sides[-1].answer()
        turns = [[side.turn("", _STEPS)["steps"] for side in sides] for _ in range(rounds + 1)][1:]
    return [
        [{name: mean(step[name] for step in steps) for name in TIMES} for steps in of_side]
        for of_side in zip(*turns, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("--against", default="905807c", metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/out", help="default: benchmarks/out")
    options = parser.parse_args()
    (logs := options.out / "logs").mkdir(parents=True, exist_ok=True)
    print(f"| Step | Processor time of | ms | ms at {options.against} | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        roots = [ROOT, check_out(options.against, Path(folder))]
        for work in WORKS:
            sides = measure(work, roots, options.rounds, logs)
            for name, title in TIMES.items():
                now, before = (1000 * median(turn[name] for turn in turns) for turns in sides)
                ratio = median(own[name] / other[name] for own, other in zip(*sides, strict=True))
                print(f"| {work} | {title} | {now:.2f} | {before:.2f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
