//! A launch call's side of its job for the worker: the wait for its turn, and for the passes.

use super::Counters;
use super::effect::{KernelEffect, STALLED};
use super::launch::Relaunch;
use super::worker::{Reply, WorkerJob};
use crate::deadline::{self, Deadline, SLICE};
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use kerntally_collector::counters::Outcome;
use std::sync::Arc;

/// The worker's leave for a launch to go ahead with timing off, and the ways to and from the worker.
pub struct PassTurn {
    tell: Sender<bool>,
    replies: Receiver<Reply>,
    pub effect: Arc<KernelEffect>,
}

impl Counters {
    /// The error is what becomes of a launch that is to go ahead as usual.
    pub(super) fn wait_for_turn(&self, launch: Relaunch) -> Result<PassTurn, Outcome> {
        if let Some(reason) = self.retirement.get() {
            return Err(Outcome::Skipped(reason.clone()));
        }
        let ((reply, replies), (tell, has_succeeded)) = (bounded(0), bounded(1));
        let (effect, timeout) = (Arc::<KernelEffect>::default(), self.job_timeout());
        let ask = move || {
            let job = WorkerJob::Kernel { launch, effect: effect.clone(), reply, has_succeeded };
            if !deadline::send(&self.jobs, job, timeout) {
                return Err(Outcome::Skipped("its turn did not come in time".into()));
            }
            match deadline::receive(&replies, timeout) {
                Some(Reply::Proceed) => Ok(PassTurn { tell, replies, effect }),
                Some(Reply::Done(outcome)) => Err(outcome),
                // The worker may be restoring memory, so the launch still waits for its hold to lapse.
                None => Err(self.give_up_on_worker()),
            }
        };
        self.park(ask, Result::is_ok)
    }

    /// The program must not go on while its memory is being restored, so this waits for as long as the
    /// passes move on.
    pub(super) fn wait_for_passes(&self, turn: &PassTurn, has_run: bool) -> Outcome {
        let wait = || {
            let _ = turn.tell.send(has_run);
            let look = || (turn.effect.progress(), Deadline::after(self.job_timeout()));
            let (mut progress, mut deadline) = look();
            loop {
                match turn.replies.recv_timeout(SLICE) {
                    Ok(Reply::Done(outcome)) => return outcome,
                    Err(RecvTimeoutError::Timeout) => {}
                    _ => return Outcome::Skipped("an internal error".into()),
                }
                if turn.effect.progress() != progress {
                    (progress, deadline) = look();
                } else if deadline.has_passed() && turn.effect.abandon(progress) {
                    self.tracer.gate.break_hold();
                    return self.give_up_on_worker();
                }
            }
        };
        self.park(wait, |_| true)
    }

    fn give_up_on_worker(&self) -> Outcome {
        self.retire(STALLED.into());
        Outcome::Skipped(STALLED.into())
    }
}
