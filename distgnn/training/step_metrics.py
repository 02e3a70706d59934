"""What callbacks and loggers are told about a step. Sizes, times and memory are rank 0's own."""

import torch

from distgnn.training.pipeline import StepResult

_MEMORY_EVERY = 10  # steps


def step_metrics(result: StepResult, loss: float, norm: float, lr: float, device: torch.device) -> dict[str, float]:
    data = result.seconds["sampling"] + result.seconds["fetching"]
    metrics = {
        "train/loss": loss,
        "train/grad_norm": norm,
        "train/lr": lr * result.rate_factor,
        "batch/nodes": result.blocks[0].num_src,
        "batch/edges": sum(block.num_edges for block in result.blocks),
        "time/data": data,
        "time/step": data + result.seconds["compute"] + result.seconds["communication"],
    }
    return metrics | _memory(device) if result.number == 1 or result.number % _MEMORY_EVERY == 0 else metrics


def _memory(device: torch.device) -> dict[str, float]:
    import psutil

    used = {"memory/host_gb": psutil.Process().memory_info().rss / 2**30}
    if device.type == "cuda":
        used["memory/device_gb"] = torch.cuda.max_memory_allocated(device) / 2**30
    return used
