//! Puts embedded files where a program can load them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerntally_collector::environment::variable;
use kerntally_collector::files::Staged;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Where they go in an output folder, when nowhere else will do.
const IN_OUTPUT: &str = ".kerntally-library";

pub fn has_content(path: &Path, content: &[u8]) -> bool {
    fs::read(path).is_ok_and(|bytes| bytes == content)
}

/// Returns the folder that holds `files`, each a relative path and its content.
pub fn files(what: &str, files: &[(&str, &[u8])], output: Option<&Path>) -> Result<PathBuf> {
    let folder = |name| variable(name).map(PathBuf::from);
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let places = [
        cache.filter(|cache| cache.parent().is_some_and(Path::is_dir)).map(|c| c.join("kerntally")),
        Some(std::env::temp_dir().join(format!("kerntally-{}", geteuid()))),
        output.map(|output| output.join(IN_OUTPUT)),
    ];
    let mut failures = Vec::new();
    for place in places.into_iter().flatten() {
        match into(&std::path::absolute(&place)?, files) {
            Ok(folder) => return Ok(folder),
            Err(error) => failures.push(format!("{} ({error:#})", place.display())),
        }
    }
    bail!(
        "cannot unpack {what} into {}; set XDG_CACHE_HOME to a folder of your own",
        failures.join(" or ")
    )
}

/// The program will run whatever is in this place, so nobody else may be able to write there.
fn into(place: &Path, files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o755).create(place)?;
    let metadata = place.symlink_metadata()?;
    let is_private =
        metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0;
    ensure!(is_private, "others can write there");
    let mount = statvfs(place).map_err(|errno| anyhow!(errno.desc()))?;
    ensure!(!mount.flags().contains(FsFlags::ST_NOEXEC), "it is mounted noexec");

    // Named by content, so that an upgrade never changes a file under a running program.
    let mut checksum = crc32fast::Hasher::new();
    for (_, content) in files {
        checksum.update(content);
    }
    let folder = place.join(format!("{}-{:08x}", env!("CARGO_PKG_VERSION"), checksum.finalize()));
    for (name, content) in files {
        let path = folder.join(name);
        if !has_content(&path, content) {
            builder.create(path.parent().unwrap_or(&folder))?;
            let staged = Staged::write(path, |file| {
                file.get_ref().set_permissions(Permissions::from_mode(0o755))?;
                file.write_all(content)
            });
            staged.and_then(Staged::commit).context("writing failed")?;
        }
    }
    Ok(folder)
}
