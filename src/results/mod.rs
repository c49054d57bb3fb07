//! Finds profiles in folders and merges them.

mod spread;
mod verdict;

pub use spread::{Awaited, Over, PerRank, Spread};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use kerntally_collector::base::text::counted;
use kerntally_collector::files::profile_file;
use kerntally_collector::files::unsaved::{self, Unsaved};
use kerntally_collector::output::Run;
use kerntally_collector::profile::{Merger, Process, Profile};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::DirEntry;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::{io, thread};

const MANY_FILES: usize = 64;
/// Each holds a sum of its own in memory.
const MAX_THREADS: usize = 4;
/// Larger profiles are merged on one thread, which takes the least memory.
const SMALL_BYTES: u64 = 1 << 20;

/// A merged profile, with what is known of its run.
pub struct Results {
    pub profile: Profile,
    pub run: Run,
    /// Filled in only for `--by rank`.
    pub spread: Spread,
    /// One line for each file that could not be read. They are in `run.missing` too.
    pub unreadable: Vec<String>,
    /// The processes that could not write their last results. `run.missing` says why.
    pub unsaved: HashSet<String>,
}

impl From<Profile> for Results {
    fn from(profile: Profile) -> Self {
        Self {
            run: Run::of(&profile),
            profile,
            spread: Spread::default(),
            unreadable: Vec::new(),
            unsaved: HashSet::new(),
        }
    }
}

impl Results {
    /// Adds what the processes in `folders` have said of their failed saves.
    pub fn note_unsaved(&mut self, folders: &[PathBuf]) {
        let mut errors = BTreeMap::<String, u64>::new();
        for (_, Unsaved { id, error }) in folders.iter().flat_map(|it| unsaved::files_in(it)) {
            let is_whole = self.profile.processes.iter().any(|it| it.id == id && it.finished);
            if !is_whole && self.unsaved.insert(id) {
                *errors.entry(error.to_string()).or_default() += 1;
            }
        }
        let line = |(error, count)| {
            format!("{} could not write the last results: {error}", counted(count, "process"))
        };
        self.run.missing.extend(errors.into_iter().map(line));
    }
}

/// The profile files of a run's folder, of one process's folder, or the file itself.
pub fn files_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    files_called(profile_file::FILE_NAME, path)
}

fn files_called(name: &str, path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = vec![path.join(name)];
    for entry in path.read_dir()? {
        files.push(entry?.path().join(name));
    }
    files.retain(|file| file.symlink_metadata().is_ok());
    files.sort();
    Ok(files)
}

/// Snapshots count only where there are no profiles, which hold the same work again.
fn profiles_or_snapshots(path: &Path) -> io::Result<Vec<PathBuf>> {
    let (profiles, own) = (files_in(path)?, path.join(profile_file::SNAPSHOT_NAME));
    match profiles.is_empty() {
        true if own.exists() => Ok(vec![own]),
        true => files_called(profile_file::SNAPSHOT_NAME, path),
        false => Ok(profiles),
    }
}

/// Every one of `paths` must hold a profile or a snapshot.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let found = profiles_or_snapshots(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let has_snapshots = |entry: DirEntry| {
            files_called(profile_file::SNAPSHOT_NAME, &entry.path()).is_ok_and(|files| {
                files.iter().any(|file| file.ends_with(profile_file::SNAPSHOT_NAME))
            })
        };
        ensure!(
            !found.is_empty() || !path.read_dir()?.flatten().any(has_snapshots),
            "{} holds folders of snapshots; name one or more of those",
            path.display()
        );
        ensure!(
            !found.is_empty(),
            "no {} in {} or its subfolders; a process writes one once it uses NVTX or CUDA",
            profile_file::FILE_NAME,
            path.display()
        );
        files.extend(found);
    }
    let has_snapshots = files.iter().any(|file| file.ends_with(profile_file::SNAPSHOT_NAME));
    Ok(if has_snapshots && paths.len() > 1 { without_repeated_work(files) } else { files })
}

/// A snapshot's work is also in any later one before the next reset, and in its process's profile.
fn without_repeated_work(files: Vec<PathBuf>) -> Vec<PathBuf> {
    // A file that cannot be read stays, for `load` to name.
    let processes: Vec<_> =
        files.iter().map(|it| profile_file::read(it).ok()?.processes.pop()).collect();
    let mut latest = HashMap::new();
    for Process { id, end, .. } in processes.iter().flatten() {
        latest.entry(id.as_str()).and_modify(|at| *at = end.max(*at)).or_insert(end);
    }
    let is_repeated = |process: &Process| {
        process.part.is_some()
            && (latest.contains_key(process.whole_id()) || *latest[&*process.id] > process.end)
    };
    let kept =
        files.into_iter().zip(&processes).filter(|(_, it)| !it.as_ref().is_some_and(is_repeated));
    kept.map(|(file, _)| file).collect()
}

/// An imported process has the id of our own profile of it, if there was one.
fn identity(process: &Process) -> String {
    match process.nsys_report {
        Some(_) => format!("{} {} {}", process.host, process.pid, process.end.0),
        None => process.id.clone(),
    }
}

/// Notices two runs in one folder, as when it was deleted and used again while the first went on.
/// Folders that were copied together from a job's hosts share neither a host nor a rank.
#[derive(Default)]
struct RunIds {
    /// The run that each folder has from each host, and from each rank.
    ids: HashMap<(PathBuf, HostOrRank), String>,
    mixed: BTreeSet<String>,
}

/// Where in a job a profile came from.
#[derive(PartialEq, Eq, Hash)]
enum HostOrRank {
    Host(String),
    Rank(Option<u32>),
}

impl RunIds {
    fn add(&mut self, file: &Path, process: &Process) {
        let (Some(id), Some(folder)) = (&process.run_id, file.ancestors().nth(2)) else { return };
        for source in [HostOrRank::Host(process.host.clone()), HostOrRank::Rank(process.rank)] {
            let first = self.ids.entry((folder.into(), source)).or_insert_with(|| id.clone());
            if first != id && file.ends_with(Path::new(&process.id).join(profile_file::FILE_NAME)) {
                let folder = folder.display();
                self.mixed.insert(format!("{folder} holds separate runs, which were added up"));
            }
        }
    }
}

/// Merges the files that can be read. A process that is named twice counts once. `inspect`
/// sees each profile first, while it still has its per-thread figures, and may change or
/// refuse it.
pub fn load(files: &[PathBuf], inspect: impl FnMut(&Path, &mut Profile) -> bool + Send) -> Results {
    let are_many = files.len() >= MANY_FILES;
    // It is drawn only on a terminal.
    let bar = if are_many { ProgressBar::new(files.len() as u64) } else { ProgressBar::hidden() };
    let (next, shared) =
        (AtomicUsize::new(0), Mutex::new((inspect, HashSet::new(), Vec::new(), RunIds::default())));
    // Each thread merges what it has decoded, since freeing another thread's memory is slow.
    let merge_some = || {
        let mut merger = Merger::default();
        while let Some(path) = files.get(next.fetch_add(1, Relaxed)) {
            let read = profile_file::read(path);
            bar.inc(1);
            let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let (inspect, seen, unreadable, runs) = &mut *shared;
            match read {
                Ok(mut profile) => {
                    let ids: Vec<_> = profile.processes.iter().map(identity).collect();
                    if seen.insert(ids) && inspect(path, &mut profile) {
                        for process in &profile.processes {
                            runs.add(path, process);
                        }
                        drop(shared);
                        merger.add(profile);
                    }
                }
                Err(error) => unreadable.push(format!("cannot read {}: {error}", path.display())),
            }
        }
        merger
    };
    let is_small = |file: &PathBuf| file.metadata().is_ok_and(|it| it.len() < SMALL_BYTES);
    let needs_helpers = are_many && files.iter().all(is_small);
    let cores = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let merger = thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, merge_some).ok();
        let helpers: Vec<_> = (1..cores).filter(|_| needs_helpers).filter_map(start).collect();
        let mut merger = merge_some();
        for helper in helpers {
            merger.add(helper.join().unwrap_or_else(|panic| resume_unwind(panic)).finish());
        }
        merger
    });
    bar.finish_and_clear();

    let (_, _, mut unreadable, runs) = shared.into_inner().unwrap_or_else(PoisonError::into_inner);
    unreadable.sort();
    let mut results = Results::from(merger.finish());
    results.run.missing = [unreadable.clone(), results.profile.missing_ranks()].concat();
    results.run.missing.extend(runs.mixed);
    results.unreadable = unreadable;
    results
}
