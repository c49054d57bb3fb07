//! Replaces a file in one step.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use tempfile::{Builder, TempPath};

/// A file written under a temporary name, so that a reader sees the old one or the new one whole.
pub struct Staged {
    temporary: TempPath,
    path: PathBuf,
}

impl Staged {
    pub fn write(
        path: PathBuf,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> io::Result<Self> {
        // `tempfile_in` would make the file private, and hide the number of the system's error.
        let made = Builder::new()
            .prefix(&path.with_extension("").file_name().unwrap_or_default())
            .suffix(".tmp")
            .make_in(path.parent().unwrap_or(Path::new(".")), |name| File::create_new(name))?;
        let (file, temporary) = made.into_parts();
        let mut file = BufWriter::new(file);
        fill(&mut file)?;
        file.flush()?;
        Ok(Self { temporary, path })
    }

    pub fn commit(self) -> io::Result<()> {
        Ok(self.temporary.persist(self.path)?)
    }
}
