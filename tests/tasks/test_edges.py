"""Tasks on labelled edges, and all tasks in time: what an example may see, and the answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.metrics import mean_absolute_error, roc_auc_score

import distgnn
from distgnn.cli import main
from distgnn.data import stage
from distgnn.system.errors import UserError
from tests.cases import QUICK, batches_of, edges_of, exported, labelled_edges, payments

FRAME = payments()
SMALL = QUICK | {"model.hidden": 8, "train.max_steps": 20, "train.batch_size": 128, "eval.every": 100}
EDGES = SMALL | labelled_edges() | {"data.edge_id": "tx"}
TEMPORAL = {"sampler.temporal": True, "sampler.fanouts": 3}
STATIC = {"data.split": "random", "sampler.temporal": False}
ACCOUNTS = pd.DataFrame(
    {"id": range(40), "time": np.arange(40) * 7, "size": np.sin(np.arange(40)), "label": [0, 1] * 20}
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    nodes = {"data": "tables", "data.edges": stage(FRAME), "data.nodes": stage(ACCOUNTS), "data.weight": "amount"}
    cases = {
        "uniform": EDGES | TEMPORAL | {"model.dropout": 0, "sampler.fanouts": [1, 6], "train.max_steps": 60},
        "latest": EDGES | TEMPORAL | {"sampler.latest": True, "model": "gat", "data.weight": "amount"},
        "nodes": SMALL | TEMPORAL | nodes | {"data.directed": True, "task.calibrate": False},
        "merged": EDGES | STATIC,
        "multigraph": EDGES
        | STATIC
        | {"data.multigraph": True, "data.edge_label": "amount", "data.head_features": None},
    }
    cases["multigraph"] |= {"data.edge_features": ["amount"]}
    return {name: distgnn.train(options | {"run.dir": root / name}) for name, options in cases.items()}


def predicted(run, data=None):
    answer = (distgnn.load(run.dir, data) if data else run).predict().to_pandas()
    return answer.set_index("id").sort_index()


@settings(max_examples=4, phases=[Phase.generate])
@given(now=st.integers(60, 250), seed=st.integers(0, 2**32), kept=st.sampled_from([0, 0.5, 1]))
@pytest.mark.parametrize("case", ["uniform", "latest", "nodes"])
def test_changing_or_removing_what_is_later_leaves_an_examples_score_unchanged(runs, case, now, seed, kept):
    """The later rows get other ends, columns and labels, new accounts renumber the old, and the rows are shuffled."""
    random, run = np.random.default_rng(seed), runs[case]
    later = payments(len(FRAME), 40, seed).assign(tx=lambda frame: "new" + frame["tx"])
    later = later.assign(time=now + 1 + later["time"])[random.random(len(FRAME)) < kept]
    if case == "nodes":
        is_later = ACCOUNTS["time"] > now
        accounts = ACCOUNTS.assign(size=ACCOUNTS["size"].mask(is_later, 3), label=ACCOUNTS["label"].mask(is_later, 0))
        data, earlier, column = {"data.nodes": accounts}, ACCOUNTS[~is_later]["id"].astype(str), "p_1"
    else:
        later["dst"] = later["dst"].mask(later["dst"] % 3 == 0, later["dst"] - 1000)
        data, earlier, column = {}, FRAME.query("time <= @now")["tx"], "p_yes"
    data["data.edges"] = pd.concat([FRAME.query("time <= @now"), later]).sample(frac=1, random_state=0)
    before, after = predicted(run)[column][earlier], predicted(run, data)[column][earlier]
    assert before.std() > 1e-3
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_newer_nodes_without_labels_are_still_seen_as_of_their_own_times(runs):
    unlabelled = predicted(runs["nodes"], {"data.nodes": ACCOUNTS.drop(columns="label")})
    np.testing.assert_allclose(unlabelled["p_1"], predicted(runs["nodes"])["p_1"], atol=1e-5)


def test_a_run_on_labelled_edges_has_no_lists_and_one_on_nodes_no_scores(runs):
    with pytest.raises(UserError, match="Give score the pairs"):
        runs["merged"].recommend(["1"])
    with pytest.raises(UserError, match="scores no pairs"):
        runs["nodes"].score([(1, 2)])


def test_an_example_sees_earlier_rows_and_its_own_named_columns_but_nothing_else_of_its_time(runs):
    run, row = runs["uniform"], FRAME.iloc[-40]
    score = predicted(run)["p_yes"][row["tx"]]

    def moved(rows, **changes):
        frame = FRAME.assign(**{name: FRAME[name].mask(rows, value) for name, value in changes.items()})
        return abs(predicted(run, {"data.edges": frame})["p_yes"][row["tx"]] - score)

    assert moved(FRAME["time"] == row["time"], chargeback=1 - row["chargeback"], fraud="") < 1e-5
    assert moved(FRAME["time"] < row["time"], chargeback=1) > 1e-3
    assert moved(FRAME["tx"] == row["tx"], amount=900.0) > 1e-3


def test_a_temporal_model_learns_from_earlier_labels_and_predict_repeats_its_metrics(runs):
    answer = predicted(runs["uniform"]).join(FRAME.set_index("tx").add_suffix("_given"))
    test = answer.query("split == 'test'")
    assert len(answer) == len(FRAME) and (answer["time"] == answer["time_given"]).all()
    assert (answer["src"] == answer["src_given"].astype(str)).all() and test["time"].min() > FRAME["time"].quantile(
        0.85
    )
    assert roc_auc_score(test["fraud_given"] == "yes", test["p_yes"]) == pytest.approx(
        runs["uniform"].metrics["test"]["roc_auc"]
    )
    assert runs["uniform"].metrics["test"]["roc_auc"] > 0.8


@pytest.mark.parametrize("multigraph", [False, True])
def test_in_training_no_examples_own_edge_carries_a_message(multigraph):
    frame = FRAME.assign(mark=np.arange(len(FRAME)) + 1.0)
    options = STATIC | labelled_edges(frame) | {"data.edge_features": ["mark"], "data.head_features": ["mark"]}
    _, batches = batches_of(options | {"data.scale": "none", "data.multigraph": multigraph, "train.batch_size": 50})
    batch = batches.sample(0, slice(0, 50))
    (examples,) = batch.examples
    own = set(map(frozenset, batch.blocks[-1].nodes[examples.nodes].view(-1, 2).tolist()))
    for block in batch.blocks:
        assert bool(own & set(map(frozenset, edges_of(block)))) == multigraph  # other payments between the two
        assert not multigraph or not set(block.edge_features[:, 0].tolist()) & set(examples.targets[1][:, 0].tolist())


@pytest.mark.parametrize(
    ("case", "feature", "column"), [("merged", "chargeback", "p_yes"), ("multigraph", "amount", "amount")]
)
def test_without_time_no_row_is_predicted_from_its_own_message(runs, case, feature, column):
    changed = FRAME.assign(**{feature: FRAME[feature].mask(FRAME["tx"] == "t7", 1 if case == "merged" else 900)})
    before, after = (predicted(runs[case], {"data.edges": frame[1:]})[column] for frame in (FRAME, changed))
    assert len(after) == len(FRAME) - 1 and (after - before).abs().max() > 1e-3
    assert after["t7"] == pytest.approx(before["t7"], abs=1e-4)


def test_edge_regression_reports_the_error_of_its_predictions(runs):
    test = predicted(runs["multigraph"]).query("split == 'test'")
    error = mean_absolute_error(FRAME.set_index("tx")["amount"][test.index], test["amount"])
    assert error == pytest.approx(runs["multigraph"].metrics["test"]["mae"], rel=1e-4)


@pytest.mark.parametrize("case", ["latest", "merged"])
def test_score_gives_given_pairs_in_their_order_what_predict_gives_those_rows(runs, case, tmp_path):
    expected = predicted(runs[case]).query("split == 'test'")
    FRAME.set_index("tx").loc[expected.index[::-1], ["amount", "time", "dst", "src"]].rename_axis("tx").to_csv(
        tmp_path / "p.csv"
    )
    assert main(["score", f"run.dir={runs[case].dir}", f"pairs={tmp_path}/p.csv", f"out={tmp_path}/s.csv"]) == 0
    scored = pd.read_csv(tmp_path / "s.csv")
    assert scored["id"].tolist() == expected.index[::-1].tolist()
    np.testing.assert_allclose(scored["p_yes"], expected["p_yes"][::-1], atol=1e-5)
    with pytest.raises(UserError, match='lacks "amount"'):
        runs[case].score([(1, 2)])


def test_scoring_at_a_time_that_must_be_in_another_unit_is_refused(runs):
    pair = pd.DataFrame({"src": [1], "dst": [5], "amount": [30.0]})
    for time in (-1, 0, 3000):
        assert len(runs["uniform"].score(pair.assign(time=FRAME["time"][0] + time))) == 1
    with pytest.raises(UserError, match="same unit, or leave the column out"):
        runs["uniform"].score(pair.assign(time=300_000))
    assert len(runs["uniform"].score(pair)) == 1


def test_a_new_account_is_scored_as_one_without_a_past_unless_it_needs_an_embedding(runs):
    new = pd.DataFrame({"tx": ["x"], "src": ["stranger"], "dst": ["5"], "time": [400], "amount": [30.0]})
    grown = pd.concat([FRAME.astype({"src": str, "dst": str}), new])
    expected = distgnn.load(runs["uniform"].dir, {"data.edges": grown}).predict(["x"])["p_yes"].to_pylist()
    assert runs["uniform"].score(new)["p_yes"].to_pylist() == pytest.approx(expected, abs=1e-5)
    with pytest.raises(UserError, match=r"does not know 1 node id.*stranger"):
        runs["merged"].score(new)


@pytest.mark.parametrize("task", [{"task": "link"}, {"task": "recommend"}, {"task": "recommend", "task.loss": "bpr"}])
def test_pairs_in_time_are_measured_without_held_out_edges_and_exported_with_them(task, tmp_path):
    frame = payments(900, 100)

    def train(name, rows):
        data = {"data": "tables", "data.edges": rows, "data.val_start": 350, "data.test_start": 400}
        return distgnn.train(QUICK | TEMPORAL | task | data | {"train.max_steps": 4, "run.dir": tmp_path / name})

    run, other = train("a", frame), train("b", frame.assign(dst=frame["dst"].mask(frame["time"] >= 400, 0)))
    assert run.metrics["val"] == pytest.approx(other.metrics["val"])
    (ids, rows), (_, others) = (exported(each.dir / "embeddings", "node") for each in (run, other))
    assert np.abs(rows - others).max() > 1e-3
    scored = run.score([("7", "3"), ("3", "9"), ("7", "3")]).to_pydict()
    assert scored["src"] == ["7", "3", "7"]
    assert scored["score"][1] == pytest.approx(rows[ids.index("3")] @ rows[ids.index("9")], rel=1e-4)
