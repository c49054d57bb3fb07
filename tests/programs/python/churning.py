"""Launches beside all that frees code objects and frames, and exits while threads still do.
Each file has its launch on the line that its name says.
Usage: churning.py ROUNDS [LAUNCHES IN EACH]
"""

import gc
import importlib
import sys
import threading
from pathlib import Path

from gpu import library, start

rounds, launches = map(int, [*sys.argv[1:], 1][:2])
sys.dont_write_bytecode = True
sys.path.insert(0, ".")
sys.setswitchinterval(1e-4)
gc.set_threshold(50)
start()


def source(line):
    return "def work(launch, count):" + "\n" * (line - 1) + " launch(count)\n"


def execute(number):
    line = 3 + number % 50
    names = {}
    exec(compile(source(line), f"<line {line}>", "exec"), names)
    names["work"](library.launch_many, launches)


def executing():
    for number in range(rounds):
        execute(number)


def generating():
    while True:
        yield library.launch(0)


def until_exit():
    while True:
        next(generating())
        threading.Event().wait(0.0002)


for _ in range(2):
    threading.Thread(target=until_exit, daemon=True).start()
threads = [threading.Thread(target=executing) for _ in range(2)]
for thread in threads:
    thread.start()

Path("reloaded.py").write_text(source(3))
module = importlib.import_module("reloaded")
for number in range(rounds // 10):
    Path("reloaded.py").write_text(source(3 + number % 5))
    importlib.reload(module).work(library.launch_many, launches)
    gc.collect(number % 2)
for thread in threads:
    thread.join()
