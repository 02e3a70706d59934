"""Columns for a small node table, and what `prepare` says of them."""

import re
import shlex
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest

from distgnn.config.compose import values_of
from distgnn.data import TargetSpec, describe, prepare
from distgnn.graph.encoders import read_encoders
from distgnn.system.bounds import converted
from distgnn.system.errors import UserError
from tests.data.graphs import NODES

N = 200
NEWER = TargetSpec("nodes", everything=True)
LABEL = np.arange(N) % 2


def random(seed=0):
    return np.random.default_rng(seed)


def line(graph, column):
    return next(each.strip() for each in describe(graph).splitlines() if f': "{column}"' in each)


def advice(text, key):
    """What a message says to set `data.<key>` to, as the shell and Hydra read it."""
    typed = re.search(rf"[Ss]et ('?data\.{key}=\S+?)\.(\s|$)", text)[1]
    return {key: values_of(shlex.split(typed))[f"data.{key}"]}


def configured(source, keys):
    """The source with these keys, converted as the configuration converts them."""
    kinds = {field.name: field.type for field in fields(source)}
    return replace(source, **{key: converted(key, value, kinds[key]) for key, value in keys.items()})


def refusal(source, target_spec=NODES):
    with pytest.raises(UserError) as error:
        prepare(source, target_spec)
    return str(error.value)


def inheriting(source, graph):
    return source.inheriting(read_encoders(graph.path).fitted)


def raw_columns():
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(random().integers(1500, size=N), "D")
    return {
        "account": random().integers(10**14, 10**15, N),
        "customerId": random().permutation(N) * 13 + random().integers(5, size=N),
        "store_id": random().integers(900, 904, N),
        "name": [f"Person {each}" for each in range(N)],
        "country": random().choice(["DE", "NA", "FR"], N),
        "tags": random().choice(["a|b", "b", "c | a"], N),
        "joined": days,
        "same": [7] * N,
        "nothing": [None] * N,
        "late": np.where(np.arange(N) < 150, np.nan, random().normal(50, 9, N)),
        "active": random().random(N) < 0.5,
    }
