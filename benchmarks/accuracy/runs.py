"""Training a named run, and reading its figures."""

import logging
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean, stdev

import numpy as np

import distgnn
from distgnn.config.compose import overrides_of

OUT = Path(__file__).parents[1] / "out" / "runs"
COMMON: dict[str, object] = {}
logging.getLogger("distgnn").addHandler(logging.NullHandler())


def public(path: str) -> str:
    if "DISTGNN_DATA" not in os.environ:
        sys.exit(f"Set DISTGNN_DATA to the folder that holds {path}.")
    return str(Path(os.environ["DISTGNN_DATA"], path))


def tables(name: str) -> dict[str, object]:
    return {"data": "tables", "data.nodes": public(f"{name}/nodes.parquet"), "data.edges": public(f"{name}/edges.csv")}


def train(name: str, options: dict[str, object]) -> distgnn.Run:
    return distgnn.train(COMMON | options | {"run.dir": OUT / name})


def summary(run: distgnn.Run, *names: str) -> dict[str, float]:
    metrics = run.metrics
    figures = {name: metrics["test"][name] for name in names} | {"baseline": metrics["baseline"]["test"][names[0]]}
    figures |= {key: metrics[key] for key in ("steps", "epochs", "best_epoch")}
    figures["seconds"] = sum(metrics["seconds"].values())
    return {key: round(value, 4) for key, value in figures.items()}


def command(name: str, options: dict[str, object], *names: str) -> dict[str, float]:
    """A run in processes of its own, so that its memory is its own."""
    overrides = overrides_of(COMMON | options | {"run.dir": str(OUT / name)})
    subprocess.run([sys.executable, "-m", "distgnn", "train", *overrides], check=True, stdout=sys.stderr)
    run = distgnn.load(OUT / name)
    return summary(run, *names) | {"gb": round(run.metrics["peak_memory_gb"], 2)}


def over_seeds(name: str, options: dict[str, object], seeds: int, metric: str = "accuracy") -> str:
    return spread([train(f"{name}-{seed}", options | {"seed": seed}).metrics["test"][metric] for seed in range(seeds)])


def spread(values: list[float]) -> str:
    return f"{mean(values):.4f} ± {stdev(values):.4f}"


def vectors(run: distgnn.Run, node_type: str) -> tuple[list[str], np.ndarray]:
    table = run.embeddings(node_type)
    return table["id"].to_pylist(), np.stack(table["embedding"].to_numpy())
