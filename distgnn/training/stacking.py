"""Migrating a checkpoint before format 4, in which a typed layer had a module for each relation."""

import re

import torch
from torch import Tensor, nn

_OF_A_RELATION = re.compile(r"(.*\.relations)\.(\d+)(\..*)")


def stacked(state: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """The state of a network or its optimiser, with `….relations.<r>.…` joined where the network has one parameter.

    Matrices are stacked, and vectors concatenated. A number, such as a count of steps, is the same for all relations.
    """
    names, kept = dict(network.named_parameters()), {}
    parts: dict[str, dict[int, Tensor]] = {}
    for key, x in state.items():
        found = _OF_A_RELATION.fullmatch(key)
        if found and (joined := found[1] + found[3]).rpartition("/")[2] in names:
            parts.setdefault(joined, {})[int(found[2])] = x
        else:
            kept[key] = x
    return kept | {key: _joined([own[index] for index in sorted(own)]) for key, own in parts.items()}


def _joined(tensors: list[Tensor]) -> Tensor:
    if not tensors[0].dim():
        return tensors[0]
    return torch.cat(tensors) if tensors[0].dim() == 1 else torch.stack(tensors)
