//! Counts repeats by the script with their checksum, and says whether the program keeps to those.

use super::script::{Script, is_same};
use crate::attribution::tally::Tally;
use crate::attribution::tree::{Path, Tree};
use foldhash::{HashMap, HashSet};

/// Past this many scripts, launches and calls, all are forgotten.
const MAX_ENTRIES: usize = 1 << 18;
/// So many units in a row must have had a script, or more after a surprise.
const MIN_STREAK: u64 = 16;
/// What is asked after a surprise, in lengths of the streak before it. That halves again whenever the
/// streak has lasted the second figure's times as long.
const STREAK_GROWTH: u64 = 4;
const STREAK_DECAY: u64 = 256;
/// A repeat that was cut short is taken to have begun as the last unit of its path did, if so many
/// in a row were alike.
const ALIKE_FOR_CUT: u64 = 4;

/// A unit that has ended.
pub struct Ended<'a> {
    pub path: &'a Path,
    pub launches: u64,
    /// `None` if it was cut short.
    pub checksum: Option<u64>,
    pub host_ns: u64,
}

/// The units with one checksum.
struct Alike {
    /// That of the last.
    path: Path,
    script: Option<Script>,
    has_repeated: bool,
    /// The repeats that have not been counted yet, and their launches and time in all.
    count: u64,
    launches: u64,
    host_ns: u64,
}

/// All scripts, and the repeats that wait for theirs.
#[derive(Default)]
pub struct Repeats {
    by_checksum: HashMap<u64, Alike>,
    entries: usize,
    /// By a path's lineage, the checksum of its last unit, and how many in a row have had that.
    latest: HashMap<u64, (u64, u64)>,
    /// The lineages of the paths in or below which a script launches.
    launching: HashSet<u64>,
    streak: u64,
    required: u64,
    /// A checksum that had repeats has turned out to stand for two scripts.
    has_misplaced: bool,
}

impl Alike {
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

impl Repeats {
    pub fn are_allowed(&self) -> bool {
        self.streak >= self.required.max(MIN_STREAK) && !self.has_misplaced
    }

    pub fn launches_in(&self, path: &Path) -> bool {
        self.launching.contains(&path.lineage())
    }

    /// For a unit that no script could have stood for. The next streak must outlast the time to the
    /// next such unit.
    pub fn surprise(&mut self) {
        let lasted = std::mem::take(&mut self.streak).min(self.required.max(MIN_STREAK));
        self.required = self.required.max(lasted.saturating_mul(STREAK_GROWTH));
    }

    fn confirm(&mut self) {
        self.streak += 1;
        if self.streak.checked_rem(self.required.saturating_mul(STREAK_DECAY)) == Some(0) {
            self.required /= 2;
        }
    }

    fn alike(
        &mut self,
        tree: &mut Tree,
        tally: &mut Tally,
        path: &Path,
        checksum: u64,
    ) -> &mut Alike {
        let held = self.by_checksum.len() + self.latest.len() + self.launching.len();
        if self.entries + held >= MAX_ENTRIES {
            self.count(tally, true);
            let Self { required, has_misplaced, .. } = *self;
            *self = Self { required, has_misplaced, ..Self::default() };
        }
        let latest = self.latest.entry(path.lineage()).or_default();
        *latest = (checksum, 1 + if latest.0 == checksum { latest.1 } else { 0 });
        let alike = self.by_checksum.entry(checksum).or_insert_with(|| Alike {
            path: path.clone(),
            script: None,
            has_repeated: false,
            count: 0,
            launches: 0,
            host_ns: 0,
        });
        if !is_same(&alike.path, path) {
            alike.count(tally, true);
            let from = std::mem::replace(&mut alike.path, path.clone());
            if let Some(script) = &mut alike.script {
                script.move_to(tree, &from, path);
                note_launches(&mut self.launching, script);
            }
        }
        alike
    }

    pub fn add_recorded(
        &mut self,
        tree: &mut Tree,
        tally: &mut Tally,
        unit: Ended,
        script: Script,
    ) {
        let Some(checksum) = unit.checksum else { return };
        let (alike, added) = (self.alike(tree, tally, unit.path, checksum), script.len());
        alike.count(tally, false);
        let (agrees, has_repeated) =
            (alike.script.as_ref().map(|known| known.has_paths_of(&script)), alike.has_repeated);
        let removed = alike.script.replace(script).map_or(0, |old| old.len());
        self.entries = self.entries + added - removed;
        match agrees {
            Some(true) => return self.confirm(),
            Some(false) => {
                self.has_misplaced |= has_repeated;
                self.surprise()
            }
            None => self.streak = 0,
        }
        let script = self.by_checksum.get(&checksum).and_then(|it| it.script.as_ref());
        script.inspect(|script| note_launches(&mut self.launching, script));
    }

    /// Returns its script, if it has one.
    pub fn add_repeat(
        &mut self,
        tree: &mut Tree,
        tally: &mut Tally,
        unit: Ended,
    ) -> Option<&Script> {
        let Ended { path, launches, checksum, host_ns } = unit;
        let Some(checksum) = checksum else { return self.add_cut(tree, tally, unit) };
        let alike = self.alike(tree, tally, path, checksum);
        alike.has_repeated = true;
        alike.count += 1;
        alike.launches += launches;
        alike.host_ns += host_ns;
        match alike.script {
            Some(_) => self.confirm(),
            None => self.surprise(),
        }
        self.by_checksum.get(&checksum)?.script.as_ref()
    }

    fn add_cut(&mut self, tree: &mut Tree, tally: &mut Tally, unit: Ended) -> Option<&Script> {
        let Ended { path, launches, host_ns, .. } = unit;
        let last = self.latest.get(&path.lineage()).filter(|it| it.1 >= ALIKE_FOR_CUT).copied();
        let script = last.and_then(|it| self.alike(tree, tally, path, it.0).script.as_ref());
        let script = script.filter(|it| launches <= it.launches.len() as u64);
        match script {
            Some(script) => script.count(tally, launches as usize, 1, host_ns),
            None => tally.add_unknown_kernels(path, launches),
        }
        script
    }

    pub fn count(&mut self, tally: &mut Tally, is_last: bool) {
        self.by_checksum.values_mut().for_each(|alike| alike.count(tally, is_last));
    }

    pub fn warning(&self) -> Option<String> {
        let text = "the same launches came from different ranges, so some of a budget's repeats \
                    were counted under the wrong ones; all later calls were recorded";
        self.has_misplaced.then(|| text.into())
    }
}

fn note_launches(launching: &mut HashSet<u64>, script: &Script) {
    for launch in &script.launches {
        launching.extend(launch.path.ancestry().map(|path| path.lineage()));
    }
}
