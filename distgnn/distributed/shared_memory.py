"""All-to-all through shared memory, for CPU ranks on one host. gloo would send each byte through TCP."""

import mmap
import os
import socket
import struct
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_NOTE = struct.Struct("qq")  # where the receiver's bytes start in the sender's outbox, and how many there are
_CREDENTIALS = struct.Struct("iII")  # process, user and group
IS_AVAILABLE = hasattr(os, "memfd_create")


class _Outbox:
    """A file in memory that one rank writes and the others read. It has no name, so it ends with their processes."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._bytes = descriptor, memoryview(bytearray())

    def at(self, start: int, count: int) -> memoryview:
        """These bytes. The file grows to hold them."""
        if start + count > len(self._bytes):
            if start + count > (size := os.fstat(self.descriptor).st_size):
                os.ftruncate(self.descriptor, size := 2 * (start + count))  # only written pages take memory
            self._bytes = memoryview(mmap.mmap(self.descriptor, size))
        return self._bytes[start : start + count]


class SharedMemory:
    """A rank writes what it sends into an outbox, and tells each other rank over a socket where its part lies.

    A rank finishes reading one exchange before it starts the next. So once it has everyone's note of exchange k + 1,
    nobody reads its outbox of exchange k any more, and two outboxes in turn are enough.
    """

    def __init__(self, rank: int, gather: Callable[[Any], list[Any]], timeout: float) -> None:
        """Collective. A wait fails at once if the other rank has ended, and after `timeout` seconds if it hangs."""
        self._rank, self._turn = rank, 0
        self._unread: list[tuple[int, memoryview]] = []  # of the exchange in flight: each sender, and its bytes' place
        with _as_lost_contact():
            self._sockets = _connected(rank, gather, timeout)
            own = [os.memfd_create("distgnn") for _ in range(2)]
            for other in self._sockets.values():
                socket.send_fds(other, [b"."], own)
            files = {number: socket.recv_fds(other, 1, 2)[1] for number, other in self._sockets.items()} | {rank: own}
        self._outboxes = {number: list(map(_Outbox, pair)) for number, pair in files.items()}

    def start(self, result: Tensor, values: Tensor, receive: list[int], send: list[int]) -> Callable[[], None]:
        """As `dist.all_to_all_single` on contiguous tensors. Returns a function that waits until `result` is filled."""
        self._finish()
        self._turn = turn = self._turn + 1
        row = values.element_size() * values.shape[1:].numel()
        parts, places = _split(values, send, row), _split(result, receive, row)
        with _as_lost_contact():
            outbox, start = self._outboxes[self._rank][turn % 2], 0
            for number, other in self._sockets.items():
                outbox.at(start, count := len(parts[number]))[:] = parts[number]
                other.sendall(_NOTE.pack(start, count), socket.MSG_NOSIGNAL)
                start += count
        places[self._rank][:] = parts[self._rank]
        self._unread = [(number, places[number]) for number in self._sockets]
        return lambda: self._finish() if turn == self._turn else None

    def _finish(self) -> None:
        with _as_lost_contact():
            while self._unread:
                number, place = self._unread.pop()
                if not (note := self._sockets[number].recv(_NOTE.size)):
                    raise ConnectionError(f"rank {number} has left")
                start, count = _NOTE.unpack(note)
                if count != len(place):
                    raise ConnectionError(f"rank {number} sent {count} bytes, and {len(place)} were expected")
                place[:] = self._outboxes[number][self._turn % 2].at(start, count)

    def close(self) -> None:
        for other in self._sockets.values():
            other.close()
        while self._outboxes:
            for outbox in self._outboxes.popitem()[1]:
                os.close(outbox.descriptor)


def _split(tensor: Tensor, counts: list[int], row: int) -> list[memoryview]:
    """The tensor's bytes, in parts of `counts` rows."""
    whole = tensor.detach().view(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(bytearray())
    return [whole[(stop - count) * row : stop * row] for count, stop in zip(counts, accumulate(counts), strict=True)]


def _connected(rank: int, gather: Callable[[Any], list[Any]], timeout: float) -> dict[int, socket.socket]:
    """Collective: a socket to each other rank, starting with the next. Only the ranks' own processes are admitted."""
    sockets: dict[int, socket.socket] = {}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"\0distgnn-{uuid.uuid4().hex}")
        listener.listen(socket.SOMAXCONN)
        listener.settimeout(timeout)
        addresses, processes = zip(*gather((listener.getsockname(), os.getpid())), strict=True)
        for number in range(rank):
            sockets[number] = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            sockets[number].connect(addresses[number])
        while len(sockets) < len(addresses) - 1:
            other = listener.accept()[0]
            process = _CREDENTIALS.unpack(other.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[0]
            if process in processes:
                sockets[processes.index(process)] = other
            else:
                other.close()
    for other in sockets.values():
        other.settimeout(timeout)
    return dict(sorted(sockets.items(), key=lambda item: (item[0] - rank) % len(addresses)))


@contextmanager
def _as_lost_contact() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise dist.DistError(f"an exchange through shared memory failed ({error})") from error
