//! Tells a flood of registered strings from the ordinary names beside it, once room is short.

use foldhash::HashMap;
use foldhash::quality::FixedState;
use kerntally_collector::base::limits::ALIKE_SIBLINGS;
use kerntally_collector::base::patterns::Patterns;
use std::hash::BuildHasher;

/// When this many patterns are being counted, the rarest are forgotten.
const MAX_PATTERNS: usize = 16 << 10;
/// Names of one length and first byte may take this fraction of the room that is left. However many
/// such kinds a flood has, some room therefore stays for the next.
const SHARE: usize = 64;
/// A pattern that no more names have than this would take as much room as they do.
const FEW: usize = 16;

/// What to store for a name.
#[derive(PartialEq)]
pub enum Choice {
    Name,
    Pattern(String),
    Other,
}

/// Notices when registered strings differ only in their numbers, so that those need not all be
/// stored.
#[derive(Default)]
pub struct Floods {
    /// How many names have had each pattern, by its hash.
    patterns: HashMap<u64, usize>,
    /// The bytes taken by the names of each length and first byte.
    taken: HashMap<(usize, Option<u8>), usize>,
}

impl Floods {
    /// `cost` is what storing the name would take, and `room` what is left, in bytes.
    pub fn choose(&mut self, name: &[u8], cost: usize, room: usize) -> Choice {
        let text = String::from_utf8_lossy(name);
        let Patterns { narrow, wide } = Patterns::of(&text);
        // As in the tree of paths, a wide pattern counts each narrow one once.
        let alike = self.count(&narrow);
        if alike > ALIKE_SIBLINGS && narrow != text {
            return Choice::Pattern(narrow);
        }
        let files = if alike == 1 && wide != narrow { self.count(&wide) } else { 0 };
        if files > ALIKE_SIBLINGS {
            return Choice::Pattern(wide);
        }
        let taken = self.taken.entry((name.len(), name.first().copied())).or_default();
        if *taken < room / SHARE {
            *taken += cost;
            Choice::Name
        } else if alike > FEW {
            Choice::Pattern(narrow)
        } else if files > FEW {
            Choice::Pattern(wide)
        } else {
            Choice::Other
        }
    }

    /// Returns how often it has now been seen.
    fn count(&mut self, pattern: &str) -> usize {
        if self.patterns.len() >= MAX_PATTERNS {
            let mut least = 1;
            while self.patterns.len() > MAX_PATTERNS / 2 {
                self.patterns.retain(|_, count| *count > least);
                least *= 2;
            }
        }
        let count = self.patterns.entry(FixedState::default().hash_one(pattern)).or_default();
        *count += 1;
        *count
    }
}
