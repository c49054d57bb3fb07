//! The thread that makes every call into CUPTI or the driver that could block. Whatever happens to
//! it, the drain thread still saves what has arrived.

use super::backlog::{self, Backlog, BacklogMonitor};
use super::driver_calls::DRIVER_CALLS;
use super::library::Library;
use super::parts::CuptiParts;
use super::subscribe::Callbacks;
use super::switcher::TimingSwitcher;
use crate::os::{panics, thread};
use crate::process::{Context, Stage};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);
/// With no buffer lent, only migrations and the kernels of conditional nodes can be waiting. In a
/// stall, each flush strands one more part-filled buffer.
const IDLE_PERIOD: Duration = Duration::from_secs(1);
/// How often the driver is asked for its devices before that is given up.
const MAX_LISTINGS: u32 = 3;

/// `callbacks` are those of the first client, and will serve the later ones.
pub fn start(parts: &'static CuptiParts, callbacks: Callbacks) {
    let Context { mailbox, warnings, .. } = parts.context;
    match thread::spawn("kerntally-flush", move || flush_until_exit(parts, callbacks)) {
        Ok(thread) => mailbox.flush_thread.set(thread),
        Err(error) => warnings
            .warn(format!("cannot start a thread, so the last kernels will be untimed: {error}")),
    }
}

/// The sampler waits for the list, so after the last try it is empty.
fn list_devices(library: &Library, is_last_try: bool) {
    let listed = match library.driver() {
        Some(driver) => driver.devices().map_err(|error| error.to_string()),
        None => Err("the driver cannot be loaded".into()),
    };
    match listed {
        Ok(devices) => _ = library.devices.set(devices),
        Err(reason) if is_last_try => {
            library
                .warnings
                .warn(format!("the GPUs cannot be listed, so they have no names: {reason}"));
            let _ = library.devices.set(Vec::new());
        }
        Err(_) => {}
    }
}

fn flush_until_exit(parts: &'static CuptiParts, callbacks: Callbacks) {
    let CuptiParts { library, buffers, flushes, .. } = *parts;
    let Context { lifecycle, mailbox, warnings, .. } = parts.context;
    let is_ending = || lifecycle.has_reached(Stage::Ending);
    let (mut last_flush, mut monitor) = (Instant::now(), BacklogMonitor::default());
    let (mut switcher, mut listings) = (TimingSwitcher::new(parts, callbacks), 0);
    DRIVER_CALLS.gate.take_over_fences();
    parts.gate.take_over_fences();
    while !lifecycle.has_reached(Stage::Writing) && !panics::has_panicked() {
        let next_step = if is_ending() { None } else { switcher.step() };
        let request = mailbox.flushes.pending();
        // Once the program is ending, CUDA may be torn down as soon as we stop asking.
        if flushes.is_cuda_up() && (request.is_some() || !is_ending()) {
            if library.devices.get().is_none() {
                listings += 1;
                list_devices(library, listings == MAX_LISTINGS || is_ending());
            }
            let counts = buffers.counts();
            let backlog = if buffers.take_overdraft() {
                Backlog::Growing
            } else {
                match monitor.look(Instant::now(), counts) {
                    // Launches after the end must not cost the kernels that exit is waiting for.
                    Backlog::Growing if is_ending() => Backlog::Stalled,
                    backlog => backlog,
                }
            };
            let is_due = match backlog {
                Backlog::Moving => counts.has_loans_out(),
                Backlog::Stalled => false,
                Backlog::Growing => true,
            };
            if backlog == Backlog::Growing {
                warnings.warn(backlog::WARNING.into());
            }
            // The switcher's looks at a window are no reason to flush more often.
            let is_due = is_due && (next_step.is_none() || last_flush.elapsed() >= PERIOD);
            let is_wanted = request.is_some() || is_due || last_flush.elapsed() > IDLE_PERIOD;
            if is_wanted && !DRIVER_CALLS.is_detached.load(SeqCst) {
                let is_forced = backlog == Backlog::Growing || flushes.should_force();
                flushes.flush(library, is_forced, request.is_some());
                last_flush = Instant::now();
            }
        }
        if let Some(ticket) = request {
            mailbox.flushes.serve(ticket);
            lifecycle.drain.wake();
        }
        let is_idle = flushes.may_doze() && !buffers.counts().has_loans_out();
        std::thread::park_timeout(next_step.unwrap_or(if is_idle { IDLE_PERIOD } else { PERIOD }));
    }
}
