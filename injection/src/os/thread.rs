//! Starts our threads, tells them from the program's, and wakes them.

use super::panics;
use nix::sys::signal::{SigSet, SigmaskHow};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;

/// Demangling recurses deeply. Only the pages that are used cost memory.
pub const STACK_BYTES: usize = 16 << 20;

static RUNNING: AtomicU32 = AtomicU32::new(0);

thread_local!(static IS_OURS: Cell<bool> = const { Cell::new(false) });

/// Starts a thread of ours. It blocks every signal, so that the program's signals reach only the
/// program's threads, and our own CUDA calls on it are not recorded.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<Thread> {
    let builder = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let handle = with_signals_blocked(|| {
        builder.spawn(|| {
            IS_OURS.set(true);
            RUNNING.fetch_add(1, Relaxed);
            panics::catch_panic((), body);
            RUNNING.fetch_sub(1, Relaxed);
        })
    });
    Ok(handle?.thread().clone())
}

/// Whether the calling thread is from [`spawn`].
pub fn is_ours() -> bool {
    IS_OURS.get()
}

/// How many threads of ours this process has.
pub fn running() -> u32 {
    RUNNING.load(Relaxed)
}

pub fn after_fork() {
    RUNNING.store(0, Relaxed);
}

/// Threads that `body` starts inherit the blocked signals.
pub fn with_signals_blocked<R>(body: impl FnOnce() -> R) -> R {
    /// The mask to put back, also after a panic.
    struct Restore(SigSet);
    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = self.0.thread_set_mask();
        }
    }
    let _restore = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).map(Restore);
    body()
}

/// A handle to wake a thread that parks between its rounds, and that may not have started yet.
#[derive(Default)]
pub struct Waker(OnceLock<Thread>);

impl Waker {
    pub fn set(&self, thread: Thread) {
        let _ = self.0.set(thread);
    }

    pub fn has_thread(&self) -> bool {
        self.0.get().is_some()
    }

    /// Safe in a signal handler: it is an atomic swap and at most one `futex` call.
    pub fn wake(&self) {
        if let Some(thread) = self.0.get() {
            thread.unpark();
        }
    }
}

/// No two threads that are alive have the same.
#[inline(always)]
pub fn pointer() -> usize {
    let thread: usize;
    // SAFETY: both ABIs keep the thread pointer there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) thread, options(nostack, nomem, preserves_flags));
    }
    thread
}
