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

#[cfg(test)]
mod tests {
    use super::*;

    /// One call of a function whose kernels each need so many passes. Returns the kernels that got
    /// a pass, with its number, and what [`PassSchedule::end_call`] said.
    fn call(schedule: &mut PassSchedule, kernels: &[(&str, usize)]) -> (String, Option<bool>) {
        let mut got = String::new();
        for &(name, passes) in kernels {
            if schedule.is_turn_of(name) {
                got += &format!("{name}{}", schedule.pass);
                let is_last = schedule.pass + 1 == passes;
                let end = CounterOutcome::Skipped(String::new());
                schedule.note(if is_last { &end } else { &CounterOutcome::Pass });
            }
        }
        (got, schedule.end_call())
    }

    #[test]
    fn each_kernel_gets_all_its_passes_in_turn() {
        let mut schedule = PassSchedule::default();
        let calls = [(); 6].map(|()| call(&mut schedule, &[("a", 3), ("b", 1), ("a", 2)]));

        assert_eq!(calls.each_ref().map(|it| &*it.0), ["a0", "a1", "a2", "b0", "a0", "a1"]);
        assert_eq!(calls.map(|it| it.1), [true, true, true, true, true, false].map(Some));
    }

    #[test]
    fn a_call_without_kernels_is_the_only_one() {
        assert_eq!(call(&mut PassSchedule::default(), &[]), (String::new(), Some(false)));
    }

    #[test]
    fn a_call_with_other_kernels_than_the_first_is_refused() {
        let (a, b) = (("a", 2), ("b", 2));
        for other in [&[a][..], &[b, a], &[a, b, b], &[("ab", 2)], &[]] {
            let mut schedule = PassSchedule::default();
            assert_eq!(call(&mut schedule, &[a, b]).1, Some(true));
            assert_eq!(call(&mut schedule, other).1, None, "{other:?}");
        }
    }
}
