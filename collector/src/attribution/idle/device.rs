//! Walks through one device's operations in the order of their starts, and charges each gap.

use super::history::History;
use super::ledger::{Account, Ledger};
use crate::attribution::tree::Path;
use crate::base::time::Interval;
use crate::event::ThreadId;
use crate::event::source::Source;
use crate::profile::Cause;
use std::collections::VecDeque;

/// A host that launches again within this time is doing little but launching.
const LAUNCH_PACE_NS: u64 = 250_000;
/// An operation that nothing holds back starts within this time of its launch.
const START_DELAY_NS: u64 = 50_000;
/// A device needs up to this long to go from one queued operation to the next.
const TURNOVER_NS: u64 = 5000;
/// How far the host's clock and the GPU's may disagree.
const SKEW_NS: u64 = 20_000;
/// About how many launches the driver queues before it blocks.
const QUEUE_LENGTH: u32 = 1024;

/// What an operation is to a step.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Compute,
    Communication,
    Transfer,
    /// A copy whose call returns only once the device has got to it.
    BlockingCopy(Cause),
    /// No kernel of the totals, and no loss either.
    Other,
}

/// What is kept of an operation until all that start before it have come.
pub struct Waiting {
    pub time: Interval,
    /// The part of it that is in its row's GPU time.
    pub gpu_ns: u64,
    /// On the GPU's clock.
    pub launched: u64,
    pub thread: ThreadId,
    pub path: Path,
    pub source: Source,
    pub role: Role,
    /// No operation of its launch came before, and no kernel of its name.
    pub is_first: bool,
    pub is_new_kernel: bool,
    pub is_node: bool,
    /// What timing it cost on the host, and on the device.
    pub our_costs_ns: [u32; 2],
}

impl Waiting {
    pub fn is_kernel(&self) -> bool {
        matches!(self.role, Role::Compute | Role::Communication)
    }

    fn account(&self, cause: Cause) -> Account {
        Account::new(&self.path, cause, self.source)
    }
}

/// The part of a wait or a stall that the device's queue hid. Without it the host would be that far
/// ahead, which would hide as much of what follows.
struct LostLead {
    to: Account,
    left_ns: u64,
    launches_left: u32,
}

/// The state of that walk.
#[derive(Default)]
pub struct DeviceWalk {
    pub ledger: Ledger,
    /// The latest end of any operation, once a kernel has run.
    pub reached: Option<u64>,
    before_first_kernel: u64,
    /// Until when copies and communication have been charged or are hidden by computing.
    computed: u64,
    /// Their stretches after that, which do not overlap.
    exposed: VecDeque<(Interval, Account)>,
    lost_lead: Option<LostLead>,
    last_launched: u64,
    /// How much of its lead the host has lately used up by launching more slowly than the device ran.
    launching_ns: u64,
    /// The line of the last operation, if that was a copy. A wait has none of its own.
    last_copy: Source,
    /// What our timing has cost the host, and the device has not yet waited for.
    our_delay_ns: u64,
    /// What it cost for the last graph launch, whose nodes come only after its gap. The next is
    /// taken to cost as much.
    last_graph_ns: u64,
}

fn is_wait(cause: Cause) -> bool {
    matches!(cause, Cause::Synchronization | Cause::PageableCopy)
}

impl DeviceWalk {
    /// The gap that `next` ends.
    pub fn gap_before(&self, next: &Waiting) -> Option<Interval> {
        Some(Interval { start: self.reached?, end: next.time.start }).filter(|it| it.length() > 0)
    }

    pub fn charge(&mut self, gap: Interval, next: &Waiting, history: &History) {
        let launched = next.launched.clamp(gap.start, gap.end);
        if next.is_first {
            self.note_wait(gap.start, next.thread, history);
            self.our_delay_ns += u64::from(next.is_node) * self.last_graph_ns;
        }
        let on_host = Interval { start: gap.start, end: launched };
        let working =
            if on_host.length() <= LAUNCH_PACE_NS { Cause::LaunchBound } else { Cause::HostWork };
        for (state, ns) in history.during(next.thread, on_host) {
            let cause = state.held_by.or(state.path.cause()).unwrap_or(working);
            let source = match cause {
                Cause::LaunchBound | Cause::HostWork | Cause::Allocation => next.source,
                Cause::Synchronization => self.last_copy,
                _ => Source::default(),
            };
            let account = Account::new(&state.path, cause, source);
            let hidden_ns = gap.start.saturating_sub(state.since.max(self.last_launched));
            let is_stall =
                !is_wait(cause) && !matches!(cause, Cause::LaunchBound | Cause::Profiler);
            if is_stall && hidden_ns > LAUNCH_PACE_NS {
                self.lose_lead(account.clone(), hidden_ns);
            }
            self.charge_host(account, ns);
        }
        self.charge_launched(Interval { start: launched, end: gap.end }, next);
    }

    /// Looks for a wait that the device ended by running dry `at`.
    fn note_wait(&mut self, at: u64, thread: ThreadId, history: &History) {
        let around = Interval { start: at.saturating_sub(SKEW_NS), end: at + 1 };
        if let Some(wait) = history.wait_during(thread, around) {
            let account = Account::new(&wait.path, Cause::Synchronization, self.last_copy);
            self.lose_lead(account, at.saturating_sub(wait.since));
        }
    }

    fn lose_lead(&mut self, to: Account, ns: u64) {
        self.our_delay_ns = self.our_delay_ns.saturating_sub(u64::from(is_wait(to.cause)) * ns);
        if self.lost_lead.as_ref().is_none_or(|lead| lead.left_ns < ns) {
            self.lost_lead = Some(LostLead { to, left_ns: ns, launches_left: QUEUE_LENGTH });
        }
    }

    /// Many small launches take the lead as a stall does. Their remedy has none of them in the queue.
    fn follow_launching(&mut self, account: &Account) {
        let hidden_ns = std::mem::take(&mut self.launching_ns);
        if hidden_ns > LAUNCH_PACE_NS {
            self.lose_lead(account.clone(), hidden_ns);
        }
        if let Some(lead) = self.lost_lead.as_mut().filter(|it| it.to.cause == Cause::LaunchBound) {
            lead.launches_left = QUEUE_LENGTH;
        }
    }

    /// Launching is no fault of a host that a wait has only just let go, so that time goes to the
    /// wait. Other work keeps its time, and removing what took the lead could win it too.
    fn charge_host(&mut self, account: Account, mut ns: u64) {
        let is_launching = account.cause == Cause::LaunchBound;
        if is_launching {
            self.follow_launching(&account);
            let ours = ns.min(self.our_delay_ns);
            (self.our_delay_ns, ns) = (self.our_delay_ns - ours, ns - ours);
            self.ledger.add(
                Account::new(&account.path, Cause::Profiler, Source::default()),
                ours,
                0,
            );
        }
        let is_ours = account.cause == Cause::Profiler;
        let is_work = !is_ours && !is_wait(account.cause);
        let is_other = |lead: &&mut LostLead| lead.to.cause != account.cause;
        if let Some(lead) = self.lost_lead.as_mut().filter(|lead| is_work && is_other(lead)) {
            let covered = ns.min(lead.left_ns);
            let moved = if is_launching && is_wait(lead.to.cause) { covered } else { 0 };
            self.ledger.add(lead.to.clone(), moved, covered);
            (lead.left_ns, ns) = (lead.left_ns - covered, ns - moved);
        }
        self.ledger.add(account, ns, if is_ours { 0 } else { ns });
    }

    /// For the part of a gap in which `next` had been launched, or its call was running.
    fn charge_launched(&mut self, part: Interval, next: &Waiting) {
        let ours = part.length().min(next.our_costs_ns[1].into());
        self.ledger.add(Account::new(&next.path, Cause::Profiler, Source::default()), ours, 0);
        let ns = part.length() - ours;
        let was_late = next.is_first && part.start.saturating_sub(next.launched) < START_DELAY_NS;
        let cause = match next.role {
            Role::BlockingCopy(cause) => cause,
            _ if next.is_new_kernel && !next.is_node && ns > LAUNCH_PACE_NS => Cause::Compilation,
            _ if was_late && (ns <= START_DELAY_NS || next.is_node) => Cause::LaunchBound,
            _ => Cause::Dependency,
        };
        match cause {
            Cause::LaunchBound => self.charge_host(next.account(cause), ns),
            _ => self.ledger.add(next.account(cause), ns, if ns > TURNOVER_NS { ns } else { 0 }),
        }
    }

    /// Call once its gap has been charged.
    pub fn pass(&mut self, next: &Waiting) {
        let time = next.time;
        self.charge_exposed(time.start);
        match &mut self.reached {
            Some(reached) => *reached = time.end.max(*reached),
            None if next.is_kernel() => self.reached = Some(time.end.max(self.before_first_kernel)),
            None => return self.before_first_kernel = self.before_first_kernel.max(time.end),
        }
        let queued_ns = time.start.saturating_sub(next.launched);
        self.launching_ns = match next.launched.saturating_sub(self.last_launched) {
            _ if queued_ns < START_DELAY_NS => self.launching_ns,
            pause_ns @ ..=LAUNCH_PACE_NS => {
                (self.launching_ns + pause_ns).saturating_sub(time.length())
            }
            _ => 0,
        };
        self.last_launched = self.last_launched.max(next.launched);
        if next.is_first {
            // A host that is ahead has made up for it.
            self.our_delay_ns *= u64::from(queued_ns < START_DELAY_NS);
            self.last_graph_ns *= u64::from(!next.is_node);
            self.lost_lead.take_if(|lead| {
                lead.launches_left -= 1;
                lead.launches_left == 0 || lead.left_ns == 0
            });
        }
        *if next.is_node { &mut self.last_graph_ns } else { &mut self.our_delay_ns } +=
            u64::from(next.our_costs_ns[0]);
        self.last_copy = if next.is_kernel() { Source::default() } else { next.source };
        let cause = match next.role {
            Role::Compute | Role::Other => return self.computed = self.computed.max(time.end),
            Role::Communication => Cause::Communication,
            Role::Transfer => Cause::Copy,
            Role::BlockingCopy(cause) => {
                self.lose_lead(next.account(cause), time.end.saturating_sub(next.launched));
                cause
            }
        };
        let start = self.exposed.back().map_or(time.start, |last| last.0.end.max(time.start));
        if start < time.end {
            self.exposed.push_back((Interval { start, end: time.end }, next.account(cause)));
        }
    }

    /// No operation from now on starts before `until`.
    pub fn charge_exposed(&mut self, until: u64) {
        let uncovered = Interval { start: self.computed, end: until };
        while let Some((time, account)) = self.exposed.front() {
            self.ledger.add(account.clone(), 0, time.clip(uncovered).length());
            if time.end > until {
                break;
            }
            self.exposed.pop_front();
        }
        self.computed = self.computed.max(until);
    }
}
