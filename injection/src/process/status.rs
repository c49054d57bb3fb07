//! What the control API returns.

/// The result of a call of the control API, as `include/kerntally.h` numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Status {
    Ok,
    Off,
    TimedOut,
    Invalid,
    Failed,
}

impl Status {
    pub fn in_time(is_done: bool) -> Self {
        if is_done { Self::Ok } else { Self::TimedOut }
    }

    /// `has_succeeded` is `None` for work that did not end in time.
    pub fn of(has_succeeded: Option<bool>) -> Self {
        match has_succeeded {
            Some(true) => Self::Ok,
            Some(false) => Self::Failed,
            None => Self::TimedOut,
        }
    }

    /// This, unless all is well.
    pub fn and(self, next: Self) -> Self {
        if self == Self::Ok { next } else { self }
    }
}
