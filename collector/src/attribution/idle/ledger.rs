//! Sums of lost time, by place and cause, that have not reached their rows or their step yet.

use crate::attribution::tree::{Node, Path};
use crate::event::source::{LineKey, Source};
use crate::profile::Cause;
use foldhash::HashMap;
use std::rc::Rc;

/// What time is charged to.
#[derive(Clone)]
pub struct Account {
    pub path: Path,
    pub cause: Cause,
    /// The user's, or else the library's.
    pub line: LineKey,
    /// The library's beside the user's. Only findings tell these apart.
    pub library_line: LineKey,
}

impl Account {
    pub fn new(path: &Path, cause: Cause, source: Source) -> Self {
        let line = source.user.or(source.library);
        let library_line = if line == source.user { source.library } else { LineKey::default() };
        Self { path: path.clone(), cause, line, library_line }
    }

    pub fn lines(&self) -> [LineKey; 2] {
        [self.line, self.library_line]
    }

    pub fn key(&self) -> AccountKey {
        (Rc::as_ptr(&self.path), self.cause, self.lines())
    }
}

/// It is unique for as long as its [`Account`] lives.
pub type AccountKey = (*const Node, Cause, [LineKey; 2]);

/// The two sums overlap, and neither holds the other.
pub struct Entry {
    pub account: Account,
    pub idle_ns: u64,
    pub gaps: u64,
    last_gap: u64,
    /// What a change to the program could win.
    pub avoidable_ns: u64,
}

/// The entries of one device.
#[derive(Default)]
pub struct Ledger {
    entries: HashMap<AccountKey, Entry>,
    gap: u64,
    /// The idle times of the current gap in their order, if they are wanted.
    parts: Option<Vec<(Account, u64)>>,
}

impl Ledger {
    pub fn begin_gap(&mut self, keeps_parts: bool) {
        self.gap += 1;
        self.parts = keeps_parts.then(Vec::new);
    }

    pub fn take_parts(&mut self) -> impl Iterator<Item = (Account, u64)> + use<> {
        self.parts.take().into_iter().flatten()
    }

    #[inline]
    pub fn add(&mut self, account: Account, idle_ns: u64, avoidable_ns: u64) {
        if account.library_line == LineKey::default() {
            return self.add_to_one(account, idle_ns, avoidable_ns);
        }
        // A gap counts once in a row of idle time, however many of the library's lines it has.
        let row = Account { library_line: LineKey::default(), ..account.clone() };
        self.add_to_one(row, idle_ns, 0);
        self.add_to_one(account, 0, avoidable_ns);
    }

    #[inline]
    fn add_to_one(&mut self, account: Account, idle_ns: u64, avoidable_ns: u64) {
        if idle_ns == 0 && avoidable_ns == 0 {
            return;
        }
        let key = account.key();
        if let Some(parts) = self.parts.as_mut().filter(|_| idle_ns > 0) {
            match parts.last_mut().filter(|last| last.0.key() == key) {
                Some(last) => last.1 += idle_ns,
                None => parts.push((account.clone(), idle_ns)),
            }
        }
        let new = Entry { account, idle_ns: 0, gaps: 0, last_gap: 0, avoidable_ns: 0 };
        let entry = self.entries.entry(key).or_insert(new);
        entry.idle_ns += idle_ns;
        entry.avoidable_ns = entry.avoidable_ns.saturating_add(avoidable_ns);
        if idle_ns > 0 {
            entry.gaps += u64::from(std::mem::replace(&mut entry.last_gap, self.gap) != self.gap);
        }
    }

    pub fn take(&mut self) -> impl Iterator<Item = Entry> {
        // Draining takes time by the table's size, and a step may be one kernel.
        self.entries.shrink_to(4 * self.entries.len());
        self.entries.drain().map(|(_, entry)| entry)
    }
}
