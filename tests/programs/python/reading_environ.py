"""Holds the environment's array as a thread does that is in the middle of `getenv`."""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Iterator

libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    # The array is on the heap from now on, where `setenv` reallocates it.
    os.environ["THE_PROGRAMS_OWN"] = "kept"
    address = ctypes.c_void_p.in_dll(libc, "environ").value
    array = ctypes.cast(address or 0, ctypes.POINTER(ctypes.c_void_p))
    length = next(index for index in itertools.count() if not array[index]) + 1
    before = array[:length]
    yield
    assert array[:length] == before
    os.environ["A_LATER_ONE"] = "added"
    assert (libc.getenv(b"THE_PROGRAMS_OWN"), libc.getenv(b"A_LATER_ONE")) == (b"kept", b"added")
