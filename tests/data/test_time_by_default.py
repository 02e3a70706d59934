"""Times are respected without any key: which graphs are split and sampled by time, which are cut, and what stops."""

import re

import numpy as np
import pandas as pd
import pytest

import distgnn
from distgnn.data import describe
from distgnn.data.source import COLUMN_OR_RANDOM
from distgnn.system.errors import UserError
from tests.cases import labelled_edges, payments
from tests.data.graphs import members, stored

START = pd.Timestamp("2024-01-01")
FRAME = payments(400, 30)
EDGES = labelled_edges(FRAME) | {"data.edge_id": "tx"}
LINKS = {"data": "tables", "data.edges": FRAME[["src", "dst", "time"]]}
PEOPLE = pd.DataFrame({"id": range(30), "time": np.arange(30) * 6 + 20, "x": np.arange(30) % 7, "label": [0, 1] * 15})
NODES = LINKS | {"data.nodes": PEOPLE}
FORMS = {
    "dates": lambda moments: moments.strftime("%Y-%m-%d %H:%M:%S"),
    "day first": lambda moments: moments.strftime("%d/%m/%Y"),
    "typed": lambda moments: moments,
    "digits": lambda moments: moments.strftime("%Y%m%d").astype(int),
    "digits with a clock": lambda moments: moments.strftime("%Y%m%d%H%M%S").astype(np.int64),
    "seconds": lambda moments: moments.as_unit("s").astype(np.int64),
    "milliseconds": lambda moments: moments.as_unit("ms").astype(np.int64),
    "nanoseconds": lambda moments: moments.as_unit("ns").astype(np.int64),
}


def quick_first(count, cases):
    """The cases after the first `count` only run with the slow tests."""
    values = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [pytest.param(*own, marks=[pytest.mark.slow] * (place >= count)) for place, own in enumerate(values)]


def days(numbers):
    return START + pd.to_timedelta(np.asarray(numbers), "D")


def edges_of(graph):
    """The message edges outside the History, as unordered pairs of ids."""
    ids, dst = graph.ids("node").to_pylist(), np.arange(graph.num_nodes).repeat(np.diff(graph.indptr))
    return {frozenset((int(ids[u]), int(ids[v]))) for u, v in zip(graph.indices, dst, strict=True)}


def pairs_in(frame):
    return set(map(frozenset, zip(frame["src"], frame["dst"], strict=True)))


def two_relations(paid, met, name="time", **keys):
    """Labelled payments, and meetings between other pairs, with these times."""
    meetings = pd.DataFrame({"src": np.arange(len(met)) % 30, "dst": np.arange(len(met)) % 7 + 30, name: met})
    pays = {"path": FRAME.assign(time=paid), "edge_label": "fraud", "edge_id": "tx"}
    return {"data": "tables", "data.edges": {"pays": pays, "meets": {"path": meetings, **keys}}}


def meetings_before_each_payment(graph):
    relation, incoming = [each.name for each in graph.schema.relations].index("meets"), graph.history.incoming
    times = incoming.time[incoming.segments.relation.repeat(np.diff(incoming.segments.offsets)) == relation]
    counts = (times[None] < graph.rows.time[:, None]).sum(1) // 2
    return pd.Series(counts, graph.row_ids().to_pylist())[FRAME["tx"]].tolist()


def advised(options, message):
    """The keys that the refusal of these options advises."""
    with pytest.raises(UserError, match=message) as refusal:
        distgnn.prepare(options)
    return re.findall(r"\b((?:data|sampler)\.[\w.]+)=(\w+)", str(refusal.value))


@pytest.mark.parametrize("options", [EDGES, LINKS, NODES], ids=["labelled edges", "pairs", "labelled nodes"])
def test_examples_with_times_get_the_graph_that_temporal_sampling_asks_for(options):
    graph = distgnn.prepare(options)
    assert graph.history is not None
    assert stored(graph) == stored(distgnn.prepare(options | {"sampler.temporal": True, "data.split": "time"}))
    assert "held-out" not in " ".join(graph.report["dropped"])


def test_the_latest_nodes_are_held_out():
    graph = distgnn.prepare(NODES)
    assert [members(graph, name) for name in ("val", "test")] == [{"24", "25", "26"}, {"27", "28", "29"}]


@pytest.mark.parametrize(
    "off", quick_first(1, [{"data.split": "random"}, {"data.split": COLUMN_OR_RANDOM}, {"data.time": "none"}])
)
@pytest.mark.parametrize("options", [EDGES, LINKS], ids=["labelled edges", "pairs"])
def test_with_time_turned_off_the_graph_is_that_of_the_table_without_times(options, off):
    timeless = FRAME.drop(columns="time") if options is EDGES else FRAME[["src", "dst"]]
    assert stored(distgnn.prepare(options | off)) == stored(distgnn.prepare(options | {"data.edges": timeless}))


def test_recommend_splits_by_time_unless_told_not_to_and_needs_no_history():
    log = {"data": "interactions", "data.path": FRAME[["src", "dst", "time"]]}
    assert stored(graph := distgnn.prepare(log)) == stored(distgnn.prepare(log | {"data.split": "time"}))
    assert graph.history is None and graph.events("train").time.max() < graph.events("val").time.min()
    timeless = distgnn.prepare(log | {"data.path": FRAME[["src", "dst"]]})
    assert stored(distgnn.prepare(log | {"data.split": "random"})) == stored(timeless)


@pytest.mark.parametrize(
    "key",
    [
        {"sampler": "cluster"},
        {"sampler.temporal": False},
        {"sampler.weighted": True},
        {"data.half_life": 50},
        {"data.degree_encoding": 4},
        {"data.laplacian_positions": 2},
        {"task": "classify", "task.inductive": True},
    ],
    ids=str,
)
def test_where_temporal_sampling_is_ruled_out_the_graph_ends_with_the_training_examples(key):
    graph = distgnn.prepare(NODES | key)
    assert graph.history is None and members(graph, "test") == {"27", "28", "29"}
    assert edges_of(graph) == pairs_in(FRAME.query("time <= 158 and src < 24 and dst < 24"))
    assert "later than the training examples" in describe(graph)


def test_a_refit_ends_with_the_validation_examples():
    graph = distgnn.prepare(NODES | {"sampler": "cluster", "train.refit": "only"})
    assert edges_of(graph) == pairs_in(FRAME.query("time <= 176 and src < 27 and dst < 27"))


def test_an_own_split_is_kept_and_no_held_out_example_sees_a_later_edge():
    people = PEOPLE.assign(split=["train"] * 15 + ["test", "val"] + ["train"] * 13)
    temporal, cut = (distgnn.prepare(NODES | {"data.nodes": people} | key) for key in ({}, {"sampler": "saint"}))
    assert temporal.history is not None and members(temporal, "test") == members(cut, "test") == {"15"}
    assert edges_of(cut) == pairs_in(FRAME.query("time <= 110 and src <= 15 and dst <= 15"))


def test_own_pairs_that_do_not_follow_in_time_are_kept_without_temporal_sampling():
    frame = FRAME.drop_duplicates(["src", "dst"]).query("src < dst")[["src", "dst", "time"]]
    frame["split"] = np.resize(["train"] * 8 + ["val", "test"], len(frame))
    graph = distgnn.prepare(LINKS | {"data.edges": frame})
    assert graph.history is None and edges_of(graph) == pairs_in(frame.query("split == 'train'"))
    advised(LINKS | {"data.edges": frame, "sampler.temporal": True}, "follow each other in time")


def test_held_out_pairs_need_no_times():
    graph = distgnn.prepare(LINKS | {"data.test_path": pd.DataFrame({"src": [0, 1], "dst": [40, 41]})})
    assert graph.history is None and len(graph.pairs("test")) == 2


def test_a_few_coarse_times_fill_every_split():
    graph = distgnn.prepare(NODES | {"data.nodes": PEOPLE.assign(time=np.repeat([50, 100, 150], 10))})
    assert [members(graph, name) for name in ("val", "test")] == [set(map(str, range(k, k + 10))) for k in (10, 20)]


def test_examples_of_one_time_are_split_at_random_and_still_see_only_their_past():
    options = NODES | {"data.nodes": PEOPLE.assign(time=100), "data.test_fraction": 0.3}
    people = pd.concat([PEOPLE.assign(time=100)[:20], pd.DataFrame({"id": range(20, 30)})])
    graph = distgnn.prepare(options | {"data.nodes": people})
    assert graph.history is not None and len(graph.nodes("test"))
    assert edges_of(graph) == pairs_in(FRAME.query("time <= 100"))


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        (np.resize(["Mon", "Tue", "Wed"], 400), {}),
        (np.resize(["10:30", "11:45"], 400), {}),
        (np.full(400, "2024-03-16"), {}),
        (FRAME["amount"], {"data.head_features": ["time"]}),
        (FRAME["amount"], {"data.weight": "time"}),
        (FRAME["amount"], {"data.edge_label": "time"}),
    ],
    ids=["weekdays", "times of day", "one date", "a feature", "a weight", "the label"],
)
def test_a_column_called_time_that_orders_nothing_is_no_time(column, keys):
    graph = distgnn.prepare(EDGES | {"data.edges": FRAME.assign(time=column)} | keys)
    assert graph.history is None and graph.rows.time is None


@pytest.mark.parametrize("form", quick_first(1, ["seconds", "dates"]))
def test_the_examples_only_column_of_dates_needs_no_key(form, write):
    frame = FRAME[["src", "dst"]].assign(paid_at=FORMS[form](days(FRAME["time"])))
    named = distgnn.prepare(LINKS | {"data.edges": frame, "data.time": "paid_at"})
    assert named.history is not None and stored(distgnn.prepare(LINKS | {"data.edges": frame})) == stored(named)
    headless = write("edges.csv", frame.to_csv(index=False, header=False))
    assert stored(distgnn.prepare(LINKS | {"data.edges": headless})) == stored(named)


@pytest.mark.parametrize(
    ("paid", "met"),
    quick_first(3, [("dates", "digits"), ("seconds", "milliseconds"), *((form, "dates") for form in reversed(FORMS))]),
)
def test_times_of_different_kinds_keep_their_order(paid, met):
    meetings = np.arange(0, 200, 3)
    graph = distgnn.prepare(two_relations(FORMS[paid](days(FRAME["time"])), FORMS[met](days(meetings))))
    assert meetings_before_each_payment(graph) == np.searchsorted(meetings, FRAME["time"]).tolist()
    assert "Times of meets: 2024-01-01 to 2024-07-17 (" in describe(graph)


@pytest.mark.parametrize("form", quick_first(1, ["dates", "digits", "milliseconds"]))
def test_appended_rows_with_another_kind_of_time_join_the_same_scale(form):
    frame = FRAME.assign(time=FORMS["seconds"](days(FRAME["time"])))
    appended = FRAME[300:].assign(time=FORMS[form](days(FRAME["time"][300:])))
    graph = distgnn.prepare(EDGES | {"data.edges": frame[:300], "data.append": appended})
    assert stored(graph) == stored(distgnn.prepare(EDGES | {"data.edges": frame}))


def test_an_edge_with_only_a_date_is_not_in_the_past_of_that_days_examples():
    meetings = np.arange(0, 200, 3)
    graph = distgnn.prepare(two_relations(days(FRAME["time"] + 0.5), FORMS["digits"](days(meetings))))
    assert meetings_before_each_payment(graph) == np.searchsorted(meetings, FRAME["time"]).tolist()


def test_a_time_format_leaves_the_tables_alone_that_need_none():
    meetings = [0, 1, 31, 32, 60, 61]
    options = two_relations(FORMS["dates"](days(FRAME["time"])), FORMS["day first"](days(meetings)))
    graph = distgnn.prepare(options | {"data.time_format": "%d/%m/%Y"})
    assert meetings_before_each_payment(graph) == np.searchsorted(meetings, FRAME["time"]).tolist()


@pytest.mark.parametrize(
    ("paid", "met"),
    [
        (days(FRAME["time"]), [2023, 2024] * 5),
        (days(FRAME["time"]), np.arange(45290, 45300)),
        (days(FRAME["time"]), 2024010100 + np.arange(10)),
        (FORMS["seconds"](days(FRAME["time"])), np.arange(10)),
        (2000 + FRAME["time"] // 10, np.arange(10)),
        (FRAME["time"], days(range(10))),
    ],
    ids=["years", "serial dates", "digits with an hour", "steps", "years and steps", "examples in steps"],
)
def test_times_without_a_common_scale_are_refused_with_advice_that_works(paid, met):
    options = two_relations(paid, met)
    ((key, value),) = advised(options, "not certain which are earlier")
    distgnn.prepare(two_relations(paid, met, time=value) if key == "data.edges.meets.time" else options | {key: value})


def test_a_year_among_the_dates_of_one_column_is_refused():
    times = np.where(FRAME.index % 50 == 7, "2024", FORMS["dates"](days(FRAME["time"])))
    advised(EDGES | {"data.edges": FRAME.assign(time=times)}, "dates and other numbers")


@pytest.mark.parametrize("scale", quick_first(1, [10**6, 1, 10, 10**5, 10**10]))
def test_plain_counters_of_any_size_stay_as_they_are(scale):
    meetings = np.arange(100, 200, 3)
    graph = distgnn.prepare(two_relations(FRAME["time"] * scale, meetings * scale))
    assert meetings_before_each_payment(graph) == np.searchsorted(meetings, FRAME["time"]).tolist()


@pytest.mark.parametrize("form", quick_first(1, ["dates", "typed", "seconds"]))
def test_dates_that_no_key_names_stop_a_graph_with_times(form):
    times = days(FRAME["time"]), FORMS[form](days(range(10)))
    advice = advised(two_relations(*times, name="met_on"), 'dates under "met_on"')
    assert advice == [("data.edges.meets.time", "met_on"), ("data.edges.meets.time", "none")]
    named, ignored = (distgnn.prepare(two_relations(*times, name="met_on", time=value)) for _, value in advice)
    assert meetings_before_each_payment(named)[0] == 0 and meetings_before_each_payment(ignored)[0] == 10
    distgnn.prepare(two_relations(*times, name="met_on") | {"data.split": "random"})


@pytest.mark.parametrize("cells", [["10.0.0.1"] * 10, ["1.2.3"] * 10, 10**9 + np.arange(10), ["Room 2024"] * 10])
def test_other_columns_are_not_taken_for_dates(cells):
    distgnn.prepare(two_relations(days(FRAME["time"]), cells, name="note"))


@pytest.mark.parametrize(
    ("earlier", "relations"), [(0, ["buys", "seen_by"]), (9, ["buys", "rev_buys", "seen_by", "rev_seen_by"])]
)
def test_the_same_pairs_turned_round_are_one_relation_only_at_the_same_times(earlier, relations):
    buys = FRAME[["src", "dst", "time"]]
    seen = buys.assign(src=buys["dst"], dst=buys["src"], time=buys["time"] - earlier)
    edges = {
        "buys": {"path": buys, "src_type": "user", "dst_type": "item"},
        "seen_by": {"path": seen, "src_type": "item", "dst_type": "user"},
    }
    graph = distgnn.prepare({"data": "tables", "data.edges": edges, "task": "link", "task.target": "buys"})
    assert [each.name for each in graph.schema.relations] == relations


def test_a_relation_after_every_example_stops():
    advice = advised(two_relations(FRAME["time"], np.arange(10) + 200), 'No edge of "meets" is earlier')
    assert advice == [("data.edges.meets.time", "none")]
    distgnn.prepare(two_relations(FRAME["time"], np.arange(10) + 200, time="none"))


@pytest.mark.parametrize(("later", "split"), [(0, "auto"), (0, "time"), (1, "auto")])
def test_edges_that_begin_with_their_examples_stop(later, split):
    edges = pd.DataFrame({"src": range(30), "dst": np.arange(30) % 4 + 30, "time": PEOPLE["time"] + later})
    people = pd.concat([PEOPLE, pd.DataFrame({"id": range(30, 34)})])
    options = NODES | {"data.nodes": people, "data.edges": edges, "data.split": split}
    ((key, value),) = advised(options, "none is ever drawn")
    assert distgnn.prepare(options | {key: value}).history is not None


def test_a_relation_that_leads_nowhere_is_not_blamed_on_time():
    options = two_relations(FRAME["time"], np.arange(10) + 200, directed=True)
    assert distgnn.prepare(options).history is not None


def test_later_nodes_of_another_table_send_no_messages():
    notes = pd.DataFrame({"id": range(30), "created_at": PEOPLE["time"] + np.resize([-5, 5], 30)})
    about = {"path": pd.DataFrame({"src": range(30), "dst": range(30)}), "src_type": "note", "dst_type": "person"}
    options = {"data": "tables", "data.nodes": {"person": PEOPLE, "note": notes}, "data.edges": {"about": about}}
    graph = distgnn.prepare(options)
    people = graph.schema.node_type("person")
    loader = distgnn.DataLoader(
        graph, np.arange(people.start, people.stop), distgnn.NeighborSampler([-1]), 1, shuffle=False
    )
    assert [len(batch.blocks[0].indices) for batch in loader] == [1, 0] * 15
