"""The sampled pass, and GIN's pooling, against dense formulas."""

import pytest
import torch

from distgnn.inference import sampled
from distgnn.sampling.ego import EgoSubgraphs
from distgnn.sampling.per_example import Seeds
from tests.cases import dense_adjacency, random_tables, trainer_of

EGO = {"sampler": "ego", "sampler.nodes": 6, "sampler.eval_draws": 2, "model.hidden": 8}


def gin(model, matrix, h):
    outputs = []
    for layer in model.layers:
        h = layer.rest(layer.first((1 + layer.epsilon) * h + matrix @ h)).relu()
        outputs.append(h)
    return torch.cat(outputs, 1)


def started(options, folder):
    trainer = trainer_of(random_tables(weighted=True) | options, folder)
    model = trainer.state.network.model.requires_grad_(False)
    model.layers[0].epsilon.fill_(0.3)
    return trainer.setup.graph, model, trainer.inference.embeddings(trainer.state.table.rows), trainer


@pytest.mark.parametrize("memory_gb", [2, 2e-6])
def test_an_embedding_is_the_mean_over_fixed_draws_of_the_pooled_dense_formula(memory_gb, tmp_path):
    graph, model, embeddings, trainer = started(EGO | {"eval.memory_gb": memory_gb}, tmp_path)
    subgraphs, full = trainer.setup.recipe.sampler.per_example(graph, 1), dense_adjacency(graph)
    expected = torch.zeros(30, 2, 8)
    for node, draw in torch.cartesian_prod(torch.arange(30), torch.arange(2)):
        (block,), _ = subgraphs.sample(Seeds(node[None], draws=draw[None]), sampled.SAMPLE_KEY)
        inputs = torch.cat([torch.tensor(graph.features("node"))[block.nodes], block.structure], 1)
        z = gin(model, full[block.nodes][:, block.nodes], inputs)
        expected[node, draw] = model.of_seed(z[0]) + model.of_subgraph(z.mean(0))
        expected[node, draw] += model.of_degree.weight[:, 0] * ((1 + (full[node] > 0).sum()).log2() - 3.5)
    for nodes in torch.tensor([29, 4, 4, 9]), torch.arange(30), torch.arange(30).flip(0), torch.arange(0):
        torch.testing.assert_close(embeddings.fetch(nodes), expected[nodes].mean(1))
    torch.testing.assert_close(embeddings.fetch(torch.tensor([4, 4]), draws=torch.arange(2)), expected[4])


def test_only_the_nodes_that_are_asked_for_are_computed_once_and_in_bounded_chunks(tmp_path, monkeypatch):
    embeddings, asked, sample = started(EGO | {"eval.memory_gb": 5e-5}, tmp_path)[2], [], EgoSubgraphs.sample

    def recorded(self, seeds, key):
        asked.append(seeds.nodes.tolist())
        return sample(self, seeds, key)

    monkeypatch.setattr(EgoSubgraphs, "sample", recorded)
    embeddings.fetch(torch.tensor([5, 1, 5, 2, 7]))
    embeddings.fetch(torch.tensor([1, 8]))
    assert asked == [[1, 2, 5]] * 2 + [[7]] * 2 + [[8]] * 2


def test_under_another_sampler_gin_embeds_a_node_by_its_own_layers(tmp_path):
    graph, model, embeddings, _ = started({"model": "gin"}, tmp_path)
    expected = model.of_seed(gin(model, dense_adjacency(graph), torch.tensor(graph.features("node"))))
    torch.testing.assert_close(embeddings.fetch(torch.arange(30)), expected)
