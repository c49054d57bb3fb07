//! Gives the path of `libkerntally.so`, unpacking the embedded copy if need be.

use super::unpack;
use anyhow::{Result, ensure};
use kerntally_collector::environment::variable;
use std::path::{Path, PathBuf};

const NAME: &str = "libkerntally.so";
const OVERRIDE: &str = "KERNTALLY_LIBRARY";
static EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libkerntally.so"));

pub fn path(output: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = variable(OVERRIDE).map(PathBuf::from) {
        ensure!(path.is_file(), "{OVERRIDE} names {}, which is not a file", path.display());
        return Ok(std::path::absolute(path)?);
    }
    match installed() {
        Some(path) => Ok(path),
        None => Ok(unpack::files(NAME, &[(NAME, EMBEDDED)], output)?.join(NAME)),
    }
}

/// A copy that came with the command serves only if it is from the same build. That of a wheel is
/// among its environment's packages, so a program of any kind then finds their libcupti.
fn installed() -> Option<PathBuf> {
    let command = std::env::current_exe().ok()?;
    let bin = command.parent()?;
    let lib = bin.parent()?.join("lib");
    let pythons = lib.read_dir().into_iter().flatten().flatten();
    let packages = pythons
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"))
        .flat_map(|python| ["site", "dist"].map(|kind| (python.path(), kind)))
        .map(|(python, kind)| python.join(format!("{kind}-packages/kerntally")));
    // `pip install --target` puts `bin` beside the package.
    let folders = [bin.into(), lib.clone(), bin.with_file_name("kerntally")];
    let mut copies = folders.into_iter().chain(packages).map(|folder| folder.join(NAME));
    copies.find(|path| unpack::has_content(path, EMBEDDED))
}
