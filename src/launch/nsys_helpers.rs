//! Ends the processes that `nsys` leaves behind.
//!
//! Its agent is a daemon, which stays for ever if `nsys` fails or is stopped while it starts. The
//! helpers have inherited our streams, so whoever reads our output would wait as long, and one of
//! them may still start the program.

use super::processes::HostProcess;
use std::path::Path;
use std::time::Duration;

/// `nsys` and its helpers have the run's pid file in this variable. The program does not.
pub const MARK: &str = "STARTED_FOR_KERNTALLY";
/// A helper may fork before it is killed, so they are listed again until none is left.
const MAX_ROUNDS: usize = 100;
const TIME_TO_DIE: Duration = Duration::from_millis(10);

/// Unlike a command that `nsys` runs for the user, which has the mark too.
pub fn is_part_of_nsys(process: &HostProcess) -> bool {
    matches!(&*process.name, "nsys-launcher" | "nsys-tee")
        || process.arguments().iter().any(|word| word == "--start-agent")
}

/// Kills those in `list` that were started for `pid_file`.
pub fn end(pid_file: &Path, list: impl Fn() -> Vec<HostProcess>) {
    for _ in 0..MAX_ROUNDS {
        let helpers = list().into_iter().filter(|it| it.has_variable(MARK, pid_file.as_os_str()));
        if helpers.filter(HostProcess::kill).count() == 0 {
            return;
        }
        std::thread::sleep(TIME_TO_DIE);
    }
}
