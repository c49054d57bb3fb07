"""Nsight Systems as an oracle."""

from harness.rig import parse_csv


def profile(rig, nsys, *program):
    options = ["--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--output=peer"]
    rig.execute(nsys, "profile", *options, *program)


def summary(rig, nsys, name):
    rig.execute(nsys, "stats", "--format=csv", f"--report={name}", "--output=peer", "peer.nsys-rep")
    return parse_csv((rig.folder / f"peer_{name}.csv").read_text())
