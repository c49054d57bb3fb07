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

/// False for anything that is not a file that can be read.
pub fn is_recognised(path: &Path, is_ours: Recogniser) -> bool {
    let mut head = Vec::new();
    // Opening a pipe would wait for a writer.
    path.is_file()
        && File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).is_ok()
        && is_ours(&head)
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
            Ok(Self::Stream(path))
        } else if file.is_dir() {
            Err(refusal(named, "is a folder"))
        } else if !is_recognised(&path, &|head| head.is_empty() || is_ours(head)) {
            Err(refusal(named, "exists, and is not a file of this kind that kerntally wrote"))
        } else if file.permissions().readonly() {
            Err(refusal(named, "is read-only"))
        } else {
            Ok(Self::File { path, mode: Some(file.permissions()) })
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
