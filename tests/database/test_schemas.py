import shlex
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn import UserError
from distgnn.cli import main
from distgnn.config.compose import values_of
from tests.database.shop import (
    SCHEMA,
    as_folder,
    as_sqlite,
    assert_same_graph,
    examples,
    features,
    links,
    prepared,
    shop,
    times,
)

DAY = 86_400


def seconds(cells):
    return (pd.to_datetime(cells) - pd.Timestamp(0)).dt.total_seconds()


def test_a_shop_gives_the_same_graph_from_sqlite_duckdb_and_shuffled_csv_files(tmp_path):
    tables = shop()
    graph = prepared(as_sqlite(tables, tmp_path / "shop.sqlite"))
    with duckdb.connect(tmp_path / "shop.duckdb") as database:
        database.execute(SCHEMA.replace(" REAL", " DOUBLE").replace("_at TEXT", "_at TIMESTAMP"))
        for name, frame in tables.items():
            for part in np.array_split(np.arange(len(frame)), [1, 2, 4, 8, 16, 32]):  # a referrer must be there first
                database.from_df(frame.iloc[part].astype(object)).insert_into(name) if len(part) else None
    assert_same_graph(graph, prepared(tmp_path / "shop.duckdb"))
    shuffled = {name: frame.sample(frac=1, random_state=0) for name, frame in tables.items()}
    assert_same_graph(graph, prepared(as_folder(shuffled, tmp_path / "csv"), examples().sample(frac=1, random_state=0)))

    orders, customers = tables["orders"].astype(str), tables["customers"].dropna().astype(str)
    assert links(graph, "orders_customer_id") == set(zip(orders["id"], orders["customer_id"], strict=True))
    assert links(graph, "rev_customers_referred_by") == set(zip(customers["referred_by"], customers["id"], strict=True))
    placed = dict(zip(orders["id"], seconds(orders["placed_at"]), strict=True))
    assert times(graph, "orders") == placed
    assert all(time == placed[line.split("|")[0]] for line, time in times(graph, "order_lines").items())
    assert set(times(graph, "customers").values()) == {-np.inf}
    used = {name: features(graph, name) for name in tables}
    assert used == {
        "customers": {"country", "birth_date"},
        "products": {"price"},
        "orders": {"total"},
        "order_lines": {"quantity", "damage"},
    }


def test_composite_null_dangling_and_repeated_keys_link_the_right_rows_under_any_names(tmp_path, capsys):
    with closing(sqlite3.connect(path := tmp_path / "it's #1?.db")) as database:
        database.executescript("""
            CREATE TABLE "bank ""a""; --" (bank TEXT, no INT, "it's" REAL, PRIMARY KEY (no, bank));
            CREATE TABLE transfers (
                b1, n1, b2, n2, day TEXT, FOREIGN KEY (n1, b1) REFERENCES "BANK ""a""; --",
                FOREIGN KEY (b2, n2) REFERENCES "bank ""a""; --" (bank, no)
            );
            CREATE TABLE notes (text TEXT);
            INSERT INTO notes VALUES ('alone');
            INSERT INTO "bank ""a""; --" VALUES ('x', 1, 0.5), ('x', 2, NULL), ('y', 1, 2);
            INSERT INTO transfers VALUES
                ('x', 1, 'y', 1, '2024-01-03'), ('x', 1, 'y', 1, '2024-01-02'), ('x', 2, NULL, NULL, NULL),
                ('y', 1, 'y', 2, '2024-01-04');
        """)
    table = pd.DataFrame({"bank": ["x", "y"] * 2, "no": 1, "date": ["2024-02-01"] * 2 + ["2024-03-01"] * 2})
    graph = prepared(path, table.assign(label=[0, 1, 1, 0]), entity="bank a")
    assert graph.ids("bank__a___--").take(graph.rows.ends[:, 0]).to_pylist() == ["x|1", "y|1"] * 2
    first, second, empty, dangling = "x|1|y|1", "x|1|y|1#2", "x|2||", "y|1|y|2"
    assert links(graph, "transfers_n1_b1") == {(first, "x|1"), (second, "x|1"), (empty, "x|2"), (dangling, "y|1")}
    assert links(graph, "transfers_b2_n2") == {(first, "y|1"), (second, "y|1")}
    found = times(graph, "transfers")
    assert found[second] - found[first] == DAY and found[first] % DAY == DAY - 1 and found[empty] == np.inf
    assert main(["prepare", "data=database", f'data.path="{path}"']) == 0
    printed = capsys.readouterr().out
    assert "time day, 2024-01-02 to 2024-01-04" in printed and "links them: notes" in printed
    assert "1  transfers: links by b2+n2 to a row that" in printed


def test_ambiguous_times_stop_with_the_key_that_settles_them(tmp_path):
    tables = shop()
    tables["orders"] = tables["orders"].rename(columns={"updated_at": "shipped_at"})
    tables["customers"]["joined"] = "2023-05-01"
    tables["reviews"] = pd.DataFrame({"customer_id": range(30), "stars": [1, 5, 3] * 10})
    with pytest.raises(UserError, match=r"(?s)orders: placed_at or shipped_at.*reviews: customer_id") as error:
        prepared(folder := as_folder(tables, tmp_path))
    advice = values_of(shlex.split(str(error.value).partition("For example: ")[2]))
    graph = prepared(folder, times=advice["data.times"])
    assert list(times(graph, "orders").values()) == seconds(tables["orders"]["placed_at"]).tolist()
    assert set(times(graph, "reviews").values()) == set(times(graph, "customers").values())
    assert features(graph, "orders") == {"total"}


def test_only_rows_that_are_part_of_another_take_its_time_unasked(tmp_path):
    tables = shop()
    lines, of_orders = tables["order_lines"], pd.DataFrame({"order_id": range(0, 400, 4), "amount": range(100)})
    tables["customers"]["joined"] = "2023-05-01"
    tables["customers"]["product_id"] = 3  # so a customer, like an order, has a time and refers to another table
    later = {"order_refunds": of_orders, "calls": of_orders, "returns": lines}
    later["line_items"] = lines.assign(cancelled_at="2024-09-01")
    later["wishes"] = pd.DataFrame({"customer_id": range(10), "product_id": range(10)})
    with pytest.raises(UserError, match="not certain when the rows") as error:
        prepared(as_folder(tables | later | {"order_products": lines, "details": of_orders}, tmp_path))
    assert {line.split(":")[0].strip() for line in str(error.value).splitlines()[1:-1]} == set(later)


def test_a_log_without_a_certain_time_is_never_taken_for_timeless(tmp_path):
    tables = shop()
    tables["products"]["launched"] = "2023-01-01"
    orders = tables["orders"].drop(columns="placed_at")
    tables["order_lines"] = tables["order_lines"].assign(added="2024-01-02")
    with pytest.raises(UserError, match="orders: updated_at"):
        prepared(as_folder(tables | {"orders": orders}, tmp_path))
    with pytest.raises(UserError, match=r"rows of orders refer to customers and have no time.*\{orders:null\}"):
        prepared(as_folder(tables | {"orders": orders.drop(columns="updated_at")}, tmp_path))
    created = seconds(tables["orders"]["placed_at"]).astype(int)
    graph = prepared(as_folder(tables | {"orders": orders.assign(created=created)}, tmp_path))
    assert list(times(graph, "orders").values()) == created.tolist()


def test_a_key_that_is_ignored_or_overwritten_later_links_nothing_and_a_status_is_warned_of(tmp_path):
    tables = shop()
    tables["orders"]["shipped_at"] = tables["orders"]["updated_at"]
    tables["customers"] = tables["customers"].assign(last_order_id=[1, 2, 3] * 20, status=["gone", "here"] * 30)
    schema = SCHEMA.replace("country TEXT", "country TEXT, status, last_order_id REFERENCES orders")
    path = as_sqlite(tables, tmp_path / "shop.db", schema.replace("total REAL", "total REAL, shipped_at"))
    graph = prepared(path, ignore=["customers.referred_by", "shipped_at"])
    assert not [each for each in graph.schema.relations if each.name.startswith("customers")]
    assert features(graph, "customers") == {"country", "birth_date", "status"}
    assert "customers.status may be overwritten" in "".join(graph.report["warnings"])
    with pytest.raises(UserError, match="which is a key"):
        prepared(path, ignore="shipped_at", label_delay={"customer_id": "3d"})


def test_a_key_that_no_name_shows_can_be_given_and_tables_and_columns_left_out(tmp_path):
    tables = shop()
    tables["orders"] = tables["orders"].rename(columns={"customer_id": "who"})
    keys = {"keys": {"orders.who": "customers.id"}, "ignore": ["products", "order_lines.product_id", "country"]}
    graph = prepared(as_folder(tables, tmp_path), **keys)
    assert len(links(graph, "orders_who")) == 400 and len(graph.schema.node_types) == 3
    assert features(graph, "orders") == {"total"} and features(graph, "customers") == {"birth_date"}


def test_a_second_task_reads_no_table_again_and_shares_the_edges(tmp_path, monkeypatch):
    first = prepared(path := as_sqlite(shop(seed=5), tmp_path / "shop.db"))
    monkeypatch.setattr("distgnn.data.Database.read", lambda *_: pytest.fail("The database was read again."))
    second = prepared(path, pd.DataFrame({"product_id": range(10), "day": "2024-05-01", "sales": np.arange(10) / 3}))
    assert second.target_type == "products" and second.labels.dtype.kind == "f"
    assert (first.path / "history_indices.npy").samefile(second.path / "history_indices.npy")


def test_categories_with_many_values_get_a_code_each(tmp_path):
    tables = shop(orders=3000)
    tables["orders"]["shop"] = names = np.array([f"shop {number % 70}" for number in range(3000)])
    graph = prepared(as_folder(tables, tmp_path))
    codes = graph.categories("orders")[:, 0]
    assert graph.schema.node_type("orders").categories == (71,) and graph.features("orders").shape[1] == 2
    assert len(set(zip(codes, names, strict=True))) == len(set(codes)) == 70 and codes.min() == 1


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda x: x.assign(customer_id=x["customer_id"] + 30), {}, 'an id that customers lacks, such as "60"'),
        (lambda x: x.rename(columns={"customer_id": "who"}), {}, "not certain what the examples .* data.id=who"),
        (lambda x: x.assign(date=np.arange(len(x)) % 5), {}, "not certain which are earlier"),
        (lambda x: x.assign(other=1), {}, "no evident label column"),
        (lambda x: x, {"label_delay": {"refund": "3d"}}, 'names "refund", which is neither'),
        (lambda x: x, {"head_features": "churned", "label": "churned"}, "which is the label"),
    ],
)
def test_doubtful_examples_stop(tmp_path, change, keys, message):
    with pytest.raises(UserError, match=message):
        prepared(as_folder(shop(), tmp_path), change(examples()), **keys)


def test_the_label_may_be_the_first_column_and_a_stray_cell_in_it_is_warned_of(tmp_path):
    table = examples()[["churned", "date", "customer_id"]].astype(str)
    table.loc[0, "churned"] = "#DIV/0!"
    graph = prepared(as_folder(shop(), tmp_path), table)
    assert set(graph.classes) == {"0", "1", "#DIV/0!"} and "among whole numbers" in "".join(graph.report["warnings"])


def test_a_database_file_given_to_another_source_names_this_one(tmp_path):
    path = str(as_sqlite(shop(), tmp_path / "shop.db"))
    for options in (
        {"data": "tables", "data.edges": path},
        *({"data": x, "data.path": path} for x in ("interactions", "arrays")),
    ):
        with pytest.raises(UserError, match=r"SQLite database.* data=database"):
            distgnn.prepare(options)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@localhost/shop",
        "postgres:///shop?user=me&password=s3cret",
        "host=localhost password=s3cret",
        "password = s3cret dbname=shop",
        "postgresql://me@corp:s3cret@localhost/shop",
        "mssql+pyodbc://me:s3cret@localhost/shop",
    ],
)
def test_a_password_is_refused_before_it_is_printed_or_stored(url, capsys):
    assert main(["prepare", "--cfg", "job", "data=database", f'data.path="{url}"']) != 0
    printed = "".join(capsys.readouterr())
    assert "PGPASSWORD" in printed and "s3cret" not in printed


@pytest.mark.parametrize("url", ["sqlite:///shop.db", "postgresql+psycopg2://me@localhost/shop"])
def test_an_address_in_another_librarys_form_gets_ours(url):
    with pytest.raises(UserError, match="Give postgresql://user@host/name, the plain path"):
        prepared(url)
