//! Asks the drain thread and the sampler for something, and waits a bounded time for it.

use crate::os::wait::{self, Deadline, wait_until};
use crate::os::{panics, thread};
use crate::process::{Context, PartRequest, Stage, Status, choices};
use crate::profiler::Profiler;
use crate::repeats;
use crate::sampler::Sampler;
use crossbeam::channel::{Receiver, bounded};
use kerntally_collector::profile::Profile;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

/// How long a caller waits for the disk, on top of the time for its kernels.
pub const DISK_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// With the kernels in, only the clock must settle past the last sample.
pub const SAMPLE_TIMEOUT: Duration = Duration::from_millis(200);
pub const POLL: Duration = Duration::from_millis(250);

/// Waits until the kernels that have been launched are in the totals, without synchronising
/// anything. Returns false if some were still running at the timeout.
pub fn wait_for_kernels(profiler: &Profiler, timeout: Duration) -> bool {
    /// Even with no time to wait for kernels, there is time to collect those that have ended.
    const MIN_LOOKS: u32 = 3;
    const LOOK_TIMEOUT: Duration = Duration::from_secs(1);
    const MAX_REST: Duration = Duration::from_millis(20);

    let Context { clock, lifecycle, mailbox, .. } = profiler.context;
    match thread::is_ours() {
        true => repeats::finish(profiler.queues),
        false => repeats::cut(profiler.queues, Duration::ZERO),
    }
    let (moment, began) = (clock.now(), Instant::now());
    let wait = |is_done: &dyn Fn() -> bool| {
        wait_until(LOOK_TIMEOUT, || is_done() || lifecycle.has_reached(Stage::Ending)) && is_done()
    };
    let mut deadline = Deadline::after(timeout);
    for looks in 1.. {
        let has_flushed = profiler.cupti.get().is_none_or(|cupti| {
            let ticket = cupti.flushes.ask();
            wait(&|| cupti.flushes.has_served(ticket))
        });
        let flushed = clock.now();
        lifecycle.drain.wake();
        let has_drained = wait(&|| mailbox.drained.load(Acquire) >= flushed.0);
        if has_flushed && has_drained && mailbox.settled.load(Acquire) >= moment.0 {
            return true;
        }
        let is_over = lifecycle.has_reached(Stage::Ending) || panics::has_panicked();
        if is_over || (deadline.has_passed() && looks >= MIN_LOOKS) {
            break;
        }
        std::thread::sleep(MAX_REST.min(began.elapsed() / 10));
    }
    false
}

pub fn save_now(context: &Context) -> Status {
    if choices::is_unsaved() {
        return Status::Ok;
    }
    let saves = &context.mailbox.saves;
    let ticket = saves.counter.ask();
    wait_until(DISK_TIMEOUT, || {
        context.lifecycle.drain.wake();
        saves.counter.has_served(ticket) || context.lifecycle.has_reached(Stage::Ending)
    });
    Status::of(saves.has_succeeded(ticket))
}

/// A benchmark's operations since the last time, as JSON. If the drain thread does not get to it
/// in time, they stay where they are.
pub fn take_benchmark_work(context: &Context) -> Option<String> {
    let ((offer, request), (reply, json)) = (bounded(1), bounded(1));
    offer.send(reply).ok()?;
    context.mailbox.benchmark_operations.push(request.clone());
    context.lifecycle.drain.wake();
    wait::receive(&json, DRAIN_TIMEOUT).or_else(|| match request.try_recv() {
        Ok(_withdrawn) => None,
        Err(_) => await_drain(context, &json),
    })
}

/// The totals since the last reset. `None` if the program is ending.
pub fn take_part(context: &Context, should_reset: bool) -> Option<Profile> {
    let (reply, part) = bounded(1);
    context.mailbox.parts.0.try_send(PartRequest { should_reset, reply }).ok()?;
    context.lifecycle.drain.wake();
    await_drain(context, &part)
}

/// For what the drain thread takes out of the totals. That would be lost if nobody received it, so
/// this waits for as long as that thread runs.
fn await_drain<T>(context: &Context, reply: &Receiver<T>) -> Option<T> {
    while !context.lifecycle.has_reached(Stage::Writing) && !panics::has_panicked() {
        if let Ok(taken) = reply.recv_timeout(POLL) {
            return Some(taken);
        }
    }
    None
}

/// `how` stops or suspends it. Returns whether the last sample reached the totals and the disk
/// in time.
pub fn stop_sampling(profiler: &Profiler, how: fn(&Sampler) -> bool) -> bool {
    if !profiler.sampler.is_on() {
        return true;
    }
    let has_stopped = how(&profiler.sampler);
    wait_for_kernels(profiler, SAMPLE_TIMEOUT);
    profiler.sampler.file.sync() && has_stopped
}
