"""A file that is probably misread stops `prepare`. Each way on that the message shows works, and sound files pass."""

import io
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import io as scipy_io
from scipy import sparse

from distgnn.cli import main
from distgnn.data import prepare, read_ids
from distgnn.data.io.matrices import read_matrix, read_pairs
from distgnn.data.raw_graph import Report
from distgnn.system.errors import UserError
from tests.data.advice import choices
from tests.data.graphs import PAIRS, ids, pairs
from tests.data.small_files import LOG, edges, lines, log, read

WORDS = ["".join(letters) for letters in np.random.default_rng(0).choice(list("bcdfghjk"), (1500, 8))]


def stop(source, cause):
    with pytest.raises(UserError, match=re.escape(cause)) as caught:
        prepare(source, PAIRS)
    return str(caught.value)


def ways_on(source, cause):
    """The graph after each run of overrides that the error advises."""
    return [read(replace(source, **keys)) for keys in choices(stop(source, cause))]


@pytest.mark.parametrize("header", [[("user id", "item")], []])
def test_a_missing_value_is_no_id_unless_the_user_says_so(write, header):
    rows = [*LOG, ("NULL", "i1"), ("\\N", "i2"), ("-1", "i2")]
    dropped, kept = ways_on(log(write("log.csv", [*header, *rows]), missing="-1"), '"NULL", "\\N" as an id')
    assert pairs(dropped) == {*LOG, ("-1", "i2")} and pairs(kept) == set(rows)
    assert list(dropped.report["dropped"].values()) == [2]


def test_a_missing_value_in_the_second_column_is_found_too(write):
    dropped, _ = ways_on(log(write("log.csv", [("user", "item"), *LOG, ("u1", "nan")])), '"nan" as an id')
    assert pairs(dropped) == set(LOG)


def test_a_word_like_none_passes_in_a_vocabulary_or_if_a_node_table_lists_it(write):
    chain = [("src", "dst"), *pairwise(WORDS), ("none", WORDS[0]), ("total", WORDS[0])]
    assert {"none", "total"} <= set(ids(prepare(edges(write("words.csv", chain)), PAIRS)))
    stop(edges(write("hub.csv", [*chain, *(("none", word) for word in WORDS[:99])])), '"none" as an id')
    stop(edges(write("null.csv", [*chain, ("NULL", WORDS[0])])), '"NULL" as an id')
    borders = write("borders.csv", "src,dst\nNA,ZA\nZA,BW\nBW,NA\n")
    assert "NA" in ids(read(edges(borders, nodes=write("countries.csv", "id\nNA\nZA\nBW\n"))))


@pytest.mark.parametrize("row", [("# exported 2024-01-01", "24 rows"), ("Total", "24")])
def test_a_total_or_a_remark_below_the_table_is_no_edge(write, row):
    dropped, kept = ways_on(log(write("log.csv", [("user", "item"), *LOG, row])), "a total or a remark")
    assert pairs(dropped) == set(LOG) and pairs(kept) == {*LOG, row}


def test_a_total_or_an_unknown_header_in_a_node_table_is_no_node(write):
    ring, rows = write("ring.csv", LOG), [(name,) for name in sorted({name for row in LOG for name in row})]
    dropped, kept = ways_on(edges(ring, nodes=write("a.csv", [("id",), *rows, ("Total",)])), '"Total"')
    assert (dropped.num_nodes, kept.num_nodes) == (len(rows), len(rows) + 1)
    (kept,) = ways_on(edges(ring, nodes=write("b.csv", [("who",), *rows])), 'column of ids "id"')
    assert "who" in ids(kept) and "id" not in ids(read(edges(ring, nodes=write("c.csv", [("id",), *rows]))))


def test_ids_that_a_spreadsheet_rounded_are_refused_and_the_exact_ones_of_r_are_not(write):
    rows = [*LOG, ("u1", "9.78031E+12"), ("u1", "9.78032E+12")]
    (kept,) = ways_on(log(write("a.csv", [("user", "item"), *rows])), "rounds")
    assert pairs(kept) == set(rows)
    read(log(write("b.csv", [("user", "item"), *LOG, ("1e+05", "i1")])))


@pytest.mark.parametrize(
    ("one", "other"),
    [("2", "2.0"), ("New York", "New\xa0York"), ("Zo\xeb", "Zoe\u0308"), ("ann", "Ann"), ("bob", "\u200bbob")],
)
def test_two_spellings_of_an_id_stop_a_small_graph(write, one, other):
    source = edges(write("edges.csv", [("src", "dst"), (one, "x"), ("x", other)]))
    assert ascii(other)[1:-1] in stop(source, ascii(one)[1:-1])
    assert [set(ids(graph)) for graph in ways_on(source, "look alike")] == [{one, other, "x"}]


def test_a_rare_pair_of_titles_that_differ_in_case_passes_and_a_number_in_two_forms_never_does(write):
    chain = [("src", "dst"), *pairwise(WORDS)]
    graph = prepare(edges(write("a.csv", [*chain, ("Red meat", "Red Meat")])), PAIRS)
    assert ("Red meat", "Red Meat") in pairs(graph) and "look alike" in graph.report["warnings"][0]
    stop(edges(write("b.csv", [*chain, ("Red meat", "Red Meat"), (17, 17.0)])), '"17" and "17.0"')
    stop(edges(write("c.csv", [*chain, (1004, '"1,004"')])), '"1,004" and "1004"')


@pytest.mark.parametrize("header", [('"V1"', '"V2"'), ("wer", "was")])
@pytest.mark.parametrize("rows", [LOG, [(WORDS[n // 4], WORDS[10 + n * 7 % 9]) for n in range(24)]])
def test_an_unknown_header_above_words_is_no_edge(write, header, rows):
    with_header, without = ways_on(edges(write("edges.csv", [header, *rows])), "first row")
    assert pairs(with_header) == set(rows) and len(pairs(without)) == len(rows) + 1


def test_a_first_row_of_rare_names_passes_where_most_names_are_rare(write):
    rows = list(zip(WORDS[:30], WORDS[30:60], strict=True))
    assert pairs(prepare(log(write("log.csv", rows)), PAIRS)) == set(rows)


@pytest.mark.parametrize("source", [edges, log])
def test_the_relation_of_headerless_triples_is_no_node(write, source):
    path = write("triples.tsv", lines(((a, ["owns", "likes"][n % 2], b) for n, (a, b) in enumerate(LOG)), "\t"))
    untyped, *typed, as_given = choices(stop(source(path), "head, relation and tail"))
    assert pairs(read(source(path, **untyped))) == set(LOG) and "owns" in ids(read(source(path, **as_given)))
    assert len(typed) == (source is edges)
    for keys in typed:
        graph = prepare(source(path, **keys), replace(PAIRS, target="owns"))
        assert {"owns", "likes"} <= {relation.name for relation in graph.schema.relations}


@pytest.mark.parametrize("relation", ["{}", "_kind_{}"])
def test_triples_of_numbered_nodes_and_many_relations_are_noticed_too(write, relation):
    rows = [(n, relation.format(n % 12), (n * 7 + 1) % 200) for n in range(200)]
    source = edges(write("triples.tsv", lines(rows, "\t")))
    triples = read(replace(source, **choices(stop(source, "head, relation and tail"))[0]))
    assert pairs(triples) == {(str(head), str(tail)) for head, _, tail in rows}


@pytest.mark.parametrize(
    ("source", "time"),
    [(edges, lambda n: 30000 + n // 2 * 20), (log, lambda n: 1_700_000_000 + n), (log, lambda n: f"{1900 + n}-01-31")],
)
def test_a_time_in_the_first_column_is_no_node(write, source, time):
    contacts = [(str(1400 + n % 25), str(1400 + (n % 25 + 1 + n // 25) % 25)) for n in range(100)]
    path = write("contacts.tsv", lines(((time(n), *pair, "g1", "g2") for n, pair in enumerate(contacts)), "\t"))
    timed, as_given = choices(stop(source(path), "looks like a time"))
    assert timed["time"] == 0 and pairs(read(replace(source(path), **timed))) == set(contacts)
    assert str(time(0)) in ids(read(replace(source(path), **as_given)))


@pytest.mark.parametrize("source", [edges, log])
def test_sound_headerless_tables_of_three_columns_pass(write, source):
    rng = np.random.default_rng(0)
    users, items = np.sort(rng.integers(1000, 1100, 400)), rng.integers(1, 60, 400)
    for n, columns in enumerate(
        [
            (users, items, rng.integers(1, 6, 400)),  # ratings
            (users, items, rng.integers(1, 9000, 400)),  # plays
            (users + 1_700_000_000, items, rng.integers(1, 6, 400)),  # long ids
            ([f"u{user}" for user in users], [WORDS[item] for item in items], [f"order{n}" for n in range(400)]),
            (users, items, *rng.integers(2, size=(6, 400))),  # flags
        ]
    ):
        rows = list(zip(*columns, strict=True))
        assert pairs(read(source(write(f"{n}.csv", rows)))) == {(str(a), str(b)) for a, b, *_ in rows}


def bipartite_files():
    rows = [(1 + n % 15, 1 + n * 7 % 10) for n in range(30)]
    scipy_io.mmwrite(market := io.BytesIO(), sparse.coo_array((np.ones(30), np.array(rows).T - 1)))
    return ["% bip positive\n% 30 15 10\n" + lines(((*row, 1, 1300000000) for row in rows), " "), market.getvalue()]


@pytest.mark.parametrize("content", bipartite_files(), ids=["KONECT", "Matrix Market"])
def test_the_two_sides_of_a_bipartite_file_do_not_share_their_numbers(write, content):
    source = edges(write("out.readers", content))
    as_log, as_given = choices(stop(source, "data=interactions"))
    assert read(log(**as_log)).num_nodes == 25 and read(replace(source, **as_given)).num_nodes == 15


@pytest.mark.parametrize(
    ("names", "keys"),
    [("P{}", {}), ("P{}", {"index_label": "user"}), ("{}", {}), ("{}", {"header": False, "index": False})],
)
def test_a_matrix_is_named_as_one_and_the_advised_code_makes_a_table_of_it(write, tmp_path, monkeypatch, names, keys):
    cells = np.array([[(row - column) % 3 == 0 for column in range(8)] for row in range(10)], int)
    frame = pd.DataFrame(cells, [f"c{n}" for n in range(10)], [names.format(n) for n in range(8)])
    message = stop(log(write("matrix.csv", frame.to_csv(**keys))), "looks like a matrix")
    monkeypatch.chdir(tmp_path)
    eval(message.split("`")[1], {"frame": frame})
    graph = read(log("pairs.csv"))
    assert graph.num_nodes == 18 and len(pairs(graph)) == cells.sum()


@pytest.mark.parametrize("keys", [{}, {"header": True, "edge_label": "state_label"}])
@pytest.mark.parametrize("numbers", [2, 4])
def test_a_header_with_too_few_names_is_not_called_a_bad_row(write, keys, numbers):
    header = ("user_id", "item_id", "timestamp", "state_label", "comma_separated_list_of_features")
    rows = [(*pair, n, n % 2, *[0.5] * numbers) for n, pair in enumerate(LOG)]
    path = write("clicks.csv", [header, *rows])
    advised = choices(stop(log(path, **keys), f"has 5 names, but its rows have {4 + numbers} fields"))
    assert all(pairs(read(log(path, user=0, item=1, **keys))) == set(LOG) for keys in advised)


@pytest.mark.parametrize("header", ["user,item,,\n", "user,item\n", "wer,was,,,,,\n", ""])
@pytest.mark.parametrize("padding", [",,", ",,,,,"])
def test_empty_columns_at_the_end_are_no_fault(write, header, padding):
    rows = [("1", "7"), ("1", "8"), ("2", "7"), ("2", "9")]
    assert pairs(read(log(write("log.csv", header + "".join(f"{a},{b}{padding}\n" for a, b in rows))))) == set(rows)


def test_a_value_among_the_empty_columns_is_still_a_fault(write):
    stop(log(write("log.csv", "user,item,,\n1,a,,\n1,b,,\n2,a,,x\n")), "line 4, has more than 2 fields")


def with_notes(changes, count=300):
    """A log of `count` rows, with a title and a note. `changes` gives other cells by row and column."""
    rows = [[f"u{n % 10}", f"i{n}", "title", "ok"] for n in range(count)]
    for (row, column), cell in changes.items():
        rows[row][column] = cell
    return [("user", "item", "title", "note"), *rows]


@pytest.mark.parametrize(
    "changes",
    [
        {(50, 2): '"Weird', (250, 2): 'vinyl 12"', (100, 3): "ok\n"},
        {(50, 2): '"Weird', (51, 2): 'vinyl 12"'},
        {(50, 2): '"Weird', (60, 2): 'vinyl 12"'} | {(n, 0): WORDS[n] for n in range(1, 300, 2)},
        {(50, 2): '"Weird', (60, 3): 'vinyl 12"'},
    ],
)
@pytest.mark.parametrize("skip", [False, True])
def test_stray_quotes_swallow_no_rows(write, changes, skip):
    source = log(write("log.csv", with_notes(changes)), skip_bad_rows=skip)
    assert len(pairs(read(replace(source, **choices(stop(source, "quotation marks join"))[0])))) == 300


def test_text_over_several_lines_is_read(write):
    texts = ['"good,\nvery good"', '"Dear all,\n\nfine, cheap, fast, good\nAnn"', '"ok\n1, 2, 3, go"']
    assert len(pairs(read(log(write("a.csv", with_notes({(n, 3): texts[n % 3] for n in range(300)})))))) == 300
    addresses = [("user", "address", "item"), *((user, '"1 Main St, Apt 3\nSalem, OR"', item) for user, item in LOG)]
    assert pairs(read(log(write("b.csv", addresses)))) == set(LOG)
    _, as_one_cell = choices(stop(source := log(write("c.csv", with_notes({(5, 3): texts[2]}))), "join 2 lines"))
    assert len(pairs(read(replace(source, **as_one_cell)))) == 300


def test_stray_quotes_swallow_no_ids_pairs_or_labels(write, tmp_path):
    for call in (
        lambda: read_ids(write("ids.csv", 'user_id,n\n"u1,1\nu2,1\nu3",1\nu4,1\n')),
        lambda: read_pairs(write("pairs.csv", 'user,item\nu1,"i1\nu2,i2\nu3,i3"\n'), "pairs", ("user", "item")),
        lambda: read_matrix(write("labels.csv", '1\n"2\n3\n4"\n5\n'), "LABEL", Report()),
    ):
        with pytest.raises(UserError, match=r"join 3 lines .* Remove the stray marks\.$"):
            call()


@pytest.mark.parametrize("bad", ["u1", "u1,i1,t,ok,more", "u1,i1,t,ok,a,b,c", ",i1,t,ok"])
def test_skipping_is_advised_and_done_for_a_few_bad_rows_and_not_for_many(write, bad):
    few = log(write("few.csv", lines(with_notes({})) + f"{bad}\n" * 30))
    assert len(pairs(read(replace(few, **choices(stop(few, "line 302"))[0])))) == 300
    many = log(write("many.csv", lines(with_notes({})) + f"{bad}\n" * 100))
    for source in (many, replace(many, skip_bad_rows=True)):
        assert "skip_bad_rows" not in stop(source, "100 of the 400 rows")


def test_rows_without_an_id_are_dropped_by_the_advised_filter_however_many_they_are(write):
    path = write("shop.csv", [("CustomerID", "item"), *LOG, *[("", "i1")] * 20])
    assert [pairs(graph) for graph in ways_on(log(path, skip_bad_rows=True), "too many to skip")] == [set(LOG)]


@pytest.mark.parametrize("changes", [{(50, 2): '"Weird'}, {(50, 2): '"Weird', (250, 2): '12" vinyl'}])
def test_skipping_does_not_take_the_rows_after_an_open_quote_for_one(write, changes):
    (graph,) = ways_on(log(write("log.csv", with_notes(changes)), skip_bad_rows=True), "of the 300 rows")
    assert len(pairs(graph)) == 300


def test_the_few_lines_after_an_open_quote_are_counted_one_by_one(write):
    changes = {(0, 3): '"two\n\nlines"', (290, 2): '"Weird'}
    graph = read(log(write("log.csv", with_notes(changes)), skip_bad_rows=True))
    assert len(pairs(graph)) == 290 and sum(graph.report["dropped"].values()) == 10


def test_a_name_that_the_terminal_cannot_show_is_escaped_and_stops_nothing(tmp_path, monkeypatch):
    (path := tmp_path / "edges.csv").write_text(
        "src,kind,dst\n" + "".join(f"{i},{'aë'[i % 2]},{i + 1}\n" for i in range(40)), "utf-8"
    )
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    keys = ["data=tables", f"data.edges={path}", "data.relation=kind", "task=link", "task.decoder=distmult"]
    assert main(["prepare", *keys]) == 0
    assert rb"rev_\xeb" in terminal.buffer.getvalue()
