//! Lets SIGTERM and SIGINT wait for the results, where they would otherwise kill the process at
//! once. The process then dies of the same signal.

use super::exit;
use super::fatal_signal::{self, action_of, die_of, exchange};
use crate::os::{panics, wait};
use crate::process::{self, Context, Stage};
use crate::thread_state;
use kerntally_collector::environment::other_tools;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

/// With no flush ending for this long, the interrupted thread may hold a lock that CUPTI needs.
const STUCK: Duration = Duration::from_millis(200);
/// How long the thread then runs before it is interrupted again, and how often that may happen.
const RELEASE_NS: libc::c_long = 200_000;
const MAX_RELEASES: u32 = 8;

const SIGNALS: [c_int; 2] = [libc::SIGTERM, libc::SIGINT];

/// Whether our handler is to take the place of the default action.
static IS_WANTED: AtomicBool = AtomicBool::new(false);
static RELEASES: AtomicU32 = AtomicU32::new(0);

/// Call at first use and not at load: Python installs its SIGINT handler only over the default.
pub fn install() {
    // The kernel does not let the default action kill pid 1. Nsight Systems must find the default
    // there, and its report replaces our profile anyway.
    if std::process::id() == 1 || other_tools::nsys_has_cuda() {
        return;
    }
    IS_WANTED.store(true, SeqCst);
    for signal in SIGNALS {
        if !(signal == libc::SIGINT && is_python_starting()) {
            replace_default(signal);
        }
    }
}

/// For a signal that the program has just given its default action. Safe in a signal handler.
pub fn reinstall(signal: c_int) {
    if SIGNALS.contains(&signal) && IS_WANTED.load(SeqCst) && process::of_this_process().is_some() {
        replace_default(signal);
    }
}

fn replace_default(signal: c_int) {
    if disposition(signal) != libc::SIG_DFL {
        return;
    }
    let old = exchange(signal, Some(&action_of(ours())));
    // Another thread set that in between.
    if ![libc::SIG_DFL, ours()].contains(&old.sa_sigaction) {
        exchange(signal, Some(&old));
    }
}

/// A library's constructor can use NVTX before the interpreter is up.
fn is_python_starting() -> bool {
    let program = libloading::os::unix::Library::this();
    // SAFETY: where the function exists it takes nothing, and may be called at any time.
    let is_initialized = unsafe { program.get::<extern "C" fn() -> c_int>(c"Py_IsInitialized") };
    is_initialized.is_ok_and(|is_initialized| is_initialized() == 0)
}

pub fn ours() -> libc::sighandler_t {
    on_signal as *const () as libc::sighandler_t
}

fn disposition(signal: c_int) -> libc::sighandler_t {
    exchange(signal, None).sa_sigaction
}

extern "C" fn on_signal(signal: c_int) {
    // SAFETY: the location is this thread's `errno`, which the interrupted code may be about to
    // read.
    let (place, errno) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    if panics::catch_panic_always(|| delay(signal)).is_none() {
        die_of(signal);
    }
    // SAFETY: the same.
    unsafe { *place = errno };
}

fn delay(signal: c_int) {
    // Without the preload, a handler of the program's finds this one and may call it. What it would
    // have done about the default is unknown, and a program that has a handler is not ours to kill.
    if disposition(signal) != ours() || std::process::id() == 1 {
        return;
    }
    let Some(context) = process::of_this_process() else {
        return die_of(signal);
    };
    fatal_signal::hold_back(signal);
    // Inside a launch call this thread may hold CUPTI's locks, and its kernel is not yet accounted
    // for. It stops when the call returns, and the drain thread ends the process if it never does.
    context.lifecycle.begin_ending();
    if thread_state::is_launching()
        && !panics::has_panicked()
        && !context.lifecycle.has_reached(Stage::Done)
    {
        return;
    }
    // Other CUDA calls take those locks too, unseen by us.
    let releases = RELEASES.load(SeqCst);
    if is_flushing_stuck(context) && releases < MAX_RELEASES && interrupt_again(signal) {
        // Threads that waited side by side count once, or they would use up the holder's turns.
        RELEASES.fetch_max(releases + 1, SeqCst);
    } else {
        exit::finish_current();
    }
}

/// Waits until the last kernels have been collected, or no flush ends any more.
fn is_flushing_stuck(context: &Context) -> bool {
    let (flushes, flush_thread) = (&context.mailbox.flushes, &context.mailbox.flush_thread);
    if !flush_thread.has_thread() {
        return false;
    }
    let is_over = || context.lifecycle.has_reached(Stage::Writing) || panics::has_panicked();
    loop {
        let served = flushes.last_served();
        let has_moved = wait::wait_until(STUCK, || is_over() || flushes.last_served() > served);
        if is_over() || !has_moved {
            return !is_over();
        }
    }
}

/// Has the kernel send this thread `signal` in a moment. The timer lasts until the process dies.
fn interrupt_again(signal: c_int) -> bool {
    // SAFETY: all zeros is valid for both structs, which the kernel only reads. These are plain
    // system calls, so they are safe in a handler.
    unsafe {
        let (mut event, mut time): (libc::sigevent, libc::itimerspec) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
        event.sigev_notify_thread_id = libc::syscall(libc::SYS_gettid) as c_int;
        time.it_value.tv_nsec = RELEASE_NS;
        let mut timer: c_int = 0;
        libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut timer) == 0
            && libc::syscall(libc::SYS_timer_settime, timer, 0, &time, 0usize) == 0
    }
}

pub fn after_fork() {
    IS_WANTED.store(false, SeqCst);

    RELEASES.store(0, SeqCst);
}
