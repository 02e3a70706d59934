"""Graphs of PyG, DGL and SciPy → the arrays of `data=arrays`. None of those libraries is imported for it."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from distgnn.data.source import require
from distgnn.data.sources.arrays import EDGE_FIELDS, MASKS, NODE_FIELDS
from distgnn.data.sources.dgl_graphs import USUAL_FIELDS
from distgnn.system.errors import UserError

_CLASSES = {
    "PyG": ("torch_geometric.data", ("Data", "HeteroData")),
    "DGL": ("dgl", ("DGLGraph",)),
    "SciPy": ("scipy.sparse", ("spmatrix", "sparray")),
    "torch": ("torch", ("Tensor",)),
    "NumPy": ("numpy", ("ndarray",)),
}
_DGL_MASKS = {mask: mask for mask in MASKS.values()}
_DGL_NODES = {"x": "features", "y": "label"} | _DGL_MASKS
_DGL_EDGES = {"edge_weight": "weight", "edge_attr": "edge_features"} | {f"edge_{mask}": mask for mask in _DGL_MASKS}


def library_of(value: object) -> str | None:
    """Whose graph or array this is: one of the keys of `_CLASSES`."""
    for library, (module, names) in _CLASSES.items():
        if module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in names)):
            return library
    return None


def type_name(value: object) -> str:
    """As in "pandas.DataFrame", for messages."""
    package = type(value).__module__.partition(".")[0]
    return type(value).__name__ if package == "builtins" else f"{package}.{type(value).__name__}"


def to_numpy(value: Any, name: str) -> np.ndarray:
    """A dense array of numbers, from a tensor on any device, a sparse matrix, a frame or a list."""
    library, array = library_of(value), value
    if library == "torch":
        array = value.detach().cpu().to_dense()
        array = (array.float() if array.is_floating_point() and array.element_size() < 4 else array).numpy()
    elif library == "SciPy":
        array = value.toarray()
    elif isinstance(value, list | tuple) and value and library_of(value[0]):
        array = [to_numpy(part, name) for part in value]
    try:
        array = np.asarray(None if library in ("PyG", "DGL") else array)
    except ValueError as error:
        raise UserError(f"{name} is a {type_name(value)} whose rows differ in length.") from error
    held = f" of {'text' if array.dtype.kind in 'SU' else array.dtype.name + ' values'}" if array.ndim else ""
    require(array.dtype.kind in "biuf", f"{name} is a {type_name(value)}{held}. Give a tensor or an array of numbers.")
    return np.ascontiguousarray(array) if array.ndim else array


def graph_arrays(graph: Any) -> dict[str, np.ndarray]:
    """`graph` is one of PyG, DGL or SciPy, an `edge_index`, or a mapping from the arrays' names."""
    library = library_of(graph)
    if library == "torch" and "sparse" in str(graph.layout):
        raise UserError("This graph is a sparse tensor. Give its indices as the edge_index, or a SciPy matrix.")
    if library in ("torch", "NumPy"):
        graph = {"edge_index": graph}
    elif library:
        graph = {"PyG": _pyg_fields, "DGL": _dgl_fields, "SciPy": _scipy_fields}[library](graph)
    elif not isinstance(graph, Mapping):
        raise wrong_type(graph, "a graph", "a [2, edges] tensor or array, or a graph of PyG, DGL or SciPy")
    for name in graph:
        require(
            str(name).rpartition("/")[2] in NODE_FIELDS + EDGE_FIELDS,
            f"A graph has no array called {name}. The names are {', '.join(NODE_FIELDS + EDGE_FIELDS)}.",
        )
    return {name: to_numpy(value, name) for name, value in graph.items() if value is not None}


def wrong_type(value: object, role: str, wanted: str) -> UserError:
    """The error for a value that cannot be `role`, with the way in that its type does have."""
    library, advice = library_of(value), ""
    if library:
        method = "edges" if library in ("torch", "NumPy") else library.lower()
        advice = f" For this one, call Graph.from_{method}."
    elif hasattr(value, "columns"):
        advice = ' For a table of edges, give the options {"data": "tables", "data.edges": table}.'
    elif isinstance(value, list | tuple) or any("Dataset" in kind.__name__ for kind in type(value).__mro__):
        advice = " Of a data set or a list, give one graph, as in dataset[0]."
    return UserError(f"A {type_name(value)} cannot stand for {role}. Give {wanted}.{advice}")


def _prefix(*names: str) -> str:
    return "".join(re.sub(r"[^\w-]", "_", name) + "/" for name in names)


def _pyg_fields(graph: Any) -> dict[str, Any]:
    typed = hasattr(type(graph), "edge_types")
    fields: dict[str, Any] = {}
    for name, store in graph.node_items() if typed else [("node", graph)]:
        prefix = _prefix(name) if typed else ""
        fields |= {prefix + field: store[field] for field in NODE_FIELDS if field in store}
    for triple, store in graph.edge_items() if typed else [((), graph)]:
        require(
            "edge_index" in store,
            f"This {type_name(graph)} has no edge_index{f' for {triple}' if typed else ''}. "
            "If it has adj_t, load it without ToSparseTensor.",
        )
        fields |= {_prefix(*triple) + field: store[field] for field in EDGE_FIELDS if field in store}
        if typed:
            fields |= {f"{_prefix(*triple)}edge_{mask}": store[mask] for mask in MASKS.values() if mask in store}
    return fields


def _dgl_fields(graph: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}

    def take(data: Any, prefix: str, keys: dict[str, str]) -> None:
        for field, key in keys.items():
            found = [name for name in USUAL_FIELDS[key] if name in data]
            require(len(found) < 2, f"The graph has the fields {' and '.join(found)}. Remove all but one of them.")
            fields[prefix + field] = data[found[0]] if found else None

    typed = graph.canonical_etypes != [("_N", "_E", "_N")]
    for name in graph.ntypes:
        prefix = _prefix(name) if typed else ""
        fields[f"{prefix}num_nodes"] = graph.num_nodes(name)
        take(graph.nodes[name].data, prefix, _DGL_NODES)
    for triple in graph.canonical_etypes:
        prefix = _prefix(*triple) if typed else ""
        fields[f"{prefix}edge_index"] = graph.edges(etype=triple)
        take(graph.edges[triple].data, prefix, _DGL_EDGES)
    return fields


def _scipy_fields(matrix: Any) -> dict[str, Any]:
    """Entry (i, j) is an edge from i to j. A matrix that is not square is of users and items, with edges both ways."""
    require(matrix.ndim == 2, f"This {type_name(matrix)} has the shape {list(matrix.shape)}, and is no matrix.")
    entries = matrix.tocsr(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    entries = entries.tocoo()
    require(
        entries.dtype.kind != "c" and (entries.data > 0).all(),
        "A matrix's entries are the weights of its edges, and must be positive. To drop the weights, give matrix != 0.",
    )
    columns, weight = np.stack([entries.row, entries.col]), None if (entries.data == 1).all() else entries.data
    if matrix.shape[0] == matrix.shape[1]:
        return {"num_nodes": matrix.shape[0], "edge_index": columns, "edge_weight": weight}
    fields = {"user/num_nodes": matrix.shape[0], "item/num_nodes": matrix.shape[1]}
    for prefix, ends in (("user/interacts/item/", columns), ("item/rev_interacts/user/", columns[::-1])):
        fields |= {f"{prefix}edge_index": ends, f"{prefix}edge_weight": weight}
    return fields
