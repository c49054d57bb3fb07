#!/usr/bin/env python3
"""Times the Python annotations. Run it alone and under `kerntally run`; it needs no GPU.

Usage: run.py [MODULE...], which are imported first. With `torch._dynamo`, each use asks whether it
is being compiled.
"""

import importlib
import statistics
import sys
import timeit

import kerntally
from kerntally import monitoring

CALLS, ROUNDS = 20_000, 31


def plain() -> None:
    pass


FORMS = {
    'with annotate("x")': 'with annotate("x"): pass',
    "The same with a colour and a domain": 'with annotate("x", color="red", domain="d"): pass',
    "A decorated function, less a plain one": "decorated()",
    "A function with monitoring.annotate, less a plain one": "scoped()",
}
NAMES = {
    "annotate": kerntally.annotate,
    "plain": plain,
    "decorated": kerntally.annotate("x")(plain),
    "scoped": monitoring.annotate("x", module="m")(plain),
}


def nanoseconds(statement: str) -> float:
    rounds = timeit.repeat(statement, globals=NAMES, number=CALLS, repeat=ROUNDS)
    return 1e9 * statistics.median(rounds) / CALLS


if __name__ == "__main__":
    for module in sys.argv[1:]:
        importlib.import_module(module)
    for title, statement in FORMS.items():
        base = nanoseconds("plain()" if statement.endswith("()") else "pass")
        print(f"| {title} | {nanoseconds(statement) - base:,.0f} ns |")
