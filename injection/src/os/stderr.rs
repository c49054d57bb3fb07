//! The only way in which the library prints.

use kerntally_collector::base::text::printable;

/// Writes one line to standard error, unless that would block or raise SIGPIPE. It takes no lock,
/// which a fork could have left held.
pub fn eprint_line(message: &str) {
    let line = format!("kerntally: {}\n", printable(message));
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: both calls get valid buffers with their true lengths.
    unsafe {
        if libc::poll(&mut stderr, 1, 0) == 1 && stderr.revents == libc::POLLOUT {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        }
    }
}
