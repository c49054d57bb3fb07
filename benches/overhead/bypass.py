"""Takes kerntally out of a running program and puts it back, so that one process can compare a
pause with no tool.

CUDA's libraries and NVTX keep the functions that they call in tables. This finds kerntally's in
those, and swaps them for the driver's own, or for NVTX's null. CUPTI must stay detached meanwhile.
"""

import ctypes
import os
import subprocess
from collections.abc import Iterable, Iterator
from typing import Any

import numpy

CUDA_VERSION = 13000
# For the default stream and for each thread's own.
LOOKUP_FLAGS = [0, 2]
LOADED, WRITABLE = 1, 2


class Segment(ctypes.Structure):
    """`Elf64_Phdr`."""

    _fields_ = [
        ("kind", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        *((name, ctypes.c_uint64) for name in ["offset", "at", "_", "stored", "size", "alignment"]),
    ]


class Library(ctypes.Structure):
    """The start of `dl_phdr_info`."""

    _fields_ = [
        ("base", ctypes.c_uint64),
        ("file", ctypes.c_char_p),
        ("segments", ctypes.POINTER(Segment)),
        ("count", ctypes.c_uint16),
    ]


def libraries() -> list[tuple[str, int, list[range]]]:
    """Each one's file and base, and the addresses of the words of its variables."""
    found = []

    def visit(pointer: Any, *_: object) -> int:
        it = pointer.contents
        data = [s for s in it.segments[: it.count] if s.kind == LOADED and s.flags & WRITABLE]
        words = [range((it.base + s.at) & ~7, (it.base + s.at + s.size) & ~7, 8) for s in data]
        found.append((os.fsdecode(it.file), it.base, words))
        return 0

    visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Library))(visit)
    ctypes.PyDLL(None).dl_iterate_phdr(visitor, None)
    return found


def replacements(library: str, base: int) -> dict[int, int]:
    """What the program would call without kerntally, by the address of what it calls now."""
    listing = subprocess.check_output(["nm", "-C", "--defined-only", library], text=True)
    symbols = [line.split(maxsplit=2) for line in listing.splitlines()]
    found = {base + int(at, 16): 0 for at, _, name in symbols if "entry::nvtx::hooks::" in name}

    driver, dlsym = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libc.so.6").dlsym
    dlsym.argtypes, dlsym.restype = [ctypes.c_void_p, ctypes.c_char_p], ctypes.c_void_p
    own_lookup = ctypes.CFUNCTYPE(ctypes.c_int)(dlsym(driver._handle, b"cuGetProcAddress_v2"))
    for name in {
        name.split("_")[0] for _, kind, name in symbols if kind == "T" and name[:2] == "cu"
    }:
        for flags in LOOKUP_FLAGS:
            ours, theirs = ctypes.c_size_t(), ctypes.c_size_t()
            for lookup, place in [(driver.cuGetProcAddress_v2, ours), (own_lookup, theirs)]:
                lookup(
                    name.encode(), ctypes.byref(place), CUDA_VERSION, ctypes.c_uint64(flags), None
                )
            if ours.value != theirs.value:
                found[ours.value] = theirs.value
    return found


def places_of(values: Iterable[int], parts: Iterable[range]) -> Iterator[ctypes.c_size_t]:
    wanted = list(values)
    for data in parts:
        words = numpy.frombuffer(ctypes.string_at(data.start, 8 * len(data)), numpy.int64)
        for index in numpy.flatnonzero(numpy.isin(words, wanted)).tolist():
            yield ctypes.c_size_t.from_address(data[index])


class Bypass:
    """Make it once the program has called all that it will."""

    def __init__(self) -> None:
        loaded = libraries()
        library, base, own = next(it for it in loaded if it[0].endswith("/libkerntally.so"))
        theirs = replacements(library, base)
        others = (data for file, _, parts in loaded if file != library for data in parts)
        self.places = [(it, it.value, theirs[it.value]) for it in places_of(theirs, others)]
        # Where kerntally keeps the driver's functions that those stand for.
        self.ways_to_driver = list(places_of((it for _, _, it in self.places if it), own))

    def set(self, is_bypassed: bool) -> None:
        """It does the same work either way, and so leaves the caches alike."""
        for place, ours, theirs in self.places:
            place.value = theirs if is_bypassed else ours
