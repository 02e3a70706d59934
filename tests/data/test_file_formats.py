"""Graph files and workbooks give the graph that they hold, and other formats a message that names them."""

import bz2
import gzip
import io
import json
import pickle
import sqlite3
import tarfile
import zipfile
from dataclasses import replace
from xml.sax.saxutils import escape

import networkx as nx
import pytest

from distgnn.config.targets import default_task
from distgnn.data import Interactions, Tables, prepare, read_ids
from tests.data.advice import choices, message_of
from tests.data.graphs import NODES, PAIRS, features, ids, members, messages, pairs, stored_for
from tests.data.small_files import WHOLE

WRITERS = {"graphml": nx.write_graphml, "gexf": nx.write_gexf, "gml": nx.write_gml, "net": nx.write_pajek}


def ring(kind=nx.Graph):
    """Twelve pumps in a weighted ring, and a spare one without edges."""
    graph = kind()
    graph.add_nodes_from([*(f"pump {n}" for n in range(12)), "spare"])
    graph.add_weighted_edges_from((f"pump {n}", f"pump {(n + 1) % 12}", n + 0.5) for n in range(12))
    return graph


def saved(graph, suffix):
    WRITERS[suffix](graph, content := io.BytesIO())
    return content.getvalue()


def arcs(graph):
    return {(a, "edge", b): weight for a, b, weight in graph.to_directed().edges(data="weight", default=1)}


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_graph_file_keeps_its_isolated_nodes_its_weights_and_its_direction(write, suffix, kind):
    name = f"ring.{suffix}" if kind is nx.Graph else "ring.gz"  # the content decides, not the name
    source = Tables(edges=write(name, saved(ring(kind), suffix)), **WHOLE)
    graph = prepare(source, PAIRS)
    assert default_task(source) == "link" and graph.report["warnings"] == []
    assert set(ids(graph)) == set(ring()) and messages(graph) == arcs(ring(kind))
    assert graph.schema.node_types[0].feature_width == 0  # no layout, and no names


@pytest.mark.parametrize("suffix", ["graphml", "gexf", "gml"])
def test_the_attributes_of_nodes_are_labels_and_features(write, suffix):
    given = ring()
    for n, (_, attributes) in enumerate(given.nodes(data=True)):
        attributes |= {"age": n * 7 % 13 + 0.25, "kind": "ab"[n % 2]}
    source = Tables(edges=write(f"ring.{suffix}", saved(given, suffix)), label="kind", scale="none", **WHOLE)
    graph = prepare(source, NODES)
    assert default_task(source) == "classify" and members(graph, "train") == set(given)
    assert features(graph) == {node: [age] for node, age in given.nodes(data="age")}
    assert dict(zip(ids(graph), (graph.classes[n] for n in graph.labels), strict=True)) == dict(
        given.nodes(data="kind")
    )
    assert stored_for(replace(source, nodes=source.edges), NODES) == stored_for(source, NODES)


def test_the_numbers_of_nodes_that_gexf_repeats_as_labels_are_no_feature(write):
    graph = prepare(Tables(edges=write("ring.gexf", saved(nx.cycle_graph(12), "gexf"))), PAIRS)
    assert graph.schema.node_types[0].feature_width == 0


def test_what_gephi_adds_for_drawing_is_no_feature_and_no_class(write):
    given = ring()
    for n, (node, attributes) in enumerate(given.nodes(data=True)):
        attributes |= {"label": node.title(), "x": n * 1.5, "y": -n * 0.5, "size": 10.0, "r": n, "g": 0, "b": 9}
    source = Tables(edges=write("ring.graphml", saved(given, "graphml")))
    assert default_task(source) == "link" and prepare(source, PAIRS).schema.node_types[0].feature_width == 0


def test_the_key_directed_overrides_a_directed_file_and_cannot_orient_an_undirected_one(write):
    directed = Tables(edges=write("a.gml", saved(ring(nx.DiGraph), "gml")), directed=False, **WHOLE)
    assert messages(prepare(directed, PAIRS)) == arcs(ring())
    undirected = Tables(edges=write("b.gml", saved(ring(), "gml")), directed=True, **WHOLE)
    assert messages(prepare(replace(undirected, **choices(message_of(undirected))[0]), PAIRS)) == arcs(ring())


def test_an_undirected_graph_of_users_and_items_must_say_which_are_which(write):
    given = nx.Graph([("ann", "tea"), ("bob", "tea"), ("bob", "milk")])
    assert "bipartite" in message_of(Interactions(path=write("a.graphml", saved(given, "graphml"))))
    nx.set_node_attributes(given, {"ann": 0, "bob": 0, "tea": 1, "milk": 1}, "bipartite")
    graph = prepare(Interactions(path=write("b.graphml", saved(given, "graphml")), **WHOLE), PAIRS)
    assert pairs(graph) == {("ann", "tea"), ("bob", "tea"), ("bob", "milk")}


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("*Vertices 4\n*Edges\n1 2\n2 3\n", {"12", "21", "23", "32"}),
        ("% by hand\r\n*Vertices 4\r\n*Arcs\r\n*Edges\r\n1 2 1\r\n", {"12", "21"}),
        ("*Network n\n*vertices 4\n1 O'Hara\n*arcs\n1 2\n*edges\n3 4\n", {"12", "34", "43"}),
        ('*Vertices 4\n1 "a"\n2 "a"\n3 "b"\n4 "c"\n*Arcslist\n1 2 3 4\n', {"12", "13", "14"}),
        ("*Vertices 4\n*Matrix\n0 1 0 0\n0 0 1 0\n0 0 0 0\n0 0 0 0\n", {"12", "23"}),
        (
            'Creator "me"\ngraph\n[\n directed 1\n' + "".join(f" node [ id {n} ]\n" for n in "1234")
            + " edge [ source 1 target 2 ]\n" * 2 + "]\n",
            {"12"},
        ),
    ],
)  # fmt: skip
def test_pajek_and_gml_are_read_as_other_programs_write_them(write, text, wanted):
    graph = prepare(Tables(edges=write("graph", text), **WHOLE), PAIRS)
    assert ids(graph) == list("1234") and {a + b for a, _, b in messages(graph)} == wanted


@pytest.mark.parametrize("suffix", ["graphml", "gexf", "gml"])
def test_a_graph_file_that_is_cut_off_is_refused_also_if_bad_rows_are_skipped(write, suffix):
    source = Tables(edges=write(f"cut.{suffix}", saved(ring(), suffix)[:-60]), skip_bad_rows=True)
    assert "NetworkX cannot read" in message_of(source)


def workbook(sheets, hidden=()):
    """An .xlsx file from {name: rows}. A cell is text, a number or None."""

    def cell(value, name):
        if isinstance(value, str):
            return f'<c r="{name}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return "" if value is None else f'<c r="{name}"><v>{value}</v></c>'

    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{}</Relationships>'
    link = f'<Relationship Id="r{{}}" Type="{office}/{{}}" Target="{{}}"/>'
    listed, targets = "", ""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for n, (name, rows) in enumerate(sheets.items(), start=1):
            listed += (
                f'<sheet name="{name}" sheetId="{n}" r:id="r{n}" state="{"hidden" if name in hidden else "visible"}"/>'
            )
            targets += link.format(n, "worksheet", f"worksheets/sheet{n}.xml")
            data = "".join(
                f'<row r="{r}">{"".join(cell(value, "ABCDEF"[c] + str(r)) for c, value in enumerate(row))}</row>'
                for r, row in enumerate(rows, start=1)
            )
            archive.writestr(
                f"xl/worksheets/sheet{n}.xml", f"<worksheet {main}><sheetData>{data}</sheetData></worksheet>"
            )
        archive.writestr("xl/workbook.xml", f'<workbook {main} xmlns:r="{office}"><sheets>{listed}</sheets></workbook>')
        archive.writestr("xl/_rels/workbook.xml.rels", links.format(targets))
        archive.writestr("_rels/.rels", links.format(link.format(1, "officeDocument", "xl/workbook.xml")))
    return content.getvalue()


LOG = [("user", "item", "weight"), (7, 'Vinyl, 12"', 1.234), ("007", "a|b", 2), (123456789012, "two\nlines", 3)]


@pytest.mark.parametrize("decimal", [None, "comma"])
def test_a_sheet_is_read_below_its_title_with_whole_numbers_as_ids(write, decimal):
    rows = [(), (None, "Sales of 2024"), (), *((None, *row) for row in LOG)]
    path = write("log.xlsx", workbook({"Empty": [], "Sales": rows, "Notes": [("to do",)]}, hidden=["Notes"]))
    found = messages(prepare(Interactions(path=path, decimal=decimal, **WHOLE), PAIRS))
    wanted = {(str(user), "interacts", item): weight for user, item, weight in LOG[1:]}
    assert {edge: weight for edge, weight in found.items() if edge[1] == "interacts"} == pytest.approx(wanted)


def test_one_workbook_may_hold_the_nodes_and_the_edges(write):
    nodes, edges = [("id", "age"), (1, 30), (2, 40), (3, 50)], [("Source", "Target"), (1, 2)]
    path = write("a.xlsx", workbook({"Nodes": nodes, "Edges": edges}))
    graph = prepare(Tables(nodes=path, edges=path, scale="none", **WHOLE), PAIRS)
    assert pairs(graph) == {("1", "2")} and features(graph) == {"1": [30], "2": [40], "3": [50]}
    unclear = write("b.xlsx", workbook({"May": edges, "June": edges}))
    assert 'sheets "May", "June". Call the one to read "edges"' in message_of(Tables(edges=unclear))
    assert read_ids(write("c.xlsx", workbook({"A": [("user_id",), (7,), ("Crime, and more",)]}))) == [
        "7",
        "Crime, and more",
    ]


def test_a_workbooks_faults_name_the_workbook_and_the_row(write):
    gap = write("gap.xlsx", workbook({"A": [(), *LOG[:3], (None, "x", 1)]}))
    assert "gap.xlsx, line 5, has no user" in message_of(Interactions(path=gap))
    long = write("long.xlsx", workbook({"A": [*LOG, (1.23456789012345e17, "x", 1)]}))
    assert "rounds long numbers" in message_of(Interactions(path=long))
    assert "cut off" in message_of(Interactions(path=write("cut.xlsx", workbook({"A": LOG})[:-99])))


def tar():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("ring/edges.csv")).size = 4
        archive.addfile(member, io.BytesIO(b"1,2\n"))
    return content.getvalue()


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("edges.csv", "1,2\n")
    return content.getvalue()


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE orders (user, item)")
    content = connection.serialize()
    connection.close()
    return content


OTHER_FORMATS = {
    "is an SQLite database": database,
    "is a tar archive. Unpack": lambda: gzip.compress(tar()),
    "is a zip archive. Unpack": zipped,
    "bzip2": lambda: bz2.compress(b"1,2\n"),
    "is a pickle": lambda: pickle.dumps([(1, 2)]),
    "is XML": lambda: '<?xml version="1.0"?>\n<rows>\n<row user="1" item="2"/>\n</rows>\n',
    'one JSON object keyed by ids or parts, such as "0"': lambda: json.dumps({n: ["a"] for n in range(40_000)}),
    'one JSON object keyed by ids or parts, such as "ann"': lambda: json.dumps({"ann": 1, "bob": 2, "cy": 1}),
    'one JSON object keyed by ids or parts, such as "item"': lambda: json.dumps({"user": {"0": 1}, "item": {"0": 2}}),
}


@pytest.mark.parametrize("cause", OTHER_FORMATS)
def test_a_format_that_is_not_read_is_named_and_no_key_is_advised(write, cause):
    path = write("given", OTHER_FORMATS[cause]())
    for source in (Interactions(path=path), Tables(edges=write("edges.csv", "0,1\n"), nodes=path)):
        assert cause in (message := message_of(source)) and not choices(message)
