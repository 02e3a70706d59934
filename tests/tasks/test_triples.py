"""Typed link prediction, against dense formulas in complex arithmetic."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from distgnn.cli import main
from distgnn.distributed.world import World
from distgnn.system.errors import UserError
from distgnn.tasks.task import Outputs
from tests.cases import CPU, QUICK, batches_of, edges_of, facts, setup_of, triples, typed_tables

SMALL = QUICK | {"model.hidden": 16, "train.epochs": 12, "train.batch_size": 64, "eval.every": 6}
LOOPS = pd.DataFrame({"head": [f"n{x}" for x in range(40)], "relation": "next", "tail": [f"n{x}" for x in range(40)]})
GRAPHS = {
    "directed": lambda: triples(pd.concat([facts(), LOOPS])),
    "undirected": lambda: triples() | {"data.directed": False},
    "typed": lambda: typed_tables() | {"task": "link"},
}


def dense(graph, decoder, embeddings, vectors):
    """scores[u, role, v], with -inf where v has the wrong type; and the rows as real or complex numbers."""
    if decoder == "complex":
        embeddings, vectors = (torch.complex(*x.chunk(2, 1)) for x in (embeddings, vectors))
    scores = torch.einsum("ui,ri,vi->urv", embeddings, vectors, embeddings.conj()).real.clone()
    for place, relation in enumerate(graph.triples.relations):
        for role, name in ((2 * place, relation.dst), (2 * place + 1, relation.src)):
            kind = graph.schema.node_type(name)
            scores[:, role, : kind.start] = scores[:, role, kind.stop :] = -torch.inf
    return scores, embeddings, vectors


def queries(graph, rows):
    """(anchor, role, answer), two for each triple."""
    for u, place, v in rows.tolist():
        relation = graph.triples.relations[place]
        undirected = relation.reverse == graph.schema.relations.index(relation)
        yield from ((u, 2 * place, v), (v, 2 * place + (not undirected), u))


def random_model(name, decoder, **options):
    setup = setup_of(GRAPHS[name]() | {"task.decoder": decoder} | options)
    torch.manual_seed(0)
    return setup, torch.randn(setup.graph.num_nodes, 6).double(), setup.recipe.task.build_head(6, setup.graph).double()


@pytest.mark.parametrize("decoder", ["distmult", "complex"])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_metrics_are_filtered_ranks_among_all_nodes_in_both_directions(name, decoder, monkeypatch):
    monkeypatch.setattr("distgnn.tasks.ranking.ITEM_CHUNK", 7)
    monkeypatch.setattr("distgnn.tasks.typed_link._QUERIES", 11)
    setup, embeddings, head = random_model(name, decoder)
    embeddings[::4] = embeddings[0]  # ties
    graph, head = setup.graph, head.requires_grad_(False)
    known = set(queries(graph, np.concatenate(list(graph.triples.splits.values()))))
    degrees = np.bincount(graph.triples.splits["train"][:, ::2].ravel(), minlength=graph.num_nodes)

    def expected(scores):
        ranks = []
        for u, role, v in queries(graph, graph.triples.splits["test"]):
            others = scores[u, role, [x for x in range(graph.num_nodes) if (u, role, x) not in known]]
            ranks.append(1 + (others > scores[u, role, v]).sum() + (others == scores[u, role, v]).sum() / 2)
        return {"mrr": np.mean(1 / np.array(ranks))} | {f"hits@{k}": np.mean(np.array(ranks) <= k) for k in (1, 3, 10)}

    scores = dense(graph, decoder, embeddings, head.vectors)[0].numpy().round(9)
    outputs = Outputs(embeddings.float().__getitem__, World(CPU), head.float())
    assert setup.objective.evaluate("test", outputs, 10**6) == pytest.approx(expected(scores))
    popular = np.where(np.isfinite(scores), degrees, -np.inf)
    assert setup.objective.baseline("test", World(CPU), 10**6)[1] == pytest.approx(expected(popular))


@pytest.mark.parametrize("decoder", ["distmult", "complex"])
@pytest.mark.parametrize("name", GRAPHS)
def test_with_every_node_as_a_negative_the_loss_is_the_full_softmax_with_n3(name, decoder):
    setup, embeddings, head = random_model(name, decoder, **{"task.n3": 0.1})
    graph, train = setup.graph, setup.graph.triples.splits["train"]
    scores, rows, vectors = dense(graph, decoder, embeddings.requires_grad_(), head.vectors)
    u, role, v = torch.tensor(list(queries(graph, train))).T
    cubes = sum(x.abs().pow(3).sum(1) for x in (rows[u], vectors[role], rows[v]))
    expected = (torch.nn.functional.cross_entropy(scores[u, role], v, reduction="none") + 0.1 * cubes).mean()
    examples = setup.objective.example_source.sample(1, np.arange(len(train)), slice(0, len(train))).examples
    examples = examples.apply(lambda x: x.double() if x.is_floating_point() else x)
    loss = setup.objective.loss(examples, embeddings[examples.nodes], head, None)
    torch.testing.assert_close(loss, expected, rtol=1e-6, atol=0)
    gradients = (torch.autograd.grad(x, [embeddings, head.vectors]) for x in (loss, expected))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-8)


def test_the_negatives_biases_make_them_stand_for_all_nodes_of_their_type():
    source = setup_of(
        typed_tables() | {"task": "link", "task.decoder": "distmult", "task.negatives": 15}
    ).objective.example_source
    counts = torch.zeros(54)
    for key in range(400):
        examples = source.sample(key, np.arange(1), slice(0, 1)).examples
        counts[examples.nodes[2:]] += examples.targets[1].exp() / 400
    assert counts.sum() == pytest.approx(54) and counts.tolist() == pytest.approx([1] * 54, abs=0.4)


def test_no_edge_between_the_nodes_of_a_steps_triples_passes_a_message():
    _, batches = batches_of(triples() | {"model": "sage", "sampler.fanouts": -1, "train.batch_size": 50})
    batch = batches.sample(0, slice(0, 50))
    asked = {frozenset(pair) for pair in batch.blocks[-1].nodes[batch.examples[0].nodes[:100]].view(2, 50).T.tolist()}
    for block in batch.blocks:
        assert block.num_edges > 500 and not asked & set(map(frozenset, edges_of(block)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    def train(name, decoder="complex"):
        options = triples() if name == "plain" else GRAPHS[name]()
        return distgnn.train(SMALL | options | {"task.decoder": decoder, "run.dir": tmp_path_factory.mktemp(name)})

    return cache(train)


@pytest.mark.parametrize("decoder", ["distmult", "complex"])
def test_a_rule_is_learned(decoder, trained):
    metrics = trained("plain", decoder).metrics
    assert metrics["test"]["hits@10"] > 0.85 and metrics["baseline"]["test"]["hits@10"] < 0.3


def test_random_triples_are_ranked_at_chance_even_with_their_inverses(tmp_path):
    frame = facts(1500, 100).assign(tail=[f"n{x}" for x in np.random.default_rng(1).integers(100, size=1500)])
    inverse = frame.rename(columns={"head": "tail", "tail": "head"}).assign(relation="inverse")
    run = distgnn.train(SMALL | triples(pd.concat([frame, inverse])) | {"train.batch_size": 256, "run.dir": tmp_path})
    assert run.metrics["test"]["hits@10"] == pytest.approx(10 / 88, abs=0.05)


@pytest.mark.parametrize(("name", "relations"), [("directed", ["next"]), ("typed", ["buys", "follows", "holds"])])
def test_lists_are_the_best_scores_of_unknown_triples_in_either_direction(name, relations, trained):
    run = trained(name, "complex")
    known = pd.concat(run.split(split).to_pandas() for split in ("train", "val", "test"))
    for relation in relations:
        own, trains = (rows[rows.relation == relation] for rows in (known, run.split("train").to_pandas()))
        for asked, ends in ((relation, ["src", "dst"]), (f"rev_{relation}", ["dst", "src"]))[
            : 1 + (relation != "follows")
        ]:
            anchor, answers = trains[ends[0]].iloc[0], {*own[ends[1]]}
            seen = {*own[own[ends[0]] == anchor][ends[1]]} | ({anchor} if relation in ("next", "follows") else set())
            seen |= {*own[own.dst == anchor].src} if relation == "follows" else set()
            scores = run.score({anchor: sorted(answers - seen)}, relation=asked).to_pandas().nlargest(3, "score")
            lists = run.recommend([anchor], relation=asked, k=3, items=answers).to_pandas()
            assert list(lists["item"]) == list(scores.dst) and list(lists.score) == pytest.approx(
                list(scores.score), abs=1e-5
            )
    mixed = known.sample(20, random_state=0)
    alone = [run.score([(u, v)], relation=r)["score"][0].as_py() for u, r, v in mixed.to_numpy()]
    assert run.score(mixed).to_pandas().to_numpy().tolist() == [
        [*row, pytest.approx(x)] for row, x in zip(mixed.to_numpy(), alone, strict=True)
    ]


def test_the_served_scores_give_the_reported_mrr(trained):
    run, nodes = trained("plain", "distmult"), [f"n{x}" for x in range(60)]
    known, ranks = set(map(tuple, facts().to_numpy())), []
    for u, r, v in run.split("test").to_pandas().to_numpy():
        for anchor, name, answer, step in ((u, r, v, 1), (v, f"rev_{r}", u, -1)):
            rivals = [x for x in nodes if (anchor, r, x)[::step] not in known]
            scores = run.score([(anchor, name, x) for x in [answer, *rivals]])["score"].to_numpy()
            ranks.append((scores >= scores[0]).sum())
    assert run.metrics["test"]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))


def test_the_commands_take_a_relation_or_a_file_of_triples(trained, tmp_path):
    run = trained("plain", "complex")

    def answer(*words):
        main([*words, f"run.dir={run.dir}", f"out={tmp_path}/out.parquet"])
        return pd.read_parquet(tmp_path / "out.parquet")

    expected = run.score([("n1", "opposite of", "n6"), ("n2", "opposite of", "n3")]).to_pandas()
    texts = {
        "n1\topposite of\tn6\nn2\topposite of\tn3\n": [],
        "tail,note,head,relation\nn6,x,n1,opposite of\nn3,y,n2,opposite of\n": [],
        "n1,n6\nn2,n3\n": ["relation=opposite of"],
    }
    for text, keys in texts.items():
        (tmp_path / "asked.csv").write_text(text)
        assert answer("score", f"pairs={tmp_path}/asked.csv", *keys).equals(expected)
    assert answer("recommend", "relation=rev_next", "k=2").equals(run.recommend(relation="rev_next", k=2).to_pandas())


def test_new_data_is_matched_by_the_names_of_relations_and_the_runs_triples_stay_known(trained):
    run, frame = trained("plain", "complex"), facts()
    new = pd.DataFrame({"head": ["n0", "a"], "relation": ["opposite of", "0 new"], "tail": ["n1", "n2"]})
    served = distgnn.load(
        run.dir, {"data.edges": triples(pd.concat([new, frame[frame.relation == "next"]]))["data.edges"]}
    )
    asked = run.split("test")
    np.testing.assert_allclose(served.score(asked)["score"], run.score(asked)["score"], atol=1e-6)
    for relation, changed in (("opposite of", {"a", "n1"}), ("rev_/far/ahead", {"a"})):
        lists = ({*x.recommend(["n0"], relation=relation, k=99)["item"].to_pylist()} for x in (run, served))
        assert set.symmetric_difference(*lists) == changed


def test_a_warm_start_takes_the_vectors_by_name_and_refuses_a_split_that_it_has_trained_on(trained, tmp_path):
    run, new = trained("plain", "complex"), pd.DataFrame({"head": ["n0"], "relation": ["0 new"], "tail": ["n1"]})
    options = SMALL | triples(pd.concat([new, facts()])) | {"train.init_from": run.dir, "train.max_steps": 1}
    warm = distgnn.train(options | {"train.lr": 1e-9, "train.dense_lr": 1e-9, "run.dir": tmp_path / "warm"})
    np.testing.assert_allclose(*(x.score(run.split("test"))["score"] for x in (warm, run)), atol=1e-5)
    with pytest.raises(UserError, match="has trained on"):
        distgnn.train(options | {"data.seed": 1, "run.dir": tmp_path / "leak"})


def test_requests_that_do_not_fit_stop_with_the_way_out(trained):
    run = trained("plain", "complex")
    for request, message in [
        (lambda: run.recommend(["n1"]), "Set relation to one of /far/ahead, next, opposite of"),
        (lambda: run.score([("n1", "nxt", "n2")]), 'Did you mean "next"'),
        (lambda: run.score([("n1", "next", "n2")], relation="next"), "Drop that column"),
        (lambda: run.score([("n1", "next", "m2")]), "does not know 1 node id"),
        (lambda: run.score([]), "no pairs"),
        (lambda: run.recommend(history=["n1"], relation="next"), "takes no history"),
        (lambda: run.explain(), "does not take triples"),
    ]:
        with pytest.raises(UserError, match=message):
            request()


@pytest.mark.parametrize(
    ("keys", "message"), [({"model.hidden": 7}, "even width"), ({"sampler": "saint"}, "sampler=neighbor")]
)
def test_options_that_do_not_fit_stop_before_training(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        distgnn.train(SMALL | triples() | keys | {"run.dir": tmp_path / "run"})
    assert not (tmp_path / "run" / "checkpoints").exists()
