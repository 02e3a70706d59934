"""Time distgnn beside its peers, and write results.md, results.png and results.json."""

import argparse
import json
import os
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from benchmarks import report
from benchmarks.inputs import obstacle, spec_of
from benchmarks.limits import measure_limits
from benchmarks.measure import agrees, judge, measure
from benchmarks.process import ROOT
from benchmarks.rows import BY_NAME


def main() -> int:
    names = list(BY_NAME)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(names)}, in the order to run; by default all")
    parser.add_argument("--quick", action="store_true", help="small graphs and one round, to see that all sides run")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/out", help="default: benchmarks/out")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(names):
        parser.error(f"there is no row {', '.join(sorted(unknown))}; the rows are {', '.join(names)}")

    device, threads = "cuda" if torch.cuda.is_available() else "cpu", len(os.sched_getaffinity(0))
    sound = True
    results: dict[str, Any] = {"format": 2, "quick": options.quick, "rows": {}}
    (logs := options.out / "logs").mkdir(parents=True, exist_ok=True)
    for row in (BY_NAME[name] for name in options.rows or names):
        if reason := obstacle(row, device):
            result: dict[str, Any] = {"skipped": reason}
        else:
            start, limits = time.monotonic(), measure_limits(device, threads)
            with tempfile.TemporaryDirectory() as shared:
                spec = spec_of(row, options.quick, Path(shared), device, threads)
                result = measure(row, spec, 1 if options.quick else row.rounds, logs)
            result["verdicts"] = {case: judge(row, records, limits) for case, records in result["cases"].items()}
            result |= {"limits": asdict(limits), "wall_seconds": time.monotonic() - start}
            verdicts = result["verdicts"].items()
            sound &= not result["failed"] and all(verdict and agrees(row, case, verdict) for case, verdict in verdicts)
        results["rows"][row.name] = result
        (options.out / "results.json").write_text(json.dumps(results, indent=1))
        (options.out / "results.md").write_text(report.page(results), encoding="utf-8")

    report.plot(results, options.out / "results.png")
    print(report.page(results))
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
