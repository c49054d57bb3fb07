//! Lets SIGTERM and SIGINT wait for the results, where they would otherwise kill the process at
//! once. The process then dies of the same signal.

use crate::interpose::original::SIGACTION;
use crate::recorder::{self, Recorder, Stage};
use crate::{deadline, guard, lane};
use kerntally_collector::other_tools;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// With no flush ending for this long, the interrupted thread may hold a lock that CUPTI needs.
const STUCK: Duration = Duration::from_millis(200);
/// How long the thread then runs before it is interrupted again, and how often that may happen.
const RELEASE_NS: libc::c_long = 200_000;
const MAX_RELEASES: u32 = 8;

const SIGNALS: [c_int; 2] = [libc::SIGTERM, libc::SIGINT];

/// Whether our handler is to take the place of the default action.
static IS_WANTED: AtomicBool = AtomicBool::new(false);
/// The signal that the process is to die of, or 0.
static FATAL: AtomicI32 = AtomicI32::new(0);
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
    if SIGNALS.contains(&signal) && IS_WANTED.load(SeqCst) && recorder::of_this_process().is_some()
    {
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
    // SAFETY: where the function exists it takes nothing, and may be called at any time.
    unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, c"Py_IsInitialized".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn() -> c_int>>(function)
            .is_some_and(|f| f() == 0)
    }
}

pub fn ours() -> libc::sighandler_t {
    on_signal as *const () as libc::sighandler_t
}

fn disposition(signal: c_int) -> libc::sighandler_t {
    exchange(signal, None).sa_sigaction
}

fn action_of(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: all zeros is a valid action.
    let empty = unsafe { std::mem::zeroed() };
    libc::sigaction {
        sa_sigaction: handler,
        sa_flags: libc::SA_RESTART | libc::SA_ONSTACK,
        ..empty
    }
}

/// Sets the action, if one is given, and returns the true one from before, which the `sigaction` that
/// this library exports would hide.
fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = action_of(libc::SIG_DFL);
    if let Some(sigaction) = SIGACTION.get() {
        // SAFETY: the new handler is the default, the program's own, or `on_signal`, which is
        // async-signal-safe.
        unsafe { sigaction(signal, new.map_or(std::ptr::null(), std::ptr::from_ref), &mut old) };
    }
    old
}

extern "C" fn on_signal(signal: c_int) {
    // SAFETY: the location is this thread's `errno`, which the interrupted code may be about to read.
    let (place, errno) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    if guard::catch_panic_always(|| hold_back(signal)).is_none() {
        die_of(signal);
    }
    // SAFETY: the same.
    unsafe { *place = errno };
}

fn hold_back(signal: c_int) {
    // Without the preload, a handler of the program's finds this one and may call it. What it would
    // have done about the default is unknown, and a program that has a handler is not ours to kill.
    if disposition(signal) != ours() || std::process::id() == 1 {
        return;
    }
    let Some(recorder) = recorder::of_this_process() else {
        return die_of(signal);
    };
    let _ = FATAL.compare_exchange(0, signal, SeqCst, SeqCst);
    // Inside a launch call this thread may hold CUPTI's locks, and its kernel is not yet accounted
    // for. It stops when the call returns, and the drain thread ends the process if it never does.
    recorder.begin_ending();
    if lane::is_launching() && !guard::has_panicked() && !recorder.has_reached(Stage::Done) {
        return;
    }
    // Other CUDA calls take those locks too, unseen by us.
    let is_released = is_flushing_stuck(recorder)
        && RELEASES.fetch_add(1, SeqCst) < MAX_RELEASES
        && interrupt_again(signal);
    if !is_released {
        recorder::finish_current();
    }
}

/// Waits until the last kernels have been collected, or no flush ends any more.
fn is_flushing_stuck(recorder: &Recorder) -> bool {
    let Some(tracer) = recorder.tracer() else { return false };
    let is_over = || recorder.has_reached(Stage::Writing) || guard::has_panicked();
    loop {
        let served = tracer.flusher.served();
        let has_moved =
            deadline::wait_until(STUCK, || is_over() || tracer.flusher.served() > served);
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

#[inline]
pub fn is_dying() -> bool {
    FATAL.load(SeqCst) != 0
}

/// Carries out a signal that was held back, if there is one.
pub fn die_if_due() {
    if is_dying() {
        die_of(FATAL.load(SeqCst));
    }
}

fn die_of(signal: c_int) {
    exchange(signal, Some(&action_of(libc::SIG_DFL)));
    // SAFETY: the set is a local that the calls fill and read.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(signal);
    }
}

pub fn after_fork() {
    IS_WANTED.store(false, SeqCst);
    FATAL.store(0, SeqCst);
    RELEASES.store(0, SeqCst);
}
