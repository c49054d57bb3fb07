//! Builds `libkerntally.so` for the command to embed, so that one installed file is enough.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let (target, out) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    // Cargo holds a lock on its own target folder, so the nested build needs another. Setting this
    // variable lets the check, test and release builds share one.
    let folder = env::var_os("KERNTALLY_BUILD_DIR").map_or(out.join("build"), PathBuf::from);

    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--locked", "--package", "kerntally-injection"])
        .args(["--target", &target, "--target-dir"])
        .arg(&folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cannot run cargo");
    assert!(status.success(), "building libkerntally.so failed");
    let library = folder.join(target).join("release/libkerntally.so");
    std::fs::copy(library, out.join("libkerntally.so")).expect("cannot copy libkerntally.so");

    for input in [
        "injection",
        "collector/src",
        "collector/Cargo.toml",
        "cupti-sys",
        "Cargo.lock",
        "Cargo.toml",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
}
