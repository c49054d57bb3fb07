//! Which thread's ranges a launch takes. PyTorch runs a backward pass on a helper thread while the
//! thread that asked for it waits, and the stream is what ties the two together.

use super::{Thread, Threads};
use crate::attribution::ranges::call::RangeContext;
use crate::attribution::ranges::open_range::Closed;
use crate::attribution::tree::{Path, Tree};
use crate::base::time::Nanos;
use crate::event::{DomainId, Launch, LaunchKind, ThreadId};
use crate::settings::Inherit;
use foldhash::HashMap;
use smallvec::SmallVec;

const RECENT_THREADS: usize = 8;
/// A program can make streams without end. Past this many, what is known of them is forgotten.
const MAX_QUEUES: usize = 4096;

/// What a launch goes to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LaunchTarget {
    Stream(u32, Option<u64>),
    Context(u32),
    Any,
}

/// The threads that last launched on one queue, newest last.
type RecentLaunchers = SmallVec<[ThreadId; RECENT_THREADS]>;

/// An owner keeps a stream until its innermost range closes or it launches again.
#[derive(Clone, Copy)]
struct StreamClaim {
    owner: ThreadId,
    innermost: u64,
    launches: u64,
}

/// Which threads have launched where, so that a thread without ranges can take another's.
#[derive(Default)]
pub struct Owners {
    recent: HashMap<LaunchTarget, RecentLaunchers>,
    holds: HashMap<LaunchTarget, StreamClaim>,
    /// Most launches repeat the one before, and change nothing.
    last: Option<(ThreadId, LaunchTarget)>,
}

impl Owners {
    fn note(&mut self, thread: ThreadId, launch: &Launch) {
        let stream = LaunchTarget::Stream(launch.context, launch.stream);
        if self.last.replace((thread, stream)) == Some((thread, stream)) {
            return;
        }
        if self.recent.len().max(self.holds.len()) >= MAX_QUEUES {
            *self = Self::default();
        }
        for queue in launch
            .stream
            .map(|_| stream)
            .into_iter()
            .chain([LaunchTarget::Context(launch.context), LaunchTarget::Any])
        {
            let recent = self.recent.entry(queue).or_default();
            recent.retain(|other| *other != thread);
            if recent.len() == RECENT_THREADS {
                recent.remove(0);
            }
            recent.push(thread);
        }
    }

    fn newest_first(&self, queue: LaunchTarget) -> impl Iterator<Item = ThreadId> {
        self.recent.get(&queue).into_iter().flatten().rev().copied()
    }
}

impl Thread {
    /// Whether it takes an owner's path.
    fn borrows(&self, inherit: Inherit) -> bool {
        self.is_helper || (inherit == Inherit::All && self.stack.is_empty())
    }
}

impl Threads {
    /// Where `launch` belongs.
    pub fn context(&mut self, tree: &mut Tree, thread: ThreadId, launch: &Launch) -> RangeContext {
        let inherit = self.inherit;
        let state = self.thread(thread);
        let (is_helper, has_ranges) = (state.is_helper, !state.stack.is_empty());
        if inherit == Inherit::None {
            return state.stack.place(tree);
        }
        let borrows = state.borrows(inherit);
        // A thread that only copies, as one that prefetches mostly does, owns no backward pass.
        if !borrows && launch.kind != LaunchKind::Transfer {
            state.launches += 1;
            self.owners.note(thread, launch);
        }

        let owner = borrows.then(|| self.choose_owner(launch)).flatten();
        let mut borrowed = match owner {
            Some(owner) => {
                self.thread(thread).last_owner = Some(owner);
                self.thread(owner).stack.place(tree)
            }
            None => match self.only_starter().filter(|_| !has_ranges) {
                Some(starter) => self.lent_place(tree, starter),
                None => return self.own_context(tree, thread),
            },
        };
        borrowed.is_inferred = true;
        if is_helper { self.thread(thread).stack.place_under(tree, borrowed) } else { borrowed }
    }

    /// Where a launch belongs by the thread's own ranges.
    pub fn own_context(&mut self, tree: &mut Tree, thread: ThreadId) -> RangeContext {
        let state = self.thread(thread);
        if state.is_helper {
            let root = RangeContext::bare(tree.root().clone());
            return state.stack.place_under(tree, root);
        }
        state.stack.place(tree)
    }

    /// The row of something that has no stream, such as a mark or a CUDA call.
    pub fn path(&mut self, tree: &mut Tree, thread: ThreadId) -> Path {
        let inherit = self.inherit;
        let state = self.thread(thread);
        let (is_helper, has_ranges) = (state.is_helper, !state.stack.is_empty());
        if state.borrows(inherit)
            && let Some(owner) = self.last_owner(thread)
        {
            if !is_helper {
                return self.thread(owner).stack.path(tree);
            }
        } else if let Some(starter) = self.only_starter().filter(|_| !has_ranges) {
            return self.lent_place(tree, starter).path;
        }
        if is_helper {
            self.follow_last_owner(tree, thread);
        }
        self.thread(thread).stack.path(tree)
    }

    /// The thread whose work `thread` does, and the innermost range of the two. A helper's owner
    /// waits while it runs, so they have one history.
    #[inline]
    pub fn whereabouts(&self, thread: ThreadId) -> (ThreadId, Option<&Path>) {
        let innermost = |thread| Some(&self.threads.get(&thread)?.stack.ranges().last()?.opened_in);
        let helper =
            self.has_helpers.then(|| self.threads.get(&thread)).flatten().filter(|it| it.is_helper);
        let last_launcher = || self.owners.newest_first(LaunchTarget::Any).next();
        match helper.and_then(|helper| helper.last_owner.or_else(last_launcher)) {
            Some(owner) => (owner, innermost(thread).or_else(|| innermost(owner))),
            None => (thread, innermost(thread)),
        }
    }

    pub(super) fn follow_last_owner(&mut self, tree: &mut Tree, helper: ThreadId) {
        let base = self.last_owner(helper).map(|owner| self.thread(owner).stack.path(tree));
        self.thread(helper).stack.rebase(base);
    }

    /// Before its first launch, a helper has only the last launch of all to go by.
    fn last_owner(&self, thread: ThreadId) -> Option<ThreadId> {
        match self.threads.get(&thread)?.last_owner {
            Some(owner) => Some(owner).filter(|owner| self.can_own(owner)),
            None => self.owners.newest_first(LaunchTarget::Any).find(|owner| self.can_own(owner)),
        }
    }

    /// While one of several tasks is suspended, work on another thread may be for any of them.
    fn lent_place(&mut self, tree: &mut Tree, starter: ThreadId) -> RangeContext {
        let with_followed = self.suspended.is_empty();
        self.thread(starter).stack.start_end_place(tree, with_followed)
    }

    /// For when `owner`'s backward pass has ended. Its helpers close their modules' ranges only at
    /// their next launch.
    pub fn finish_helpers(&mut self, owner: ThreadId, domain: DomainId, at: Nanos) -> Vec<Closed> {
        let is_helping =
            |it: &&mut Thread| it.is_helper && it.last_owner.is_none_or(|last| last == owner);
        let helpers = self.threads.values_mut().filter(is_helping);
        helpers.flat_map(|state| state.stack.close_early(domain, at)).collect()
    }

    fn only_starter(&self) -> Option<ThreadId> {
        let is_clear = self.starters.len() == 1 && self.inherit != Inherit::None;
        let starter = *is_clear.then(|| self.starters.iter().next())??;
        self.suspenders.keys().all(|&thread| thread == starter).then_some(starter)
    }

    fn can_own(&self, thread: &ThreadId) -> bool {
        self.threads.get(thread).is_some_and(|state| !state.is_helper && !state.stack.is_empty())
    }

    fn choose_owner(&mut self, launch: &Launch) -> Option<ThreadId> {
        let stream = LaunchTarget::Stream(launch.context, launch.stream);
        if let Some(hold) = self.owners.holds.get(&stream)
            && let Some(state) = self.threads.get(&hold.owner)
            && state.launches == hold.launches
            && state.stack.has_open(hold.innermost)
        {
            return Some(hold.owner);
        }

        let owner_on = |queue| self.owners.newest_first(queue).find(|thread| self.can_own(thread));
        // If the stream's own user never uses ranges, the pass is still its own, and must not go to
        // some other thread that happens to have one open.
        let is_unannotated =
            |thread| self.threads.get(&thread).is_some_and(|state| !state.has_had_ranges);
        let owner = match owner_on(stream) {
            None if self.owners.newest_first(stream).next().is_some_and(is_unannotated) => None,
            None => owner_on(LaunchTarget::Context(launch.context)),
            found => found,
        }?;
        let state = self.threads.get(&owner)?;
        let hold =
            StreamClaim { owner, innermost: state.stack.innermost()?, launches: state.launches };
        if self.owners.holds.len() >= MAX_QUEUES {
            self.owners.holds.clear();
        }
        self.owners.holds.insert(stream, hold);
        Some(owner)
    }
}
