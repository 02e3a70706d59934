"""One side's process: `python -m benchmarks.worker SIDE WORK SPEC`. It answers each line of JSON with one."""

import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.spec import Spec, Step


def timed(step: Step, count: int, device: str) -> dict[str, Any]:
    import torch

    start, used = time.perf_counter(), time.process_time()
    results = [step() for _ in range(count)]
    if device == "cuda":
        torch.cuda.synchronize()
    seconds = (time.perf_counter() - start) / count
    processor = (time.process_time() - used) / count
    peak = most_resident() + (torch.cuda.max_memory_allocated() if device == "cuda" else 0)
    steps = [{name: float(x() if callable(x) else x) for name, x in result.items()} for result in results]
    return {"seconds": seconds, "processor": processor, "steps": steps, "peak_bytes": peak}


def most_resident() -> int:
    """In bytes, mapped files included."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def main(side: str, work: str, given: str) -> None:
    if side == "ours":
        from distgnn.system.environment import set_env_defaults

        set_env_defaults()  # as the command does, before torch is imported
    import torch

    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    spec, module = Spec(**json.loads(given)), importlib.import_module(f"benchmarks.sides.{side}")
    torch.set_num_threads(spec.threads)
    torch.manual_seed(0)
    cases = getattr(module, work)(spec)
    print(json.dumps({"cases": list(cases), "version": f"{module.VERSION}, torch {torch.__version__}"}), file=answers)
    for line in sys.stdin:
        case, count = json.loads(line)
        print(json.dumps(timed(cases[case], count, spec.device)), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
