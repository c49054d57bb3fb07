"""The wheel, the check of symbol versions, and the Rust macros. They use the checkout's tools."""

import os
import shutil
import subprocess

import pytest
from harness import build
from harness.python import WHEEL, environment

CRATE = ["--package", "kerntally-annotate", "--locked"]


def output_of(*words):
    return subprocess.check_output(words, cwd=build.ROOT, text=True)


@pytest.mark.skipif(not WHEEL, reason="TEST_WHEEL is not set")
def test_the_wheel_works_by_itself_and_finds_a_cupti_wheel(rig, stand_in):
    python = environment(rig.folder / "venv", has_package=True, has_others=False)
    (packages,) = rig.folder.glob("venv/lib/python3*/site-packages")
    cupti = packages / "nvidia" / "cu13" / "lib" / "libcupti.so.13"
    cupti.parent.mkdir(parents=True)
    shutil.copy(rig.libcupti, cupti)
    rig.command, rig.env["KERNTALLY_CUPTI"] = python.with_name("kerntally"), None

    results = rig.run(rig.program("steps"), 2)
    assert results.run["processes"][0]["cupti"]["library"] == str(cupti)
    assert results.counts["kernels"] == 7 and (packages / "kerntally" / "py.typed").exists()
    library = rig.execute(python, "-m", "kerntally", "env", "--library").stdout
    assert library == f"{packages}/kerntally/libkerntally.so\n"


def test_a_binary_that_needs_too_much_is_caught(rig):
    check = build.ROOT / "scripts" / "check-symbols"

    assert "needs glibc 2." in rig.execute(check, "2.99", rig.command).stdout
    assert "newer than 2.3" in rig.execute(check, "2.3", rig.command, status=1).stderr
    assert "libcuda" in rig.execute(check, "2.99", rig.program("steps"), status=1).stderr


def test_without_the_feature_the_macros_leave_no_code_and_need_no_crate(tmp_path):
    assert len(output_of("cargo", "tree", *CRATE).splitlines()) == 1
    assert "nvtx v2" in output_of("cargo", "tree", *CRATE, "--features", "observability")

    library = tmp_path / "libmacros.rlib"
    rustc = ["rustc", "--edition=2024", "--crate-type=lib", "-O"]
    output_of(*rustc, "--crate-name=macros", "annotate/src/lib.rs", "-o", library)

    def assembly(body):
        source = tmp_path / "user.rs"
        source.write_text(f"#[unsafe(no_mangle)] pub fn f(x: u32) -> u32 {{ {body} x + 1 }}")
        text = output_of(*rustc, f"--extern=macros={library}", "--emit=asm", "-o-", source)
        return [line for line in text.splitlines() if not line.lstrip().startswith(".file")]

    annotated = 'macros::profile_scope!(format!("{x}")); macros::profile_mark!(x.to_string());'
    assert assembly(annotated) == assembly("") != assembly('println!("{x}");')


def test_the_rust_example_has_its_ranges(rig):
    built = os.environ.get("TEST_RUST_EXAMPLE") or pytest.skip("TEST_RUST_EXAMPLE is not set")
    results = rig.run(built)

    assert results.column("calls") == {"batch": 10, "batch > load": 10, "batch > encode": 10}
    assert [(row["path"], row["count"]) for row in results.table("marks.csv")] == [("batch", 10)]
