"""Files that a naive reader gets wrong in silence are read rightly, or get a message whose advice works."""

import io
import os
import shlex
from dataclasses import replace

import numpy as np
import pytest
from scipy import io as scipy_io
from scipy import sparse

from distgnn.config.compose import compose
from distgnn.data import Interactions, prepare, read_ids, stage
from distgnn.data.io.names import override
from distgnn.system.errors import UserError
from tests.data.advice import choices, message_of
from tests.data.graphs import NODES, PAIRS, features, messages, pairs
from tests.data.small_files import LOG, edges, lines, log, read

RING = [(str(n), str(n % 8 + 1)) for n in range(1, 9)]


def followed(source, cause, choice=0, target_spec=PAIRS):
    """The graph after a message that names `cause` was obeyed, which then has no more to say."""
    message = message_of(source, target_spec)
    assert cause in message
    return read(replace(source, **choices(message)[choice]), target_spec)


@pytest.mark.parametrize("header", [":START_ID,role,:END_ID,:TYPE", "a:START_ID(Person),role,b:END_ID(Film),:TYPE"])
def test_the_header_of_a_neo4j_export_names_its_ends(write, header):
    path = write("rels.csv", header + "\n" + lines((a, '"a part"', b, "ACTED_IN") for a, b in LOG))
    assert pairs(read(edges(path))) == set(LOG)


def test_the_ids_of_a_neo4j_node_table_are_found(write):
    nodes = write("nodes.csv", [("personId:ID(Person)", ":LABEL"), *((a, "AB"[int(a) % 2]) for a, _ in RING)])
    assert read(edges(write("ring.csv", RING), nodes=nodes), NODES).classes == ["A", "B"]


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
@pytest.mark.parametrize("field", ["pattern", "real"])
def test_matrix_market_is_read_whatever_its_comments_say(write, field, symmetry):
    matrix = sparse.triu(sparse.random(12, 12, 0.3, random_state=0), 1)
    matrix = (matrix + matrix.T if symmetry == "symmetric" else matrix).tocoo()
    scipy_io.mmwrite(text := io.BytesIO(), matrix, " fields: name title id date", field, symmetry=symmetry)
    wanted = {(str(a + 1), "edge", str(b + 1)): w for a, b, w in zip(*sparse.find(matrix), strict=True)}
    graph = read(edges(write("m.mtx.gz", text.getvalue()), weight="value"))
    assert messages(graph) == pytest.approx(wanted if field == "real" else dict.fromkeys(wanted, 1))
    assert "cut.mtx is not a whole Matrix Market" in message_of(edges(write("cut.mtx", text.getvalue()[:-40])))


def test_arrays_and_sparse_matrices_are_tables_of_edges():
    index = np.array(RING, int).T
    matrix = sparse.coo_array((np.full(8, 2.5), index))
    assert pairs(read(edges(stage(index)))) == pairs(read(edges(stage(index.T)))) == set(RING)
    assert messages(read(edges(stage(matrix)))) == {(a, "edge", b): 2.5 for a, b in RING}
    assert "data.features_path" in message_of(edges(stage(np.ones((3, 4)))))


@pytest.mark.parametrize("cell", ["0,1 1,5 2,25", "[0,1; 1,5; 2,25]", "[0.1,1.5,2.25]", "0.1 1.5 2.25"])
def test_a_list_of_numbers_may_have_decimal_commas(write, cell):
    nodes = write("nodes.tsv", lines([("id", "features"), *((a, cell) for a, _ in RING)], "\t"))
    assert features(read(edges(write("ring.csv", RING), nodes=nodes)))["1"] == pytest.approx([0.1, 1.5, 2.25])


@pytest.mark.parametrize(("separator", "before"), [("\t", 2), (",", 2), ("\t", 3000)])
def test_two_stray_quotes_do_not_swallow_the_rows_between_them_in_silence(write, separator, before):
    rows = [*((f"v{n}", "i1") for n in range(before)), ("u3", '"Weird Al'), *LOG, ("u9", 'Vinyl 12"')]
    path = write("log", lines([("user", "item", "rating"), *((*row, 4) for row in rows)], separator))
    assert pairs(followed(log(path), "join 26 lines")) == set(rows)


def test_stray_quotes_are_noticed_in_the_last_of_many_files(write):
    """DuckDB reads many files in another way than one, and then has no objection to a line break in quotes."""
    parts = [[(f"v{part}-{n}", "i1") for n in range(5)] for part in range(2 * os.cpu_count() + 30)]
    parts[-1] += [("u3", '"Weird Al'), *LOG, ("u9", 'Vinyl 12"')]
    paths = [
        write(f"part-{part:04}.csv", [("user", "item", "rating"), *((*row, 4) for row in rows)])
        for part, rows in enumerate(parts)
    ]
    assert pairs(followed(log(paths), "join 26 lines")) == {row for rows in parts for row in rows}


def test_a_title_that_begins_with_a_quote_is_read(write):
    rows = [*LOG, ("u3", '"Heroes" (live)')]
    assert pairs(read(log(write("log.tsv", lines([("user", "item"), *rows], "\t"))))) == set(rows)
    assert pairs(followed(log(write("log.csv", [("user", "item"), *rows])), "quote")) == set(rows)
    assert read_ids(write("ids.txt", lines([item] for _, item in rows))) == [item for _, item in rows]


@pytest.mark.parametrize("line", ['"{};""{}"";""5"""\r\n', '"{},{},5"\n'])
def test_lines_that_a_spreadsheet_wrapped_in_quotes_are_refused(write, line):
    with pytest.raises(UserError, match="each line in quotes as one cell"):
        prepare(log(write("log.csv", "".join(line.format(*row) for row in [("User-ID", "ISBN"), *LOG]))), PAIRS)


@pytest.mark.parametrize(
    ("separator", "cells", "choice", "wanted"),
    [
        (";", ["950", "1.200"], 0, [950, 1200]),
        (";", ["950", "1.200"], 1, [950, 1.2]),
        (";", ["9,5", "1.200"], 0, [9.5, 1200]),
        (",", ["950", '"1,200"'], 0, [950, 1200]),
        (",", ["950", '"1,200"'], 1, [950, 1.2]),
        (",", ['"1,250.25"', '"12,000"'], None, [1250.25, 12000]),
        (";", ["1.250,25", "12.000"], None, [1250.25, 12000]),
        (";", ["1 250,25", "12\xa0000"], None, [1250.25, 12000]),
        (";", ["0.5", "1.200"], None, [0.5, 1.2]),
    ],
)
def test_a_mark_between_thousands_is_read_where_it_is_evident_or_named(write, separator, cells, choice, wanted):
    weighed = write("edges", lines([("src", "dst", "weight"), (1, 2, cells[0]), (2, 1, cells[1])], separator))
    nodes = write("nodes", lines([("id", "price"), (1, cells[0]), (2, cells[1])], separator))
    sources = edges(weighed), edges(write("pair.csv", "1,2\n"), nodes=nodes, scale="none")
    by_edge, by_node = (read(each) if choice is None else followed(each, "thousands", choice) for each in sources)
    assert [messages(by_edge)[a, "edge", b] for a, b in ("12", "21")] == pytest.approx(wanted)
    assert by_node.features("node")[:, 0].tolist() == pytest.approx(wanted)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_the_encoding_that_an_error_advises_reads_the_file(write, encoding):
    path = write("log.csv.gz", "user,item\r\nZoë,café\r\n".encode(encoding))
    if encoding == "utf-16-le":  # without a byte-order mark, only the user knows
        assert "data.encoding" in message_of(log(path))
        assert pairs(read(log(path, encoding=encoding))) == {("Zoë", "café")}
    else:
        assert pairs(followed(log(path), "not UTF-8")) == {("Zoë", "café")}


@pytest.mark.parametrize(
    ("earlier", "later", "formats"),
    [
        ("1/13/24 10:00", "2/1/24 9:00", 1),
        ("13.01.24", "01.02.24", 2),
        ("13-Jan-24", "01-Feb-24", 1),
        ("2/1/2024 3:04 PM", "1/2/2024 9:00 AM", 2),
    ],
)
def test_the_time_formats_that_an_error_advises_read_the_dates(write, earlier, later, formats):
    path = write("log.csv", [("user", "item", "date"), ("a", "new", later), ("a", "old", earlier)])
    source = Interactions(path=path, split="last", val_fraction=0)
    assert pairs(followed(source, "data.time_format"), "test") == {("a", "new")}
    assert len([followed(source, "time_format", n) for n, _ in enumerate(choices(message_of(source)))]) == formats


def test_where_no_column_is_evident_the_advice_lists_the_candidates(write):
    header = ("InvoiceNo", "Stock Code", "Price", "InvoiceDate", "CustomerID")
    source = log(write("shop.csv", [header, *((7000, item, 1.25, "2021-03-01 10:00", user) for user, item in LOG)]))
    assert choices(message_of(source)) == [{"item": "InvoiceNo"}, {"item": "Stock Code"}]
    assert pairs(followed(source, "no evident item", choice=1)) == set(LOG)
    assert pairs(followed(replace(source, item="StokCode"), "StokCode")) == set(LOG)


@pytest.mark.parametrize("name", ["null", "2019", "it's", 'a "b"', "${x}", "back\\"])
def test_any_column_name_can_be_typed_as_advised(name):
    typed = shlex.split(override("data.item", name))
    assert compose(["data=interactions", "task=recommend", *typed])["data"]["item"] == name


def test_a_filter_names_a_column_by_position(write):
    path = write("log.csv", [(*row, ["play", "buy"][n % 2]) for n, row in enumerate(LOG)])
    assert pairs(read(log(path, filter="2 = play"))) == set(LOG[::2])
    assert pairs(followed(log(path, filter="event = play"), 'no column "event"')) == set(LOG[::2])


@pytest.mark.parametrize("separator", ["::", "->", "~"])
def test_the_separator_that_an_error_advises_is_the_files_own(write, separator):
    assert pairs(followed(log(write("log.dat", lines(LOG, separator))), "one column")) == set(LOG)


def test_a_stray_nul_byte_is_not_blamed_on_the_encoding(write):
    message = message_of(log(write("log.csv", [("user", "item"), ("a\0", "x"), *LOG])))
    assert "line 2, holds a NUL byte" in message and not choices(message)


def test_a_markdown_fence_is_no_row_and_no_id(write):
    assert read_ids(write("a.txt", "```\n007\nNew York\n```\n")) == ["007", "New York"]
    assert read_ids(write("b.txt", "```csv\nuser_id\n007\n```")) == ["007"]
    assert pairs(read(log(write("log.md", f"```csv\nuser,item\n{lines(LOG)}```\n")))) == set(LOG)


def test_a_list_of_ids_gets_no_advice_about_keys_that_it_lacks(write):
    with pytest.raises(UserError, match=r'Save it as "CSV UTF-8"\.$'):
        read_ids(write("ids.txt", "Zoë\n".encode("cp1252")))


def test_a_delta_table_is_refused_unless_its_files_are_named(write, tmp_path):
    part = write("table/day=1/part-0.parquet", {"user": ["a"], "item": ["x"]})
    write("table/_delta_log/0.json", "{}")
    for path in ("table", "table/day=1", "table/*/*.parquet"):
        assert "Delta Lake" in message_of(log(str(tmp_path / path)))
    assert pairs(read(log([part]))) == {("a", "x")}


def test_linked_subfolders_are_read_once(write, tmp_path):
    write("log/monday/0.csv", [("user", "item"), *LOG[:10]])
    write("elsewhere/0.csv.gz", [("user", "item"), *LOG[10:]])
    links = {"tuesday": "elsewhere", "again": "elsewhere", "latest": "log/monday", "monday/up": "log"}
    for name, target in links.items():
        (tmp_path / "log" / name).symlink_to(tmp_path / target)
    graph = read(log(str(tmp_path / "log")))
    assert pairs(graph) == set(LOG) and graph.report["read"][0]["rows"] == len(LOG)


def test_a_graph_left_without_edges_is_an_error(write):
    nodes = write("nodes.csv", "id,label\n1,a\n2,b\n3,a\n4,b\n")
    with pytest.raises(UserError, match=r"no edge .* loops \(2\)"):
        prepare(edges(write("edges.csv", "1,1\n2,2\n"), nodes=nodes), NODES)
