//! Starts timing kernels, when the program starts CUDA.

use super::buffers;
use super::callbacks::{self, CallbackData};
use crate::cupti::client::Refusal;
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::cupti::subscribe::{Callbacks, enable_first_records, subscribe};
use crate::cupti::{CuptiParts, flush_thread, graphs, search};
use crate::os::{leak, thread};
use crate::process::Context;
use crate::profiler::Profiler;
use crate::shutdown::exit;
use cupti_sys::cupti::Cupti;
use nix::time::ClockId;
use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// CUPTI's own clocks are within this of the system's.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

thread_local!(static IS_ATTACHING: Cell<bool> = const { Cell::new(false) });

pub fn is_attaching() -> bool {
    IS_ATTACHING.get()
}

/// Does nothing the second time, or from inside itself.
pub fn attach(profiler: &'static Profiler) {
    let Context { settings, warnings, .. } = profiler.context;
    if IS_ATTACHING.replace(true) {
        return;
    }
    profiler.cupti.fill(|| {
        let try_copy = |cupti, path: &Path| attach_to(profiler, cupti, path);
        // CUPTI starts a thread of its own.
        let parts = thread::with_signals_blocked(|| {
            search::first_usable(settings.cupti.as_deref(), try_copy)
        });
        exit::finish_at_exit();
        parts.map_err(|message| warnings.warn(message)).ok()
    });
    IS_ATTACHING.set(false);
}

/// A profiler that was there before us may have left CUPTI its own clock, which need not count
/// nanoseconds. The second of the system's is the one that CUPTI uses under WSL.
fn has_own_clock(cupti: &Cupti) -> bool {
    let now = Duration::from_nanos(cupti.timestamp());
    let is_near =
        |clock: ClockId| clock.now().is_ok_and(|it| now.abs_diff(it.into()) < CLOCK_SLACK);
    now.is_zero()
        || [ClockId::CLOCK_REALTIME, ClockId::CLOCK_MONOTONIC_RAW].into_iter().any(is_near)
}

fn attach_to(
    profiler: &'static Profiler,
    cupti: Cupti,
    path: &Path,
) -> Result<&'static CuptiParts, Refusal> {
    if !has_own_clock(&cupti) {
        return Err(Refusal::Taken);
    }
    let parts =
        CuptiParts::new(cupti, path, profiler.context, profiler.queues, profiler.exit_filter);
    let data = leak(CallbackData { cupti: parts, counters: &profiler.counters });
    let callbacks = Callbacks {
        on_callback: Some(callbacks::on_callback),
        data: std::ptr::from_ref(data).cast_mut().cast(),
        resources: [&callbacks::RESOURCES[..], &graphs::RESOURCES].concat(),
        states: &callbacks::STATES,
        on_buffer_requested: Some(buffers::on_requested),
        on_buffer_completed: Some(buffers::on_completed),
    };
    // SAFETY: `on_callback` takes a `CallbackData`, and this one lives for good.
    unsafe { subscribe(&data.cupti, &callbacks, || enable_first_records(&data.cupti)) }?;
    profiler.counters.follow_settings(&data.cupti);
    flush_thread::start(&data.cupti, callbacks);
    DRIVER_CALLS.has_cupti.store(true, SeqCst);
    Ok(&data.cupti)
}
