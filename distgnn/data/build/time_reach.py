"""The check that temporal sampling can draw from every relation, so that none is ignored in silence."""

from collections.abc import Callable

import numpy as np

from distgnn.data.build.history import Messages, messages, node_times
from distgnn.data.build.time_splits import labelled_in
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import RawEdges, RawGraph, RawNodes, ends
from distgnn.data.source import Source, TargetSpec
from distgnn.system.errors import UserError

_HOPS = 4


def _latest_examples(raw: RawGraph, target: RawNodes | RawEdges) -> np.ndarray:
    """float64 [N]: the time of the latest example at each node, or -inf. Any node may be a pair's negative."""
    assert target.time is not None
    latest = spill.full(sum(each.size for each in raw.nodes.values()), -np.inf, np.float64)

    def of_type(name: str) -> np.ndarray:
        return latest[raw.starts[name] :][: raw.nodes[name].size]

    if isinstance(target, RawNodes):
        np.copyto(of_type(target.name), target.time, where=labelled_in(target))
    elif target.examples is None:
        of_type(target.src)[:] = of_type(target.dst)[:] = target.time.max(initial=-np.inf)
    else:
        for name, end in zip((target.src, target.dst), ends(target.pairs), strict=True):
            for nodes, time, labelled in chunked.pieces(end, target.time, labelled_in(target)):
                np.maximum.at(of_type(name), nodes[labelled], time[labelled])
    return latest


def _drawn(parts: list[Messages], examples: np.ndarray, sees: Callable[..., np.ndarray]) -> set[str]:
    """The relations that some example can draw from within `_HOPS` hops. `sees(time, now)` says which edges count."""
    latest, names, found = chunked.copy(examples), {part.rows.name for part in parts}, set[str]()
    for part in parts * _HOPS:
        for src, dst, time in chunked.pieces(part.src, part.dst, part.time):
            if (seen := sees(time, now := latest[dst]) & (now > -np.inf)).any():
                found.add(part.rows.name)
                if found == names:
                    return found
                np.maximum.at(latest, src[seen], now[seen])
    return found


def require_drawable(
    raw: RawGraph, tables: list[RawEdges], target: RawNodes | RawEdges, source: Source, target_spec: TargetSpec
) -> None:
    """Stop at a relation that the examples would reach but for its times. `tables` are the relations' unmerged rows."""
    if target_spec.everything or target_spec.kind == "given":
        return
    own = next(rows for rows in tables if rows.name == target.name) if isinstance(target, RawEdges) else target
    examples, parts = _latest_examples(raw, own), messages(tables, raw.starts, node_times(raw.nodes))[0]
    drawn = _drawn(parts, examples, np.less)
    if all(part.rows.name in drawn for part in parts):
        return
    hidden = _drawn(parts, examples, lambda time, now: now > -np.inf) - drawn
    with_ties = _drawn(parts, examples, np.less_equal)
    # A relation without times may only be hidden behind one that has them, so those come first.
    for rows in sorted(tables, key=lambda rows: rows.time is None):
        if rows.name not in hidden:
            continue
        problem = f'No edge of "{rows.name}" is earlier than an example that it could reach, so none is ever drawn.'
        overlaps = min(part.time.min() for part in parts if part.rows is rows) < examples.max()
        if source.order == "time" and overlaps and rows.name not in with_ties:
            # The user has said that these times order the examples, and by them the examples have no such past.
            raw.report.warn(f"{problem} The model and its metrics do without them.")
            continue
        culprit = rows if rows.time is not None and rows is not own else None
        raise UserError(
            f"{problem} If the edges were known before the labels, give each example the time of its label, or set "
            f"{source.ignoring_times(culprit, target_spec)}. If they were not, leave them out."
        )
