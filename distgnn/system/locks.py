"""File locks that also hold on a cluster's file systems.

NFS gives an exclusive `flock` only on a descriptor that is open for writing. Lustre has no `flock` unless it was
mounted with it, nor has NFS without its lock service.
"""

import errno
import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)  # the last is the kernel's own ENOTSUPP


class Busy(Exception):
    """Another process has the lock."""


@contextmanager
def locked(path: Path, wait: float | None, lease: float) -> Iterator[None]:
    """Hold an exclusive lock, after waiting at most `wait` seconds for it. It ends with the process, however that ends.

    Without `flock` it is a file beside `path` that a thread keeps touching, and that others take over once it has gone
    untouched for `lease` seconds. A positive `wait` is longer by that.
    """
    from filelock import FileLock, SoftFileLease, Timeout

    lock: Any = FileLock(path, fallback_to_soft=False)  # its own fallback never frees the lock of a host that died
    try:
        try:
            lock.acquire(-1 if wait is None else wait)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            lock = SoftFileLease(path.with_suffix(".lease"), lease_duration=lease)
            if wait != 0 and path.with_suffix(".lease").exists():
                log.info("Waiting for %s. If its holder has died, that takes up to %g s.", lock.lock_file, lease)
            lock.acquire(-1 if wait is None else wait and wait + lease)
    except Timeout:
        raise Busy(path) from None
    try:
        yield
    finally:
        lock.release()


def share(descriptor: int) -> None:
    """Mark a file as in use until the descriptor is closed, where the file system can."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise


@contextmanager
def unshared(path: Path) -> Iterator[bool | None]:
    """Yield whether no process has `share`d the file, and if so keep them out. None if the file system cannot tell."""
    file = None
    for mode in ("r+b", "rb"):  # the second for another user's file, or a read-only disk
        with suppress(OSError):
            file = file or path.open(mode)
    if file is None:
        yield None if os.path.exists(path) else True
        return
    with file:
        yield _try_exclusively(file.fileno())


def _try_exclusively(descriptor: int) -> bool | None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (*_NO_FLOCK, errno.EBADF):
            raise
        return None
    return True
