"""Stopping, or warning, where the features of a sample of labelled examples give their labels away."""

import numpy as np

from distgnn.data.cells import MATRIX, Cells, take
from distgnn.data.features.encoder import Encoder
from distgnn.data.features.label_copies import copied_features, deciding_columns
from distgnn.data.io.names import override
from distgnn.data.raw_graph import RawGraph, Report
from distgnn.system.errors import UserError

_MOST_ROWS, _MOST_VALUES = 20_000, 2**22


def sample_rows(width: int) -> int:
    """How many rows of `width` values to compare."""
    return min(max(_MOST_VALUES // max(width, 1), 200), _MOST_ROWS)


def check_head_features(cells: Cells, encoder: Encoder, labels: np.ndarray, report: Report) -> None:
    """The user has named each of these columns, so a copy among them only gets a warning."""
    if names := list(_copies(cells, encoder, labels)):
        report.warn(_giving_away(names, cells.table, f"take {_them(names)} out of data.head_features"))


def _copies(cells: Cells, encoder: Encoder, labels: np.ndarray) -> dict[str, bool]:
    """The columns that give `labels` away, alone or together, and whether each is a plain copy of them."""
    if not len(labels):
        return {}
    used = [(cells.columns[place], cells.values[place], encoding) for place, encoding in encoder.used]
    scalars = ((column.name, take(values, cells.rows)) for column, values, _ in used if column.kind != "vector")
    found = dict.fromkeys(deciding_columns(scalars, labels), False)
    if used := [each for each in used if each[0].kind != "text"]:  # a text model would take too long
        owners = [column.name for column, _, encoding in used for _ in range(encoding.width)]
        rows = cells.rows[: sample_rows(len(owners))]
        features = np.hstack([encoding.apply(take(values, rows)) for _, values, encoding in used], dtype=np.float32)
        found |= {owners[place]: True for place in copied_features(features, labels[: len(rows)])}
    return {column.name: found[column.name] for column in cells.columns if column.name in found}


def check_node_features(
    raw: RawGraph, name: str, rows: np.ndarray, labels: np.ndarray, encoders: dict[str, Encoder], allows_deciding: bool
) -> None:
    """Compare `labels` with the features of the nodes `rows` of the type `name`. Only an unnamed column stops.

    With `allows_deciding`, it must be a plain copy as well.
    """
    matrix, cells = raw.nodes[name].features, raw.nodes[name].cells
    if matrix is not None:
        _check_matrix(matrix, rows, labels, f'The feature matrix of "{name}"')
    if cells is None:
        return
    for column, values in zip(cells.columns, cells.values, strict=True):
        if column.named == MATRIX:
            _check_matrix(values, cells.rows[rows], labels, f"The .npy file of {cells.table}")
    if not (found := _copies(cells[rows], encoders[name], labels)):
        return
    names, stopping = list(found), {name for name, is_copy in found.items() if is_copy or not allows_deciding}
    unnamed = [column.name for column in cells.columns if column.name in stopping and not column.named]
    if not unnamed:
        raw.report.warn(_giving_away(names, cells.table, f"take {_them(names)} out of the features"))
        return
    features = [
        encoder.columns[place].name
        for kind, encoder in encoders.items()
        for place, _ in encoder.used
        if (other := raw.nodes[kind].cells) and other.key == cells.key and not encoder.columns[place].named
    ]
    naming = f"set {override(cells.key, features)}" if len(features) <= 30 else f"list all features in {cells.key}"
    problem = _giving_away(unnamed, cells.table, f"set {override('data.ignore', [*cells.ignored, *unnamed])}")
    raise UserError(f"{problem} Otherwise {naming}.")


def _check_matrix(matrix: np.ndarray, rows: np.ndarray, labels: np.ndarray, place: str) -> None:
    """A matrix has no names by which to allow a column, so only a plain copy stops."""
    features = take(matrix, rows[: sample_rows(matrix.shape[1])]).astype(np.float32)
    if features.size and (columns := copied_features(features, labels[: len(features)]).tolist()):
        raise UserError(
            f"{place} has a copy of the labels, so the metrics would be false. Take out its "
            f"column{'s' * (len(columns) > 1)} {', '.join(map(str, columns))}, counting from 0."
        )


def _them(names: list[str]) -> str:
    return "it" if len(names) == 1 else "them"


def _giving_away(names: list[str], table: str, remedy: str) -> str:
    shown = ", ".join(f'"{name}"' for name in names[:8]) + ", …" * (len(names) > 8)
    subject = f"column {shown} of {table} gives" if len(names) == 1 else f"columns {shown} of {table} give"
    return f"The {subject} the label away. If that is not known before the label is, the metrics are false: {remedy}."
