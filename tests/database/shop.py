"""A small shop, and the ways to store its tables."""

import atexit
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import distgnn
from distgnn.data import stage
from distgnn.graph.encoders import read_encoders

START = pd.Timestamp("2024-01-01")
SCHEMA = """
CREATE TABLE customers (id INT PRIMARY KEY, country TEXT, birth_date TEXT, referred_by INT REFERENCES customers);
CREATE TABLE products (id INTEGER PRIMARY KEY, price REAL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, placed_at TEXT, total REAL, updated_at TEXT
);
CREATE TABLE order_lines (
    order_id INTEGER REFERENCES orders, product_id INTEGER REFERENCES products, quantity INTEGER, damage REAL,
    PRIMARY KEY (order_id, product_id)
);
"""
QUICK = {"model.hidden": 16, "train.epochs": 2, "launch.threads": 1}


def day(days):
    return START + pd.to_timedelta(days, "D")


def shop(customers=60, orders=400, seed=0):
    random = np.random.default_rng(seed)
    placed = day(random.uniform(0, 200, orders)).floor("s")
    lines = pd.DataFrame({"order_id": np.arange(orders).repeat(2), "product_id": random.integers(0, 5, 2 * orders)})
    lines["product_id"] += np.tile([0, 5], orders)
    return {
        "customers": pd.DataFrame(
            {
                "id": range(customers),
                "country": random.choice(["DE", "FR", "PL"], customers),
                "birth_date": day(-random.integers(7000, 20000, customers)).strftime("%F"),
                "referred_by": pd.array([None if i % 3 == 0 else i // 2 for i in range(customers)], "Int64"),
            }
        ),
        "products": pd.DataFrame({"id": range(10), "price": random.uniform(1, 50, 10).round(2)}),
        "orders": pd.DataFrame(
            {
                "id": range(orders),
                "customer_id": random.integers(0, customers, orders),
                "placed_at": placed.strftime("%F %T"),
                "total": random.uniform(5, 90, orders).round(2),
                "updated_at": (placed + pd.Timedelta(days=9)).strftime("%F %T"),
            }
        ),
        "order_lines": lines.assign(
            quantity=random.integers(1, 6, len(lines)), damage=(random.random(len(lines)) < 0.05).astype(float)
        ),
    }


def examples(customers=60, days=(60, 90, 120, 150, 180), seed=0):
    """With random labels."""
    rows = pd.MultiIndex.from_product([day(list(days)).strftime("%F"), range(customers)], names=["date", "customer_id"])
    frame = rows.to_frame(index=False)[["customer_id", "date"]]
    return frame.assign(churned=np.random.default_rng(seed).integers(0, 2, len(frame)))


def as_folder(tables, folder):
    folder.mkdir(exist_ok=True)
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder


def as_sqlite(tables, path, schema=SCHEMA):
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(schema)
        for name, frame in tables.items():
            frame.to_sql(name, database, if_exists="append", index=False)
    return path


def shop_keys():
    """The keys of a tiny shop, whose files are gone when the process ends."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    path = as_folder(shop(customers=20, orders=80), Path(folder))
    return {"data": "database", "data.path": str(path), "data.examples": stage(examples(customers=20))}


def prepared(path, table=None, **keys):
    table = examples() if table is None else table
    options = {f"data.{key}": value for key, value in keys.items()}
    return distgnn.prepare({"data": "database", "data.path": str(path), "data.examples": table} | options)


def trained(path, table, folder, **options):
    keys = {"data": "database", "data.path": str(path), "data.examples": table, "run.dir": str(folder)}
    return distgnn.train(keys | QUICK | options)


def links(graph, relation):
    """The set of (id, id) pairs of a relation."""
    number = [each.name for each in graph.schema.relations].index(relation)
    ids = [name for kind in graph.schema.node_types for name in graph.ids(kind.name).to_pylist()]
    destinations = np.arange(graph.num_nodes).repeat(np.diff(graph.indptr))
    own = graph.relation == number
    return {(ids[src], ids[dst]) for src, dst in zip(graph.indices[own], destinations[own], strict=True)}


def times(graph, name):
    kind = graph.schema.node_type(name)
    return dict(zip(graph.ids(name).to_pylist(), graph.node_time[kind.start : kind.stop].tolist(), strict=True))


def features(graph, name):
    stored = read_encoders(graph.path).fitted["nodes"].get(name, {"columns": []})
    return {column["name"] for column in stored["columns"] if "unused" not in column}


def assert_same_graph(first, second):
    assert first.schema == second.schema
    names = sorted(file.name for file in first.path.glob("*.npy"))
    assert names == sorted(file.name for file in second.path.glob("*.npy"))
    for name in names:
        np.testing.assert_array_equal(np.load(first.path / name), np.load(second.path / name), name)
    assert all(first.ids(kind.name) == second.ids(kind.name) for kind in first.schema.node_types)
