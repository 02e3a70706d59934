"""The same global batch on 1, 2 and 8 CPU ranks of one thread, in each way to divide it, beside DDP over DGL.

Two threads of one process show what a second core can give at most. With more ranks than cores, only the processor
time, the bytes and the edges say anything.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.inputs import overrides_for
from benchmarks.process import ROOT, Running, Side
from benchmarks.sides.ours import setup_of
from benchmarks.spec import Spec

# The graph, the work of the sides, the steps of a turn, and whether DGL has that work.
WORKS = {
    "recommender": ("gowalla", "divided_defaults", 3, True),
    "ngcf": ("gowalla", "divided_ngcf", 6, True),
    "facebook": ("facebook", "divided_defaults", 20, False),
    "synthetic": ("synthetic", "divided_sage", 4, False),
}
Turns = dict[tuple[str, str], list[dict[str, Any]]]  # by side and case


def measure(name: str, ranks: int, rounds: int, peer: bool, quick: bool, logs: Path) -> Turns:
    graph, work, steps, has_peer = WORKS[name]
    sides = [Side("1 rank", "ours"), Side(f"{ranks} ranks", "ours", ranks=ranks)]
    sides += [Side("1 rank, 2 threads", "ours", changes={"threads": 2})] * (ranks == 2)
    sides += [Side("1 DGL rank", "dgl_ddp")] * (peer and has_peer and ranks == 2)
    sides += [Side(f"{ranks} DGL ranks", "dgl_ddp", ranks=ranks)] * (peer and has_peer)
    overrides, turns = overrides_for(graph, quick), defaultdict(list)
    with tempfile.TemporaryDirectory() as shared, ExitStack() as stack:
        spec, cases = Spec(str(setup_of(overrides).graph.path), shared, overrides, "cpu", 1), []
        for side in sides:
            log = logs / f"parallel-{name}-{side.name}.log"
            running = stack.enter_context(closing(Running(side, work, spec, "short", log)))
            cases += [(side.name, case, running) for case in running.answer()["cases"]]
        for number in range(-1, rounds):  # the first lets the heaps grow
            for side_name, case, running in cases[:: 1 if number % 2 else -1]:
                running.turn(case, 1)  # a process that was stopped finds its caches cold
                answer = running.turn(case, steps)
                turns[side_name, case] += [answer] * (number >= 0)
    return turns


def lines_of(name: str, turns: Turns) -> list[list[str]]:
    """Each ratio is the median over the rounds of that round's ratio to one rank."""

    def busiest(answer: dict[str, Any], quantity: str) -> float:
        return max(mean(step.get(quantity, 0) for step in rank["steps"]) for rank in answer["ranks"])

    def processor(answer: dict[str, Any]) -> float:
        return max(rank["processor"] for rank in answer["ranks"])

    alone, lines = next(answers for (side, _), answers in turns.items() if side == "1 rank"), []
    for (side, case), answers in turns.items():
        pairs = list(zip(alone, answers, strict=True))
        if side.endswith("ranks") and "DGL" not in side:
            assert all(abs(busiest(own, "loss") / busiest(one, "loss") - 1) < 1e-3 for one, own in pairs), (side, case)
        edges = median(busiest(own, "edges") / busiest(one, "edges") for one, own in pairs)
        lines.append(
            [
                name,
                f"{side}, by {case}" if side.endswith("ranks") and "DGL" not in side else side,
                f"{1000 * median(answer['seconds'] for answer in answers):,.0f}",
                f"{median(one['seconds'] / own['seconds'] for one, own in pairs):.2f}×",
                f"{median(processor(one) / processor(own) for one, own in pairs):.2f}×",
                f"{median(busiest(answer, 'sent') for answer in answers) / 1e6:.1f}" if edges else "",
                f"{edges:.0%}" if edges else "",
            ]
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parallel", description=__doc__)
    parser.add_argument("works", nargs="*", help=f"any of {', '.join(WORKS)}; by default all")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peer", action="store_true", help="leave DGL out")
    parser.add_argument("--quick", action="store_true", help="small graphs, to see that all sides run")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/out", help="default: benchmarks/out")
    options = parser.parse_args()
    (logs := options.out / "logs").mkdir(parents=True, exist_ok=True)
    header = [
        "Work",
        "Side",
        "ms",
        "Speed",
        "Less processor time a rank",
        "MB sent a rank",
        "Edges of the busiest rank",
    ]
    lines = [header, ["---"] * len(header)]
    print(*(f"| {' | '.join(cells)} |" for cells in lines), sep="\n")
    for name in options.works or WORKS:
        for ranks in options.ranks:
            found = lines_of(name, measure(name, ranks, options.rounds, not options.no_peer, options.quick, logs))
            print(*(f"| {' | '.join(cells)} |" for cells in found), sep="\n", flush=True)
            lines += found
    (options.out / "parallel.json").write_text(json.dumps(lines, indent=1))


if __name__ == "__main__":
    main()
