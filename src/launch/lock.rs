//! The locks by which launchers take turns in an output folder. The holder of one may remove it,
//! folder and all, while others wait for it.

use kerntally_collector::output::remove_if_there;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// The folder for the locks and what they guard, inside the output folder.
pub const STATE: &str = ".kerntally";
/// How often the folder may go before a file is made in it. More mean that it cannot be made.
const MAX_REMOVALS: usize = 100;

/// The lock lasts as long as the file is open. `None` if another kept it until the timeout.
pub fn take_lock(folder: &Path, name: &str, timeout: Duration) -> io::Result<Option<File>> {
    let (state, began) = (folder.join(STATE), Instant::now());
    let mut lock = create(&state, name)?;
    loop {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
            // A file system without locks gives another error, and there we do without.
            _ if is_at(&lock, &state.join(name)) => return Ok(Some(lock)),
            _ => lock = create(&state, name)?,
        }
        if began.elapsed() > timeout {
            return Ok(None);
        }
    }
}

fn create(state: &Path, name: &str) -> io::Result<File> {
    let create = || fs::create_dir_all(state).and_then(|()| File::create(state.join(name)));
    for _ in 0..MAX_REMOVALS {
        match create() {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {}
            outcome => return outcome,
        }
    }
    create()
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

/// For the holder of the lock `name`. That goes last, since from then on the next launcher may put
/// its own files there.
pub fn remove_state(folder: &Path, name: &str) -> io::Result<()> {
    let state = folder.join(STATE);
    for entry in state.read_dir()? {
        let entry = entry?;
        if entry.file_name() != name {
            remove_if_there(&entry.path())?;
        }
    }
    fs::remove_file(state.join(name))?;
    fs::remove_dir(state)
}
