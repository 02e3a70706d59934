"""Prepare, train and export a large graph and one a tenth its size, with the time and private memory of each stage.

A stage's files and figures stay in --folder. So the same command goes on after the last stage that finished, and
naming stages runs just those, again. The stage `features` runs only when it is named.
"""

import argparse
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.scale import inputs
from distgnn.system.environment import set_env_defaults
from distgnn.system.files import remove

PIPELINE = ("write", "prepare", "train", "export")
GB = 1e9


def run_stage(name: str, folder: Path, edges: int, memory_gb: float) -> dict[str, Any]:
    """Its figures, with its peak of private memory: what is resident and not backed by a file, sampled from outside."""
    folder.mkdir(parents=True, exist_ok=True)
    (result := folder / f"{name}.json").unlink(missing_ok=True)
    if name == "prepare":
        remove(folder / "cache")
    os.sync()  # so that no stage waits for the disk on behalf of the one before
    command = [sys.executable, "-m", "benchmarks.scale.stages", name, str(folder), str(edges), str(memory_gb)]
    start = time.perf_counter()
    process, peak = psutil.Popen(command, env=os.environ | {"DISTGNN_CACHE": str(folder / "cache")}), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"The stage {name} in {folder} ended with status {process.returncode}.")
    figures = json.loads(result.read_text()) | {"private": peak, "process_seconds": time.perf_counter() - start}
    result.write_text(json.dumps(figures))
    return figures


def run_features(folder: Path, memory_gb: float) -> dict[str, Any]:
    remove(folder)
    inputs.write_featured(folder, int(4 * memory_gb * 2**30))
    return run_stage("features", folder, 0, memory_gb)


def rows_of(name: str, figures: dict[str, Any]) -> dict[str, float]:
    rows = {"seconds": figures["seconds"], "private memory, GB": figures["private"] / GB}
    rows["on disk, GB"] = figures["bytes"] / GB
    if name == "prepare":
        rows |= {"nodes": figures["nodes"], "message edges": figures["edges"], "CPU seconds": figures["cpu_seconds"]}
        rows["seconds of the whole process"] = figures["process_seconds"]
    if name == "train":
        rows |= {f"step, {part}, ms": np.quantile(figures["ms"], q) for part, q in (("median", 0.5), ("95%", 0.95))}
        rows |= {"step, slowest but the first, ms": max(figures["ms"]), "first step, ms": figures["first_ms"]}
        rows |= {"rows a step": figures["rows"], "checkpoint, seconds": figures["checkpoint_seconds"]}
    if name == "features":
        rows["test accuracy"] = figures["accuracy"]
    return {f"{name}: {row}": value for row, value in rows.items()}


def _cell(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def report(small: Path, large: Path) -> None:
    print("| | A tenth | Whole | Ratio |\n|---|---|---|---|")
    for name in PIPELINE:
        if all((folder / f"{name}.json").exists() for folder in (small, large)):
            tenth, whole = (rows_of(name, json.loads((each / f"{name}.json").read_text())) for each in (small, large))
            for row in whole:
                print(f"| {row} | {_cell(tenth[row])} | {_cell(whole[row])} | {whole[row] / tenth[row]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(PIPELINE)}, features and report")
    parser.add_argument(
        "--edges", type=int, default=1_000_000_000, help="message edges, with a twentieth as many nodes"
    )
    parser.add_argument("--folder", type=Path, default=Path("runs/scale"), help="needs 55 bytes for each edge")
    parser.add_argument("--memory-gb", type=float, help="data.memory_gb; by default 7, or 1 for the stage `features`")
    options = parser.parse_args()
    if unknown := set(options.stages) - {*PIPELINE, "features", "report"}:
        parser.error(f"there is no stage {min(unknown)}")
    set_env_defaults()
    folders = {edges: options.folder.absolute() / str(edges) for edges in (options.edges // 10, options.edges)}
    for name in PIPELINE:
        for edges, folder in folders.items():
            if name in options.stages or not (options.stages or (folder / f"{name}.json").exists()):
                figures = run_stage(name, folder, edges, options.memory_gb or 7)
                print(f"{name}, {edges:,} edges: {figures['seconds']:.1f} s, {figures['private'] / GB:.2f} GB private")
                for phase, seconds, cpu in figures.get("phases", ()):
                    print(f"  {seconds:6.1f} s, {cpu:6.1f} of CPU: {phase}")
                sys.stdout.flush()
    if options.stages != ["features"]:
        report(*folders.values())
    if "features" in options.stages:
        figures = run_features(options.folder.absolute() / "features", options.memory_gb or 1)
        for row, value in rows_of("features", figures).items():
            print(f"| {row} | {_cell(value)} |")


if __name__ == "__main__":
    main()
