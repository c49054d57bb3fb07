//! The steps of one candidate, and where its warm-up ends.

use super::findings::{self, Losses};
use super::span::{Extent, Span};
use crate::attribution::code::CodeTables;
use crate::attribution::idle::ledger::Entry;
use crate::attribution::tree::Tree;
use crate::base::stats::{Distribution, Merge, merge_fields};
use crate::base::time::{Interval, Nanos};
use crate::profile::{Cause, SlowStep, Steps};

/// The warm-up is judged among this many steps, and is at most half of them.
const EARLY_STEPS: usize = 32;
const SLOWEST_KEPT: usize = 3;

/// What some steps' time went to.
#[derive(Clone, Default)]
struct StepTimes {
    gpu_ns: u64,
    busy_ns: u64,
    idle_ns: u64,
    host_ns: u64,
    profiler_ns: u64,
    communication_ns: u64,
    compilation_ns: u64,
    losses: Losses,
}
merge_fields!(StepTimes: gpu_ns busy_ns idle_ns host_ns profiler_ns communication_ns compilation_ns losses);

/// A step that has ended.
#[derive(Clone)]
struct Step {
    number: u64,
    end: u64,
    wall_ns: u64,
    spent: StepTimes,
}

/// The steps after the warm-up.
#[derive(Clone, Default)]
struct Steady {
    warmup: u64,
    wall: Distribution,
    spent: StepTimes,
    slowest: Vec<Step>,
}

/// All of one candidate's steps.
#[derive(Default)]
pub struct Series {
    /// In the device's time. The first step's start is unknown, so it is always warm-up.
    span: Span,
    /// The number of the last that ended, and when it did.
    last: (u64, u64),
    current: StepTimes,
    has_unseen_work: bool,
    early: Vec<Step>,
    steady: Option<Steady>,
}

impl Steady {
    /// The warm-up lasts while steps are a quarter slower than later ones, and to the last step
    /// that spends as much on compiling.
    fn of(early: &[Step]) -> Self {
        let (first_half, later) = early.split_at(early.len() / 2);
        let mut times = Vec::from_iter(later.iter().map(|step| step.wall_ns));
        times.sort_unstable();
        let usual_ns = times.get(times.len() / 2).copied().unwrap_or(0);
        let slow = first_half
            .iter()
            .take_while(|it| it.wall_ns.saturating_sub(usual_ns) > usual_ns / 4)
            .count();
        let compiles = |step: &Step| step.spent.compilation_ns > usual_ns / 4;
        let keeps_compiling = 2 * later.iter().filter(|it| compiles(it)).count() > later.len();
        let compiled = first_half.iter().rposition(compiles).filter(|_| !keeps_compiling);
        let skipped = slow.max(compiled.map_or(0, |index| index + 1));
        let warmup = skipped.checked_sub(1).map_or(1, |last| early[last].number);
        let mut steady = Self { warmup, ..Self::default() };
        early[skipped..].iter().for_each(|step| steady.add(step));
        steady
    }

    fn add(&mut self, step: &Step) {
        self.wall.add(step.wall_ns);
        self.spent.merge(&step.spent);
        let place = self.slowest.partition_point(|it| it.wall_ns >= step.wall_ns);
        if place < SLOWEST_KEPT {
            self.slowest.truncate(SLOWEST_KEPT - 1);
            self.slowest.insert(place, step.clone());
        }
    }
}

impl Series {
    #[inline]
    pub fn add_operation(&mut self, gpu_ns: u64, busy_ns: u64, is_whole: bool) {
        self.current.gpu_ns.merge(&gpu_ns);
        self.current.busy_ns += busy_ns;
        self.has_unseen_work |= !is_whole;
    }

    pub fn add(&mut self, &Entry { ref account, idle_ns, avoidable_ns, .. }: &Entry) {
        let spent = &mut self.current;
        spent.idle_ns += idle_ns;
        match account.cause {
            Cause::Profiler => spent.profiler_ns += idle_ns,
            Cause::Communication => spent.communication_ns += avoidable_ns,
            Cause::Dependency => {}
            // The host sets the pace of such a copy.
            Cause::PageableCopy => spent.host_ns += avoidable_ns,
            _ => spent.host_ns += idle_ns,
        }
        spent.compilation_ns += u64::from(account.cause == Cause::Compilation) * idle_ns;
        spent.losses.add(account, avoidable_ns);
    }

    /// A call that ran nothing on the device is part of the step after it. Returns the step's time,
    /// if it was timed whole.
    pub fn end(&mut self, number: u64, at: u64) -> Option<Interval> {
        let (last_number, last_end) = self.last;
        if at == last_end {
            self.last.0 = number;
            return None;
        }
        self.last = (number, at);
        let step = Step {
            number,
            end: at,
            wall_ns: at - last_end,
            spent: std::mem::take(&mut self.current),
        };
        let is_whole = !std::mem::take(&mut self.has_unseen_work) && number == last_number + 1;
        let has_start = self.span.extend_to(at);
        if !has_start || !is_whole {
            return None;
        }
        match &mut self.steady {
            Some(steady) => steady.add(&step),
            None => self.early.push(step),
        }
        if self.early.len() == EARLY_STEPS {
            self.steady = Some(Steady::of(&std::mem::take(&mut self.early)));
        }
        Some(Interval { start: last_end, end: at })
    }

    /// `count` includes the steps that were not timed.
    pub fn extent(&self, count: u64, is_called_a_step: bool) -> Extent {
        let Steady { wall, spent, slowest, .. } = self.steady();
        // The slowest may hold a whole phase of the run.
        let busy_ns = spent.busy_ns - slowest.first().map_or(0, |it| it.spent.busy_ns);
        let usual_ns = busy_ns.checked_div(wall.count().saturating_sub(1)).unwrap_or(0);
        Extent {
            count,
            is_called_a_step,
            length_ns: self.span.length(),
            end: self.last.1,
            busy_ns: usual_ns.saturating_mul(count),
        }
    }

    fn steady(&self) -> Steady {
        self.steady.clone().unwrap_or_else(|| Steady::of(&self.early))
    }

    /// `None` until a step after the warm-up has been timed.
    pub fn describe(&self, tree: &Tree, code: &CodeTables) -> Option<Steps> {
        let Steady { warmup, wall, spent, slowest } = self.steady();
        let (timed, wall_p50_ns) = (wall.count(), wall.percentile(50)?);
        let slow_step = |step: Step| SlowStep {
            number: step.number,
            end_unix_ns: Nanos(step.end),
            wall_ns: step.wall_ns,
            gpu_ns: step.spent.gpu_ns,
            idle_ns: step.spent.idle_ns,
            findings: findings::of(&step.spent.losses, 1, step.wall_ns, tree, code),
        };
        Some(Steps {
            warmup,
            timed,
            wall_mean_ns: wall.sum() / timed,
            wall_stddev_ns: wall.stddev().unwrap_or(0.0) as u64,
            wall_p50_ns,
            wall_p99_ns: wall.percentile(99)?,
            gpu_mean_ns: spent.gpu_ns / timed,
            busy_mean_ns: spent.busy_ns / timed,
            idle_mean_ns: spent.idle_ns / timed,
            host_mean_ns: spent.host_ns.min(wall.sum().saturating_sub(spent.busy_ns)) / timed,
            profiler_mean_ns: spent.profiler_ns / timed,
            communication_mean_ns: spent.communication_ns / timed,
            findings: findings::of(&spent.losses, timed, wall.sum(), tree, code),
            slowest: slowest.into_iter().map(slow_step).collect(),
            ..Steps::default()
        })
    }
}
