//! The calls of modules that a thread has made before, which it can make again with no lock.

use super::objects::{self, ModuleId};
use super::places::{Name, Place};
use foldhash::HashMap;

/// A thread that knows this many forgets them.
const MAX_CALLS: usize = 16 << 10;

/// What a call opens.
#[derive(Clone, Copy)]
pub struct Callee {
    pub serial: u64,
    pub place: &'static Place,
    pub name: Name,
}

/// The address of the module, the serial of the one that calls it, and that one's place.
type Key = (usize, u64, *const Place);

/// One thread's.
#[derive(Default)]
pub struct Callees {
    calls: HashMap<Key, Callee>,
    deaths: u64,
}

impl Callees {
    #[inline(always)]
    pub fn get(&self, address: usize, caller: ModuleId, outer: &Place) -> Option<Callee> {
        let key: Key = (address, caller.serial, outer);
        self.calls.get(&key).filter(|_| self.deaths == objects::deaths()).copied()
    }

    pub fn add(&mut self, address: usize, caller: ModuleId, outer: &Place, callee: Callee) {
        let deaths = objects::deaths();
        if std::mem::replace(&mut self.deaths, deaths) != deaths || self.calls.len() == MAX_CALLS {
            self.calls.clear();
        }
        self.calls.insert((address, caller.serial, outer), callee);
    }
}
