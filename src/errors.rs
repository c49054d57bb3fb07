//! How the command tells of a problem.

use kerntally_collector::base::text::printable;
use std::io::{self, Write};

/// The status for every error of kerntally's own.
pub const FAILURE: u8 = 2;

/// A reader such as `head` has seen enough, which is no error.
pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// One line on standard error. Unlike `eprintln!` it survives a closed one.
pub fn say(message: impl AsRef<str>) {
    let _ =
        io::stderr().write_all(format!("kerntally: {}\n", printable(message.as_ref())).as_bytes());
}
