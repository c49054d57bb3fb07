//! Follows folders while processes save to them. It only reads files, so a job cannot notice.

mod figures;
mod gpus;
mod process;

pub use figures::{Figures, Rates};
pub use gpus::Gpu;
pub use process::State;

use crate::paths::Paths;
use crate::results;
use figures::KernelNames;
use kerntally_collector::hardware::WholeRun;
use kerntally_collector::profile::{Counts, Process, file};
use kerntally_collector::stats::Merge;
use process::Followed;
use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A file that is missing for less may be on a network disk that comes back.
const GONE_AFTER: Duration = Duration::from_secs(600);
const MOST_PATHS: usize = 1_000_000;

/// A path, and a kernel if the figures are only that one's.
pub type Key = (usize, Option<u32>);

/// Everything that has been seen, at one moment.
#[derive(Clone, Default)]
pub struct Now {
    pub paths: Paths,
    pub kernel_names: Vec<String>,
    pub rows: BTreeMap<Key, (Figures, Rates)>,
    /// Those that still have a file.
    pub processes: Vec<(Process, State)>,
    pub counts: Counts,
    pub gpus: Vec<Gpu>,
    /// A line for each file or folder that cannot be read.
    pub unreadable: Vec<String>,
}

/// A save replaces the file, so at least one of these changes.
type Version = (u64, u64, SystemTime);

pub struct Watcher {
    folders: Vec<PathBuf>,
    /// Rates are over at least this time.
    window: Duration,
    paths: Paths,
    /// Without them, kernels get no rows.
    names: Option<KernelNames>,
    /// With the id of the file's process, or why it has none.
    files: HashMap<PathBuf, (Version, Result<String, String>)>,
    processes: BTreeMap<String, Followed>,
    /// What the processes whose files are gone had done.
    retired: (BTreeMap<Key, Figures>, Counts, WholeRun),
}

impl Watcher {
    pub fn new(folders: Vec<PathBuf>, window: Duration, wants_kernels: bool) -> Self {
        Self {
            folders,
            window,
            paths: Paths::default(),
            names: wants_kernels.then(KernelNames::default),
            files: HashMap::new(),
            processes: BTreeMap::new(),
            retired: Default::default(),
        }
    }

    /// Reads the files that changed.
    pub fn look(&mut self, now: SystemTime) -> Now {
        let (mut unreadable, mut earlier) = (Vec::new(), std::mem::take(&mut self.files));
        for folder in self.folders.clone() {
            match results::files_in(&folder) {
                Ok(files) => files.into_iter().for_each(|it| self.visit(it, &mut earlier, now)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => unreadable.push(format!("cannot read {}: {error}", folder.display())),
            }
        }
        for (path, (_, outcome)) in &self.files {
            match outcome {
                Ok(id) => self.processes.get_mut(id).into_iter().for_each(|it| it.found = now),
                Err(error) => unreadable.push(format!("cannot read {}: {error}", path.display())),
            }
        }
        unreadable.sort();
        self.retire(now);
        Now { unreadable, ..self.sum(now) }
    }

    fn visit(
        &mut self,
        path: PathBuf,
        earlier: &mut HashMap<PathBuf, (Version, Result<String, String>)>,
        now: SystemTime,
    ) {
        let Ok(version) = path.metadata().and_then(|it| Ok((it.ino(), it.len(), it.modified()?)))
        else {
            return;
        };
        let outcome = match earlier.remove(&path) {
            Some((same, Ok(id))) if same == version => Ok(id),
            // Another host's clock may differ, so a change that we saw goes by ours.
            Some(_) => self.read(&path, now),
            None => self.read(&path, version.2),
        };
        self.files.insert(path, (version, outcome));
    }

    fn read(&mut self, path: &Path, saved: SystemTime) -> Result<String, String> {
        let mut profile = file::read(path).map_err(|error| error.to_string())?;
        if self.paths.len() > MOST_PATHS {
            return Err(format!("over {MOST_PATHS} paths have been seen; start again"));
        }
        let rows = figures::of(&profile, &mut self.paths, self.names.as_mut());
        let process = profile.processes.pop().ok_or("it describes no process")?;
        let id = process.id.clone();
        let followed = self.processes.entry(id.clone()).or_insert_with(|| Followed::new(saved));
        followed.add(process, rows, profile.whole_run, saved, self.window);
        Ok(id)
    }

    fn retire(&mut self, now: SystemTime) {
        let (rows, counts, whole_run) = &mut self.retired;
        self.processes.retain(|_, followed| {
            let is_gone = now.duration_since(followed.found).is_ok_and(|it| it > GONE_AFTER);
            if is_gone {
                let latest = followed.latest();
                latest.rows.iter().for_each(|(key, it)| rows.entry(*key).or_default().merge(it));
                counts.merge(&followed.process.counts);
                whole_run.merge(&followed.whole_run);
            }
            !is_gone
        });
    }

    fn sum(&mut self, now: SystemTime) -> Now {
        let folds = self.paths.folds();
        let (retired, counts, whole_run) = &self.retired;
        let mut rows: HashMap<Key, (Figures, Rates), foldhash::fast::RandomState> =
            HashMap::default();
        let mut add = |&(path, kernel): &Key, figures: &Figures, counts: bool, per_second: f64| {
            let row = rows.entry((folds[path], kernel)).or_default();
            if counts {
                row.0.merge(figures);
            }
            row.1.add(figures, per_second);
        };
        retired.iter().for_each(|(key, figures)| add(key, figures, true, 0.0));
        let (mut counts, mut processes) = (counts.clone(), Vec::new());
        for followed in self.processes.values() {
            let earlier = followed.earlier(now, self.window);
            let per_second = earlier.map_or(0.0, |(_, seconds)| 1.0 / seconds);
            followed.latest().rows.iter().for_each(|(key, it)| add(key, it, true, per_second));
            for (key, figures) in earlier.iter().flat_map(|(save, _)| &save.rows) {
                add(key, figures, false, -per_second);
            }
            counts.merge(&followed.process.counts);
            if followed.found == now {
                processes.push((followed.process.clone(), followed.state(now)));
            }
        }
        processes.sort_by_key(|(process, _)| (process.rank, process.start));
        Now {
            paths: self.paths.clone(),
            kernel_names: self.names.as_ref().map(KernelNames::all).unwrap_or_default(),
            rows: rows.into_iter().collect(),
            processes,
            counts,
            gpus: gpus::of(self.processes.values(), whole_run, now),
            unreadable: Vec::new(),
        }
    }
}

#[cfg(test)]
pub mod tests;
