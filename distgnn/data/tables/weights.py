"""Edge weights from the kind of an event, and from its age."""

import numpy as np

from distgnn.data.io import values
from distgnn.data.io.database import literal
from distgnn.data.io.names import EVIDENT
from distgnn.data.io.table import Check, Selection, Table
from distgnn.data.out_of_core import chunked, spill
from distgnn.data.raw_graph import RawEdges, Report
from distgnn.data.source import require
from distgnn.data.tables.specs import EdgeTable, Keys, half_life_of

_MOST_HALVINGS = 40  # so that products of weights and degrees stay within float32


def take_event_weight(selection: Selection, table: Table, spec: EdgeTable, keys: Keys) -> None:
    """A row's weight is its event's. An event of weight 0 is left out, and one that is not listed is an error."""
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
    selection.checks += [
        Check("weight IS NULL", f"have an event that {keys('event_weights')} lacks", True, column.sql, hint),
        Check("weight = 0", "have an event of weight 0", fault=False),
    ]


def decay(edges: RawEdges, dated: int, present: float, spec: EdgeTable, keys: Keys, report: Report) -> None:
    """Halve the weight of each of the first `dated` rows for every half-life that it is older than the present.

    `present` is a quantile of their times: 1, or less where the latest rows will be held out.
    """
    assert edges.time is not None and spec.half_life is not None
    (half_life, in_seconds), times = half_life_of(spec.half_life, keys("half_life")), edges.time[:dated]
    now = np.quantile(chunked.copy(times), present, method="lower", overwrite_input=True)
    require(
        not in_seconds or 1e8 < now < 1e11,
        f"{keys('half_life')} is {spec.half_life}, but times such as {now:.15g} are no dates or Unix seconds. "
        "Give it as a bare number in their own unit.",
    )
    if (ancient := chunked.count(lambda time: (now - time) / half_life > _MOST_HALVINGS, times) / dated) > 0.5:
        report.warn(
            f"{ancient:.0%} of the rows of {edges.name} are over {_MOST_HALVINGS} half-lives old, and count next to "
            f"nothing. Raise {keys('half_life')}; with dates or Unix times, give it a unit, as in 30d."
        )
    edges.weight = spill.full(len(edges.pairs), 1, np.float32) if edges.weight is None else edges.weight
    for time, weight in chunked.pieces(times, edges.weight[:dated]):
        weight *= np.exp2(-((now - time) / half_life).clip(-_MOST_HALVINGS, _MOST_HALVINGS))
