"""The feature encoder: what it makes of raw columns, and that it stays the same for newer data."""

import json
import re
import shlex
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.preprocessing import StandardScaler

from distgnn.config.compose import values_of
from distgnn.data import Interactions, Tables, TargetSpec, chunked, describe, prepare, stage
from distgnn.data.features.encoder import smallest
from distgnn.data.features.numbers import Number, looks_like_id
from distgnn.errors import UserError
from distgnn.graph.encoders import read_encoders
from tests.data.graphs import NODES, PAIRS, features, stored

N = 200
NEWER = TargetSpec("nodes", everything=True)
LABEL = np.arange(N) % 2


def random(seed=0):
    return np.random.default_rng(seed)


@pytest.fixture
def source(write):
    """Tables of a ring of nodes with these columns, as CSV."""

    def make(columns, edges=None, form="csv", **keys):
        frame = pd.DataFrame({"id": range(len(next(iter(columns.values())))), **columns})
        ring = pd.DataFrame({"src": range(len(frame)), "dst": np.roll(range(len(frame)), 1)})
        nodes = write("nodes.csv", frame.to_csv(index=False)) if form == "csv" else stage(frame)
        edges = write("edges.csv", (ring if edges is None else pd.DataFrame(edges)).to_csv(index=False))
        return Tables(nodes=nodes, edges=edges, **keys)

    return make


def line(graph, column):
    return next(each.strip() for each in describe(graph).splitlines() if f': "{column}"' in each)


def advice(text, key):
    """What a message says to set `data.<key>` to, as the shell and Hydra read it."""
    typed = re.search(rf"[Ss]et ('?data\.{key}=\S+?)\.(\s|$)", text)[1]
    return {key: values_of(shlex.split(typed))[f"data.{key}"]}


def refusal(source, target_spec=NODES):
    with pytest.raises(UserError) as error:
        prepare(source, target_spec)
    return str(error.value)


def inheriting(source, graph):
    return source.inheriting(read_encoders(graph.path).fitted)


def test_the_scales_equal_scikit_learns_and_scipys(source):
    x = random().lognormal(8, 2, 2000).round(2)
    scaled = {
        scale: prepare(source({"x": x}, scale=scale), PAIRS).features("node")[:, 0]
        for scale in ("none", "standard", "quantile", "auto")
    }
    np.testing.assert_allclose(scaled["none"], x, rtol=1e-6)
    np.testing.assert_allclose(scaled["standard"], StandardScaler().fit_transform(x[:, None])[:, 0], atol=1e-5)
    scores = stats.norm.ppf((stats.rankdata(x) - 0.5) / len(x))
    np.testing.assert_allclose(scaled["quantile"].clip(-3, 3), scores.clip(-3, 3), atol=0.13)  # the knots end at ±3
    assert (scaled["auto"] == scaled["quantile"]).all()


@pytest.mark.parametrize(
    ("values", "how"),
    [
        (random().normal(size=999), "as it is"),
        (random().integers(2, size=999), "as it is"),
        (random().poisson(0.05, 999), "as it is"),
        (random().integers(1920, 2020, 999), "standardised"),
        (random().normal(size=999) * 1e-6, "standardised"),
        (random().normal(size=999) + 500 * (random(1).random(999) < 0.3), "standardised"),
        (random().pareto(1, 999), "normal scores"),
        (np.where(random().random(999) < 0.1, -999, random(1).normal(size=999)), "normal scores"),
        (np.r_[random().normal(40, 10, 998), 1e12], "normal scores"),
        (random().lognormal(9, 1, 999) * (random(1).random(999) < 0.05), "normal scores"),
    ],
)
def test_the_automatic_scale_suits_the_distribution_and_bounds_newer_outliers(values, how):
    encoding = Number.fit(values.astype(float), "auto")
    assert str(encoding).startswith(how)
    assert how == "as it is" or 0.4 < encoding.apply(values.astype(float)).std() < 1.1
    assert np.abs(encoding.apply(np.array([-1e30, 1e30]))).max() <= 10


@pytest.mark.parametrize(
    ("values", "is_id"),
    [
        (np.arange(N) + 5000, True),
        (np.arange(N) * 7 + 900_000, True),
        (random().integers(10**14, 10**15, N), True),
        (random().integers(-(2**63), 2**63, N), True),
        (random().integers(2**32, size=N), True),
        (random().integers(10**8, 10**9, N), True),
        (random().integers(1.5e9, 1.7e9, N), False),
        (random().integers(1.5e12, 1.7e12, N), False),
        (random().integers(1.5e15, 1.7e15, N), False),
        (1_600_000_000 + 3600 * np.arange(N), False),
        (random().integers(10**6, size=N), False),
        (random().lognormal(21, 2, N).round(), False),
        (random().random(N), False),
        (random().integers(18, 90, N), False),
    ],
)
def test_ids_are_told_from_times_and_counts(values, is_id):
    assert looks_like_id(values.astype(float), N) == is_id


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


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_each_column_of_a_raw_table_gets_its_role_and_a_line(source, form):
    graph = prepare(source(raw_columns() | {"label": LABEL}, form=form), NODES)
    wanted = {
        "id": "id",
        "label": "label",
        "account": "unused: .* looks like an id",
        "customerId": "unused: .* an id",
        "name": "unused: .* data.text",
        "same": "unused: .* constant",
        "nothing": "unused: .* empty",
        "store_id": "category: .*4 features",
        "country": "category: .*DE, FR, NA",
        "tags": "category: .*a, b, c ",
        "joined": "date: .*standardised, weekday, season",
        "late": "number: .*150 gaps filled and flagged",
        "active": "number: .*as it is",
    }
    assert {name: line(graph, name) for name, form in wanted.items() if not re.match(form, line(graph, name))} == {}
    assert graph.features("node").shape == (N, 18) and 'classes: "0" 100, "1" 100' in describe(graph)


def test_a_named_column_is_used_whatever_it_looks_like_and_alone(source):
    graph = prepare(source(raw_columns(), features=["same", "account"]), PAIRS)
    assert graph.features("node").shape == (N, 2) and graph.features("node")[:, 1].std() == pytest.approx(1)
    graph = prepare(source(raw_columns(), categorical="country", ignore=["joined", "late"]), PAIRS)
    assert graph.features("node").shape == (N, 1 + 64) and line(graph, "tags").startswith("unused")
    assert "no feature table has such a column" in refusal(source(raw_columns(), ignore="joint"), PAIRS)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"])
def test_dates_are_the_same_features_in_any_form(source, form):
    days = raw_columns()["joined"]
    found = prepare(source({"joined": days.strftime(form)}), PAIRS).features("node")
    np.testing.assert_allclose(found[:, 0], stats.zscore(days.astype("int64")), atol=1e-5)
    np.testing.assert_allclose(found[:, 1], np.sin((days.day_of_week - 3) / 7 * 2 * np.pi), atol=1e-5)


@pytest.mark.parametrize(("gap", "keys"), [("", {}), ("NA", {}), ("nan", {}), ("-999.0", {"missing": [-999]})])
def test_a_gap_is_filled_with_the_median_flagged_and_counted(source, gap, keys):
    graph = prepare(source({"x": [gap, "10", "20", "90"]}, scale="none", **keys), PAIRS)
    assert graph.features("node").tolist() == [[20, 1], [10, 0], [20, 0], [90, 0]]
    assert "1 gap filled and flagged" in line(graph, "x")


def test_prices_and_percentages_are_numbers_and_addresses_and_tickets_are_not(source):
    columns = {"price": ["$1,200.50", "-$3", "1,000,000 €"] * 4, "rate": ["12%", "7.5 %", "0%"] * 4}
    columns |= {"ip": [f"10.0.0.{i}" for i in range(12)], "ticket": [f"{'PC ' * (i < 4)}{90 + i}" for i in range(12)]}
    graph = prepare(source(columns, scale="none"), PAIRS)
    assert graph.features("node")[:3].tolist() == [[1200.5, 12], [-3, 7.5], [1e6, 0]]


def test_a_word_among_numbers_is_refused_with_ways_out_that_work(source):
    column = {"x": ["refused", *random().integers(5, size=N - 1)]}
    assert "line 2" in (message := refusal(source(column), PAIRS))
    for key, value, width in (("missing", "Refused", 2), ("categorical", "x", 64), ("ignore", "x", 0)):
        assert f"data.{key}" in message
        assert prepare(source(column, **{key: value}), PAIRS).schema.node_types[0].feature_width == width


def test_lists_and_matrices_stay_as_they_are_with_gaps_filled_and_a_warning_of_wild_scales(source):
    graph = prepare(source({"features": [[1.0, 9e5], None, [3.0, 1e5]]}, form="parquet"), PAIRS)
    assert graph.features("node").tolist() == [[1, 9e5, 0], [2, 5e5, 1], [3, 1e5, 0]]
    assert "values up to 9e+05" in describe(graph)
    matrix = random().normal(size=(N, 3)).astype(np.float32)
    graph = prepare(source({"age": range(N)}, features_path=stage(matrix)), PAIRS)
    assert (graph.features("node") == matrix).all() and not graph.report["warnings"]


def test_genres_are_split_under_interactions_too(write):
    log = write("log.csv", "user,item\n" + "".join(f"{user},{user % 3}\n" for user in range(9)))
    for mark, keys in (("|", {}), ("/", {"label_separator": "/"})):
        films = write("films.csv", f"film no,genres\n0,Noir\n1,Farce{mark}Epic\n2,Noir {mark} farce\n")
        keys |= {"path": log, "item_features": films, "categorical": ["genres"], "category_width": 0}
        keys |= {"id": re.search(r'data\.id="(.*?)"', refusal(Interactions(**keys), PAIRS))[1]}
        assert features(prepare(Interactions(**keys), PAIRS), "item") == {
            "0": [0, 0, 1],
            "1": [1, 1, 0],
            "2": [0, 1, 1],
        }


def test_texts_that_share_words_have_similar_features(source):
    texts = ["Cheap flights to Rome!", "rome: CHEAP flights", "gardening tools", None, "東京の天気", "東京"]
    x = prepare(source({"about": texts}, text="about"), PAIRS).features("node")
    similar = x @ x.T / 9
    assert similar[0, 1] > 0.7 and similar[4, 5] > 0.5 and similar[0, 2] == 0 and not x[3].any()


def test_a_text_model_without_its_package_names_the_extra(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert "pip install sentence-transformers" in refusal(
        source({"about": ["a", "b", "c"]}, text="about", text_model="absent"), PAIRS
    )


@pytest.mark.slow
def test_a_text_model_embeds_meaning_and_serves_newer_data(source):
    library, name = pytest.importorskip("sentence_transformers"), "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["a physician", "the doctor", "cheap flights", None]
    graph = prepare(source({"about": texts}, text="about", text_model=name), PAIRS)
    x = graph.features("node")
    np.testing.assert_allclose(x[:3], 3 * library.SentenceTransformer(name).encode(texts[:3]), atol=1e-4)
    assert x[0] @ x[1] > 2 * x[0] @ x[2] and not x[3].any()
    newer = prepare(inheriting(source({"about": texts[::-1]}), graph), NEWER)
    np.testing.assert_allclose(newer.features("node"), x[::-1], atol=1e-4)


@pytest.mark.parametrize("none", ["unknown", -1, "?"])
def test_a_class_that_means_no_label_is_pointed_out_with_advice_that_works(source, none):
    column = {"label": [none] * 150 + [0, 1] * 25}
    graph = prepare(source(column, **advice(describe(prepare(source(column), NODES)), "missing")), NODES)
    assert graph.classes == ["0", "1"] and sum(graph.report["splits"].values()) == 50 and not graph.report["warnings"]


def test_the_classes_minus_one_and_one_are_no_cause_for_a_warning(source):
    assert not prepare(source({"label": 2 * LABEL - 1}), NODES).report["warnings"]


def test_a_list_of_missing_labels_is_no_label(source):
    graph = prepare(source({"label": ["a|b", "n/a", "a|n/a"]}, label_separator="|", missing="N/A"), NODES)
    assert graph.labels.tolist() == [[1, 1], [0, 0], [1, 0]] and sum(graph.report["splits"].values()) == 2


def test_unsplit_lists_of_labels_are_pointed_out_with_advice_that_works(source):
    column = {"label": ["a", "b", "a|b"] * 20}
    keys = advice(describe(prepare(source(column), NODES)), "label_separator")
    assert prepare(source(column, **keys), NODES).classes == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "cause"), [([f"Person {i}" for i in range(N)], "display names"), (random().random(N), "amounts")]
)
def test_a_label_column_that_holds_no_classes_is_refused_with_ways_out_that_work(source, labels, cause):
    columns = {"Label": labels, "group": LABEL}
    assert re.search(f"{cause}.*data.label.*task=link", refusal(source(columns)))
    assert prepare(source(columns, label="group"), NODES).classes == ["0", "1"]
    assert len(prepare(source(columns), PAIRS).pairs("train"))


def test_a_few_fractional_labels_are_classes_with_a_warning(source):
    graph = prepare(source({"label": [0.5, 1.0, 1.5, 2.5] * 20}), NODES)
    assert len(graph.classes) == 4 and "taken as a class" in graph.report["warnings"][0]


@pytest.mark.parametrize("leak", [np.where(LABEL, "closed", "open"), LABEL * random().uniform(5, 90, N)])
def test_a_column_that_gives_the_label_away_is_pointed_out_with_advice_that_works(source, leak):
    columns = {"refund state": leak, "honest": LABEL + random().normal(0, 0.5, N), "label": LABEL}
    (warning,) = prepare(source(columns), NODES).report["warnings"]
    graph = prepare(source(columns, ignore=re.search('data.ignore="(.*)"', warning)[1]), NODES)
    assert graph.features("node").shape == (N, 1) and not graph.report["warnings"]


@pytest.mark.parametrize("keys", [{}, {"skip_bad_rows": True}])
@pytest.mark.parametrize("shift", [900_000, 1])
def test_a_table_whose_other_column_has_the_edges_ids_is_refused_with_advice_that_works(source, shift, keys):
    columns = {"id": np.arange(N) + shift, "label": LABEL, "new_id": np.arange(N)}
    graph = prepare(source(columns, **advice(refusal(source(columns, **keys)), "id")), NODES)
    assert (graph.num_nodes, graph.num_edges) == (N, 2 * N)


def test_a_table_with_none_of_the_edges_ids_is_not_advised_to_drop_them_all(source):
    message = refusal(source({"id": [f"n{each}" for each in range(N)], "label": LABEL}))
    assert 'like "n0"' in message and "skip_bad_rows" not in message


@pytest.mark.parametrize("unknown", [2, 900])
def test_a_node_that_the_table_lacks_has_missing_features_and_is_counted(source, unknown):
    edges = {"src": np.arange(N + unknown), "dst": np.roll(np.arange(N + unknown), 1)}
    columns = {"x": random().normal(size=N), "kind": ["a", "b", "c", "d"] * 50, "label": LABEL, "split": ["train"] * N}
    graph = prepare(source(columns, edges), NODES)
    assert graph.num_nodes == N + unknown and (graph.labels[N:] == -1).all()
    assert graph.features("node")[-1, 1:].tolist() == [1, 0, 0, 0, 0] and f"{unknown} node ids" in describe(graph)
    assert prepare(source(columns, edges, skip_bad_rows=True), NODES).num_nodes == N


def test_newer_data_is_encoded_as_the_training_data_was(source):
    columns = raw_columns()
    graph = prepare(source(columns), PAIRS)
    newer = {name: list(values[160:170]) for name, values in reversed(columns.items()) if name != "name"}
    newer["country"][0], newer["active"][1], newer["extra"] = "Atlantis", None, list(range(10))
    found = prepare(inheriting(source(newer), graph), NEWER)
    assert found.report["encodings"] == graph.report["encodings"] and found.key != prepare(source(newer), NEWER).key
    assert (found.features("node")[2:] == graph.features("node")[162:170]).all()
    assert "1 row with a value that the fit did not see" in line(found, "country")
    assert line(found, "active").endswith("1 gap filled")
    del newer["late"]
    assert 'lacks "late"' in refusal(inheriting(source(newer), graph), NEWER)


def test_a_warm_start_keeps_each_encoding_unless_its_keys_change(source):
    x = random().normal(500, 100, N)
    graph = prepare(source({"x": x}), PAIRS)
    shifted = {"x": x + 100, "note": [f"text {each}" for each in range(N)]}
    kept = prepare(inheriting(source(shifted), graph), PAIRS)
    np.testing.assert_allclose(kept.features("node"), graph.features("node") + 100 / x.std(), atol=1e-5)
    assert kept.report["encodings"] == graph.report["encodings"]
    refitted = prepare(inheriting(source(shifted, scale="quantile"), graph), PAIRS)
    assert abs(refitted.features("node").mean()) < 0.05 and refitted.report["encodings"] != graph.report["encodings"]


def test_encoders_of_a_later_release_are_refused(tmp_path):
    (tmp_path / "encoders.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="99"):
        read_encoders(tmp_path)


def test_the_sample_is_bounded_and_does_not_depend_on_the_batches(monkeypatch):
    keys = random().integers(2**63, size=1000).astype(np.uint64)
    for order, chunk in ((np.arange(1000), 1000), (random().permutation(1000), 59)):
        monkeypatch.setattr(chunked, "CHUNK", chunk)
        assert order[smallest(keys[order], 50)].tolist() == np.argsort(keys)[:50].tolist()


def test_under_a_split_by_time_nothing_later_shapes_the_encoder(write):
    def encoders(late):
        log = pd.DataFrame({"user": np.arange(100) % 10, "item": range(100), "time": range(100)})
        log["price"] = np.where(log.time < 80, 10.0 * log.time, late)
        items = pd.DataFrame({"item_id": range(100), "size": log.price + 0.5})
        keys = {"path": stage(log), "item_features": stage(items), "edge_features": "price", "split": "time"}
        return [read_encoders(prepare(Interactions(**keys), TargetSpec("pairs", refit=refit)).path) for refit in (0, 1)]

    assert encoders(5) == encoders(1e9)[::-1]


def test_edge_columns_are_encoded_before_repeats_are_merged_in_any_order(write):
    rows = ["a,b,card,10,7", "b,c,cash,,8", "a,b,cash,30,7", "c,d,card,20,7"]
    keys = {"edge_features": ["amount", "how", "till"], "categorical": "till", "scale": "none", "directed": True}
    graphs = [
        prepare(Tables(edges=write("edges.csv", "\n".join(["src,dst,how,amount,till", *each])), **keys), NEWER)
        for each in (rows, rows[::-1])
    ]
    assert graphs[0].edge_features.tolist() == [[20, 0, 0.5, 0.5, 1, 0], [20, 1, 0, 1, 0, 1], [20, 0, 1, 0, 1, 0]]
    assert stored(graphs[0]) == stored(graphs[1])


def test_held_out_files_bring_their_edge_features_into_a_refit(write):
    keys = {"edge_features": "x", "scale": "none", "directed": True, "edges": write("e.csv", "src,dst,x\na,b,1\n")}
    keys |= {"val_path": write("v.csv", "x,src,dst\n5,b,c\n"), "test_path": write("t.csv", "src,dst\nc,d\n")}
    assert prepare(Tables(**keys), TargetSpec("pairs", refit=True)).edge_features.tolist() == [[1], [5]]


def test_version_1_keeps_raw_features_and_has_other_cache_entries(source):
    columns = {"visits": [5e5, 20, 7], "country": ["a", "a", "a"]}
    old = prepare(source(columns, version=1), PAIRS)
    assert old.features("node").tolist() == [[5e5], [20], [7]] and not (old.path / "encoders.json").exists()
    assert prepare(source(columns, scale="none"), PAIRS).key != old.key
    with pytest.raises(UserError, match=r"data\.version=2"):
        source(columns, version=1, text="country")


@pytest.mark.parametrize("refit", [False, True])
def test_every_relation_with_a_time_is_cut_at_the_same_moments(refit):
    def relation(times):
        frame = pd.DataFrame({"user": np.arange(100) % 7, "item": range(100), **times})
        return {"path": stage(frame.iloc[: 100 - (len(times) == 0)]), "src_type": "user", "dst_type": "item"}

    edges = {"buys": relation({"time": range(100)}), "rates": relation({"date": np.arange(100) + 4.5})}
    graph = prepare(
        Tables(edges=edges | {"sees": relation({})}, split="time"), TargetSpec("pairs", "buys", refit=refit)
    )
    counts = dict(zip((each.name for each in graph.schema.relations), np.bincount(graph.relation), strict=True))
    assert [counts[name] for name in ("buys", "rates", "sees")] == [80 + 10 * refit, 75 + 10 * refit, 99]
    assert "No time was read for sees" in describe(graph)
