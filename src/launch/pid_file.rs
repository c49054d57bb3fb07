//! How `kerntally inject` says that the program has started, and with which pid.
//!
//! The file is in the output folder, which the program may clear. So readers keep it open, and the
//! writer never creates it.

use nix::unistd::{Pid, getsid};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Returns the file, to be emptied if the program cannot be run.
pub fn write(path: &Path) -> io::Result<File> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(std::process::id().to_string().as_bytes())?;
    Ok(file)
}

pub fn read(file: &File) -> Option<Pid> {
    let mut digits = [0; 16];
    let length = file.read_at(&mut digits, 0).ok()?;
    str::from_utf8(&digits[..length]).ok()?.parse().ok().map(Pid::from_raw)
}

/// Under `nsys` the program leads a session, which tells it from a later user of its pid.
pub fn is_running(program: Pid) -> bool {
    getsid(Some(program)) == Ok(program)
}
