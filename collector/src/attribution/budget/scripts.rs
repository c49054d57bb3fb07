//! Counts the launches and the modules of repeats, by what a recorded unit with the same path and
//! checksum ran.

use crate::attribution::tally::Tally;
use crate::attribution::tree::{Node, Path};
use crate::event::Shape;
use crate::profile::NameId;
use foldhash::HashMap;
use std::rc::Rc;

/// The most launches and calls of one script, and of all. Past the second, all are forgotten.
const MAX_SCRIPT: usize = 1 << 16;
const MAX_ENTRIES: usize = 1 << 18;
/// So many units in a row must have had a script, and so many times more after each surprise.
const FIRST_STREAK: u64 = 16;
const STREAK_GROWTH: u64 = 4;

/// One kernel's launch.
pub struct Scripted {
    pub path: Path,
    pub name: NameId,
    pub shape: Shape,
    pub is_inferred: bool,
}

/// What a recorded unit ran.
#[derive(Default)]
pub struct Script {
    pub launches: Vec<Scripted>,
    /// The calls of modules inside it, with their host times.
    pub calls: Vec<(Path, u64)>,
    pub host_ns: u64,
    /// The time in which the program launched meanwhile.
    pub active_ns: u64,
}

/// The repeats with one path and checksum that have not been counted yet.
struct Repeats {
    path: Path,
    script: Option<Script>,
    count: u64,
    /// Of them all.
    launches: u64,
    host_ns: u64,
}

/// The address of a unit's path, and its checksum.
type Key = (*const Node, u64);

/// All scripts, and whether the program has lately kept to them.
#[derive(Default)]
pub struct Scripts {
    known: HashMap<Key, Repeats>,
    entries: usize,
    /// For each path, the checksum of its last unit that had a script.
    latest: HashMap<*const Node, u64>,
    streak: u64,
    surprises: u32,
}

fn is_same(ours: &Path, theirs: &Path) -> bool {
    Rc::ptr_eq(ours.live(), theirs.live())
}

impl Script {
    fn len(&self) -> usize {
        self.launches.len() + self.calls.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_SCRIPT
    }

    fn has_paths_of(&self, other: &Self) -> bool {
        let mut launches = self.launches.iter().zip(&other.launches);
        self.len() == other.len()
            && launches.all(|(a, b)| a.name == b.name && is_same(&a.path, &b.path))
            && self.calls.iter().zip(&other.calls).all(|(a, b)| is_same(&a.0, &b.0))
    }

    /// Counts its first `launches`, and all its calls, so many times. They share `host_ns` as they
    /// did in the script.
    fn count(&self, tally: &mut Tally, launches: usize, times: u64, host_ns: u64) {
        for Scripted { path, name, shape, is_inferred } in &self.launches[..launches] {
            tally.add_unsampled(path, Some(*name), *shape, times, *is_inferred);
        }
        let scale = host_ns as f64 / times as f64 / self.host_ns.max(1) as f64;
        for (path, ns) in &self.calls {
            path.totals().calls.add_estimated(times, (scale * *ns as f64) as u64);
        }
    }
}

impl Repeats {
    /// Without a script they wait on, unless this `is_last`.
    fn count(&mut self, tally: &mut Tally, is_last: bool) {
        match &self.script {
            _ if self.count == 0 => {}
            Some(script) => script.count(tally, script.launches.len(), self.count, self.host_ns),
            None if is_last => tally.add_unknown_kernels(&self.path, self.launches),
            None => return,
        }
        (self.count, self.launches, self.host_ns) = (0, 0, 0);
    }
}

impl Scripts {
    pub fn may_repeat(&self) -> bool {
        self.streak >= FIRST_STREAK.saturating_mul(STREAK_GROWTH.saturating_pow(self.surprises))
    }

    /// For a unit that could not have been a repeat. If it `was_one`, the program must now keep to
    /// its scripts for longer.
    pub fn doubt(&mut self, was_one: bool) {
        self.surprises += u32::from(was_one && self.may_repeat());
        self.streak = 0;
    }

    fn entry(&mut self, tally: &mut Tally, path: &Path, checksum: u64) -> &mut Repeats {
        if self.entries + self.known.len() >= MAX_ENTRIES {
            self.count(tally, true);
            *self = Self { surprises: self.surprises, ..Self::default() };
        }
        let path = path.live().clone();
        let key = (Rc::as_ptr(&path), checksum);
        let none = || Repeats { path, script: None, count: 0, launches: 0, host_ns: 0 };
        self.known.entry(key).or_insert_with(none)
    }

    pub fn add_recorded(&mut self, tally: &mut Tally, path: &Path, checksum: u64, script: Script) {
        let (repeats, added) = (self.entry(tally, path, checksum), script.len());
        repeats.count(tally, false);
        let agrees = repeats.script.as_ref().map(|known| known.has_paths_of(&script));
        script.launches.iter().for_each(|launch| launch.path.put_in_script());
        let removed = repeats.script.replace(script).map_or(0, |old| old.len());
        self.entries = self.entries + added - removed;
        self.latest.insert(Rc::as_ptr(path.live()), checksum);
        match agrees {
            Some(true) => self.streak += 1,
            // The checksum does not tell these units apart, so earlier repeats may be wrong.
            Some(false) => self.doubt(true),
            None => self.doubt(false),
        }
    }

    /// Returns the script, if it has one. One that was cut short is taken to have begun as the last
    /// did.
    pub fn add_repeat(
        &mut self,
        tally: &mut Tally,
        path: &Path,
        (launches, checksum): (u64, Option<u64>),
        host_ns: u64,
    ) -> Option<&Script> {
        let address = Rc::as_ptr(path.live());
        let Some(checksum) = checksum else {
            let last = self.latest.get(&address).and_then(|&it| self.known.get(&(address, it)));
            let script = last.and_then(|repeats| repeats.script.as_ref());
            let script = script.filter(|it| launches <= it.launches.len() as u64);
            match script {
                Some(script) => script.count(tally, launches as usize, 1, host_ns),
                None => tally.add_unknown_kernels(path, launches),
            }
            return script;
        };
        let repeats = self.entry(tally, path, checksum);
        repeats.count += 1;
        repeats.launches += launches;
        repeats.host_ns += host_ns;
        if repeats.script.is_none() {
            self.doubt(true);
            return None;
        }
        self.streak += 1;
        self.latest.insert(address, checksum);
        self.known[&(address, checksum)].script.as_ref()
    }

    pub fn count(&mut self, tally: &mut Tally, is_last: bool) {
        self.known.values_mut().for_each(|repeats| repeats.count(tally, is_last));
    }
}
