"""What the feature encoder makes of raw columns."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.preprocessing import StandardScaler

import distgnn
from distgnn.cli import main
from distgnn.config.compose import overrides_of
from distgnn.config.schema import check
from distgnn.data import Interactions, Tables, TargetSpec, describe, prepare, stage
from distgnn.data.features import text
from distgnn.data.features.numbers import Number, looks_like_id
from distgnn.runs.plan import phases
from distgnn.runs.resuming import configure
from distgnn.system import machine
from tests.data.advice import choices
from tests.data.graphs import NODES, PAIRS, features
from tests.data.node_tables import LABEL, NEWER, N, inheriting, line, random, raw_columns, refusal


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
        "late": "number: .*150 missing values filled and flagged",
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
    np.testing.assert_allclose(found[:, 0], stats.zscore(days.astype("int64").to_numpy()), atol=1e-5)
    np.testing.assert_allclose(found[:, 1], np.sin((days.day_of_week - 3) / 7 * 2 * np.pi), atol=1e-5)


@pytest.mark.parametrize(("gap", "keys"), [("", {}), ("NA", {}), ("nan", {}), ("-999.0", {"missing": ["-999"]})])
def test_a_gap_is_filled_with_the_median_flagged_and_counted(source, gap, keys):
    graph = prepare(source({"x": [gap, "10", "20", "90"]}, scale="none", **keys), PAIRS)
    assert graph.features("node").tolist() == [[20, 1], [10, 0], [20, 0], [90, 0]]
    assert "1 missing value filled and flagged" in line(graph, "x")


def test_prices_and_percentages_are_numbers_and_addresses_and_tickets_are_not(source):
    columns = {"price": ["$1,200.50", "-$3", "1,000,000 €"] * 4, "rate": ["12%", "7.5 %", "0%"] * 4}
    columns |= {"ip": [f"10.0.0.{i}" for i in range(12)], "ticket": [f"{'PC ' * (i < 4)}{90 + i}" for i in range(12)]}
    graph = prepare(source(columns, scale="none"), PAIRS)
    assert graph.features("node")[:3].tolist() == [[1200.5, 12], [-3, 7.5], [1e6, 0]]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_targets_are_read_as_features_are(source, form):
    cells = ["$413.50", "$1,200", "−$3", "1,000,000 €", "7.5 %", "n/a", "-999.00"]
    tables = source({"x": cells, "label": cells}, form=form, scale="none", missing=["-999"])
    graph, wanted = prepare(tables, TargetSpec("values")), [413.5, 1200, -3, 1e6, 7.5]
    assert graph.labels[:5].tolist() == graph.features("node")[:5, 0].tolist() == wanted
    assert np.isnan(graph.labels[5:]).all() and graph.features("node")[5:, 1].all()


def test_prices_on_edges_are_numbers_to_predict(write):
    edges = write("e.csv", "src,dst,paid\n" + "".join(f"{i},{i + 1},${i}.50\n" for i in range(9)))
    assert Tables(edges=edges, edge_label="paid").learnable() == "numbers"


@pytest.mark.parametrize("unit", ["", " €"])
def test_a_point_that_may_group_thousands_is_refused_unless_other_numbers_settle_it(write, unit):
    small = "".join(f"{row};{row}{unit};30\n" for row in range(2, 150))
    ring = write("e.csv", "src;dst\n" + "".join(f"{row};{(row + 1) % 150}\n" for row in range(150)))

    def tables(other, **keys):
        nodes = write("n.csv", f"id;rent;size\n1;950{unit};{other}\n{small}0;1.200{unit};30\n")
        return Tables(nodes=nodes, edges=ring, scale="none", **keys)

    ways = choices(refusal(tables(40), PAIRS))[:2]
    firsts = [prepare(tables(40, **keys), PAIRS).features("node")[0, 0] for keys in ways]
    assert firsts == pytest.approx([1200, 1.2])
    assert prepare(tables(40.5), PAIRS).features("node")[0, 0] == pytest.approx(1.2)


def test_an_unreadable_date_is_refused_and_a_missing_one_is_not(source):
    column = {"joined": ["2024-01-05", "2024-03-01", "2024-02-30", "NaT", "2023-07-09", "0000-00-00", "2023-01-01"]}
    assert 'line 4, has no date under "joined": "2024-02-30"' in refusal(source(column), PAIRS)
    assert "3 missing values" in line(prepare(source(column, missing="2024-02-30"), PAIRS), "joined")


def test_a_word_among_numbers_is_refused_with_ways_out_that_work(source):
    column = {"x": ["refused", *random().integers(5, size=N - 1)]}
    assert "line 2" in (message := refusal(source(column), PAIRS))
    for key, value, width in (("missing", "Refused", 2), ("categorical", "x", 64), ("ignore", "x", 0)):
        assert f"data.{key}" in message
        assert prepare(source(column, **{key: value}), PAIRS).schema.node_types[0].feature_width == width


def test_lists_and_matrices_stay_as_they_are_with_gaps_filled_and_a_warning_of_wild_scales(source):
    graph = prepare(source({"features": [[1.0, 9e5], None, [3.0, 1e5]]}, form="parquet"), PAIRS)
    assert graph.features("node").tolist() == [[1, 9e5, 0], [2, 5e5, 1], [3, 1e5, 0]]
    assert "values up to 9e+05" in graph.report["warnings"][0]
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


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the libraries: a model's embeddings show its revision, and `hub.main` is the newest."""

    class Model:
        def __init__(self, name, revision, trust_remote_code, device="cuda"):
            self.vector, self.device, hub.model = [len(revision or hub.main)], device, self

        def to(self, device):
            self.device = device

        def encode(self, texts, **_):
            hub.devices |= {self.device} if any(texts) else set()
            return np.array([self.vector] * len(texts), np.float32)

    hub = SimpleNamespace(main="a", SentenceTransformer=Model, snapshot_download=lambda *_, **__: f"all/{hub.main}")
    hub.devices = set()  # on which texts were embedded
    monkeypatch.setitem(sys.modules, "sentence_transformers", hub)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    yield hub
    text._model.cache_clear()


def test_newer_data_is_embedded_by_the_revision_that_the_run_used(source, hub):
    keys = {"text": "about", "text_model": "some/model"}
    graph = prepare(source({"about": ["a", "b", "c"]}, **keys), PAIRS)
    hub.main = "bb"
    text._model.cache_clear()
    newer = source({"about": ["d", "e", "f"]}, **keys)
    assert prepare(inheriting(newer, graph), NEWER).features("node")[0] == graph.features("node")[0] == 3
    assert prepare(newer, PAIRS).features("node")[0] == 6


@pytest.mark.parametrize(("device", "used"), [("cpu", "cpu"), ("auto", "cuda")])
@pytest.mark.parametrize("caller", ["command", "call", "training"])
def test_a_text_model_follows_launch_device_and_leaves_the_gpu(
    caller, device, used, source, hub, empty_cache, monkeypatch
):
    monkeypatch.setattr(machine, "usable_gpus", lambda: 1)
    tables = source({"about": list("abcdefgh" * 5), "label": [0, 1, 1, 0, 1] * 8})
    options = {"data": "tables", "data.nodes": tables.nodes, "data.edges": tables.edges, "data.text": "about"}
    options |= {"data.text_model": "some/model", "launch.device": device}
    if caller == "command":
        assert main(["prepare", *overrides_of(options)]) == 0
    elif caller == "call":
        distgnn.prepare(options)
    else:
        phases(check(configure([], options)))
    assert hub.devices == {used} and hub.model.device == "cpu"


def test_a_model_folder_that_has_changed_is_refused(source, hub, write, tmp_path):
    write("model/weights", "1")
    tables = source({"about": ["a", "b", "c"]}, text="about", text_model=str(tmp_path / "model"))
    graph = prepare(tables, PAIRS)
    write("model/weights", "2")
    text._model.cache_clear()
    assert "have changed" in refusal(inheriting(tables, graph), NEWER)


@pytest.mark.slow
def test_a_text_model_embeds_meaning_and_serves_newer_data(source):
    library, name = pytest.importorskip("sentence_transformers"), "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["a physician", "the doctor", "cheap flights", None]
    graph = prepare(source({"about": texts}, text="about", text_model=name), PAIRS)
    x = graph.features("node")
    np.testing.assert_allclose(x[:3], 3 * library.SentenceTransformer(name).encode(texts[:3]), atol=1e-4)
    assert re.search("at revision [0-9a-f]{8}", line(graph, "about"))
    assert x[0] @ x[1] > 2 * x[0] @ x[2] and not x[3].any()
    newer = prepare(inheriting(source({"about": texts[::-1]}), graph), NEWER)
    np.testing.assert_allclose(newer.features("node"), x[::-1], atol=1e-4)
