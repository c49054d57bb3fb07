//! Gives the path of `libkerntally.so`, unpacking the embedded copy if need be.

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerntally_collector::output::Staged;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use std::env;
use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const NAME: &str = "libkerntally.so";
const OVERRIDE: &str = "KERNTALLY_LIBRARY";
/// Where the library goes in an output folder, when nowhere else will do.
const IN_OUTPUT: &str = ".kerntally-library";
static EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libkerntally.so"));

fn variable(name: &str) -> Option<PathBuf> {
    kerntally_collector::settings::variable(name).map(PathBuf::from)
}

fn is_ours(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| bytes == EMBEDDED)
}

pub fn path(output: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = variable(OVERRIDE) {
        ensure!(path.is_file(), "{OVERRIDE} names {}, which is not a file", path.display());
        return Ok(std::path::absolute(path)?);
    }
    if let Some(path) = installed() {
        return Ok(path);
    }

    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let places = [
        cache.filter(|cache| cache.parent().is_some_and(Path::is_dir)).map(|c| c.join("kerntally")),
        Some(env::temp_dir().join(format!("kerntally-{}", geteuid()))),
        output.map(|output| output.join(IN_OUTPUT)),
    ];
    let mut failures = Vec::new();
    for place in places.into_iter().flatten() {
        match unpack(&std::path::absolute(&place)?) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{} ({error:#})", place.display())),
        }
    }
    bail!(
        "cannot unpack {NAME} into {}; set XDG_CACHE_HOME to a folder of your own",
        failures.join(" or ")
    )
}

/// A copy beside the command serves only if it is from the same build.
fn installed() -> Option<PathBuf> {
    let command = env::current_exe().ok()?;
    let bin = command.parent()?;
    [bin.join(NAME), bin.parent()?.join("lib").join(NAME)].into_iter().find(|path| is_ours(path))
}

/// The program will run whatever is in this place, so nobody else may be able to write there.
fn unpack(place: &Path) -> Result<PathBuf> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o755).create(place)?;
    let metadata = place.symlink_metadata()?;
    let is_private =
        metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0;
    ensure!(is_private, "others can write there");
    let mount = statvfs(place).map_err(|errno| anyhow!(errno.desc()))?;
    ensure!(!mount.flags().contains(FsFlags::ST_NOEXEC), "it is mounted noexec");

    // Named by content, so that an upgrade never changes a library under a running program.
    let folder =
        place.join(format!("{}-{:08x}", env!("CARGO_PKG_VERSION"), crc32fast::hash(EMBEDDED)));
    let path = folder.join(NAME);
    if !is_ours(&path) {
        builder.create(&folder)?;
        let staged = Staged::write(path.clone(), |file| {
            file.get_ref().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
            file.write_all(EMBEDDED)
        });
        staged.and_then(Staged::commit).context("writing failed")?;
    }
    Ok(path)
}
