"""Triton's interpreter, watched for what it would not show by itself: stray addresses, races, and bytes moved."""

from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from triton.runtime import interpreter

_LARGEST_TILE = 2**20  # values, which is Triton's limit


@contextmanager
def _accesses(note):
    """Calls `note(kind, addresses, mask, bytes each)` at each load, store and atomic operation."""
    builder, prepare, patched = interpreter.interpreter_builder, interpreter._patch_lang, {}

    def noting(name, kind, pointers_at, mask_at):
        def access(*arguments):
            pointers, mask = arguments[pointers_at], arguments[mask_at]
            note(kind, pointers.data, mask.data.astype(bool), pointers.get_element_ty().primitive_bitwidth // 8)
            return getattr(type(builder), name)(builder, *arguments)

        return patch.object(builder, name, access)

    def prepared(function):
        """The interpreter would patch the language anew at each call of a kernel's part, which is slow."""
        if (package := function.__module__.partition(".")[0]) not in patched:
            patched[package] = prepare(function)
        return patched[package]

    with (
        patch.object(builder, "options", replace(builder.options, sanitize_overflow=False)),  # it checks only in debug
        patch.object(interpreter, "_patch_lang", prepared),
        noting("create_masked_load", "load", 0, 1),
        noting("create_masked_store", "store", 0, 2),
        noting("create_atomic_rmw", "atomic", 1, 3),
    ):
        yield


def run_checked(function, grid, arguments, constants):
    """Stands in for `launch.run`. Every address must lie in an argument, and no two lanes may race for one."""
    tensors = [x for x in arguments if torch.is_tensor(x)]
    spans = [(x.data_ptr(), x.data_ptr() + x.nbytes) for x in tensors]
    touched = defaultdict(lambda: defaultdict(list))

    def note(kind, addresses, mask, size):
        addresses = addresses[np.broadcast_to(mask, addresses.shape)]
        inside = sum((addresses >= start) & (addresses + size <= stop) for start, stop in spans)
        assert np.all(inside), f"a {kind} outside all arguments"
        assert kind != "store" or len(np.unique(addresses)) == len(addresses), "two lanes store to one address"
        touched[interpreter.interpreter_builder.grid_idx][kind].append(addresses)

    with _accesses(note):
        function[grid](*arguments, **constants)

    def programs_by_address(*kinds):
        none = [np.empty(0, np.uint64)]
        own = [np.unique(np.concatenate(none + [a for kind in kinds for a in by[kind]])) for by in touched.values()]
        return np.unique(np.concatenate(none + own), return_counts=True)

    addresses, programs = programs_by_address("load", "store", "atomic")
    assert not np.isin(programs_by_address("store")[0], addresses[programs > 1]).any(), "two programs race"
    assert not np.isin(programs_by_address("atomic")[0], programs_by_address("load")[0]).any(), "a load races an atomic"


def run_counted(function, grid, arguments, constants):
    """Runs a kernel in tiles as large as can be, which is far quicker here. Returns the bytes loaded and stored.

    Each load counts in full, also where a GPU would find the value in its cache.
    """
    if constants.get("DEPTH") == 4 and constants["WIDTH"] <= 16:
        constants = constants | {"DEPTH": 16}  # fewer turns
    moved = 0
    for name in {"ROWS", "BLOCK"} & constants.keys():  # a matrix product has neither, and keeps its tiles
        values = constants[name] * constants.get("COLUMNS", 1) * constants.get("DEPTH", 1)
        factor = min(1 << (grid[0] - 1).bit_length(), _LARGEST_TILE // values)
        grid, constants = (-(-grid[0] // factor), grid[1]), constants | {name: constants[name] * factor}

    def note(kind, addresses, mask, size):
        nonlocal moved
        moved += size * int(np.count_nonzero(mask)) * (addresses.size // mask.size)

    with _accesses(note):
        function[grid](*arguments, **constants)
    return moved
