"""Rendezvous and failure reports, through the job's key-value store, which outlives a broken process group."""

import time
import uuid
from contextlib import suppress
from datetime import timedelta

import torch.distributed as dist

from distgnn.system.failures import CONTINUES, Failure, Lost, decode, encode

FOREVER = timedelta(days=7)
_ROLL_CALL_SECONDS = 3
_POLL_SECONDS = 0.02


def meet(shared: dist.Store, rank: int, size: int, limit: timedelta) -> dist.Store:
    """Wait for all ranks, and return a view of the store under a new key prefix.

    The store keeps its keys across restarts, and the hosts do not agree on a count of those. So each rank posts a
    random name, and rank 0 answers under that name with the prefix.
    """
    name = uuid.uuid4().hex
    if rank > 0:
        shared.set(f"distgnn/asks/{rank}", name)
        try:
            shared.wait([f"distgnn/answer/{name}"], limit)
        except dist.DistError:
            raise _late([0]) from None
        name = shared.get(f"distgnn/answer/{name}").decode()
    store = dist.PrefixStore(f"distgnn/{name}", shared)
    store.set(f"arrived/{rank}", "")
    deadline, absent = time.monotonic() + limit.total_seconds(), list(range(size))
    while absent := absent_ranks(store, "arrived", absent):
        if time.monotonic() > deadline:
            raise _late(absent)
        for other in _present(shared, "distgnn/asks", absent) if rank == 0 else ():
            shared.set(f"distgnn/answer/{shared.get(f'distgnn/asks/{other}').decode()}", name)
        time.sleep(_POLL_SECONDS)
    return store


def _present(store: dist.Store, key: str, ranks: list[int]) -> list[int]:
    return [rank for rank in ranks if store.check([f"{key}/{rank}"])]


def absent_ranks(store: dist.Store, key: str, ranks: list[int]) -> list[int]:
    return sorted(set(ranks) - set(_present(store, key, ranks)))


def _late(ranks: list[int]) -> Lost:
    return Lost(f"Rank {', '.join(map(str, ranks))} did not start within launch.timeout.")


def announce(store: dist.Store, failure: Failure | None) -> None:
    """Tell the other ranks why this one stops. None means that the job has succeeded."""
    with suppress(RuntimeError):  # the store's host may be what failed
        store.set("outcome", encode(failure) if failure else "")


def await_outcome(store: dist.Store) -> None:
    """Wait for rank 0 to `announce` the end, however long that takes."""
    try:
        store.wait(["outcome"], FOREVER)
    except RuntimeError:
        raise store_lost() from None
    try:
        outcome = store.get("outcome")
    except RuntimeError:
        return  # rank 0 held the store and has left. If it failed, its own agent says so.
    if outcome:
        raise decode(outcome)


def roll_call(store: dist.Store, rank: int, size: int, error: Exception) -> Failure:
    """Find out why a collective failed: a rank has announced a failure, or else some rank no longer answers."""
    try:
        store.set("roll call", "")
        answer_roll_call(store, rank)
        deadline = time.monotonic() + _ROLL_CALL_SECONDS
        while not store.check(["outcome"]):
            if time.monotonic() > deadline:
                absent = absent_ranks(store, "present", list(range(size)))
                return lost_ranks(absent) if absent else Lost(f"The ranks lost contact: {error}. {CONTINUES}")
            time.sleep(_POLL_SECONDS)
        return decode(store.get("outcome"))
    except RuntimeError:
        return store_lost()


def answer_roll_call(store: dist.Store, rank: int) -> None:
    if store.check(["roll call"]):
        store.set(f"present/{rank}", "")


def lost_ranks(ranks: list[int]) -> Lost:
    return Lost(f"Rank {', '.join(map(str, ranks))} died, or hung for longer than launch.timeout. {CONTINUES}")


def store_lost() -> Lost:
    return Lost(f"Rank 0 or its launcher has ended, or its host cannot be reached. {CONTINUES}")
