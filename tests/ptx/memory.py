"""Memory that refuses what a GPU would crash on, or worse, let pass."""

import ctypes

import numpy as np

RUBBISH = 0x7B  # in each byte that nothing has written


class Fault(Exception):
    """The kernel has done something that PTX forbids."""


class GlobalMemory:
    """The bytes of a launch's tensors, at their real addresses."""

    def __init__(self, tensors):
        self._regions = [
            (x.data_ptr(), np.ctypeslib.as_array((ctypes.c_uint8 * x.nbytes).from_address(x.data_ptr())))
            for x in tensors
            if x.numel()
        ]

    def locate(self, programs, addresses, size):
        """An array of bytes, and the [threads, size] places in it. All threads must stay within one tensor."""
        _require_aligned(addresses, size)
        for start, content in self._regions:
            if start <= addresses.min() and addresses.max() + size <= start + len(content):
                return content, (addresses - start)[:, None] + np.arange(size)
        raise Fault("an address lies outside its tensor")


class SharedMemory:
    """`size` bytes for each program, with addresses from 0."""

    def __init__(self, programs, size):
        self._size, self._content = size, np.full(programs * size, RUBBISH, np.uint8)

    def locate(self, programs, addresses, size):
        _require_aligned(addresses := addresses % 2**32, size)
        if addresses.max() + size > self._size:
            raise Fault("an address lies outside the shared memory")
        return self._content, (programs * self._size + addresses)[:, None] + np.arange(size)


class Parameters:
    """A launch's arguments, with 8 bytes for each."""

    def __init__(self, bits):
        self._content = np.array(bits, np.uint64).view(np.uint8)

    def locate(self, programs, addresses, size):
        return self._content, addresses[:, None] + np.arange(size)


def _require_aligned(addresses, size):
    if (addresses % size).any():
        raise Fault(f"an address is no multiple of {size}")
