"""What a model must define, and what is refused because training would ignore it."""

import pytest
import torch
from torch import nn

import distgnn
from distgnn import ShardedEmbedding, UserError, ops
from distgnn.models import LightGCN
from distgnn.models.checks import require_trainable
from distgnn.models.model import Model, as_model
from tests.cases import NODES, QUICK, setup_of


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


class Looping(Plain):
    """Its forward is what distgnn computes, also in what it draws at random."""

    def __init__(self, in_width):
        super().__init__(in_width)
        self.layers[0].register_forward_hook(lambda layer, _, h: nn.functional.dropout(h, 0.5, layer.training))
        self.gate = nn.Parameter(torch.zeros(()))

    def between(self, h):
        return h

    def forward(self, blocks, x):
        return self.layers[1](blocks[1], self.between(self.layers[0](blocks[0], x)))


class Activating(Looping):
    def between(self, h):
        return h.relu()


class Dropping(Looping):
    def between(self, h):
        return nn.functional.dropout(h, 0.5, self.training)


class Gated(Looping):
    def between(self, h):
        return h + self.gate * h.tanh()


class Classifying(Looping):
    def forward(self, blocks, x):
        return super().forward(blocks, x)[:, :4]


class LikePyg(Plain):
    def forward(self, x, edge_index):
        return x[edge_index[0]]


class Renamed(Plain):
    def on_whole_graph(self, x, edge_index):
        return x[edge_index[0]]


@pytest.mark.parametrize("cls", [Activating, Dropping, Gated, Classifying, LikePyg])
def test_a_forward_that_differs_from_the_layers_is_refused(cls):
    with pytest.raises(UserError, match=f"{cls.__name__} has a forward method, which distgnn never calls"):
        require_trainable(network_of(cls))


@pytest.mark.parametrize("cls", [Plain, WithReadoutModule, Looping, Renamed])
def test_a_model_of_which_nothing_is_ignored_passes_unchanged(cls):
    require_trainable(network := network_of(cls))
    torch.testing.assert_close(network.state_dict(), network_of(cls).state_dict(), rtol=0, atol=0)


def test_a_new_run_is_refused_before_it_begins_and_a_stored_one_resumes(tmp_path, monkeypatch):
    options = QUICK | NODES | {"model._target_": f"{__name__}.Activating", "run.dir": tmp_path / "run"}
    with pytest.raises(UserError, match="has a forward method"):
        distgnn.train(options)
    assert not (tmp_path / "run").exists()
    with monkeypatch.context() as patch:
        patch.delattr(Looping, "forward")
        distgnn.train(options | {"train.max_steps": 1})
    assert distgnn.train(options | {"train.max_steps": 2}).metrics["steps"] == 2


class WithTable(Plain):
    def __init__(self, in_width):
        super().__init__(in_width)
        self.table = ShardedEmbedding(300, in_width)


def test_a_table_inside_a_model_is_refused_unless_it_is_frozen():
    with pytest.raises(UserError, match=r"WithTable\.table is a ShardedEmbedding.*inputs\.use=embedding"):
        require_trainable(network := network_of(WithTable))
    network.model.table.requires_grad_(False)
    require_trainable(network)


class Foreign(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.ReLU()])


def test_a_layer_that_is_no_hop_is_told_to_be_wrapped():
    with pytest.raises(UserError, match=r"Layer 0 of Foreign is a \w+, which cannot be called as layer\(block, h\)"):
        network_of(Foreign)
