//! Finds the ranges that made managed memory move. A migration's record names no call, so it is
//! matched by its time: to a prefetch, to the operation that was running, or to the ranges that
//! were open on the host.

mod unaddressed;

use super::fences::Fence;
use super::tree::Path;
use crate::base::time::Interval;
use crate::event::{Memory, Migration, MigrationCause, Prefetch};
use std::collections::VecDeque;

/// How long after a migration its record may come. CUPTI makes it at a flush.
const LATENESS_NS: u64 = 3_000_000_000;
/// Allows for the error between the clocks, and for pages that the driver moves ahead of a fault.
const SLACK_NS: u64 = 1_000_000;
/// Of migrations that wait, and of each kind of cause that is remembered.
const MAX_ENTRIES: usize = 1 << 19;
/// A migration is matched among this many prefetches that may still be running.
const MAX_PREFETCHES: usize = 4096;

/// A path, or `None` outside the recorded time.
type CausingPath = Option<Path>;

/// A prefetch that migrations may still be matched to.
struct Prefetched {
    request: Prefetch,
    /// On the GPU's clock, as are all times here.
    launched: u64,
    fence: Fence,
    cause: CausingPath,
    /// Where its last migration ended. It moves each page once, in ascending order.
    moved_until: u64,
}

/// An operation that migrations may still be matched to.
struct Ran {
    device: u32,
    launched: u64,
    time: Interval,
    cause: CausingPath,
}

/// Where a migration belongs.
pub enum Placed {
    In(Path),
    /// It was caused outside the recorded time.
    LeftOut,
    /// The GPU faulted in work that was not timed. This is the host's path of that moment.
    WithoutOperation(Path),
}

/// Migrations that wait to be placed, and the recent work that may have caused them.
#[derive(Default)]
pub struct Migrations {
    prefetches: VecDeque<Prefetched>,
    operations: Vec<Ran>,
    /// Each change of the host's newest open range.
    ranges: VecDeque<(u64, CausingPath)>,
    held: Vec<Migration>,
    /// Of prefetches with no addresses, the launch of the last that was matched, and the last
    /// migration with its cause.
    matched_until: u64,
    last_unaddressed: Option<(Migration, CausingPath)>,
}

impl Migrations {
    pub fn prefetch(&mut self, request: Prefetch, launched: u64, fence: Fence, cause: CausingPath) {
        if self.prefetches.len() == MAX_ENTRIES {
            self.prefetches.pop_front();
        }
        self.prefetches.push_back(Prefetched { request, launched, fence, cause, moved_until: 0 });
    }

    pub fn operation(&mut self, device: u32, launched: u64, time: Interval, cause: CausingPath) {
        if self.operations.len() == MAX_ENTRIES {
            self.operations.drain(..MAX_ENTRIES / 4);
        }
        self.operations.push(Ran { device, launched, time, cause });
    }

    pub fn range(&mut self, at: u64, cause: CausingPath) {
        if self.ranges.len() == MAX_ENTRIES {
            self.ranges.pop_front();
        }
        self.ranges.push_back((at, cause));
    }

    /// Returns false if no more can wait.
    pub fn hold(&mut self, migration: Migration) -> bool {
        self.held.push(migration);
        self.held.len() < MAX_ENTRIES
    }

    /// Places the migrations that can be. Every operation that started before `known` has come.
    pub fn place(&mut self, known: u64, root: &Path) -> Vec<(Migration, Placed)> {
        let is_due = |it: &mut Migration| it.time.start.saturating_add(SLACK_NS) < known;
        let mut due: Vec<_> = self.held.extract_if(.., is_due).collect();
        if due.is_empty() {
            return Vec::new();
        }
        due.sort_by_key(|migration| migration.time);
        self.operations.sort_by_key(|ran| ran.time);

        // One sweep through time, with the indices of the operations and prefetches then running.
        let (mut operations, mut prefetches) = (Vec::new(), VecDeque::new());
        let (mut next_operation, mut next_prefetch) = (0, 0);
        let mut placed = Vec::with_capacity(due.len());
        let matched = self.match_unaddressed(&due);
        for (migration, matched) in due.into_iter().zip(matched) {
            if let Some(cause) = matched {
                placed.push((migration, cause.map_or(Placed::LeftOut, Placed::In)));
                continue;
            }
            let now = migration.time.start;
            let has_ended = |ran: &Ran| ran.time.end.saturating_add(SLACK_NS) < now;
            while let Some(ran) =
                self.operations.get(next_operation).filter(|it| it.time.start <= now)
            {
                if !has_ended(ran) {
                    operations.push(next_operation);
                }
                next_operation += 1;
            }
            operations.retain(|&index| !has_ended(&self.operations[index]));
            let is_launched = |it: &&Prefetched| it.launched <= now.saturating_add(SLACK_NS);
            while self.prefetches.get(next_prefetch).filter(is_launched).is_some() {
                prefetches.push_back(next_prefetch);
                next_prefetch += 1;
            }
            prefetches.retain(|&index| self.prefetches[index].may_run_at(now));
            prefetches.drain(..prefetches.len().saturating_sub(MAX_PREFETCHES));

            let ranges = self.place_one(&migration, &operations, &prefetches, root);
            placed.push((migration, ranges));
        }
        placed
    }

    fn place_one(
        &mut self,
        migration: &Migration,
        operations: &[usize],
        prefetches: &VecDeque<usize>,
        root: &Path,
    ) -> Placed {
        let now = migration.time.start;
        let on_device = || {
            operations
                .iter()
                .map(|&it| &self.operations[it])
                .filter(|it| it.device == migration.device)
        };
        let running = on_device().rfind(|ran| ran.time.end >= now);
        let newest_prefetch =
            || prefetches.iter().map(|&it| &self.prefetches[it]).rfind(|it| it.launched <= now);
        let is_gpu_fault = migration.cause == MigrationCause::Fault && migration.to != Memory::Host;
        let cause = match migration.cause {
            MigrationCause::Prefetch => {
                let matches = |&&index: &&usize| self.prefetches[index].asks_for(migration);
                match prefetches.iter().find(matches) {
                    Some(&index) => {
                        let prefetch = &mut self.prefetches[index];
                        prefetch.moved_until = migration.address.saturating_add(migration.bytes);
                        Some(&prefetch.cause)
                    }
                    None => newest_prefetch().map(|it| &it.cause),
                }
            }
            MigrationCause::Eviction => {
                running.map(|it| &it.cause).or(newest_prefetch().map(|it| &it.cause))
            }
            MigrationCause::Fault if is_gpu_fault => {
                running.or_else(|| on_device().max_by_key(|ran| ran.time.end)).map(|ran| &ran.cause)
            }
            MigrationCause::Fault => None,
        };
        if let Some(cause) = cause {
            return cause.clone().map_or(Placed::LeftOut, Placed::In);
        }
        let open = self.ranges.partition_point(|change| change.0 <= now).saturating_sub(1);
        match self.ranges.get(open).map_or(Some(root), |change| change.1.as_ref()) {
            None => Placed::LeftOut,
            Some(path) if is_gpu_fault => Placed::WithoutOperation(path.clone()),
            Some(path) => Placed::In(path.clone()),
        }
    }

    /// Forgets the causes that no migration can have any more.
    pub fn forget(&mut self, known: u64) {
        let horizon = known.saturating_sub(LATENESS_NS);
        self.operations.retain(|ran| ran.time.end >= horizon);
        self.prefetches.retain(|it| it.fence.time().unwrap_or(it.launched) >= horizon);
        let past = self.ranges.partition_point(|change| change.0 < horizon);
        self.ranges.drain(..past.saturating_sub(1));
    }
}

impl Prefetched {
    fn may_run_at(&self, time: u64) -> bool {
        self.fence.time().is_none_or(|end| time < end)
    }

    /// False where the source does not know the addresses.
    fn asks_for(&self, migration: &Migration) -> bool {
        let Prefetch { address, bytes, is_to_host, .. } = self.request;
        let (start, end) = (migration.address, migration.address.saturating_add(migration.bytes));
        // Whole pages move, so a migration can begin before the bytes that were asked for.
        let overlaps = start < address.saturating_add(bytes) && address < end;
        let is_its_way = is_to_host.is_none_or(|it| it == (migration.to == Memory::Host));
        overlaps && is_its_way && start >= self.moved_until
    }
}
