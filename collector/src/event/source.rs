//! Where in a Python program a launch comes from.

/// Stands for a line of a file. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LineKey(pub u64);

impl LineKey {
    pub fn or(self, other: Self) -> Self {
        if self == Self::default() { other } else { self }
    }
}

/// The innermost line of the user's code, and of the library that this has called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub user: LineKey,
    pub library: LineKey,
}

impl Source {
    /// Takes what it lacks from `other`. With a line of the user's it lacks nothing.
    pub fn or(self, other: Self) -> Self {
        if self.user != LineKey::default() {
            return self;
        }
        Self { user: other.user, library: self.library.or(other.library) }
    }
}

/// What a thread says of its code. Texts are not always UTF-8.
#[derive(Clone, Copy, Debug)]
pub enum Code<'a> {
    /// What a key stands for, before its first use.
    Line { key: LineKey, file: &'a [u8], number: u32, function: &'a [u8] },
    /// The same for functions that have called one another, with an odd key. A zero is between two
    /// names.
    Functions { key: u64, names: &'a [u8] },
    /// Where its next launch comes from. `functions` is 0 if they are not to be its ranges.
    Launching { source: Source, functions: u64 },
}
