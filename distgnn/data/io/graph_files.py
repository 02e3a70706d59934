"""Reading GraphML, GEXF, GML and Pajek with NetworkX."""

import re
import shlex
from pathlib import Path
from typing import Any

import networkx as nx

from distgnn.data.io.dialect import open_text
from distgnn.data.io.formats import open_bytes
from distgnn.system.errors import UserError
from distgnn.system.memory import require_memory

_DRAWING = {"viz", "graphics", "LabelGraphics", "shape_type"}
_GEPHI_DRAWING = {"x", "y", "size", "r", "g", "b"}
_BYTES_PER_NODE = 300  # in NetworkX


def read_graph(path: Path, file_format: str, encoding: str) -> Any:
    """The graph without the attributes that only say how to draw it. A layout would betray the held-out edges."""
    try:
        if file_format in ("GML", "Pajek"):
            with open_text(path, encoding) as text:
                graph = (_gml if file_format == "GML" else _pajek)(text.read())
        else:
            with open_bytes(path) as file:
                graph = nx.read_graphml(file) if file_format == "GraphML" else nx.read_gexf(file)
    except (nx.NetworkXError, SyntaxError, LookupError, ValueError, TypeError, OSError, RecursionError) as error:
        raise UserError(
            f"NetworkX cannot read {path} as {file_format}: {error}. Mend it, or export its edges as CSV."
        ) from error
    for *_, attributes in [*graph.nodes(data=True), *graph.edges(data=True)]:
        for name in _DRAWING | (_GEPHI_DRAWING if attributes.keys() >= _GEPHI_DRAWING else set()):
            attributes.pop(name, None)
    return graph


def _gml(text: str) -> Any:
    """NetworkX refuses a repeated edge unless the file says `multigraph 1`, which only its own files do."""
    graph = nx.parse_gml(re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1", text, count=1), label=None)
    return _named_by_label(graph)


def _named_by_label(graph: Any) -> Any:
    """GML and Pajek number their nodes. The labels become the ids if each node has one of its own."""
    labels = {node: str(label) for node, label in graph.nodes(data="label") if label is not None}
    if len(set(labels.values())) < len(graph):
        return graph
    for _, attributes in graph.nodes(data=True):
        del attributes["label"]
    return nx.relabel_nodes(graph, labels)


def _pajek(text: str) -> Any:
    """A section at a time: NetworkX needs a line for each vertex, and takes all after one `*Arcs` for arcs."""
    _, *parts = re.split(r"(?m)^[ \t]*\*(\w+)(.*)\n?", re.sub(r"(?m)^[ \t]*%.*", "", text))
    graph, undirected = nx.MultiDiGraph(), list[Any]()
    for title, sizes, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        title, lines = title.lower(), [line for line in body.splitlines() if line.strip()]
        if title == "vertices" and not graph:
            _add_vertices(graph, [int(size) for size in sizes.split()], lines)
        elif title in ("arcs", "edges", "arcslist", "edgeslist", "matrix"):
            edges = nx.parse_pajek(["*vertices 0", "*arcs", *_arc_lines(title, lines)]).edges(data=True)
            if unknown := {end for edge in edges for end in edge[:2]} - set(graph):
                raise ValueError(f"an edge names the vertex {min(unknown)}, which is not among the {len(graph):,}")
            undirected += edges if title.startswith("edges") else []
            graph.add_edges_from([] if title.startswith("edges") else edges)
        elif title != "network" or graph:
            raise ValueError(f"it has a section *{title} beside its one network")
    if graph.number_of_edges():  # among arcs, an edge is an arc each way
        undirected += [(b, a, attributes) for a, b, attributes in undirected]
    else:
        graph = nx.MultiGraph(graph)
    graph.add_edges_from(undirected)
    return _named_by_label(graph)


def _add_vertices(graph: Any, sizes: list[int], lines: list[str]) -> None:
    """`sizes` is the number of vertices and, in a two-mode network, how many of them are of the first kind."""
    require_memory(_BYTES_PER_NODE * sizes[0], f"A Pajek network of {sizes[0]:,} vertices", "Export its edges as CSV.")
    for number in range(1, sizes[0] + 1):
        graph.add_node(str(number), **({"bipartite": int(number > sizes[1])} if sizes[1:] else {}))
    for vertex, *rest in map(_words, lines):
        graph.nodes[vertex].update({"label": rest[0]} if rest else {})


def _words(line: str) -> list[str]:
    """An apostrophe, as in O'Hara, opens no quotation."""
    lexer = shlex.shlex(line, posix=True)
    lexer.quotes, lexer.whitespace_split, lexer.commenters = '"', True, ""
    return list(lexer)


def _arc_lines(title: str, lines: list[str]) -> list[str]:
    """The lines of a section as `source target [weight]`."""
    rows = [line.split() for line in lines]
    if title == "matrix":
        cells = ((a, b, cell) for a, row in enumerate(rows, start=1) for b, cell in enumerate(row, start=1))
        return [f"{a} {b} {cell}" for a, b, cell in cells if float(cell)]
    if title.endswith("list"):
        return [f"{row[0]} {target}" for row in rows for target in row[1:]]
    if short := next((row for row in rows if len(row) < 2), None):
        raise ValueError(f'the edge "{short[0]}" has only one end')
    return lines
