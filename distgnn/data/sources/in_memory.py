"""Turning graphs of PyG, DGL and SciPy into the arrays of `data=arrays`, without importing those libraries."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from distgnn.data.source import require
from distgnn.data.sources.array_fields import EDGE_FIELDS, KNOWN_NAMES, NODE_FIELDS, looks_like_a_field
from distgnn.data.sources.tables import check_names
from distgnn.system.errors import UserError

_CLASSES = {
    "PyG": ("torch_geometric.data", ("Data", "HeteroData")),
    "DGL": ("dgl", ("DGLGraph",)),
    "SciPy": ("scipy.sparse", ("spmatrix", "sparray")),
    "NetworkX": ("networkx", ("Graph",)),
    "torch": ("torch", ("Tensor",)),
    "NumPy": ("numpy", ("ndarray",)),
}
_UNREAD = np.empty(0)  # stands for a field that is not read, so that the reader can name it
_MASKS = ("train_mask", "val_mask", "test_mask")
# The names that DGL's users give to each kind of field. Those kinds that `data=dgl` has a key for go by that key.
_DGL_NAMES = {
    "features": ("feat", "features", "feature", "x", "h"),
    "label": ("label", "labels", "y"),
    "weight": ("weight", "w"),
    "edge_features": ("feat", "features", "feature"),
    "train_mask": ("train_mask",),
    "val_mask": ("val_mask", "valid_mask"),
    "test_mask": ("test_mask",),
    "time": ("time", "timestamp"),
    "type": ("etype", "edge_type", "_TYPE"),
}
_DGL_NODES = {"x": "features", "y": "label", **{mask: mask for mask in _MASKS}, "node_time": "time"}
_DGL_EDGES = {"edge_weight": "weight", "edge_attr": "edge_features"}
_DGL_EDGES |= {f"edge_{kind}": kind for kind in (*_MASKS, "time", "type", "label")}


def library_of(value: object) -> str | None:
    """The library that a graph or an array is from, such as "PyG" or "NumPy"."""
    for library, (module, names) in _CLASSES.items():
        if sys.modules.get(module) and isinstance(value, tuple(getattr(sys.modules[module], name) for name in names)):
            return library
    return None


def type_name(value: object) -> str:
    """As in "pandas.DataFrame", for messages."""
    package = type(value).__module__.partition(".")[0]
    return type(value).__name__ if package == "builtins" else f"{package}.{type(value).__name__}"


def to_numpy(value: Any, name: str) -> np.ndarray:
    """A dense array of numbers or dates, from a tensor on any device, a sparse matrix, a frame or a list."""
    library, array = library_of(value), value
    if library == "torch":
        array = value.detach().cpu().to_dense()
        array = (array.float() if array.is_floating_point() and array.element_size() < 4 else array).numpy()
    elif library == "SciPy":
        array = value.toarray()
    elif isinstance(value, list | tuple) and value and library_of(value[0]):
        array = [to_numpy(part, name) for part in value]
    try:
        array = np.asarray(None if library in ("PyG", "DGL", "NetworkX") else array)
    except ValueError as error:
        raise UserError(f"{name} is a {type_name(value)} whose rows differ in length.") from error
    held = f" of {'text' if array.dtype.kind in 'SU' else array.dtype.name + ' values'}" if array.ndim else ""
    require(array.dtype.kind in "biufM", f"{name} is a {type_name(value)}{held}. Give a tensor or an array of numbers.")
    return np.ascontiguousarray(array) if array.ndim else array


def graph_arrays(graph: Any) -> dict[str, np.ndarray]:
    """`graph` is one of PyG, DGL or SciPy, an `edge_index`, or a mapping from the arrays' names."""
    library = library_of(graph)
    if library == "PyG":
        return _pyg_arrays(graph)
    if library == "DGL":
        return dgl_arrays(graph, {})
    if library == "SciPy":
        return scipy_arrays(graph)
    if library == "torch" and "sparse" in str(graph.layout):
        raise UserError("This graph is a sparse tensor. Give its indices as the edge_index, or a SciPy matrix.")
    if library in ("torch", "NumPy"):
        graph = {"edge_index": graph}
    if not isinstance(graph, Mapping):
        raise wrong_type(graph, "a graph", "a [2, edges] tensor or array, or a graph of PyG, DGL or SciPy")
    for name in graph:
        require(
            str(name).rpartition("/")[2] in KNOWN_NAMES,
            f"A graph has no array called {name}. The names are {', '.join(NODE_FIELDS | EDGE_FIELDS)}.",
        )
    return {name: to_numpy(value, name) for name, value in graph.items() if value is not None}


def wrong_type(value: object, role: str, wanted: str) -> UserError:
    """The error for a value that cannot be `role`, with advice on how a value of its type is given."""
    library, advice = library_of(value), ""
    if library == "NetworkX":
        advice = ' For this one, give the options {"data": graph}.'
    elif library:
        method = "edges" if library in ("torch", "NumPy") else library.lower()
        advice = f" For this one, call Graph.from_{method}."
    elif hasattr(value, "columns"):
        advice = ' For a table of edges, give the options {"data": "tables", "data.edges": table}.'
    elif isinstance(value, list | tuple) or any("Dataset" in kind.__name__ for kind in type(value).__mro__):
        advice = " Of a data set or a list, give one graph, as in dataset[0]."
    return UserError(f"A {type_name(value)} cannot stand for {role}. Give {wanted}.{advice}")


def _safe(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def _prefix(*names: str) -> str:
    return "".join(f"{_safe(name)}/" for name in names)


def _pyg_arrays(graph: Any) -> dict[str, np.ndarray]:
    stores = {"": graph}
    if typed := hasattr(type(graph), "edge_types"):
        check_names([_safe(name) for name in graph.node_types], "node type")
        stores = {_prefix(name): store for name, store in graph.node_items()}
        for triple, store in graph.edge_items():
            stores[_prefix(*triple)] = {f"edge_{name}" if name in _MASKS else name: store[name] for name in store}
        stores[""] = graph.stores[0]  # what belongs to no type
    for triple, store in graph.edge_items() if typed else [((), graph)]:
        require(
            "edge_index" in store,
            f"This {type_name(graph)} has no edge_index{f' for {triple}' if typed else ''}. "
            "If it has adj_t, load it without ToSparseTensor.",
        )
    arrays = {}
    for prefix, store in stores.items():
        present = dict.fromkeys(store.keys())
        for name in [name for name in KNOWN_NAMES if name in present and store[name] is not None]:
            try:
                arrays[prefix + name] = to_numpy(store[name], prefix + name)
            except UserError:
                if not name.endswith(("weight", "time", "type")):  # these may be text that was never meant for us
                    raise
                arrays[prefix + name] = _UNREAD
        others = sorted(_safe(name) for name in present if name not in KNOWN_NAMES and looks_like_a_field(name))
        arrays |= {prefix + name: _UNREAD for name in others}
    return arrays


def dgl_arrays(graph: Any, chosen: Mapping[str, str | None]) -> dict[str, np.ndarray]:
    """`chosen` has the keys of `data=dgl` that name fields: each is a name, "none", or None for the usual names."""
    arrays: dict[str, np.ndarray] = {}
    present: set[str] = set()

    def take(data: Any, prefix: str, kinds: dict[str, str], shown: str) -> None:
        present.update(others := set(data))
        for field, kind in kinds.items():
            found = [name for name in ([chosen[kind]] if chosen.get(kind) else _DGL_NAMES[kind]) if name in data]
            advice = f"Set data.{kind} to" if kind in chosen else "Remove all but"
            require(len(found) < 2, f"The graph has the fields {' and '.join(map(str, found))}. {advice} one of them.")
            if found:
                arrays[prefix + field] = to_numpy(data[found[0]], str(found[0]))
            others -= {*found, *_DGL_NAMES[kind]}
        arrays.update(
            {f"{prefix}{shown}[{_safe(name)}]": _UNREAD for name in sorted(filter(looks_like_a_field, others))}
        )

    typed, plain = graph.canonical_etypes != [("_N", "_E", "_N")], {"_N": "node", "_E": "edge"}
    check_names([_safe(plain.get(name, name)) for name in graph.ntypes], "node type")
    for name in graph.ntypes:
        prefix = _prefix(plain.get(name, name)) if typed else ""
        arrays[f"{prefix}num_nodes"] = np.asarray(graph.num_nodes(name))
        take(graph.nodes[name].data, prefix, _DGL_NODES, "ndata")
    for triple in graph.canonical_etypes:
        prefix = _prefix(*(plain.get(name, name) for name in triple)) if typed else ""
        arrays[f"{prefix}edge_index"] = to_numpy(graph.edges(etype=triple), "edge_index")
        take(graph.edges[triple].data, prefix, _DGL_EDGES, "edata")
    for key, name in chosen.items():
        require(
            name in (None, "none", *present),
            f'data.{key} is "{name}", and the graph has no such field. Its fields are {", ".join(sorted(present))}.',
        )
    return arrays


def scipy_arrays(matrix: Any, recommending: bool = False) -> dict[str, np.ndarray]:
    """Entry (i, j) is an edge from i to j.

    The rows are users and the columns items, with edges both ways, if the matrix is not square; or if it is for
    `recommending` and is not symmetric.
    """
    require(matrix.ndim == 2, f"This {type_name(matrix)} has the shape {list(matrix.shape)}, and is no matrix.")
    entries = matrix.tocsr(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    require(
        entries.dtype.kind != "c" and np.isfinite(entries.data).all(),
        "A matrix's entries are the weights of its edges, and some of these are not finite real numbers.",
    )
    require(
        (entries.data > 0).all(),
        f"A matrix's entries are the weights of its edges, and {np.count_nonzero(entries.data < 0):,} of these are "
        "negative. To keep only the positive ones as edges, give matrix > 0; or with their weights, matrix.maximum(0).",
    )
    rows, columns = matrix.shape
    one_type = rows == columns and not (recommending and (entries != entries.T).nnz)
    entries = entries.tocoo()
    index, weight = np.stack([entries.row, entries.col]), None if (entries.data == 1).all() else entries.data
    if one_type:
        return graph_arrays({"num_nodes": rows, "edge_index": index, "edge_weight": weight})
    fields = {"user/num_nodes": rows, "item/num_nodes": columns}
    for prefix, ends in (("user/interacts/item/", index), ("item/rev_interacts/user/", index[::-1])):
        fields |= {f"{prefix}edge_index": ends, f"{prefix}edge_weight": weight}
    return graph_arrays(fields)
