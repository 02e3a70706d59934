"""Edge weights: from a column of numbers, from the kind of an event, and from a row's age."""

import numpy as np

from distgnn.data.build.time_scales import Times
from distgnn.data.io import values
from distgnn.data.io.database import literal
from distgnn.data.io.names import EVIDENT, plain
from distgnn.data.io.selection import Selection
from distgnn.data.io.table import Table
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import RawEdges, Report
from distgnn.data.source import require
from distgnn.data.tables.specs import EdgeTable, Keys, duration_of, listed

_MOST_HALVINGS = 40  # so that products of weights and degrees stay within float32


def take_weight(selection: Selection, table: Table, spec: EdgeTable, keys: Keys, labelled: bool) -> None:
    """Select "weight" if the rows have one. Where they are `labelled` examples, their label is never their weight."""
    key, given = keys("weight"), spec.weight
    if spec.event_weights:
        _take_event_weight(selection, table, spec, keys)
    elif given == "count" and not table.has("count"):
        selection.values["weight"] = "1::FLOAT"
    elif given != "none" and (column := table.find(key, None if given == "auto" else given, EVIDENT["weight"])):
        labels = listed(spec.edge_label) if labelled else []
        if any(each == table.columns.index(column) or plain(str(each)) == plain(column.name) for each in labels):
            require(given == "auto", f'{key} names "{column.name}", which is the label. Set it to none.')
            return
        table.taken["weight"] = column.name
        values.take_number(selection, table, column, "weight")
        hint = f"Mend it, set {key}=none, or set data.skip_bad_rows=true."
        selection.refuse("weight <= 0", "have a weight that is not positive", column.sql, hint)


def _take_event_weight(selection: Selection, table: Table, spec: EdgeTable, keys: Keys) -> None:
    """Look each row's event up in `event_weights`. Rows of weight 0 are dropped, and an unlisted event is an error."""
    assert spec.event_weights is not None
    column = table.find(keys("weight"), None if spec.weight == "auto" else spec.weight, EVIDENT["event"])
    if column is None:
        raise table.lacks("evident event column", keys("weight"))
    table.taken["event"] = column.name
    event = f"regexp_replace({values.text(column)}, '^(\\d+)\\.0$', '\\1')"  # a rating of 5.0 is one of 5
    cases = " ".join(
        f"WHEN {literal(str(name).removesuffix('.0'))} THEN {literal(float(weight))}::FLOAT"
        for name, weight in spec.event_weights.items()
    )
    selection.values["weight"] = f"CASE {event} {cases} END"
    hint = f"Add it there, with 0 to leave such rows out, or set {keys('weight')} to another column."
    selection.refuse("weight IS NULL", f"have an event that {keys('event_weights')} lacks", column.sql, hint)
    selection.leave_out("weight = 0", "have an event of weight 0")


def decay(edges: RawEdges, rows: int, present: float, spec: EdgeTable, keys: Keys, report: Report) -> None:
    """Halve the weight of each of the first `rows` rows for every half-life that it is older than the present.

    `present` is a quantile of their times: 1, or less where the latest rows will be held out.
    """
    assert edges.time is not None and spec.half_life is not None
    key, scale = keys("half_life"), Times(edges)
    half_life, in_seconds = duration_of(spec.half_life, key)
    require(
        scale.counts or not in_seconds,
        f"{key} is {spec.half_life}, but times such as {scale.last:.15g} are no dates or Unix times. "
        "Give it as a bare number in their own unit.",
    )
    if scale.has_unit:
        scale.convert(scale.unit)
    times = chunked.computed(scale.unit.to_seconds if in_seconds else np.copy, edges.time[:rows])
    now = np.quantile(chunked.copy(times), present, method="lower", overwrite_input=True)
    if (faded := chunked.count(lambda time: (now - time) / half_life > _MOST_HALVINGS, times) / rows) > 0.5:
        fact = f"{faded:.0%} of the rows of {edges.name} are over {_MOST_HALVINGS} half-lives old, and hardly count."
        require(
            in_seconds or not (scale.has_unit and scale.counts),
            f"{key} is {half_life:g}, with no unit, so {fact} Give it a unit, as in {key}={half_life:g}d.",
        )
        report.notes.append(fact)
    edges.weight = spill.full(len(edges.pairs), 1, np.float32) if edges.weight is None else edges.weight
    for time, weight in chunked.pieces(times, edges.weight[:rows]):
        weight *= np.exp2(-((now - time) / half_life).clip(-_MOST_HALVINGS, _MOST_HALVINGS))
