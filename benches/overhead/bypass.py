"""Takes kerntally out of a running program and puts it back, so that one process can compare a
pause with no tool.

CUDA's libraries and NVTX keep the functions that they call in tables. This finds kerntally's in
those, and swaps them for the driver's own, or for NVTX's null. CUPTI must stay detached meanwhile.
"""

import ctypes
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy

CUDA_VERSION = 13000
# For the default stream and for each thread's own.
LOOKUP_FLAGS = [0, 2]


def mappings() -> Iterator[tuple[int, int, str, str]]:
    """Each with its start, end, permissions and file. A library's zeroed data follow it unnamed."""
    last_end, last_file = 0, ""
    for line in Path("/proc/self/maps").read_text().splitlines():
        # Runs that start together may each unpack the library.
        span, permissions, _, _, _, *file = line.removesuffix(" (deleted)").split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        yield start, end, permissions, "".join(file) or (last_file if start == last_end else "")
        last_end, last_file = end, "".join(file)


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


class Bypass:
    """Make it once the program has called all that it will."""

    def __init__(self) -> None:
        base, _, _, library = next(it for it in mappings() if it[3].endswith("/libkerntally.so"))
        theirs = replacements(library, base)
        self.places: list[tuple[ctypes.c_size_t, int, int]] = []
        for start, end, permissions, file in mappings():
            if permissions == "rw-p" and ".so" in file and file != library:
                words = numpy.frombuffer(ctypes.string_at(start, end - start), numpy.int64)
                for index in numpy.flatnonzero(numpy.isin(words, list(theirs))).tolist():
                    place = ctypes.c_size_t.from_address(start + 8 * index)
                    self.places.append((place, place.value, theirs[place.value]))

    def set(self, is_bypassed: bool) -> None:
        """It does the same work either way, and so leaves the caches alike."""
        for place, ours, theirs in self.places:
            place.value = theirs if is_bypassed else ours
