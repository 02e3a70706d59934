import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn.cli import main
from tests.database.shop import as_folder, as_sqlite, day, examples, shop, trained


def log_odds(probability):
    return np.log(probability / (1 - probability))


@pytest.mark.slow
def test_a_label_planted_two_keys_away_is_learned_and_explained_by_its_column_and_rows(tmp_path):
    tables, table = shop(customers=400, orders=2000), examples(customers=400)
    lines = tables["order_lines"].merge(tables["orders"], left_on="order_id", right_on="id")
    damaged = lines.query("damage == 1").merge(table, on="customer_id").query("placed_at < date")
    rows = damaged.groupby(["customer_id", "date"]).apply(
        lambda x: set(x["order_id"].astype(str) + "|" + x["product_id"].astype(str))
    )
    table["churned"] = table.set_index(["customer_id", "date"]).index.isin(rows.index).astype(int)
    options = {"model.hidden": 64, "train.epochs": 200}  # the defaults
    run = trained(as_sqlite(tables, tmp_path / "shop.db"), table, tmp_path / "run", **options)
    assert run.metrics["test"]["roc_auc"] > 0.98

    asked = table.query(f"churned == 1 and date == '{day(180):%F}'").drop(columns="churned")[:20]
    cells = run.explain(examples=asked, k=5).to_pandas()
    for (customer, date), (_, own) in zip(asked.to_numpy(), cells.groupby("id", sort=False), strict=True):
        first = own[: len(rows[customer, date])]
        assert (
            set(first["row"]) == rows[customer, date] and (first["effect"] * (2 * (first["of"] == "1") - 1) > 0).all()
        )
        assert set(first["table"] + "." + first["column"]) == {"order_lines.damage"}
    shares = run.explain().to_pandas()
    assert shares.loc[0, ["table", "column"]].tolist() == ["order_lines", "damage"]
    assert shares["share"].sum() == pytest.approx(1) and shares["share"][0] > 2 * shares["share"][1]


def test_the_effects_of_two_predictions_add_up_to_the_difference_of_their_log_odds(tmp_path, capsys):
    tables = shop(orders=2500)
    tables["orders"]["shop"] = [f"shop {number % 70}" for number in range(2500)]
    options = {"model.layers": 1, "train.epochs": 8, "inputs.use": {"customers": "both"}}
    run = trained(as_folder(tables, tmp_path / "shop"), examples(), tmp_path / "run", **options)
    cells = run.explain([3, 17], k=10_000).to_pandas()
    scores = log_odds(run.predict([3, 17])[f"p_{cells['of'][0]}"].to_numpy())
    totals = cells.groupby("id", sort=False)["effect"].sum().to_numpy()
    assert totals[0] - totals[1] == pytest.approx(scores[0] - scores[1], rel=0.05)
    assert {"shop", "total", "country", "(learned embedding)"} < set(cells["column"])
    own_orders = tables["orders"].query("customer_id == 17")["id"].astype(str)
    assert set(cells.query("id == '17' and table == 'orders'")["row"]) <= set(own_orders)
    assert main(["explain", f"run.dir={run.dir}", "ids=17", "k=1"]) == 0
    assert cells.query("id == '17'")["column"].iloc[0] in capsys.readouterr().out


@pytest.mark.parametrize("on_edges", [False, True])
def test_labelled_nodes_and_edges_are_explained_by_the_column_that_decides_them(tmp_path, on_edges):
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(300), "noise": random.normal(size=300), "signal": random.normal(size=300)})
    edges = pd.DataFrame({"src": random.permutation(300), "dst": range(300), "kind": random.normal(size=300)})
    target = nodes["signal"].to_numpy()[edges["src"]] + random.normal(size=300) / 4
    keys = {"data.edges": edges.assign(y=target, row=range(300)), "data.edge_features": "kind", "data.nodes": nodes}
    keys |= (
        {"data.edge_label": "y", "data.edge_id": "row"}
        if on_edges
        else {"data.nodes": nodes.assign(label=target), "data.directed": True}
    )
    options = {"task": "regress", "model.layers": 1, "train.epochs": 60, "train.lr": 0.02, "model.hidden": 8}
    run = distgnn.train({"data": "tables", "run.dir": str(tmp_path), "launch.threads": 1} | keys | options)
    extreme = int(np.abs(target).argmax())
    (first,) = run.explain([extreme], k=1).to_pylist()
    assert (first["table"], first["row"], first["column"]) == ("node", str(edges["src"][extreme]), "signal")
    assert np.sign(first["effect"]) == np.sign(target[extreme])
    assert "kind" in run.explain([extreme], k=100)["column"].to_pylist()


def test_a_link_is_explained_by_the_nodes_around_its_ends(tmp_path):
    ring = pd.DataFrame({"src": range(60), "dst": np.arange(1, 61) % 60})
    options = {"train.epochs": 3, "model.layers": 1, "run.dir": str(tmp_path), "data.test_fraction": 0}
    run = distgnn.train({"data": "tables", "data.edges": ring, "launch.threads": 1} | options)
    cells = run.explain(examples=pd.DataFrame({"src": [10], "dst": [30]}), k=100).to_pandas()
    rows = set(cells.query("column == '(learned embedding)'")["row"].astype(int))
    assert {10, 30} <= rows <= {9, 10, 11, 29, 30, 31} and set(cells["of"]) == {"score"}
