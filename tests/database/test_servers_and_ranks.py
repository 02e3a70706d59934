import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import distgnn
from distgnn.data.database import snapshots
from tests.database.shop import SCHEMA, as_folder, as_sqlite, assert_same_graph, examples, prepared, shop, trained

pytestmark = pytest.mark.slow
PASSWORD = "s3cret-word"


@pytest.fixture(scope="module")
def postgres():
    """A function from a database's name and its tables to its URL, on a server with only a private socket."""
    if not (program := shutil.which("pg_ctl") or next(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), None)):
        pytest.skip("needs PostgreSQL's pg_ctl")
    user = "nobody" if os.getuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            subprocess.run([program, "-s", "-D", f"{folder}/data", *arguments], check=True, user=user, cwd=folder)

        def create(name, schema, tables):
            execute(f"postgresql://me@/postgres?host={folder}", f"CREATE DATABASE {name}")
            execute(url := f"postgresql://me@/{name}?host={folder}", *schema)
            for table, frame in tables.items():
                cells = frame.astype(object).map(
                    lambda x: "NULL" if pd.isna(x) else "'" + str(x).replace("'", "''") + "'"
                )
                execute(
                    url, f'INSERT INTO "{table}" VALUES ' + ", ".join(f"({', '.join(row)})" for row in cells.to_numpy())
                )
            return url

        control("init", "-o", f"-U me -A scram-sha-256 --pwfile={folder}/password -E UTF8 --no-sync")
        control("start", "-l", f"{folder}/log", "-o", f"-k {folder} -c listen_addresses='' -c fsync=off")
        patch.setenv("PGPASSWORD", PASSWORD)
        try:
            yield create
        finally:
            control("stop", "-m", "immediate")


def execute(url, *statements):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def shop_on(postgres, name):
    schema = SCHEMA.replace(" REAL", " NUMERIC").replace("_at TEXT", "_at TIMESTAMP").split(";")[:-1]
    return postgres(name, schema, shop())


def test_chinook_gives_the_same_graph_from_sqlite_postgresql_and_csv_files(postgres, public_data, tmp_path):
    order = ["Artist", "Album", "Employee", "Customer", "Genre", "MediaType", "Track", "Invoice", "InvoiceLine"]
    order += ["Playlist", "PlaylistTrack"]
    with closing(
        sqlite3.connect(f"file:{(path := public_data / 'chinook/chinook.sqlite')}?mode=ro", uri=True)
    ) as source:
        tables = {x: pd.read_sql(f"SELECT * FROM {x}", source, dtype_backend="numpy_nullable") for x in order}
        schema = [source.execute("SELECT sql FROM sqlite_master WHERE name = ?", [x]).fetchone()[0] for x in order]
    for old, new in (("[", '"'), ("]", '"'), ("NVARCHAR", "VARCHAR"), ("DATETIME", "TIMESTAMP")):
        schema = [statement.replace(old, new) for statement in schema]
    rows = [(x, f"{year}-06-01", (x + year) % 2) for x in range(1, 60) for year in range(2022, 2026)]
    table = pd.DataFrame(rows, columns=["CustomerId", "date", "label"])
    graph = prepared(path, table)
    assert (len(graph.schema.node_types), len(graph.schema.relations), graph.num_nodes) == (11, 22, 15_607)
    assert_same_graph(graph, prepared(postgres("chinook", schema, tables), table))
    assert_same_graph(graph, prepared(as_folder(tables, tmp_path), table))


def test_a_server_is_read_in_one_snapshot_although_it_changes_meanwhile(postgres, monkeypatch, tmp_path):
    url = shop_on(postgres, "changing")
    monkeypatch.setattr(
        snapshots.progress,
        "begin",
        lambda what, *_: execute(url, "UPDATE orders SET total = 1") if what.endswith("table order_lines") else None,
    )
    assert_same_graph(prepared(url), prepared(as_sqlite(shop(), tmp_path / "shop.db")))
    assert prepared(url).features("orders") is None  # its one column is now constant


def test_a_run_on_a_server_resumes_on_its_snapshot_on_other_ranks_and_stores_no_password(
    postgres, tmp_path, monkeypatch
):
    url, asked = shop_on(postgres, "shop"), examples(days=[190]).drop(columns="churned")
    options = {"train.epochs": 4, "train.batch_size": 50}
    whole = trained(url, examples(), tmp_path / "whole", **options)
    trained(url, examples(), tmp_path / "parts", **options, **{"train.max_steps": 8, "launch.nproc": 3})
    before = whole.predict(examples=asked)["p_1"].to_numpy()
    execute(url, "UPDATE orders SET total = 90")
    parts = trained(url, examples(), tmp_path / "parts", **options)
    assert parts.metrics["steps"] == whole.metrics["steps"] == 16
    assert parts.predict()["p_1"].to_numpy() == pytest.approx(whole.predict()["p_1"].to_numpy(), abs=1e-4)
    assert abs(distgnn.load(whole.dir).predict(examples=asked)["p_1"].to_numpy() - before).max() > 1e-3
    stored = [
        file for root in (tmp_path, Path(os.environ["DISTGNN_CACHE"])) for file in root.rglob("*") if file.is_file()
    ]
    assert not [file for file in stored if PASSWORD.encode() in file.read_bytes()]
    monkeypatch.setenv("PGPASSWORD", "wrong-word")
    with pytest.raises(distgnn.UserError, match=r"password authentication failed.*PGPASSWORD") as error:
        prepared(url)
    assert "wrong-word" not in str(error.value)


def test_random_labels_come_out_at_chance_and_a_run_survives_the_loss_of_its_cache(tmp_path, monkeypatch):
    path = as_sqlite(shop(customers=600, orders=3000), tmp_path / "shop.db")
    run = trained(path, examples(customers=600), tmp_path / "run", **{"train.epochs": 5, "train.refit": True})
    assert abs(run.metrics["test"]["roc_auc"] - 0.5) < 0.07
    before = run.predict()
    monkeypatch.setenv("DISTGNN_CACHE", str(tmp_path / "empty"))
    assert distgnn.load(run.dir).predict() == before
