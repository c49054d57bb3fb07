//! Finds the graph launch of work whose records come late, and may not name it.
//!
//! CUPTI makes the records of a conditional node's body only at a later flush, possibly after the
//! graph launch has settled, and before 13.2 it gives them no correlation id. Nor has a graph that
//! was launched from the device. But one instance's launches run one after another, so the times of
//! the work around them tell which one it was.

use super::graph_launch::GraphLaunch;
use super::origin::Origin;
use crate::attribution::fences::{Fence, Queue};
use crate::attribution::graphs::{BodyOrder, Captured};
use crate::attribution::tree::{Path, Tree};
use crate::base::time::{Interval, Nanos};
use crate::event::{Correlation, GraphId, Operation, Work};
use foldhash::{HashMap, HashSet};
use std::collections::VecDeque;
use std::rc::Rc;

/// How long after it has settled and ended a graph launch may still get records.
const LINGER_NS: u64 = 1_500_000_000;
/// The driver queues under two thousand launches, so a graph launch with this many after it has
/// ended.
const MAX_QUEUED: usize = 1 << 14;
/// For each graph. The oldest then goes, although records of it could still come.
const MAX_CANDIDATES: usize = 1 << 16;
/// Past this many, operations are placed by what is known so far.
const MAX_HELD: usize = 1 << 18;

/// A graph launch that may get late work.
pub struct Candidate {
    pub graph_launch: Rc<GraphLaunch>,
    pub order: BodyOrder,
    pub queue: Queue,
    pub fence: Fence,
}

/// An operation that waits until its graph launch can be told.
pub struct Held {
    operation: Operation<'static>,
    kernel: String,
    /// How many launches of its graph had been launched when it came.
    launched: usize,
}

impl Held {
    pub fn operation(&self) -> Operation<'_> {
        self.operation.with_name(&self.kernel)
    }

    fn start(&self) -> u64 {
        self.operation.time.map_or(u64::MAX - 1, |time| time.start)
    }

    /// A bound that comes from a wait on the host is a few microseconds out, which matters least
    /// here.
    fn middle(&self) -> u64 {
        self.operation.time.map_or(u64::MAX - 1, |time| time.start.midpoint(time.end))
    }
}

/// One instance's recent launches, oldest first.
#[derive(Default)]
struct RecentGraphLaunches {
    candidates: VecDeque<Candidate>,
    /// When each of the first so many was found to have settled.
    settled: VecDeque<Nanos>,
    /// How many came before them.
    released: usize,
    /// The path shared by those that there was no room for.
    evicted: Option<Path>,
    held: Vec<Held>,
}

/// Operations whose graph launch is not known yet, and the launches that they may belong to.
#[derive(Default)]
pub struct LateWork {
    graphs: HashMap<GraphId, RecentGraphLaunches>,
    held: usize,
    /// For a graph that was launched from the device, the graph that launched it.
    launchers: HashMap<GraphId, GraphId>,
    /// Operations that went to the ranges shared by several graph launches, which had others too.
    pub ambiguous: u64,
}

impl LateWork {
    pub fn add(&mut self, graph: GraphId, candidate: Candidate) {
        let recent = self.graphs.entry(graph).or_default();
        if recent.candidates.len() == MAX_CANDIDATES {
            let path = recent.candidates[0].graph_launch.path();
            let shared = recent.evicted.as_ref().unwrap_or(path).shared_with(path);
            recent.release(1);
            recent.evicted = Some(shared);
        }
        recent.candidates.push_back(candidate);
    }

    /// Takes back a graph launch whose call has just failed.
    pub fn cancel(&mut self, graph: GraphId, correlation: Correlation) {
        if let Some(recent) = self.graphs.get_mut(&graph)
            && recent
                .candidates
                .back()
                .is_some_and(|last| last.graph_launch.correlation == correlation)
        {
            recent.candidates.pop_back();
            recent.settled.truncate(recent.candidates.len());
        }
    }

    /// For an operation that has the id of a graph launch that has settled.
    pub fn origin(&self, tree: &mut Tree, operation: &Operation) -> Option<Origin> {
        let candidates = &self.graphs.get(&operation.node?.graph())?.candidates;
        // Ids wrap.
        let first =
            candidates.front().filter(|_| operation.correlation.0 != 0)?.graph_launch.correlation;
        let rank = |id: Correlation| id.0.wrapping_sub(first.0);
        let index = candidates.binary_search_by_key(&rank(operation.correlation), |it| {
            rank(it.graph_launch.correlation)
        });
        Some(candidates[index.ok()?].graph_launch.answer(tree, operation))
    }

    /// Keeps an operation of some graph launch of `graph`. Returns false if none is known.
    pub fn hold(&mut self, graph: GraphId, operation: &Operation) -> bool {
        let Some(recent) = self.graphs.get_mut(&graph) else { return false };
        let kernel = if let Work::Kernel { name, .. } = operation.work { name } else { "" };
        let launched = recent.released + recent.candidates.len();
        recent.held.push(Held {
            operation: operation.with_name(""),
            kernel: kernel.into(),
            launched,
        });
        self.held += 1;
        true
    }

    /// The graph whose graph launch set off `graph`, which `launcher` has launched from the device.
    pub fn host_launched(&mut self, graph: GraphId, launcher: GraphId) -> GraphId {
        let is_from_host = self.graphs.contains_key(&launcher);
        let first = self.launchers.get(&launcher).filter(|_| !is_from_host).copied();
        *self.launchers.entry(graph).insert_entry(first.unwrap_or(launcher)).get()
    }

    /// When the first of the operations that wait started. Call it after [`Self::place`].
    pub fn first_held(&self) -> u64 {
        self.graphs
            .values()
            .filter_map(|it| it.held.first())
            .map(Held::start)
            .fold(u64::MAX, u64::min)
    }

    /// Releases the graph launches that were over by `time`, before which every operation has come.
    pub fn release_until(&mut self, time: u64, is_pending: impl Fn(Correlation) -> bool) {
        for recent in self.graphs.values_mut() {
            let time = recent.held.first().map_or(time, |held| held.start().min(time));
            recent.release(recent.bounds(&is_pending).partition_point(|bound| bound.end < time));
        }
    }

    pub fn is_full(&self) -> bool {
        self.held >= MAX_HELD
    }

    /// The operations that can be placed now, in the order of their starts, with no origin if no
    /// graph launch fits. The others wait for pending graph launches, unless they `must` go.
    pub fn place(
        &mut self,
        tree: &mut Tree,
        is_pending: impl Fn(Correlation) -> bool,
        must: bool,
    ) -> Vec<(Held, Option<Origin>)> {
        let mut placed = Vec::new();
        for recent in self.graphs.values_mut().filter(|recent| !recent.held.is_empty()) {
            self.ambiguous += recent.place(tree, &is_pending, must, &mut placed);
        }
        self.held -= placed.len();
        placed
    }

    /// Releases the graph launches that will get nothing more. Those launched `before` have settled
    /// by `now`.
    pub fn settle(&mut self, before: Nanos, now: Nanos, exists: impl Fn(GraphId) -> bool) {
        self.launchers.retain(|&graph, _| exists(graph));
        self.graphs.retain(|&graph, recent| {
            let settled =
                recent.candidates.partition_point(|it| it.graph_launch.launched() < before);
            recent.settled.resize(settled.max(recent.settled.len()), now);
            let old = recent.settled.partition_point(|&at| before.since(at) > LINGER_NS);
            if old > 0 && recent.held.is_empty() {
                // A loop may run for any time, so only what came after a graph launch says that it
                // is over.
                let is_over =
                    |candidate: &Candidate| candidate.fence.time().is_some() || !exists(graph);
                let over = recent.candidates.iter().rposition(is_over).map_or(0, |last| last + 1);
                let begun =
                    recent.candidates.iter().rposition(|it| it.graph_launch.hull().is_some());
                let queued = recent.candidates.len().saturating_sub(MAX_QUEUED);
                recent.release(old.min(over.max(queued).max(begun.unwrap_or(0))));
            }
            !recent.candidates.is_empty() || !recent.held.is_empty()
        });
    }
}

impl RecentGraphLaunches {
    fn release(&mut self, count: usize) {
        self.candidates.drain(..count);
        self.settled.drain(..count.min(self.settled.len()));
        self.released += count;
        self.evicted.take_if(|_| count > 0);
    }

    /// For each graph launch, the times between which its late work must start. Both ends ascend.
    fn bounds(&self, is_pending: impl Fn(Correlation) -> bool) -> Vec<Interval> {
        // The hull of a pending graph launch may yet grow.
        let whole_hull = |it: &Candidate| {
            it.graph_launch.hull().filter(|_| !is_pending(it.graph_launch.correlation))
        };
        let mut bounds = Vec::with_capacity(self.candidates.len());
        let (mut start, mut previous) = (0, None::<&Candidate>);
        for it in &self.candidates {
            let own = whole_hull(it).filter(|_| it.order.follows_a_kernel).map(|hull| hull.start);
            let last_end = previous.and_then(|it| it.graph_launch.hull()).map(|hull| hull.end);
            let fence = previous
                .and_then(|last| last.fence.time_before(it.graph_launch.launched(), it.queue));
            start = [own, last_end, fence].into_iter().flatten().fold(start, u64::max);
            bounds.push(Interval { start, end: u64::MAX });
            previous = Some(it);
        }
        let mut end = u64::MAX;
        for (it, bound) in self.candidates.iter().zip(&mut bounds).rev() {
            let own = whole_hull(it).filter(|_| it.order.precedes_a_kernel).map(|hull| hull.end);
            bound.end = [own, it.fence.time()].into_iter().flatten().fold(end, u64::min);
            end = it.graph_launch.hull().map_or(bound.end, |hull| hull.start.min(bound.end));
        }
        bounds
    }

    /// Returns how many were ambiguous.
    fn place(
        &mut self,
        tree: &mut Tree,
        is_pending: impl Fn(Correlation) -> bool,
        must: bool,
        placed: &mut Vec<(Held, Option<Origin>)>,
    ) -> u64 {
        let bounds = self.bounds(&is_pending);
        let mut all = std::mem::take(&mut self.held);
        all.sort_by_key(Held::start);
        let (mut shared, mut ambiguous) = (None::<CommonRanges>, 0);
        for held in all {
            let begun = bounds.partition_point(|bound| bound.start <= held.middle());
            let begun = begun.min(held.launched.saturating_sub(self.released));
            let Some(last) = begun.checked_sub(1) else {
                placed.push((held, None));
                continue;
            };
            let first = bounds.partition_point(|bound| bound.end <= held.middle()).min(last);
            let evicted = self.evicted.as_ref().filter(|_| first == 0 && bounds[0].start == 0);
            let graph_launch = &self.candidates[last].graph_launch;
            if first == last && evicted.is_none() {
                let origin = graph_launch.place(tree, &held.operation());
                placed.push((held, Some(origin)));
            } else if is_pending(graph_launch.correlation) && !must {
                self.held.push(held);
            } else {
                shared.take_if(|shared| shared.ends != (first, last));
                let shared = shared.get_or_insert_with(|| self.share(first, last, evicted));
                let origin = graph_launch.place_under(tree, &shared.path, &held.operation());
                // One of them ran these ranges, and which one makes no difference to their rows.
                let range = graph_launch.label_of(&held.operation()).and_then(Option::as_ref);
                if !shared.lacks_ranges
                    && range.is_some_and(|it| shared.counted.insert(Rc::as_ptr(it)))
                {
                    let mut ends =
                        [first, last].into_iter().map(|index| &self.candidates[index].graph_launch);
                    ends.any(|graph_launch| graph_launch.count_inner_call(tree, &held.operation()));
                }
                ambiguous += u64::from(shared.lacks_ranges && origin.is_recorded);
                placed.push((held, Some(origin)));
            }
        }
        ambiguous
    }

    /// Work that could be any of these graph launches' is in none of their calls, which so lack
    /// some.
    fn share(&self, first: usize, last: usize, evicted: Option<&Path>) -> CommonRanges {
        let path = evicted.unwrap_or(self.candidates[last].graph_launch.path()).live().clone();
        let mut shared = CommonRanges {
            ends: (first, last),
            path,
            lacks_ranges: false,
            counted: HashSet::default(),
        };
        for Candidate { graph_launch, .. } in self.candidates.range(first..=last) {
            graph_launch.mark_partial();
            if !Rc::ptr_eq(&shared.path, graph_launch.path().live()) {
                (shared.path, shared.lacks_ranges) =
                    (shared.path.shared_with(graph_launch.path()), true);
            }
        }
        shared
    }
}

/// The ranges that consecutive graph launches have in common.
struct CommonRanges {
    ends: (usize, usize),
    path: Path,
    /// Some of them have a longer path.
    lacks_ranges: bool,
    /// The inner ranges of which a call has been counted.
    counted: HashSet<*const Captured>,
}
