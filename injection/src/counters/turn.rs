//! A launch call's side of its job for the worker: the wait for its turn, and for the passes.

use super::effect::{KernelEffect, STALLED};
use super::relaunch::Relaunch;
use super::shared::Shared;
use super::worker::{Reply, Worker, WorkerJob};
use crate::os::wait::{self, Deadline, SLICE};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use kerntally_collector::event::counters::CounterOutcome;
use std::sync::Arc;

/// The worker's leave for a launch to go ahead with timing off, and the ways to and from the
/// worker.
pub struct PassTurn {
    shared: &'static Shared,
    tell: Sender<bool>,
    replies: Receiver<Reply>,
    pub effect: Arc<KernelEffect>,
}

impl PassTurn {
    /// The error is what becomes of a launch that is to go ahead as usual.
    pub fn wait_for(worker: &Worker, launch: Relaunch) -> Result<Self, CounterOutcome> {
        let shared = worker.shared;
        if let Some(reason) = shared.availability.retirement() {
            return Err(CounterOutcome::Skipped(reason.clone()));
        }
        let ((reply, replies), (tell, has_succeeded)) = (bounded(0), bounded(1));
        let (effect, timeout) = (Arc::<KernelEffect>::default(), shared.availability.job_timeout());
        let ask = move || {
            let job = WorkerJob::Kernel { launch, effect: effect.clone(), reply, has_succeeded };
            if !wait::send(&worker.jobs, job, timeout) {
                return Err(CounterOutcome::Skipped("its turn did not come in time".into()));
            }
            match wait::receive(&replies, timeout) {
                Some(Reply::Proceed) => Ok(Self { shared, tell, replies, effect }),
                Some(Reply::Done(outcome)) => Err(outcome),
                // The worker may be restoring memory, so the launch still waits for its hold to
                // lapse.
                None => Err(give_up_on_worker(shared)),
            }
        };
        shared.lock.park(ask, Result::is_ok)
    }

    /// The program must not go on while its memory is being restored, so this waits for as long as
    /// the passes move on.
    pub fn wait_for_passes(&self, has_run: bool) -> CounterOutcome {
        let shared = self.shared;
        let wait = || {
            let _ = self.tell.send(has_run);
            let look =
                || (self.effect.progress(), Deadline::after(shared.availability.job_timeout()));
            let (mut progress, mut deadline) = look();
            loop {
                match self.replies.recv_timeout(SLICE) {
                    Ok(Reply::Done(outcome)) => return outcome,
                    Err(RecvTimeoutError::Timeout) => {}
                    _ => return CounterOutcome::Skipped("an internal error".into()),
                }
                if self.effect.progress() != progress {
                    (progress, deadline) = look();
                } else if deadline.has_passed() && self.effect.abandon(progress) {
                    shared.lock.break_hold();
                    return give_up_on_worker(shared);
                }
            }
        };
        shared.lock.park(wait, |_| true)
    }
}

fn give_up_on_worker(shared: &Shared) -> CounterOutcome {
    shared.availability.retire(STALLED.into());
    CounterOutcome::Skipped(STALLED.into())
}
