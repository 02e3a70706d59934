"""The report that `distgnn prepare` prints."""

from collections import Counter

from distgnn.data.raw_graph import counted, some_of
from distgnn.graph.graph import StoredGraph

_MAX_LINES, _MAX_CLASSES = 60, 20


def _names(names: str | list[str]) -> str:
    names = [names] if isinstance(names, str) else names
    shown = ", ".join(f'"{name}"' for name in names[:8])
    return shown + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def _column_lines(columns: list[list[str]]) -> list[str]:
    """A line for each (role, name, encoding), unused ones last. In a wide table, similar ones share a line."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for role, name, how in sorted(columns, key=lambda column: column[0] == "unused"):
        group = (role, how, name) if len(columns) <= _MAX_LINES else (role, how.partition(";")[0], "")
        alike.setdefault(group, []).append(name)
    return [f"  {role}: {_names(names)}, {how}" for (role, how, _), names in alike.items()]


def _class_sizes(classes: list[str], sizes: list[int]) -> str:
    """The largest classes and, where not all are shown, the smallest."""
    ordered = [f'"{name}" {size:,}' for name, size in sorted(zip(classes, sizes, strict=True), key=lambda c: -c[1])]
    if len(ordered) > _MAX_CLASSES:
        ordered[_MAX_CLASSES - 2 : -2] = [f"{len(ordered) - _MAX_CLASSES:,} more"]
    return ", ".join(ordered)


def _dropped(counts: dict[str, int]) -> dict[str, int]:
    """Where the reasons are many, those that differ only in their relation or table are added up."""
    if len(counts) <= _MAX_LINES:
        return counts
    sums: Counter[str] = Counter()
    for reason, count in counts.items():
        sums[reason.rpartition(": ")[2]] += count
    return sums


def describe(graph: StoredGraph, warnings: bool = False) -> str:
    """Plain text on what was read and dropped, the graph's shape and its splits, and with `warnings` those too."""
    report, schema, lines = graph.report, graph.schema, []
    for table in report["read"]:
        files = f"{table['files']} files of " if table["files"] > 1 else ""
        lines.append(f"Read {table['name']}: {counted(table['rows'], 'row')} ({files}{table['form']})")
        roles = {role: names for role, names in table["columns"].items() if role != "described"}
        lines += [f"  {role}: {_names(names)}" for role, names in roles.items()]
        lines += _column_lines(table["columns"].get("described", []))
    if report["dropped"]:
        lines += ["Dropped", *(f"  {count:>9,}  {reason}" for reason, count in _dropped(report["dropped"]).items())]
    lines.append(f"Graph: {counted(graph.num_nodes, 'node')}, {counted(graph.num_edges, 'message edge')}")
    for node_type in schema.node_types:
        features = counted(node_type.feature_width, "feature") if node_type.feature_width else "no features"
        features = features if graph.example_types else "features to be fitted for the examples"
        degrees = zip(("min", "25%", "median", "75%", "99%", "max"), report["degrees"][node_type.name], strict=True)
        quantiles = ", ".join(f"{name} {degree:,}" for name, degree in degrees)
        lines.append(f"  {node_type.name}: {counted(node_type.size, 'node')}, {features}; degree {quantiles}")
    if graph.history is not None:
        lines.append(
            f"  for temporal sampling: {counted(len(graph.history.indices), 'message edge')}, with the held-out rows"
        )
    if not report.get("layout"):  # a database's schema lists its foreign keys
        lines.append(
            "  relations: " + some_of([f"{each.name} ({each.src} -> {each.dst})" for each in schema.relations])
        )
    lines += _split_lines(graph) if graph.example_types else []
    lines += report["notes"]
    if warnings:
        lines += [f"Warning: {warning}" for warning in report.get("warnings", [])]
    text = "\n".join(lines)
    return "".join(sign if sign.isprintable() or sign == "\n" else ascii(sign)[1:-1] for sign in text)


def _split_lines(graph: StoredGraph) -> list[str]:
    report, schema, lines, things = graph.report, graph.schema, [], f"{graph.target_type} ids"
    if graph.has_table:
        things = f"examples about {' and '.join(kind.name for kind in graph.example_types)}"
    if graph.target_relation is not None:
        things = f"{schema.relations[graph.target_relation].name} {'pairs' if graph.rows is None else 'rows'}"
    if graph.triples is not None:
        examples = f"the triples of {counted(len(graph.triples.relations), 'relation')}"
    elif graph.labels is None:
        examples = things
    elif graph.labels.dtype.kind == "f":
        examples = f"{things} with a value of {_names(graph.classes or 'y')}"
    else:
        several = f", several {'an example' if graph.has_table else 'a node'}" if graph.labels.ndim == 2 else ""
        examples = f"labelled {things} ({len(graph.classes):,} classes{several})"
    lines.append(f"Split of {examples}: " + ", ".join(f"{name} {size:,}" for name, size in report["splits"].items()))
    if report.get("class_sizes"):
        lines.append(f"  classes: {_class_sizes(graph.classes, report['class_sizes'])}")
    if unseen := [counted(count, f"{name} id") for name, count in report["only_held_out"].items() if count]:
        lines.append(f"  only in held-out pairs, so with no such edge to learn from: {', '.join(unseen)}")
    return lines
