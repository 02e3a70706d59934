"""Refusing a user's model of which training would ignore a part."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from distgnn.distributed.embedding import ShardedEmbedding
from distgnn.models.model import Model
from distgnn.models.network import Network
from distgnn.system.errors import UserError


def require_trainable(network: Network) -> None:
    """Call this before a new run. A stored run goes on as it was trained."""
    model = network.model
    for name, module in model.named_modules():
        if isinstance(module, ShardedEmbedding) and module.learns:
            raise UserError(
                f"{type(model).__name__}.{name} is a ShardedEmbedding, which distgnn train would never update. Remove "
                "it and set inputs.use=embedding (or both): the first layer then gets a learned embedding per node."
            )
    if _has_forward(model) and not _forward_matches_layers(network):
        raise UserError(
            f"{type(model).__name__} has a forward method, which distgnn never calls, and its layers alone compute "
            "something else. Move what forward does (activations, dropout, skip connections) into the layers, and "
            "what follows the last layer into readout, as docs/from-dgl.md shows. Then delete forward, or rename it "
            "if other code needs it."
        )


def _has_forward(model: Model) -> bool:
    return getattr(model.forward, "__func__", None) is not nn.Module.forward


@torch.no_grad()
def _forward_matches_layers(network: Network) -> bool:
    """Whether `forward(blocks, x)` gives what distgnn computes, in training mode and with the same random numbers."""
    model, blocks = network.model, network.probe_blocks
    state, generator = deepcopy(model.state_dict()), torch.Generator().manual_seed(0)
    x = torch.randn(blocks[0].num_src, network.inputs.layout.model_width, generator=generator)
    for parameter in model.parameters():  # a weight that starts at zero would hide its branch
        if parameter.is_floating_point():
            parameter.add_(torch.rand(parameter.shape, generator=generator), alpha=0.01)

    def result(compute: Callable[..., Tensor]) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return compute(blocks, x.clone())

    expected = result(network.encode)
    try:
        found = result(model)
        return found.shape == expected.shape and torch.allclose(found, expected, 1e-4, 1e-6, equal_nan=True)
    except Exception:  # it takes other arguments, such as DGL's blocks or PyG's edge_index
        return False
    finally:
        model.load_state_dict(state)
