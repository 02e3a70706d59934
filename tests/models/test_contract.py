"""What a model must define, and what is refused because training would ignore it."""

import torch
from torch import nn

from distgnn import ops
from distgnn.models import LightGCN
from distgnn.models.model import Model, as_model
from tests.cases import NODES, setup_of


class Layer(nn.Linear):
    def forward(self, block, h):
        return super().forward(h[: block.num_dst] + ops.spmm(block, "copy", "mean", h))


class Plain(nn.Module):
    def __init__(self, in_width):
        super().__init__()
        self.layers = nn.ModuleList([Layer(in_width, 8), Layer(8, 8)])


class Joined(nn.Linear):
    def forward(self, outputs):
        return super().forward(torch.cat(outputs, 1))


class WithReadoutModule(Plain):
    def __init__(self, in_width):
        super().__init__(in_width)
        self.readout = Joined(in_width + 16, 5)


def network_of(cls):
    return setup_of(NODES | {"model._target_": f"{__name__}.{cls.__name__}"}).network()


def test_a_plain_module_gets_the_defaults_and_keeps_its_parameters_names():
    model = network_of(Plain).model
    assert isinstance(model, Model) and isinstance(model, Plain) and model.readout == "last"
    assert list(model.state_dict()) == list(Plain(8).state_dict())


def test_a_readout_may_be_a_submodule():
    network = network_of(WithReadoutModule)
    assert network.width == 5 and "model.readout.weight" in network.state_dict()


def test_a_subclass_inherits_preferences_but_no_promise_about_its_layers():
    class Changed(LightGCN):
        pass

    assert as_model(Changed).wants_embeddings and LightGCN.only_sums and not as_model(Changed).only_sums
