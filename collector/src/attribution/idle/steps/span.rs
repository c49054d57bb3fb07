//! How far a candidate's steps reach, on any clock that only goes forward.

#[derive(Default)]
pub struct Span {
    last: Option<u64>,
    total: u64,
    longest_step: u64,
}

impl Span {
    /// Takes the end of a step. Returns false for the first, whose start is unknown.
    pub fn extend_to(&mut self, end: u64) -> bool {
        let Some(last) = self.last.replace(end) else { return false };
        self.total += end - last;
        self.longest_step = self.longest_step.max(end - last);
        true
    }

    /// Without its longest step, which may hold a whole phase of the run.
    pub fn length(&self) -> u64 {
        self.total - self.longest_step
    }
}
