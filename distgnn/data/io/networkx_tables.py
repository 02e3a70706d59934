"""A NetworkX graph as two tables: one of its edges and one of its nodes, with a column for each attribute."""

from typing import Any

import numpy as np
import pyarrow as pa


def edge_table(graph: Any) -> pa.Table:
    """The columns `src`, `dst` and the attributes. Where only some edges have a weight, the others weigh 1.

    An undirected edge starts at the node whose attribute `bipartite` is 0, if the nodes have that attribute.
    """
    edges = list(graph.edges(data=True))
    if not graph.is_directed():
        edges = [(b, a, own) if graph.nodes[a].get("bipartite") == 1 else (a, b, own) for a, b, own in edges]
    defaults = {"weight": 1} if any("weight" in own for _, _, own in edges) else {}
    ids = {"src": [a for a, _, _ in edges], "dst": [b for _, b, _ in edges]}
    return _table(ids, [own for _, _, own in edges], defaults | graph.graph.get("edge_default", {}))


def node_table(graph: Any) -> pa.Table:
    """The column `id` and the attributes, for isolated nodes too.

    Drawing programs keep a node's name in `label`. That is no class to predict, so it becomes `display_name`, or is
    left out if it only repeats the id.
    """
    table = _table({"id": list(graph)}, [own for _, own in graph.nodes(data=True)], graph.graph.get("node_default", {}))
    labels = {node: label for node, label in graph.nodes(data="label") if isinstance(label, str)}
    if 2 * len(set(labels.values())) <= len(labels) or not labels:
        return table
    if all(label == str(node) for node, label in labels.items()):
        return table.drop_columns("label")
    return table.rename_columns(["display_name" if name == "label" else name for name in table.column_names])


def _table(ids: dict[str, list[Any]], rows: list[dict[str, Any]], defaults: dict[str, Any]) -> pa.Table:
    columns = {name: pa.array(map(str, values), pa.string()) for name, values in ids.items()}
    for name in dict.fromkeys(name for row in [*rows, defaults] for name in row):
        cells = [row.get(name, defaults.get(name)) for row in rows]
        if any(cell is not None for cell in cells):
            columns[f"{name}_attribute" if name in ids else str(name)] = _column(cells)
    return pa.table(columns)


def _column(cells: list[Any]) -> pa.Array:
    """Arrays and tensors become lists. Cells of mixed or unknown types become text."""
    cells = [np.asarray(cell).tolist() if hasattr(cell, "__array__") else cell for cell in cells]
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if cell is None else str(cell) for cell in cells])
