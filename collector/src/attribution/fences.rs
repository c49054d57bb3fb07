//! Finds out by when a launch was over, for those that get no record to say so: a graph launch of
//! only conditional nodes, or a prefetch. The next operation on its stream tells, and so does a
//! wait.

use crate::base::time::Nanos;
use crate::event::ThreadId;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

/// Past this many that wait, the oldest is given up.
const MAX_OPEN: usize = 1024;

/// A stream of one context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Queue {
    context: u32,
    /// The thread, for a stream that no other can use.
    stream: Result<u64, ThreadId>,
}

impl Queue {
    pub fn new(context: u32, stream: Option<u64>, thread: ThreadId) -> Self {
        Self { context, stream: stream.ok_or(thread) }
    }
}

/// What showed that a fence had been passed, and when.
#[derive(Clone, Copy)]
struct Passed {
    /// On the GPU's clock.
    time: u64,
    /// When the operation that passed it was launched, or the wait returned.
    at: Nanos,
    /// That operation's, or `None` after a wait, which all later launches follow.
    queue: Option<Queue>,
}

/// The end of the launches that were last made on one stream.
#[derive(Clone, Default)]
pub struct Fence(Rc<Cell<Option<Passed>>>);

impl Fence {
    /// When those launches were surely over, on the GPU's clock.
    pub fn time(&self) -> Option<u64> {
        self.0.get().map(|passed| passed.time)
    }

    /// The same, if a launch made `at` on `queue` cannot have started before it.
    pub fn time_before(&self, at: Nanos, queue: Queue) -> Option<u64> {
        let passed = self.0.get().filter(|it| it.at < at && it.queue.is_none_or(|it| it == queue));
        passed.map(|passed| passed.time)
    }

    fn pass(&self, passed: Passed) {
        if self.time().is_none_or(|time| passed.time < time) {
            self.0.set(Some(passed));
        }
    }
}

/// A launch that follows a fence on its stream.
pub struct Follower {
    fence: Fence,
    at: Nanos,
    queue: Queue,
}

impl Follower {
    /// One of its operations started at `time`.
    pub fn started(&self, time: u64) {
        self.fence.pass(Passed { time, at: self.at, queue: Some(self.queue) });
    }
}

/// A fence that has not been passed, with its stream.
struct OpenFence {
    queue: Queue,
    fence: Fence,
    last_launch: Nanos,
    has_follower: bool,
}

/// The fences that have not been passed.
#[derive(Default)]
pub struct Fences(VecDeque<OpenFence>);

impl Fences {
    fn unfollowed(&mut self, queue: Queue) -> Option<&mut OpenFence> {
        self.0.iter_mut().rfind(|open| open.queue == queue).filter(|open| !open.has_follower)
    }

    /// The fence after a launch that is made now.
    pub fn after(&mut self, queue: Queue, at: Nanos) -> Fence {
        if let Some(open) = self.unfollowed(queue) {
            open.last_launch = at;
            return open.fence.clone();
        }
        if self.0.len() == MAX_OPEN {
            self.0.pop_front();
        }
        let fence = Fence::default();
        self.0.push_back(OpenFence {
            queue,
            fence: fence.clone(),
            last_launch: at,
            has_follower: false,
        });
        fence
    }

    /// For a launch that is to get records.
    #[inline]
    pub fn follow(&mut self, queue: Queue, at: Nanos) -> Option<Box<Follower>> {
        let open = self.unfollowed(queue)?;
        open.has_follower = true;
        Some(Box::new(Follower { fence: open.fence.clone(), at, queue }))
    }

    /// A wait for `queue`, or for all of its context, lasted from `began` until `at`, which is
    /// `time` on the GPU's clock.
    pub fn waited(
        &mut self,
        queue: Queue,
        is_for_context: bool,
        began: Nanos,
        at: Nanos,
        time: u64,
    ) {
        self.0.retain(|open| {
            let is_covered =
                open.queue == queue || (is_for_context && open.queue.context == queue.context);
            let is_over = is_covered && open.last_launch <= began;
            if is_over {
                open.fence.pass(Passed { time, at, queue: None });
            }
            !is_over
        });
    }

    /// Forgets those that have been passed, or that nobody waits for any more.
    pub fn tidy(&mut self) {
        self.0.retain(|open| open.fence.time().is_none() && Rc::strong_count(&open.fence.0) > 1);
    }
}
