"""Nsight Systems as an oracle."""

import subprocess

from harness.rig import parse_csv


def profile(rig, nsys, *program):
    options = ["--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--output=peer"]
    rig.execute(nsys, "profile", *options, *program)


def summary(rig, nsys, name):
    options = ["--format=csv", f"--report={name}", "--output=peer", "--force-export=true"]
    subprocess.run([nsys, "stats", *options, "peer.nsys-rep"], check=True, **rig.options())
    return parse_csv((rig.folder / f"peer_{name}.csv").read_text())
