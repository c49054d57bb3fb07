//! Where a benchmark calls its function once for each pass, says what gets that pass.
//!
//! CUPTI cannot leave one reading unfinished to work on another, so the kernels or ranges of a call
//! take turns: the first gets a call for each of its passes, then the second, and so on.

use kerntally_collector::event::counters::CounterOutcome;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Which of a benchmark's kernels gets which pass in each call of its function.
#[derive(Default)]
pub struct PassSchedule {
    /// Whose turn it is, and the number of its pass.
    turn: usize,
    pub pass: usize,
    needs_another_pass: bool,
    /// How many this call has had, and their names.
    seen: usize,
    names: DefaultHasher,
    first_calls_names: Option<u64>,
}

impl PassSchedule {
    /// For each kernel or range. Returns whether this call is its turn.
    pub fn is_turn_of(&mut self, name: &str) -> bool {
        name.hash(&mut self.names);
        self.seen += 1;
        self.seen - 1 == self.turn
    }

    pub fn note(&mut self, outcome: &CounterOutcome) {
        self.needs_another_pass = *outcome == CounterOutcome::Pass;
    }

    /// For the end of a call. Returns whether another is needed, or `None` if the calls differ.
    pub fn end_call(&mut self) -> Option<bool> {
        let names = std::mem::take(&mut self.names).finish();
        (self.turn, self.pass) = match std::mem::take(&mut self.needs_another_pass) {
            true => (self.turn, self.pass + 1),
            false => (self.turn + 1, 0),
        };
        let is_alike = *self.first_calls_names.get_or_insert(names) == names;
        is_alike.then_some(self.turn < std::mem::take(&mut self.seen))
    }
}
