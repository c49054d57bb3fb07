//! The one rule for a file that a user has named: replace only what kerntally wrote.
//!
//! | What is there | What happens |
//! |---|---|
//! | Nothing, an empty file, or one of ours of the same kind | It is replaced at once, and keeps its mode |
//! | A link | It stays, and the rule applies to what it names |
//! | A pipe, a device or an open descriptor | It is written to, where a stream will do |
//! | Anything else, or a file that is read-only | It is refused |

use super::Staged;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// How much of a file is read to recognise it.
const HEAD_BYTES: u64 = 4096;
const MAX_LINKS: usize = 40;

/// Tells from a file's first bytes whether kerntally wrote it.
pub type Recogniser<'a> = &'a dyn Fn(&[u8]) -> bool;

/// A place that the rule allows to be written.
pub enum Destination {
    File { path: PathBuf, mode: Option<Permissions> },
    Stream(PathBuf),
}

fn refusal(path: &Path, reason: &str) -> io::Error {
    io::Error::new(ErrorKind::AlreadyExists, format!("{} {reason}", path.display()))
}

/// `None` for what is not a regular file, since opening a pipe would wait for a writer.
fn read_head(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if !path.metadata()?.is_file() {
        return Ok(None);
    }
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(Some(head))
}

/// False for anything that is not a file that can be read.
pub fn is_recognised(path: &Path, is_ours: Recogniser) -> bool {
    matches!(read_head(path), Ok(Some(head)) if is_ours(&head))
}

impl Destination {
    /// For output that may also go to a stream.
    pub fn check(named: &Path, is_ours: Recogniser) -> io::Result<Self> {
        let mut path = named.to_owned();
        for _ in 0..MAX_LINKS {
            let Ok(target) = fs::read_link(&path) else { break };
            if ["/proc", "/dev/fd"].iter().any(|descriptors| path.starts_with(descriptors)) {
                return Ok(Self::Stream(path));
            }
            path = path.with_file_name(target);
        }
        let file = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self::File { path, mode: None });
            }
            other => other?,
        };
        if file.file_type().is_fifo() || file.file_type().is_char_device() {
            return Ok(Self::Stream(path));
        }
        if file.is_dir() {
            return Err(refusal(named, "is a folder"));
        }
        match read_head(&path) {
            // Another rank's `--force` has just moved it away.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Self::File { path, mode: None })
            }
            Ok(Some(head)) if head.is_empty() || is_ours(&head) => {
                if file.permissions().readonly() {
                    return Err(refusal(named, "is read-only"));
                }
                Ok(Self::File { path, mode: Some(file.permissions()) })
            }
            _ => Err(refusal(named, "exists, and is not a file of this kind that kerntally wrote")),
        }
    }

    /// For output that is read again later, or that nobody waits for.
    pub fn check_file(named: &Path, is_ours: Recogniser) -> io::Result<Self> {
        match Self::check(named, is_ours)? {
            Self::Stream(_) => Err(refusal(named, "is not a regular file")),
            file => Ok(file),
        }
    }

    pub fn write(
        self,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::File { path, mode } => {
                let fill = |out: &mut BufWriter<File>| {
                    // A file system that has no modes refuses this.
                    let _ = mode.map(|mode| out.get_ref().set_permissions(mode));
                    fill(out)
                };
                Staged::write(path, fill)?.commit()
            }
            Self::Stream(path) => {
                let mut out = BufWriter::new(File::options().append(true).open(path)?);
                fill(&mut out)?;
                out.flush()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_another_rank_moves_away_meanwhile_is_not_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (file, hidden) = (folder.path().join("file"), folder.path().join("hidden"));
        fs::write(&file, "ours").unwrap();
        std::thread::scope(|scope| {
            let mover = scope.spawn(|| {
                for _ in 0..10_000 {
                    fs::rename(&file, &hidden).unwrap();
                    fs::rename(&hidden, &file).unwrap();
                }
            });
            while !mover.is_finished() {
                Destination::check(&file, &|head| head == b"ours").unwrap();
            }
        });
    }
}
