//! How far a candidate's steps reach.

/// On any clock that only goes forward.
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

/// How much of the run a candidate's steps take, in the device's time.
pub struct Extent {
    pub count: u64,
    /// It is an optimizer, or its name says that it is a step.
    pub is_called_a_step: bool,
    pub length_ns: u64,
    pub end: u64,
    /// The time in which kernels ran.
    pub busy_ns: u64,
}

impl Extent {
    /// Loading and compiling can take far longer than the steps after them, but run few kernels.
    /// So can a main loop that waits for its input, which comes round far more often.
    pub fn is_start_up_to(&self, other: &Self) -> bool {
        !self.is_called_a_step
            && self.end <= other.end
            && self.busy_ns < other.busy_ns / 2
            && self.count <= 10 * other.count
    }

    pub fn outweighs(&self, other: &Self) -> bool {
        other.length_ns < self.length_ns / 2 && !self.is_start_up_to(other)
    }
}
