//! Launches that may still get an operation.

use super::call::Place;
use crate::event::{Correlation, LaunchKind, Nanos};
use crate::limits;
use crate::profile::Counts;
use foldhash::HashMap;
use std::collections::hash_map::Entry;

struct Pending {
    at: Nanos,
    kind: LaunchKind,
    /// `None` for a launch that is left out, so that its operations are too.
    place: Option<Place>,
    /// How many operations have come.
    answers: usize,
}

impl Pending {
    /// Nothing more will come for this launch.
    fn give_up(&self, counts: &mut Counts) {
        let owes_a_kernel = matches!(self.kind, LaunchKind::Kernel | LaunchKind::Kernels);
        if let Some(place) = &self.place
            && owes_a_kernel
            && self.answers == 0
        {
            counts.untimed += 1;
            place.mark_partial();
        }
    }
}

/// What is known of an operation's launch.
pub enum Origin {
    Placed(Place),
    LeftOut,
    Unknown,
}

#[derive(Default)]
pub struct Launches {
    pending: HashMap<Correlation, Pending>,
    /// The operations of pending launches. Each keeps memory alive in that launch's calls.
    answers: usize,
    /// The counts that concern launches.
    pub counts: Counts,
}

impl Launches {
    pub fn add(
        &mut self,
        correlation: Correlation,
        at: Nanos,
        kind: LaunchKind,
        place: Option<Place>,
    ) {
        self.counts.launches += u64::from(place.is_some());
        let pending = Pending { at, kind, place, answers: 0 };
        if let Some(wrapped) = self.pending.insert(correlation, pending) {
            self.answers -= wrapped.answers;
            wrapped.give_up(&mut self.counts);
        }
        if self.pending.len() + self.answers > limits::PENDING_WORK {
            self.make_room();
        }
    }

    /// Takes back a launch that will run nothing. Returns where it would have gone.
    pub fn cancel(&mut self, correlation: Correlation) -> Option<Place> {
        let pending = self.pending.remove(&correlation)?;
        self.answers -= pending.answers;
        self.counts.launches -= u64::from(pending.place.is_some());
        pending.place
    }

    pub fn origin(&mut self, correlation: Correlation) -> Origin {
        let Entry::Occupied(mut entry) = self.pending.entry(correlation) else {
            return Origin::Unknown;
        };
        let place = if entry.get().kind == LaunchKind::Kernel {
            entry.remove().place
        } else {
            entry.get_mut().answers += 1;
            self.answers += 1;
            entry.get().place.clone()
        };
        place.map_or(Origin::LeftOut, Origin::Placed)
    }

    pub fn settle(&mut self, before: Nanos) {
        self.release(|pending| pending.at < before);
        if self.pending.capacity() > 4096.max(8 * self.pending.len()) {
            self.pending.shrink_to(2 * self.pending.len());
        }
    }

    /// Returns how many launches were released.
    fn release(&mut self, is_done: impl Fn(&Pending) -> bool) -> u64 {
        let mut released = 0;
        for (_, pending) in self.pending.extract_if(|_, pending| is_done(pending)) {
            self.answers -= pending.answers;
            pending.give_up(&mut self.counts);
            released += 1;
        }
        released
    }

    /// One endless kernel can keep everything after it from settling. Launches that have been
    /// answered go first, oldest first; the endless kernel itself goes only if that is not enough.
    #[cold]
    fn make_room(&mut self) {
        let age = |pending: &Pending| (pending.answers == 0, pending.at);
        let mut ages: Vec<_> = self.pending.values().map(|p| (age(p), 1 + p.answers)).collect();
        ages.sort_unstable();
        let mut freed = 0;
        let last = ages.into_iter().find(|(_, weight)| {
            freed += weight;
            freed >= limits::PENDING_WORK / 4
        });
        if let Some((last, _)) = last {
            self.counts.finished_early += self.release(|pending| age(pending) <= last);
        }
    }
}
