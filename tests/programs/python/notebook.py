"""Runs cells in a real Jupyter kernel, and prints what each gave as JSON.

Standard input has the cells as JSON. One that prints `interrupt me` is interrupted.
"""

import json
import sys

from jupyter_client import KernelManager

manager = KernelManager(transport="ipc", ip="kernel")
manager.kernel_spec.argv[0] = sys.executable
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready(timeout=120)


def run(cell):
    found = {"stdout": "", "stderr": "", "error": None, "shown": []}

    def follow(message):
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            found[content["name"]] += content["text"]
            if "interrupt me" in content["text"]:
                manager.interrupt_kernel()
        elif kind == "error":
            found["error"] = f"{content['ename']}: {content['evalue']}"
        elif kind in ["display_data", "execute_result"]:
            found["shown"] += sorted(content["data"])

    client.execute_interactive(cell, output_hook=follow, timeout=200, stop_on_error=False)
    return found


try:
    print(json.dumps(list(map(run, json.load(sys.stdin)))))
finally:
    manager.shutdown_kernel(now=True)
