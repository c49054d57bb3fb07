//! The thread that makes every call for counters. CUPTI 13.5 loses the exit callback of a call whose
//! entry callback loads a module, so none of this is done in a callback.

use super::Counters;
use super::effect::KernelEffect;
use super::launch::Relaunch;
use super::quiet::SHORT_WAIT;
use crate::deadline::SLICE;
use crate::recorder::Stage;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender};
use kerntally_collector::counters::Outcome;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// After so long without a job, the counters are left to other processes. Taking them again costs
/// a seventh of a second.
const IDLE: Duration = Duration::from_secs(1);
const MAX_IDLE: Duration = Duration::from_secs(60);
/// How long a caller waits for the worker, beyond the worker's own waits. It covers other threads'
/// replays, and a copy of the GPU's memory to the host.
pub const WORKER_TIMEOUT: Duration = Duration::from_secs(120);

pub enum WorkerJob {
    Kernel {
        launch: Relaunch,
        effect: Arc<KernelEffect>,
        reply: Sender<Reply>,
        has_succeeded: Receiver<bool>,
    },
    Other(Box<dyn FnOnce(&'static Counters) + Send>),
}

pub enum Reply {
    /// The launch is to go ahead with timing off, and to say how that went.
    Proceed,
    Done(Outcome),
}

impl Counters {
    /// For a job to be taken, and again for its answer or for each step of a replay.
    pub(super) fn job_timeout(&self) -> Duration {
        WORKER_TIMEOUT + 4 * self.timeout()
    }

    /// The call takes as long as the program's kernel does. Once CUPTI has failed, its end is not reported.
    fn await_launch(&self, has_succeeded: &Receiver<bool>) -> bool {
        loop {
            match has_succeeded.recv_timeout(SLICE) {
                Err(RecvTimeoutError::Timeout) if !self.tracer.has_failed() => {}
                other => return other == Ok(true),
            }
        }
    }

    pub(super) fn work(&'static self, jobs: &Receiver<WorkerJob>) {
        let mut idle = IDLE;
        while !self.tracer.recorder.has_reached(Stage::Writing) {
            let waited = std::mem::replace(&mut idle, IDLE);
            match jobs.recv_timeout(waited) {
                Ok(WorkerJob::Kernel { launch, effect, reply, has_succeeded }) => {
                    let mut proceed =
                        || reply.send(Reply::Proceed).is_ok() && self.await_launch(&has_succeeded);
                    let outcome = match self
                        .engine()
                        .as_mut()
                        .map(|it| it.kernel(&launch, &effect, &mut proceed))
                    {
                        Some(Ok(outcome)) => outcome,
                        Some(Err(error)) => Outcome::Skipped(error.to_string()),
                        None => Outcome::Skipped("no metric has been chosen".into()),
                    };
                    let _ = reply.send(Reply::Done(outcome));
                }
                Ok(WorkerJob::Other(job)) => job(self),
                Err(RecvTimeoutError::Timeout) => {
                    if self.engine().as_mut().is_some_and(|engine| !engine.release(SHORT_WAIT)) {
                        // A try can keep the program waiting.
                        idle = waited.saturating_mul(4).min(MAX_IDLE);
                    } else if self.is_done.load(SeqCst) {
                        return self.arm(false);
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
