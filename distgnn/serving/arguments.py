"""Checking the arguments of a query, and converting them to one form."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from distgnn import data
from distgnn.data.io.matrices import read_pairs
from distgnn.data.sources.asked_pairs import AskedTriples
from distgnn.serving.ids import IdIndex, in_one_array
from distgnn.system.bounds import Count, converted
from distgnn.system.errors import UserError

PairTable = Any  # a mapping from an id to one value or several, a pandas or Arrow table, or the path of a table


@dataclass(frozen=True)
class IdsWithFile:
    """From the command line: the ids that were typed, as in `users=`, and a file with more, as in `users_from=`."""

    typed: list[str]
    path: str


Ids = Iterable[object] | str | IdsWithFile | None


def count_of(key: str, value: object) -> int:
    return value if type(value) is int and 0 < value < 2**31 else min(converted(key, value, Count), 2**31 - 1)


def is_chosen(key: str, value: object, choice: str) -> bool:
    """For an argument that is either "error" or `choice`."""
    if value not in ("error", choice):
        raise UserError(f"{key} cannot be {value!r}: it should be 'error' or '{choice}'.")
    return value == choice


def ids_of(ids: Ids, index: IdIndex) -> list[str] | None:
    if isinstance(ids, IdsWithFile):
        return ids.typed + as_read_back(pa.array(data.read_ids(ids.path), pa.large_string()), ids.path, index).tolist()
    return None if ids is None else _texts(ids)


def _texts(ids: Any) -> list[str]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids  # str() of a tensor's entry is "tensor(7)"
    return [str(one) for one in ids] if isinstance(ids, Iterable) and not isinstance(ids, str) else [str(ids)]


def as_read_back(ids: pa.Array, source: object, index: IdIndex) -> pa.Array:
    """The ids without the apostrophes of our CSV output, if their `source` is a text file."""
    is_text_file = isinstance(source, str | os.PathLike) and not os.fspath(source).lower().endswith(".parquet")
    return index.unescape(ids) if is_text_file else ids


def weights_of(history: Ids | Mapping[Any, float], items: IdIndex) -> dict[str, float]:
    """Each item of a history with its weight, which is 1 unless the history is a mapping. A repeat moves it last."""
    if not isinstance(history, Mapping):
        return dict.fromkeys(reversed(dict.fromkeys(reversed(ids_of(history, items) or ()))), 1.0)
    weights: dict[str, float] = {}
    for item, given in history.items():
        try:
            weight = float(given)
        except (TypeError, ValueError):
            weight = math.nan
        if not 0 <= weight < math.inf:
            raise UserError(
                f"history gives the item {item!r} the weight {given!r}. A weight is a number from 0 up; "
                "0 keeps an item off the list without counting as a like."
            )
        weights[str(item)] = weights.get(str(item), 0) + weight
    return weights


def clicks_of(
    asked: list[str] | None, history: Any, histories: PairTable, users: IdIndex, items: IdIndex
) -> dict[Any, dict[str, float]] | None:
    """The histories of a request for the users `asked`, by name. A single one without a user has the name None."""
    if history is not None:
        if asked is not None and len(set(asked)) != 1:
            raise UserError("history is one user's items. For several users, pass histories.")
        return {asked and asked[0]: weights_of(history, items)}
    if histories is None:
        return None
    found = _by_name(histories, users, items)
    if asked is not None and (others := found.keys() - asked):
        raise UserError(f"histories names {min(others)!r}, who is not among users. Add them, or leave users out.")
    return found


def _by_name(histories: PairTable, users: IdIndex, items: IdIndex) -> dict[str, dict[str, float]]:
    """From a mapping of names to histories, or from (user, item) rows with the oldest first."""
    if not isinstance(histories, Mapping):
        table, histories = pairs_of(histories, "histories", ("user", "item"), [users, items]), {}
        assert table is not None
        for name, item in zip(*table.to_pydict().values(), strict=True):
            histories.setdefault(name, []).append(item)
    found = {str(name): weights_of(history, items) for name, history in histories.items()}
    if not found or len(found) < len(histories):
        raise UserError("histories needs at least one history, and a different name for each.")
    return found


def pairs_of(pairs: PairTable, key: str, roles: tuple[str, str], indices: Sequence[IdIndex] = ()) -> pa.Table | None:
    """The pairs as two columns of text. `indices` has the ids that the first column, or both, refer to.

    A table is read as a file is, which takes longer than a mapping.
    """
    if pairs is None:
        return None
    if isinstance(pairs, str | os.PathLike):
        table = read_pairs(os.fspath(pairs), key, roles)
        for column, index in enumerate(indices):
            table = table.set_column(column, roles[column], as_read_back(in_one_array(table[column]), pairs, index))
        return table
    if hasattr(pairs, "columns") and len(pairs):
        return read_pairs(data.stage(pairs), key, roles)
    try:
        given = [] if hasattr(pairs, "columns") else pairs.items() if hasattr(pairs, "items") else pairs
        filled = ((one, others) for one, others in given if not _is_missing(others))
        rows = [(str(one), other) for one, others in filled for other in _texts(others)]
    except (TypeError, ValueError):
        raise UserError(f"{key} must be a mapping, a table or a file of ({', '.join(roles)}) pairs.") from None
    return pa.table({role: pa.array([row[place] for row in rows], pa.string()) for place, role in enumerate(roles)})


def triples_of(triples: PairTable) -> AskedTriples:
    """From a list of (source, relation, destination), or from pairs as `pairs_of` takes them."""
    rows = list(triples) if isinstance(triples, Iterable) and not hasattr(triples, "items") else triples
    if isinstance(rows, list) and rows and all(len(_texts(row)) == 3 for row in rows):
        return AskedTriples(*(pa.array(column, pa.large_string()) for column in zip(*map(_texts, rows), strict=True)))
    if (pairs := pairs_of(rows, "pairs", ("src", "dst"))) is None or not len(pairs):
        raise UserError("There are no pairs to score.")
    return AskedTriples(in_one_array(pairs["src"]), None, in_one_array(pairs["dst"]))


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))
