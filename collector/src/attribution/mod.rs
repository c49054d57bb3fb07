//! Ties each GPU operation to the ranges that launched it. `docs/attribution.md` has the rules.
//!
//! ```text
//! host events ─► threads ─► a Place (row + enclosing calls) ─► launches, by correlation id
//! operations ───────────────────────────────────────────────► launches ─► tally
//! ```

mod busy;
mod call;
mod launches;
mod stack;
mod tally;
mod threads;
mod tree;

use crate::event::{Action, Event, Nanos, Operation, ThreadId, Work};
use crate::profile::{Process, Profile, RowKind};
use crate::stats::Merge;
use call::Place;
use launches::{Launches, Origin};
use tally::Tally;
use threads::Threads;
use tree::{Step, Tree};

/// Keeps running totals of one process's events.
pub struct Collector {
    tree: Tree,
    threads: Threads,
    launches: Launches,
    tally: Tally,
    has_ended: bool,
}

impl Default for Collector {
    fn default() -> Self {
        Self {
            tree: Tree::new(),
            threads: Threads::default(),
            launches: Launches::default(),
            tally: Tally::default(),
            has_ended: false,
        }
    }
}

impl Collector {
    #[inline]
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Domain { id, name } => self.tree.name_domain(id, name),
            Event::Host { at, thread, action } => self.host(at, thread, action),
            Event::Operation(operation) => self.operation(operation),
            Event::Settled { before, gpu_floor } => {
                self.launches.settle(before);
                self.tally.gpu_floor = gpu_floor;
            }
            Event::Ending { at } => {
                self.threads.close_all(at);
                self.has_ended = true;
            }
        }
    }

    fn host(&mut self, at: Nanos, thread: ThreadId, action: Action) {
        let (tree, threads) = (&mut self.tree, &mut self.threads);
        match action {
            Action::Launch(launch) => {
                let place = (!self.has_ended).then(|| threads.place(tree, thread));
                self.launches.add(launch.correlation, at, launch.kind, place);
            }
            Action::LaunchFailed(correlation) => {
                let was_counted = self.launches.cancel(correlation).is_some();
                self.launches.counts.failed_launches += u64::from(was_counted);
            }
            Action::Captured(correlation) => drop(self.launches.cancel(correlation)),
            _ if self.has_ended => {}
            Action::Push(range) => threads.push(tree, thread, at, range),
            Action::Pop(domain) => threads.pop(thread, at, domain),
            Action::Start(id, range) => threads.start(tree, thread, at, id, range),
            Action::End(id) => threads.end(at, id),
            Action::Gap(stacks) => threads.bridge_gap(tree, thread, at, stacks),
            Action::Exited => threads.exit(thread, at),
            Action::Mark(_) | Action::Named { .. } | Action::Began { .. } => {}
        }
    }

    fn operation(&mut self, operation: Operation) {
        let time = operation.time.filter(|time| time.start < time.end);
        let place = match self.launches.origin(operation.correlation) {
            Origin::Placed(place) => place,
            Origin::LeftOut => return,
            Origin::Unknown => {
                self.tally.counts.unplaced += u64::from(time.is_some());
                let root = self.tree.root().clone();
                Place::bare(self.tree.child(&root, Step::of_kind(RowKind::Lost)))
            }
        };
        let Work::Kernel { name } = operation.work;
        match time {
            Some(time) => self.tally.kernel(&place, name, operation.device, time),
            None => {
                self.tally.counts.untimed += 1;
                place.mark_partial();
            }
        }
    }

    /// The totals so far, with each open range as a call that ends at `process.end`. `process`
    /// holds what only the source knows; its counts are added to.
    pub fn snapshot(&mut self, mut process: Process) -> Profile {
        let mut rows = self.tree.rows();
        self.threads.preview(process.end, &mut rows);
        for counts in [&self.threads.counts, &self.launches.counts, &self.tally.counts] {
            process.counts.merge(counts);
        }
        process.counts.over_limit += self.tree.over_limit;
        self.tally.describe_devices(&mut process.devices);
        Profile { rows, names: self.tally.names(), processes: vec![process] }
    }

    /// The final totals. Launches that are still unanswered count as untimed.
    pub fn finish(mut self, process: Process) -> Profile {
        self.handle(Event::Ending { at: process.end });
        self.launches.settle(Nanos(u64::MAX));
        self.snapshot(Process { finished: true, ..process })
    }
}
