//! Moves the ranges that follow a task or a generator on and off the threads that run those.
//!
//! Such a range is on one thread's stack, or suspended. The tasks that inherit it may run on many
//! threads at once, so each of those has a stand-in that shares its call.

use super::{Started, Threads};
use crate::attribution::ranges::open_range::{OpenRange, Standing};
use crate::event::{StartId, ThreadId};
use smallvec::SmallVec;

impl Threads {
    /// See [`crate::event::Action::Running`].
    pub fn set_running(&mut self, thread: ThreadId, inherited: &[StartId], held: &[StartId]) {
        let inherited = inherited.iter().map(|&id| (id, Standing::Inherited));
        let all = inherited.chain(held.iter().map(|&id| (id, Standing::Own)));
        let wanted: SmallVec<[_; 8]> =
            all.filter_map(|(id, standing)| Some((self.kept(id)?.1, standing, id))).collect();
        let followed = self.thread(thread).stack.ranges().iter().filter(|it| it.start.is_followed);
        let running: SmallVec<[_; 8]> = followed.map(|it| (it.start.serial, it.standing)).collect();

        let shared = running.iter().zip(&wanted).take_while(|(a, b)| **a == (b.0, b.1)).count();
        for &(serial, standing) in &running[shared..] {
            self.take_off(thread, serial, standing);
        }
        for &(serial, standing, id) in &wanted[shared..] {
            let range = match standing {
                Standing::Inherited => self.followed(id).map(OpenRange::stand_in),
                Standing::Own => self.take_over(thread, id),
            };
            self.thread(thread).stack.put_back(range);
            if standing == Standing::Inherited {
                self.heirs.entry(serial).or_default().insert(thread);
            }
        }
    }

    /// The thread that a start/end range was last on, and its serial.
    fn kept(&self, id: StartId) -> Option<(ThreadId, u64)> {
        match self.started.get(&id)? {
            &Started::Kept { thread, serial } => Some((thread, serial)),
            Started::LeftOut => None,
        }
    }

    fn followed(&mut self, id: StartId) -> Option<&mut OpenRange> {
        let (thread, serial) = self.kept(id)?;
        match self.suspended.get_mut(&serial) {
            None => self.threads.get_mut(&thread)?.stack.find(serial),
            range => range,
        }
    }

    fn take_over(&mut self, thread: ThreadId, id: StartId) -> Option<OpenRange> {
        let (last_thread, serial) = self.kept(id)?;
        self.take_off(last_thread, serial, Standing::Own);
        let range = self.take_suspended(last_thread, serial)?;
        self.started.insert(id, Started::Kept { thread, serial });
        self.starters.insert(thread);
        Some(range)
    }

    fn take_off(&mut self, thread: ThreadId, serial: u64, standing: Standing) {
        let state = self.threads.get_mut(&thread);
        let Some(range) = state.and_then(|it| it.stack.take_out(serial, standing)) else { return };
        if standing == Standing::Own {
            self.suspended.insert(serial, range);
            *self.suspenders.entry(thread).or_default() += 1;
        } else if let Some(heirs) = self.heirs.get_mut(&serial) {
            heirs.remove(&thread);
        }
        self.after_losing_start(thread);
    }

    /// `thread` is the one that it last ran on.
    pub(super) fn take_suspended(&mut self, thread: ThreadId, serial: u64) -> Option<OpenRange> {
        let range = self.suspended.remove(&serial)?;
        if let Some(count @ 2..) = self.suspenders.remove(&thread) {
            self.suspenders.insert(thread, count - 1);
        }
        Some(range)
    }

    /// For a range that is ending.
    pub(super) fn drop_stand_ins(&mut self, serial: u64) {
        for heir in self.heirs.remove(&serial).into_iter().flatten() {
            self.take_off(heir, serial, Standing::Inherited);
        }
    }

    /// For a thread that is exiting.
    pub(super) fn leave_tasks(&mut self, thread: ThreadId) {
        if !self.heirs.is_empty() {
            self.set_running(thread, &[], &[]);
        }
    }

    /// For when the recorded time has begun or ended, and with it each range's call.
    pub(super) fn renew_stand_ins(&mut self) {
        let is_inherited =
            |id: &StartId| self.kept(*id).filter(|it| self.heirs.contains_key(&it.1));
        let inherited = self.started.keys().filter_map(|id| Some((*id, is_inherited(id)?.1)));
        for (id, serial) in Vec::from_iter(inherited) {
            let call = self.followed(id).map(|range| range.call().clone());
            let stacks = self.threads.values_mut().map(|state| &mut state.stack);
            for range in stacks.filter_map(|stack| stack.find(serial)) {
                range.call.clone_from(&call);
            }
        }
    }
}
