//! Makes the output folder and checks it, before the program starts.

use crate::results;
use anyhow::{Context, Result, ensure};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A folder that we made is removed again if the program never starts.
pub struct Folder {
    pub path: PathBuf,
    is_provisional: bool,
}

impl Folder {
    pub fn prepare(requested: Option<&Path>) -> Result<Self> {
        let folder = match requested {
            Some(path) => {
                let is_provisional = !path.exists();
                std::fs::create_dir_all(path).with_context(|| cannot_use(path))?;
                Self { path: path.into(), is_provisional }
            }
            None => Self { path: new_time_stamped()?, is_provisional: true },
        };
        let path = &folder.path;
        tempfile::tempfile_in(path)
            .map_err(|error| std::io::Error::from(error.kind()))
            .with_context(|| cannot_use(path))?;
        ensure!(
            results::files_in(path).with_context(|| cannot_use(path))?.is_empty(),
            "{} already holds results; choose another folder with -o",
            path.display()
        );
        Ok(folder)
    }

    pub fn keep(mut self) -> PathBuf {
        self.is_provisional = false;
        self.path.clone()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_provisional {
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}

fn cannot_use(path: &Path) -> String {
    format!("cannot write to the output folder {} (choose another with -o)", path.display())
}

/// `kerntally-20250131-235959` in UTC, with a number after it if that is taken.
fn new_time_stamped() -> Result<PathBuf> {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let name = format!("kerntally-{}", time.replace(['-', ':', 'Z'], "").replace('T', "-"));
    let mut path = PathBuf::from(&name);
    for number in 2.. {
        match std::fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path = format!("{name}-{number}").into()
            }
            other => {
                other.with_context(|| cannot_use(&path))?;
                break;
            }
        }
    }
    Ok(path)
}
