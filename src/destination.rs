//! Where a command's one file of output goes: to standard output, or by the rule for replacing
//! files.

use crate::errors::is_closed_pipe;
use anyhow::{Context, Result, anyhow};
use kerntally_collector::files::replace::{Destination, Recogniser};
use std::io::{self, BufWriter, Write, stdout};
use std::path::{Path, PathBuf};

/// A path from the command line, which may be `-`.
pub struct Output<'a> {
    path: PathBuf,
    is_ours: Recogniser<'a>,
}

impl<'a> Output<'a> {
    /// Refuses what may not be replaced, before any work is done.
    pub fn new(path: PathBuf, is_ours: Recogniser<'a>) -> Result<Self> {
        let output = Self { path, is_ours };
        if !output.is_stdout() {
            output.check()?;
        }
        Ok(output)
    }

    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    fn check(&self) -> Result<Destination> {
        Destination::check(&self.path, self.is_ours).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => anyhow!("{error}; name another file"),
            _ => anyhow!("cannot write {}: {error}", self.path.display()),
        })
    }

    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = if self.is_stdout() {
            let mut out = BufWriter::new(stdout().lock());
            fill(&mut out).and_then(|()| out.flush())
        } else {
            self.check()?.write(|out| fill(out))
        };
        match written {
            Err(error) if is_closed_pipe(&error) => Ok(()),
            other => other.with_context(|| format!("cannot write {self}")),
        }
    }
}

impl std::fmt::Display for Output<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_stdout() { f.write_str("standard output") } else { self.path.display().fmt(f) }
    }
}
