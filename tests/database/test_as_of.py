"""An example sees only its past."""

import numpy as np
import pandas as pd
import pytest
import torch

import distgnn
from distgnn import UserError
from tests.database.shop import as_folder, as_sqlite, day, examples, features, prepared, shop, times, trained

CUT = "2024-04-30"  # day 120


def scores(run, table):
    return run.predict(examples=table)["p_1"].to_numpy()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def run(folder):
    return trained(as_sqlite(shop(), folder / "shop.db"), examples(), folder / "run")


def test_removing_or_changing_later_rows_leaves_a_score_unchanged_and_earlier_rows_do_not(run, tmp_path):
    tables, asked = shop(), examples(days=[100, 120]).drop(columns="churned")
    orders, lines = tables["orders"], tables["order_lines"]
    late, before = orders["placed_at"] >= CUT, scores(run, asked)
    late_lines = lines["order_id"].isin(orders["id"][late])

    def with_rows(**changed):
        return scores(
            distgnn.load(run.dir, {"data.path": str(as_sqlite(tables | changed, tmp_path / "new.db"))}), asked
        )

    changed = orders.assign(total=orders["total"].mask(late, 1e4), customer_id=orders["customer_id"].mask(late, 7))
    assert with_rows(orders=changed, order_lines=lines[~late_lines]) == pytest.approx(before, abs=1e-6)
    assert with_rows(orders=orders[~late]) == pytest.approx(before, abs=1e-6)  # their lines now dangle
    assert np.abs(with_rows(orders=orders.assign(total=orders["total"].where(late, 1))) - before).max() > 1e-3


def test_rows_after_the_training_examples_do_not_change_the_features_of_earlier_ones(tmp_path):
    tables = shop()
    orders = tables["orders"]
    late = (orders["placed_at"] >= CUT).to_numpy()
    first = prepared(as_folder(tables, tmp_path), val_start="2024-05-01")
    changed = {"orders": orders.assign(total=orders["total"].mask(late, 1e4))}
    second = prepared(as_folder(tables | changed, tmp_path), val_start="2024-05-01")
    assert np.array_equal(first.features("orders")[~late], second.features("orders")[~late])


def test_predict_answers_in_the_order_asked_and_agrees_with_the_runs_own_examples(run):
    own = run.predict().to_pandas()
    assert own["split"].value_counts().to_dict() == {"train": 180, "val": 60, "test": 60}
    asked = own.sample(40, random_state=0, replace=True).rename(columns={"id": "customer_id", "time": "date"})
    answer = run.predict(examples=asked[["date", "customer_id"]]).to_pandas()
    assert answer["id"].tolist() == asked["customer_id"].tolist() and answer["time"].tolist() == asked["date"].tolist()
    assert answer["p_1"].tolist() == pytest.approx(asked["p_1"].tolist(), abs=1e-6)
    assert run.predict([3])["p_1"] == run.predict(examples=pd.DataFrame({"customer_id": [3]}))["p_1"]
    with pytest.raises(UserError, match='an id that customers lacks, such as "900"'):
        run.predict(examples=pd.DataFrame({"customer_id": [3, 900]}))


def test_asked_examples_see_the_database_as_it_is_now_and_evaluate_takes_only_new_ones(run, folder):
    tables, asked = shop(customers=61), pd.DataFrame({"customer_id": [60], "date": "2024-08-01"})
    try:
        as_sqlite(tables, folder / "shop.db")
        assert run.predict(examples=asked)["id"].to_pylist() == ["60"]
        newer = distgnn.load(run.dir, {"data.examples": examples(days=[60, 150, 190])})
        assert newer.evaluate()["counts"]["test"]["examples"] == 60
    finally:
        as_sqlite(shop(), folder / "shop.db")


def test_only_the_examples_own_table_is_exported(run):
    assert [file.name for file in run.embed().iterdir()] == ["customers.parquet"] and len(run.similar([3], k=2)) == 2
    with pytest.raises(UserError, match="embeddings only of customers"):
        run.embeddings("orders")


def test_a_part_that_is_removed_from_a_folder_is_no_longer_seen(tmp_path):
    tables, asked = shop(), examples(days=[190]).drop(columns="churned")
    orders, folder = tables.pop("orders"), as_folder(tables, tmp_path / "shop")
    as_folder({"a": orders[:200], "b": orders[200:]}, folder / "orders")
    run = trained(folder, examples(), tmp_path / "run")
    before = scores(run, asked)
    (folder / "orders/b.csv").unlink()
    assert np.abs(scores(run, asked) - before).max() > 1e-3


def test_a_warm_start_that_trained_on_the_held_out_examples_is_refused(run, folder, tmp_path):
    with pytest.raises(UserError, match="has trained on 60 of this run's 60 test"):
        trained(folder / "shop.db", examples(days=[30, 45, 60]), tmp_path, **{"train.init_from": str(run.dir)})


def test_a_label_that_the_database_has_too_stops_until_it_is_delayed_and_is_then_seen_only_once_known(tmp_path):
    tables = shop()
    orders = tables["orders"].assign(chargeback=np.random.default_rng(0).integers(0, 2, 400))
    table = orders[["id", "placed_at", "chargeback"]].rename(columns={"id": "order_id"})
    folder = as_folder(tables | {"orders": orders}, tmp_path)
    with pytest.raises(UserError, match=r"data.label_delay=\{orders.chargeback:30d\}"):
        prepared(folder, table)
    graph = prepared(folder, table, label_delay={"chargeback": "30d"})
    assert features(graph, "orders") == {"total"} and features(graph, "orders_chargeback") == {"chargeback"}
    assert graph.rows.time[graph.rows_of("val")].min() - graph.rows.time[graph.rows_of("train")].max() >= 30 * 86_400

    assert graph.history.end - max(times(graph, "orders").values()) < 86_400  # which `predict` takes for now

    placed, kind = pd.to_datetime(orders["placed_at"]), graph.schema.node_type("orders_chargeback")
    seeds = distgnn.Nodes(("customers", np.arange(60)), times=np.full(60, day(100).to_datetime64()))
    (batch,) = distgnn.DataLoader(graph, seeds, distgnn.NeighborSampler([-1]), batch_size=60)
    seen = batch.input_nodes[batch.blocks[0].positions(kind.name, len(batch.input_nodes))] - kind.start
    assert sorted(seen.tolist()) == orders["id"][placed < day(70)].tolist()


def test_a_copy_of_the_examples_among_the_tables_is_never_an_input(tmp_path):
    table = examples()
    with pytest.raises(UserError, match='label "churned" is also a column of churn,'):
        prepared(as_folder(shop() | {"churn": table}, tmp_path), table)
    graph = prepared(tmp_path, str(tmp_path / "churn.csv"))
    assert "churn" not in [kind.name for kind in graph.schema.node_types]


def test_an_example_before_its_own_row_or_a_sampler_without_time_stops(tmp_path):
    tables = shop()
    options = {"data": "database", "data.path": str(as_folder(tables, tmp_path)), "data.examples": examples()}
    with pytest.raises(UserError, match="needs temporal sampling"):
        distgnn.prepare(options | {"sampler.temporal": False})
    tables["customers"]["joined"] = ["2024-03-02", "2024-03-01 15:00", *["2023-01-01"] * 58]
    with pytest.raises(UserError, match='1 example about a row that did not exist yet, such as customers "0"'):
        prepared(as_folder(tables, tmp_path))


def test_a_loader_takes_a_node_at_several_times_and_twice_at_one(run, folder):
    graph, orders = prepared(folder / "shop.db"), shop()["orders"]
    sampler, moments = distgnn.NeighborSampler([-1]), day([150, 50, 150, 100])
    seeds = distgnn.Nodes(("customers", [5, 5, 5, 9]), times=moments.to_numpy(), labels=[1, 0, 1, 0])
    (batch,) = distgnn.DataLoader(graph, seeds, sampler, batch_size=4, shuffle=False)
    relation = [each.name for each in graph.schema.relations].index("orders_customer_id")
    counts = [
        ((orders["customer_id"] == x) & (pd.to_datetime(orders["placed_at"]) < t)).sum()
        for x, t in zip([5, 5, 5, 9], moments, strict=True)
    ]
    assert batch.blocks[0].of_relation(relation).indptr.diff()[batch.seeds].tolist() == counts
    assert batch.y[batch.seeds].tolist() == [1, 0, 1, 0] and batch.weight[batch.seeds].tolist() == [
        0.5,
        0.25,
        0.5,
        0.25,
    ]
    (batch,) = distgnn.DataLoader(graph, graph.seeds("val"), sampler, batch_size=60, shuffle=False)
    assert torch.equal(batch.y[batch.seeds], torch.tensor(examples().query("date == '2024-05-30'")["churned"].tolist()))
    with pytest.raises(UserError, match=r"graph\.seeds"):
        distgnn.DataLoader(graph, graph.split("val"), sampler, batch_size=60)
    with pytest.raises(UserError, match="each seed needs a time"):
        distgnn.DataLoader(graph, distgnn.Nodes([0]), sampler, batch_size=60)


def test_pairs_with_columns_of_their_own_are_learned_on_plain_tables(tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"src": random.integers(0, 30, 500), "dst": random.integers(0, 30, 500), "time": range(500)})
    table = log.sample(frac=1, random_state=1).assign(time=range(50, 550), discount=random.random(500))
    table["spent"] = 10 * table["discount"]
    data = {"data": "tables", "data.edges": log.assign(size=random.random(500)), "data.edge_features": "size"}
    keys = {"data.examples": table, "data.head_features": "discount", "data.label": "spent", "model.layers": 1}
    options = {
        "train.epochs": 12,
        "launch.threads": 1,
        "train.batch_size": 50,
        "train.lr": 0.01,
        "model.hidden": 8,
        "run.dir": str(tmp_path),
    }
    run = distgnn.train(data | keys | options)
    assert run.metrics["test"]["r2"] > 0.9
    asked = pd.DataFrame({"src": [1, 1], "dst": [2, 2], "time": [400, 400], "discount": [0.2, 0.8]})
    assert run.predict(examples=asked)["spent"].to_pylist() == pytest.approx([2, 8], abs=1)
    assert run.score(asked) == run.predict(examples=asked)
    assert (
        run.explain(examples=asked[1:], k=1).to_pylist()[0].items()
        >= {"table": "examples", "column": "discount"}.items()
    )
