//! Keeps our failures away from the program.

use kerntally_collector::text::printable;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::Thread;

static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
/// How many threads of ours this process has.
pub static THREADS: AtomicU32 = AtomicU32::new(0);

/// Runs the body of a function that C calls. After any panic, profiling is off for good and every
/// entry point returns `fallback`.
#[inline(always)]
pub fn catch_panic<R>(fallback: R, body: impl FnOnce() -> R) -> R {
    if has_panicked() {
        return fallback;
    }
    catch_panic_always(body).unwrap_or(fallback)
}

/// Like [`catch_panic`], for what the program or another tool still needs once profiling is off: it runs
/// after an earlier panic too.
#[inline(always)]
pub fn catch_panic_always<R>(body: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|_| HAS_PANICKED.store(true, Relaxed)).ok()
}

#[inline(always)]
pub fn has_panicked() -> bool {
    HAS_PANICKED.load(Relaxed)
}

/// The hook belongs to our own copy of the standard library, so a Rust program keeps its own.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        eprint_line(&format!(
            "internal error, so profiling is off and the program goes on: {panic}"
        ));
    }));
}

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

/// Starts a thread of ours. It blocks every signal, so that the program's signals reach only the
/// program's threads, and our own CUDA calls on it are not recorded.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<Thread> {
    // Demangling recurses deeply. Only the pages that are used cost memory.
    const STACK_BYTES: usize = 16 << 20;
    let builder = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let handle = with_signals_blocked(|| {
        builder.spawn(|| {
            crate::lane::exclude_this_thread();
            THREADS.fetch_add(1, Relaxed);
            catch_panic((), body);
            THREADS.fetch_sub(1, Relaxed);
        })
    });
    Ok(handle?.thread().clone())
}

/// Threads that `body` starts inherit the blocked signals.
pub fn with_signals_blocked<R>(body: impl FnOnce() -> R) -> R {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that the kernel gave us.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
        }
    }
    // SAFETY: all zeros is a valid signal set, and the calls only fill and read these two.
    let _restore = unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        Restore(before)
    };
    body()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_stays_inside_and_turns_every_entry_point_off() {
        assert_eq!(catch_panic(-1, || 5), 5);
        assert_eq!(catch_panic(-1, || panic!("a bug")), -1);
        assert_eq!(catch_panic(-1, || 5), -1);
    }
}
