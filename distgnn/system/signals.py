"""Stop signals: catching and forwarding them, so that a job saves a checkpoint before it exits."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing import resource_tracker

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
_WATCH_SECONDS = 0.25


@contextmanager
def handled(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` on a stop signal, if this is the main thread. Under nohup a hang-up stays ignored."""
    numbers = list(STOP_SIGNALS) if threading.current_thread() is threading.main_thread() else []
    if numbers and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        numbers.remove(signal.SIGHUP)
    before = {number: signal.signal(number, lambda number, _: handler(number)) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that collects the stop signals, for the loop to act on. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with handled(note):
        yield received
    if received:  # it came after the loop last checked
        signal.raise_signal(received[0])


@contextmanager
def shielded() -> Iterator[None]:
    """Block the stop signals, so that processes started here never get them, not even while they import torch."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_resource_tracker() -> None:
    """Start multiprocessing's helper process shielded, or a signal to our process group would end it."""
    with shielded():  # a block of its own, since starting it may let the signals in again
        resource_tracker.ensure_running()


@cache
def before_numba() -> None:
    """From Python 3.14 on, numba's first call makes a lock that would start the resource tracker unshielded."""
    if sys.version_info >= (3, 14):
        start_resource_tracker()


def stop_after(launcher: int) -> None:
    """Send this process SIGTERM when its launcher dies. A rank has its own session, and would otherwise train on."""

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(_WATCH_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
