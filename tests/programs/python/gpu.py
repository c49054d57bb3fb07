"""`programs/c/libspin.c` for the scripts here. CUDA starts at the first launch."""

import ctypes
import functools
import os

library = ctypes.CDLL(os.environ["SPIN_LIBRARY"])
start = functools.cache(lambda: library.start())


def spin(microseconds=10):
    start()
    library.launch(ctypes.c_long(microseconds))
