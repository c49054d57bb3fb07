//! What `analyze.kernel` asks of the counters, and gets back, as JSON.

use super::engine::Engine;
use super::gpu_context::MetricPlan;
use super::pass_schedule::PassSchedule;
use super::worker::{Worker, WorkerJob};
use crate::os::wait;
use crossbeam::channel::bounded;
use cupti_sys::counters::{Chip, Error};
use kerntally_collector::event::counters::CounterOutcome;
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::SeqCst;

const DIFFERS: &str = "the function did other work in a later call, and each call is a pass";

/// What a benchmark in Python asks of the counters.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BenchmarkRequest {
    Open {
        metrics: Vec<String>,
        device: u32,
        empties_cache: bool,
        is_whole: bool,
    },
    /// For the calls of the function that give one run its counters.
    Count {
        counts_kernels: bool,
        is_call_a_pass: bool,
    },
    /// After each of those. The answer is whether another is needed.
    Called,
    Begin {
        context: usize,
        name: String,
    },
    End,
    /// For calls that are timed.
    Rest,
    Close,
}

/// The answer to a [`BenchmarkRequest`].
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BenchmarkResponse {
    Opened {
        units: Vec<(String, String)>,
        passes: usize,
    },
    Outcome(CounterOutcome),
    Done(bool),
    /// The arguments are wrong.
    Invalid(String),
    Failed(String),
}

impl From<Error> for BenchmarkResponse {
    fn from(error: Error) -> Self {
        match error {
            Error::NoMetric(reason) => Self::Invalid(reason),
            other => Self::Failed(other.to_string()),
        }
    }
}

pub fn request(worker: &Worker, request: BenchmarkRequest) -> BenchmarkResponse {
    if worker.shared.context.settings.counted_range().is_some() {
        return BenchmarkResponse::Failed("they are taken by `kerntally run --metrics`".into());
    }
    let (reply, response) = bounded(1);
    let job = WorkerJob::Other(Box::new(move |worker| drop(reply.send(serve(worker, request)))));
    let timeout = worker.shared.availability.job_timeout();
    let is_taken = wait::send(&worker.jobs, job, timeout);
    let response = if is_taken { wait::receive(&response, timeout) } else { None };
    response.unwrap_or(BenchmarkResponse::Failed("CUPTI's range profiler did not answer".into()))
}

fn serve(worker: &Worker, request: BenchmarkRequest) -> BenchmarkResponse {
    let skipped = |error: Error| CounterOutcome::Skipped(error.to_string());
    let mut guard = worker.engine();
    let response = match (request, guard.as_mut()) {
        (BenchmarkRequest::Open { metrics, device, empties_cache, is_whole }, _) => {
            drop(guard);
            return open(worker, metrics, device, empties_cache, is_whole)
                .unwrap_or_else(Into::into);
        }
        (_, None) => BenchmarkResponse::Done(false),
        (BenchmarkRequest::Count { counts_kernels, is_call_a_pass }, Some(engine)) => {
            engine.pass_schedule = is_call_a_pass.then(PassSchedule::default);
            worker.arming.asks_always.store(counts_kernels, SeqCst);
            worker.arming.arm(true);
            BenchmarkResponse::Done(true)
        }
        (BenchmarkRequest::Called, Some(engine)) => {
            let is_needed =
                engine.pass_schedule.as_mut().map_or(Some(false), PassSchedule::end_call);
            is_needed.map_or(
                BenchmarkResponse::Outcome(CounterOutcome::Skipped(DIFFERS.into())),
                BenchmarkResponse::Done,
            )
        }
        (BenchmarkRequest::Begin { context, name }, Some(engine)) => {
            match engine.begin_range(std::ptr::with_exposed_provenance_mut(context), &name) {
                Ok(has_begun) => BenchmarkResponse::Done(has_begun),
                Err(error) => BenchmarkResponse::Outcome(skipped(error)),
            }
        }
        (BenchmarkRequest::End, Some(engine)) => match engine.end_range() {
            Some(outcome) => BenchmarkResponse::Outcome(outcome.unwrap_or_else(skipped)),
            None => BenchmarkResponse::Done(false),
        },
        (request @ (BenchmarkRequest::Rest | BenchmarkRequest::Close), Some(engine)) => {
            worker.arming.asks_always.store(false, SeqCst);
            engine.end_range();
            engine.pass_schedule = None;
            if matches!(request, BenchmarkRequest::Close) {
                engine.release(worker.shared.availability.timeout);
            }
            worker.arming.arm(false);
            BenchmarkResponse::Done(true)
        }
    };
    guard.as_ref().and_then(Engine::failure).map_or(response, |error| error.clone().into())
}

fn open(
    worker: &Worker,
    metrics: Vec<String>,
    device: u32,
    empties_cache: bool,
    is_whole: bool,
) -> Result<BenchmarkResponse, Error> {
    if worker
        .engine()
        .as_mut()
        .is_some_and(|engine| !engine.release(worker.shared.availability.timeout))
    {
        return Err(Error::Other("a kernel of the last benchmark is still running".into()));
    }
    let api = worker.shared.api()?;
    let chip = Chip::new(api, &api.chip_name(device)?, None)?;
    let MetricPlan { selection, schedule } = MetricPlan::new(chip, &metrics)?;
    if let Some(metric) = selection.first_patching().filter(|_| is_whole) {
        return Err(Error::NoMetric(format!(
            "{metric} is counted by patching one kernel at a time, so it needs replay_mode=\"kernel\""
        )));
    }
    worker.choose(metrics, empties_cache);
    Ok(BenchmarkResponse::Opened { units: selection.units(), passes: schedule.passes })
}
