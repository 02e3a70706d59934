"""Failures under NCCL, where a rank that waits for another is blocked on its GPU and can raise nothing.

A thread on each rank uses the job's store to see another rank fail or fall behind, reports that, and ends the process.
Closing the process group would wait for collectives that will never finish.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import torch.distributed as dist

from distgnn.distributed.rendezvous import absent_ranks, announce, answer_roll_call, lost_ranks, store_lost
from distgnn.system.failures import Failure, decode, report_and_exit

WATCHDOG_DELAY = 60  # seconds from launch.timeout until NCCL's own watchdog aborts the process with no message
POLL_SECONDS = 0.5
GRACE_SECONDS = 5  # for the main thread to meet the same failure, and for the other ranks to read this one's


class Watch:
    """The watching thread. `issued()` counts this rank's collectives: a rank that hangs has issued the fewest."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: float, issued: Callable[[], int]) -> None:
        self._store = store.clone()  # type: ignore[attr-defined]  # the main thread may block its own connection
        self._rank, self._size, self._timeout, self._issued = rank, size, timeout, issued
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="distgnn-watch", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(GRACE_SECONDS)

    def all_stop_here(self) -> bool:
        """After a failure: whether all ranks have stopped after the same collective, so that none is left waiting."""
        store, ranks, own = self._store, list(range(self._size)), str(self._issued()).encode()
        deadline = time.monotonic() + GRACE_SECONDS
        with suppress(RuntimeError):
            store.set(f"stopped/{self._rank}", own)
            while (absent := absent_ranks(store, "stopped", ranks)) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS / 10)
            return not absent and all(store.get(f"stopped/{rank}") == own for rank in ranks)
        return False

    def _run(self) -> None:
        try:
            failure = self._next_failure()
        except RuntimeError:
            failure = store_lost()
        if failure and not self._stopped.wait(GRACE_SECONDS):
            report_and_exit(failure)

    def _next_failure(self) -> Failure | None:
        store, published, since = self._store, -1, time.monotonic()
        while not self._stopped.is_set():
            if (issued := self._issued()) != published:
                store.set(f"issued/{self._rank}", str(issued))
                published, since = issued, time.monotonic()
            if store.check(["outcome"]):
                return decode(outcome) if (outcome := store.get("outcome")) else None
            answer_roll_call(store, self._rank)
            if time.monotonic() - since > self._timeout and (behind := self._behind(issued)):
                announce(store, lost_ranks(behind))
            self._stopped.wait(POLL_SECONDS)
        return None

    def _behind(self, own: int) -> list[int]:
        """The ranks that have issued the fewest collectives; none if this rank is among them."""
        counts = [self._store.add(f"issued/{rank}", 0) for rank in range(self._size)]  # 0 for a key that is not set
        return [rank for rank, count in enumerate(counts) if count == min(counts) < own]
