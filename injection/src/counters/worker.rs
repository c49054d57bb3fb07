//! The thread that makes every call for counters. CUPTI 13.5 loses the exit callback of a call
//! whose entry callback loads a module, so none of this is done in a callback.

use super::arming::Arming;
use super::effect::KernelEffect;
use super::engine::Engine;
use super::exclusive::SHORT_WAIT;
use super::relaunch::Relaunch;
use super::shared::Shared;
use crate::os::wait::SLICE;
use crate::os::{leak, thread};
use crate::process::Stage;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use kerntally_collector::event::counters::CounterOutcome;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// After so long without a job, the counters are left to other processes. Taking them again costs
/// a seventh of a second.
const IDLE: Duration = Duration::from_secs(1);
const MAX_IDLE: Duration = Duration::from_secs(60);

/// Work for the counters' thread.
pub enum WorkerJob {
    Kernel {
        launch: Relaunch,
        effect: Arc<KernelEffect>,
        reply: Sender<Reply>,
        has_succeeded: Receiver<bool>,
    },
    Other(Box<dyn FnOnce(&'static Worker) + Send>),
}

/// What the counters' thread tells the launching thread.
pub enum Reply {
    /// The launch is to go ahead with timing off, and to say how that went.
    Proceed,
    Done(CounterOutcome),
}

/// The worker thread's jobs, and the engine that it runs them on.
pub struct Worker {
    pub shared: &'static Shared,
    pub arming: Arming,
    /// A job is handed over or not asked for, so none is done after its caller has given up.
    pub jobs: Sender<WorkerJob>,
    pub engine: Mutex<Option<Engine>>,
}

impl Worker {
    pub fn start(shared: &'static Shared, arming: Arming) -> std::io::Result<&'static Self> {
        let (jobs, taken) = bounded(0);
        let worker = leak(Self { shared, arming, jobs, engine: Mutex::default() });
        thread::spawn("kerntally-count", move || worker.work(&taken))?;
        Ok(worker)
    }

    pub fn engine(&self) -> MutexGuard<'_, Option<Engine>> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn choose(&self, metrics: Vec<String>, empties_cache: bool) {
        self.engine()
            .get_or_insert_with(|| Engine::new(self.shared))
            .choose(metrics, empties_cache);
    }

    /// The call takes as long as the program's kernel does. Once CUPTI has failed, its end is not
    /// reported.
    fn await_launch(&self, has_succeeded: &Receiver<bool>) -> bool {
        loop {
            match has_succeeded.recv_timeout(SLICE) {
                Err(RecvTimeoutError::Timeout) if !self.shared.library.has_failed() => {}
                other => return other == Ok(true),
            }
        }
    }

    fn work(&'static self, jobs: &Receiver<WorkerJob>) {
        let mut idle = IDLE;
        while !self.shared.context.lifecycle.has_reached(Stage::Writing) {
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
                        Some(Err(error)) => CounterOutcome::Skipped(error.to_string()),
                        None => CounterOutcome::Skipped("no metric has been chosen".into()),
                    };
                    let _ = reply.send(Reply::Done(outcome));
                }
                Ok(WorkerJob::Other(job)) => job(self),
                Err(RecvTimeoutError::Timeout) => {
                    if self.engine().as_mut().is_some_and(|engine| !engine.release(SHORT_WAIT)) {
                        // A try can keep the program waiting.
                        idle = waited.saturating_mul(4).min(MAX_IDLE);
                    } else if self.arming.is_done.load(SeqCst) {
                        return self.arming.arm(false);
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
