//! Tells [`crate::attribution::idle`] what the host does and what the devices run.

use super::Collector;
use crate::attribution::idle::{Role, StepEnd, Waiting};
use crate::attribution::launches::origin::Origin;
use crate::attribution::ranges::open_range::Closed;
use crate::attribution::tally::Tallied;
use crate::base::time::{Interval, Nanos};
use crate::event::{HostCall, HostMemory, Memory, Operation, Spent, ThreadId, Transfer, Work};
use crate::profile::Cause;

/// A copy from pageable memory up to this size is queued without a wait.
const QUEUED_COPY_BYTES: u64 = 64 << 10;
/// A stall is reported within about this time.
const REPORT_DELAY_NS: u64 = 20_000_000;

fn role_of_transfer(kind: Transfer, bytes: u64, host_memory: Option<HostMemory>) -> Role {
    match (kind, host_memory) {
        (_, Some(HostMemory::Pageable)) if bytes > QUEUED_COPY_BYTES => {
            Role::BlockingCopy(Cause::PageableCopy)
        }
        (Transfer::Copy(_, Memory::Host), Some(HostMemory::Pageable)) => {
            Role::BlockingCopy(Cause::Synchronization)
        }
        // These are how a program computes.
        (Transfer::Memset | Transfer::Copy(Memory::Device, Memory::Device), _) => Role::Other,
        _ => Role::Transfer,
    }
}

impl Collector {
    /// Call whenever a thread's ranges have changed.
    #[inline]
    pub(super) fn note_path(&mut self, at: Nanos, thread: ThreadId) {
        let time = self.gpu_time(at);
        let (leader, path) = self.threads.whereabouts(thread);
        self.idle.history.enter(leader, time, path.unwrap_or(self.tree.root()).clone());
    }

    /// Call whenever timing or recording has been switched.
    pub(super) fn note_unseen(&mut self, at: Nanos) {
        let is_timed = self.switching.is_timing() && !self.counter_selection.is_in_counted_range;
        // What is still running at the program's end is waited for, and recorded.
        if self.skipped_at_end.is_none() {
            let time = self.gpu_time(at);
            self.idle.set_unseen(!(is_timed && self.period.is_open()), time);
        }
    }

    #[inline]
    pub(super) fn note_step_end(&mut self, at: Nanos, closed: &Closed) {
        if closed.opened.is_some() {
            let (time, path) = (self.gpu_time(at), &closed.opened_in);
            let domain = self.tree.domain(path.step().domain);
            let end = StepEnd::Range { path, domain, has_launched: closed.has_launched };
            self.idle.host_end(time, end);
        }
    }

    pub(super) fn spent(&mut self, at: Nanos, thread: ThreadId, spent: Spent) {
        let (now, ns) = (self.gpu_time(at), spent.duration_ns);
        let start = if spent.is_over { now.saturating_sub(ns) } else { now };
        let time = Interval { start, end: start.saturating_add(ns) };
        let launched = self.switching.last_launch.map_or(start, |it| self.gpu_time(it).min(start));
        let (leader, history) = (self.threads.whereabouts(thread).0, &mut self.idle.history);
        match spent.on {
            HostCall::Wait => history.hold(leader, time, Cause::Synchronization),
            HostCall::Allocation => history.hold(leader, time, Cause::Allocation),
            HostCall::Loading => history.hold(leader, time, Cause::Compilation),
            // The compiler is no CUDA call. It has run since the last launch or range, at most.
            HostCall::LoadingCompiled => {
                history.hold(leader, Interval { start: launched, ..time }, Cause::Compilation)
            }
            HostCall::Collection => history.hold_all(thread, time, Cause::GarbageCollection),
        }
    }

    /// For launchers that were held for a switch. If that came about, its gap is left out.
    pub(super) fn stalled(&mut self, at: Nanos, thread: ThreadId, ns: u64) {
        let end = self.gpu_time(at);
        let start = end.saturating_sub(ns);
        if self.idle.has_seen(Interval { start: start.saturating_sub(REPORT_DELAY_NS), end }) {
            self.idle.history.hold_all(thread, Interval { start, end }, Cause::Profiler);
        }
    }

    /// For a launch that was held that long for its counters, in which the device ran untimed work.
    pub(super) fn held_for_counters(&mut self, launched: Nanos, ns: u64) {
        let start = self.gpu_time(launched);
        if !self.idle.is_unseen() {
            self.idle.set_unseen(true, start);
            self.idle.set_unseen(false, start.saturating_add(ns));
        }
    }

    /// `charged` is the part of `time` that is its own.
    #[inline]
    pub(super) fn note_operation(
        &mut self,
        origin: &Origin,
        operation: &Operation,
        [time, charged]: [Interval; 2],
        tallied: Option<Tallied>,
    ) {
        let role = match (operation.work, tallied) {
            (_, None) => Role::Other,
            (Work::Transfer { kind, bytes, host_memory }, _) => {
                role_of_transfer(kind, bytes, host_memory)
            }
            (_, Some(Tallied { is_communication: true, .. })) => Role::Communication,
            _ => Role::Compute,
        };
        let is_node = operation.node.is_some() || matches!(operation.work, Work::Graph);
        let waiting = Waiting {
            time,
            gpu_ns: u64::from(matches!(role, Role::Compute | Role::Communication))
                * charged.length(),
            launched: self.gpu_time(origin.launched),
            thread: origin.leader,
            path: origin.ranges.path.clone(),
            source: origin.source,
            role,
            is_first: origin.is_first,
            is_new_kernel: tallied.is_some_and(|it| it.is_new_kernel),
            is_node,
            our_costs_ns: self.switching.costs_of(origin, operation),
        };
        self.idle.add(operation.device, waiting, &mut self.tally);
    }
}
