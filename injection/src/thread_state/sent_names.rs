//! The kernel names that a thread has sent since the last unload of a module.
//!
//! Each launch in a gap looks its kernel up here. A `HashMap` would be a third of that launch's
//! cost, so one slot is tried first.

use foldhash::HashMap;
use std::ffi::c_char;

/// A thread that has sent this many forgets them, and sends each again.
const MAX_SENT: usize = 16 << 10;
const SLOT_BITS: u32 = 10;

/// Their keys, by the name's address or by the kernel's handle.
#[derive(Default)]
pub struct SentNames {
    keys: HashMap<usize, u64>,
    /// Some of those again. It is empty while they are.
    slots: Vec<(usize, u64)>,
    unloads: u32,
}

#[inline(always)]
fn slot_of(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOT_BITS)
}

impl SentNames {
    pub fn forget(&mut self) {
        self.keys.clear();
        self.slots.clear();
    }

    /// It declines for a name that another has displaced.
    #[inline(always)]
    pub fn key_in_slot(&self, name: *const c_char, unloads: u32) -> Option<u64> {
        let &(address, key) = self.slots.get(slot_of(name.addr()))?;
        (address == name.addr() && self.unloads == unloads).then_some(key)
    }

    #[inline(always)]
    pub fn key(&self, name: *const c_char, unloads: u32) -> Option<u64> {
        self.key_in_slot(name, unloads).or_else(|| self.displaced(name.addr(), unloads))
    }

    #[cold]
    #[inline(never)]
    fn displaced(&self, address: usize, unloads: u32) -> Option<u64> {
        self.keys.get(&address).copied().filter(|_| self.unloads == unloads)
    }

    pub fn add(&mut self, name: *const c_char, unloads: u32, key: u64) {
        if std::mem::replace(&mut self.unloads, unloads) != unloads || self.keys.len() == MAX_SENT {
            self.forget();
        }
        self.keys.insert(name.addr(), key);
        self.slots.resize(1 << SLOT_BITS, (usize::MAX, 0));
        self.slots[slot_of(name.addr())] = (name.addr(), key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_names_than_slots_are_all_known_until_an_unload() {
        let mut sent = SentNames::default();
        let name = |number: u64| std::ptr::without_provenance(0x7000 + 48 * number as usize);
        (1..=3000).for_each(|number| sent.add(name(number), 0, number));

        assert!((1..=3000).all(|number| sent.key(name(number), 0) == Some(number)));
        assert_eq!([name(3001), std::ptr::null()].map(|it| sent.key(it, 0)), [None; 2]);
        assert_eq!(sent.key(name(3000), 1), None);
        sent.add(name(1), 1, 7);
        assert_eq!([1, 3000].map(|number| sent.key(name(number), 1)), [Some(7), None]);
    }
}
