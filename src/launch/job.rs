//! How the launchers of one job share an output folder: through files in it, under one lock.
//!
//! Each launcher adds itself to a roster before its program starts, and marks itself done after.
//! It also holds a lock of its own for as long as it lives, so a killed one can be told from a slow
//! one.

use super::identity::Identity;
use super::live;
use super::lock::{STATE, remove_state, take_lock};
use super::replaced::Replaced;
use super::survivors::{self, Survivor};
use crate::errors::say;
use crate::results;
use anyhow::{Context, Result, ensure};
use kerntally_collector::base::text::counted;
use kerntally_collector::base::unique::unique_suffix;
use kerntally_collector::files::Staged;
use kerntally_collector::files::control::{self, REQUEST_NAME};
use kerntally_collector::files::replace::is_recognised;
use kerntally_collector::output::{RUN, remove_if_there};
use kerntally_collector::settings::Settings;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, io};

const LOCK: &str = "lock";
const POLL: Duration = Duration::from_millis(50);
/// How long the latest launcher to finish waits for another to take over the merge.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(3);
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);

/// The refusal of a folder that holds results which a launcher may not join.
#[derive(Debug)]
pub struct FolderTaken {
    is_same_job: bool,
}

impl fmt::Display for FolderTaken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = if self.is_same_job { "an earlier attempt's" } else { "another job's" };
        write!(
            f,
            "it holds {whose} results; choose another with -o, add to them with --append, or replace them with --force"
        )
    }
}

impl std::error::Error for FolderTaken {}

/// The file that lists a job's launchers.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Roster {
    /// It stays the same over attempts, and tells the run from an earlier one in the same folder.
    run_id: String,
    /// Its key.
    job: Option<String>,
    attempt: u32,
    /// Whether it began with `--force`, and how many ranks that launcher knew of.
    is_forced: bool,
    ranks: Option<u32>,
    /// Of this attempt. One that finishes moves to the end.
    launchers: Vec<RosterEntry>,
    has_shown_table: bool,
    /// Of all attempts.
    survivors: Vec<Survivor>,
    /// What `--force` has hidden, and the roster that goes with that.
    replaced: Option<(Replaced, Box<Roster>)>,
}

impl Roster {
    fn has_running_launcher(&self, folder: &Path) -> bool {
        self.launchers.iter().any(|launcher| launcher.is_running(folder))
    }

    /// Brings back the results that `--force` has hidden. Returns false if there are none.
    fn restore(&mut self, folder: &Path) -> bool {
        let Some((files, roster)) = self.replaced.take() else { return false };
        files.restore(folder);
        *self = *roster;
        true
    }

    fn path(folder: &Path) -> PathBuf {
        folder.join(STATE).join("roster.json")
    }

    /// It is replaced whole, so reading needs no lock.
    fn read(folder: &Path) -> Self {
        let json = fs::read(Self::path(folder)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }
}

/// One launcher in the roster.
#[derive(Serialize, Deserialize)]
struct RosterEntry {
    token: String,
    rank: Option<u32>,
    is_done: bool,
}

impl RosterEntry {
    fn is_running(&self, folder: &Path) -> bool {
        let file = File::options().write(true).open(folder.join(STATE).join(&self.token));
        !self.is_done && file.is_ok_and(|file| file.try_lock().is_err())
    }
}

/// The roster, while the lock is held.
struct Locked {
    roster: Roster,
    path: PathBuf,
    _lock: File,
}

impl Locked {
    fn open(folder: &Path) -> io::Result<Self> {
        let lock = take_lock(folder, LOCK, LOCK_TIMEOUT)?.ok_or_else(|| {
            io::Error::other("another launcher has held its lock for two minutes")
        })?;
        Ok(Self { roster: Roster::read(folder), path: Roster::path(folder), _lock: lock })
    }

    /// Makes the roster that of a new attempt, or with `--force` of a new run.
    fn begin(&mut self, folder: &Path, job: Option<String>, settings: &Settings) -> Result<()> {
        let roster = &mut self.roster;
        let is_running = roster.has_running_launcher(folder);
        // The launcher that hid them was killed.
        if !is_running && !has_profiles(folder) && roster.restore(folder) {
            self.save()?;
        } else if let Some((files, _)) = roster.replaced.take_if(|_| !is_running) {
            files.remove(folder);
        }

        let roster = &mut self.roster;
        let mut new = Roster { run_id: unique_suffix(), job, attempt: 1, ..Roster::default() };
        if settings.force {
            let has_survivor = roster.survivors.iter().any(Survivor::is_alive_on_this_host);
            ensure!(
                !is_running && !has_survivor && !live::has_process_on_this_host(folder),
                "a job is still running in it; stop that, or choose another folder with -o"
            );
            let files = Replaced::find(folder, settings).context("cannot list the old results")?;
            new.replaced = (!files.is_empty()).then(|| (files, Box::new(std::mem::take(roster))));
        } else {
            if is_running || has_results(folder) {
                ensure!(
                    is_running || has_profiles(folder),
                    "it holds merged files without their profiles, which cannot be added to; choose another with -o, or replace them with --force"
                );
                ensure!(
                    settings.append,
                    FolderTaken { is_same_job: new.job.is_some() && new.job == roster.job }
                );
                new.attempt = roster.attempt.max(1).saturating_add(1);
                if !roster.run_id.is_empty() {
                    new.run_id = roster.run_id.clone();
                }
            }
            (new.survivors, new.replaced) = (roster.survivors.clone(), roster.replaced.take());
        }
        self.roster = new;
        // First the list, so that whatever happens next can be undone.
        self.save()?;
        if let Some((files, _)) = self.roster.replaced.as_ref().filter(|_| settings.force)
            && let Err(error) = files.hide(folder)
        {
            self.roster.restore(folder);
            self.save()?;
            return Err(error).context("cannot remove the old results");
        }
        let request = folder.join(REQUEST_NAME);
        if is_recognised(&request, &control::is_message) {
            remove_if_there(&request)?;
        }
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        Staged::write(self.path.clone(), |file| Ok(serde_json::to_writer(file, &self.roster)?))?
            .commit()
    }
}

pub fn was_launched_in(folder: &Path) -> bool {
    folder.join(STATE).is_dir()
}

/// Whether `--force` has hidden results there.
pub fn has_hidden_results(folder: &Path) -> bool {
    Roster::read(folder).replaced.is_some()
}

fn has_profiles(folder: &Path) -> bool {
    results::files_in(folder).is_ok_and(|profiles| !profiles.is_empty())
}

/// Merged files count too, since they may be all that was kept of a run.
fn has_results(folder: &Path) -> bool {
    let has_processes = || {
        let run: serde_json::Value =
            serde_json::from_slice(&fs::read(RUN.find(folder)?).ok()?).ok()?;
        run.get("processes")?.get(0).map(drop)
    };
    has_profiles(folder) || has_processes().is_some()
}

pub fn has_running_launcher(folder: &Path) -> bool {
    let has_one = |locked: Locked| locked.roster.has_running_launcher(folder);
    was_launched_in(folder) && Locked::open(folder).is_ok_and(has_one)
}

/// What may still add to the results in `folders`, or to those of one attempt, in words. Ask before
/// reading the profiles, or a process could save its work and end in between.
pub fn still_running(folders: &[PathBuf], attempt: Option<u32>) -> Vec<String> {
    let (mut running, mut left, mut seen) = (0, Vec::new(), HashSet::new());
    for folder in folders.iter().filter(|it| it.canonicalize().is_ok_and(|it| seen.insert(it))) {
        let mut roster = Roster::read(folder);
        if attempt.is_none_or(|attempt| attempt == roster.attempt) {
            running += roster.launchers.iter().filter(|it| it.is_running(folder)).count() as u64;
        }
        left.append(&mut roster.survivors);
    }
    let launchers =
        (running > 0).then(|| format!("{} still running", counted(running, "launcher")));
    launchers.into_iter().chain(survivors::reason(&left)).collect()
}

/// Which other launchers are to join.
enum Peers {
    /// Nothing says that any is.
    Unexpected,
    /// This many with this one.
    Counted(u32),
    /// They were started with this one, which joined at this time.
    Uncounted(Instant),
}

/// This launcher's place in the roster.
pub struct Member {
    folder: PathBuf,
    token: String,
    peers: Peers,
    pub attempt: u32,
    pub run_id: String,
    _alive: File,
}

/// What the launcher that merges must know.
pub struct MergeDuty {
    pub should_show: bool,
    /// False if the folder has become another run's.
    pub should_write: bool,
    /// Launchers that have not finished.
    pub unfinished: usize,
    /// Those that any launcher left.
    pub survivors: Vec<Survivor>,
}

impl Member {
    pub fn join(folder: &Path, identity: &Identity, settings: &Settings) -> Result<Self> {
        let mut locked = Locked::open(folder)?;
        let roster = &locked.roster;
        let is_new_rank = identity.rank.is_none()
            || roster.launchers.iter().all(|other| other.rank != identity.rank);
        let job = identity.job.as_ref().map(|job| job.key.clone());
        let is_same_job = job.is_some() && job == roster.job;
        // A rank that the last run lacked must not join that run when it was told to replace it.
        let is_this_run =
            roster.is_forced && identity.rank.is_some() && roster.ranks == identity.ranks;
        let replaces = settings.force && !is_this_run && !roster.has_running_launcher(folder);
        if !(is_same_job && is_new_rank) || replaces {
            locked.begin(folder, job, settings)?;
            (locked.roster.is_forced, locked.roster.ranks) = (settings.force, identity.ranks);
        }

        let token = unique_suffix();
        let alive = File::create(locked.path.with_file_name(&token))?;
        let _ = alive.try_lock();
        locked.roster.launchers.push(RosterEntry {
            token: token.clone(),
            rank: identity.rank,
            is_done: false,
        });
        locked.save()?;
        let peers = match (&identity.job, identity.rank, identity.ranks) {
            (Some(_), _, Some(ranks)) => Peers::Counted(ranks),
            (Some(_), Some(_), None) => Peers::Uncounted(Instant::now()),
            _ => Peers::Unexpected,
        };
        Ok(Self {
            folder: folder.into(),
            token,
            peers,
            attempt: locked.roster.attempt,
            run_id: locked.roster.run_id.clone(),
            _alive: alive,
        })
    }

    /// For a program that never started.
    pub fn withdraw(self) -> io::Result<()> {
        let mut locked = Locked::open(&self.folder)?;
        locked.roster.launchers.retain(|launcher| launcher.token != self.token);
        fs::remove_file(locked.path.with_file_name(&self.token))?;
        if locked.roster.launchers.is_empty() {
            locked.roster.restore(&self.folder);
        }
        if locked.roster.launchers.is_empty() && locked.roster.attempt <= 1 {
            return remove_state(&self.folder, LOCK);
        }
        locked.save()
    }

    /// Calls `merge`, under the lock, unless a launcher that finishes later takes that over. A run
    /// that `has_failed` with no profile has nothing to merge, and replaces nothing.
    pub fn finish<R>(
        self,
        survivors: Vec<Survivor>,
        has_failed: bool,
        merge: impl FnOnce(MergeDuty) -> R,
    ) -> Option<R> {
        // Without the roster, as on a full disk, each launcher shows what there is.
        let mut alone = MergeDuty {
            should_show: true,
            should_write: true,
            unfinished: 0,
            survivors: survivors.clone(),
        };
        if !matches!(self.mark_done(survivors), Ok(true)) {
            let mut roster = Roster::read(&self.folder);
            alone.should_write = roster.launchers.is_empty() || roster.run_id == self.run_id;
            let replaced =
                roster.replaced.take().filter(|_| alone.should_write && has_profiles(&self.folder));
            return Some(self.replacing(replaced, || merge(alone)));
        }
        let began = Instant::now();
        loop {
            let Ok(mut locked) = Locked::open(&self.folder) else { return Some(merge(alone)) };
            let launchers = &locked.roster.launchers;
            if launchers.iter().rfind(|launcher| launcher.is_done)?.token != self.token {
                return None;
            }
            let is_any_running = launchers.iter().any(|launcher| launcher.is_running(&self.folder));
            let are_all_here = match self.peers {
                Peers::Unexpected => true,
                Peers::Counted(ranks) => launchers.len() >= ranks as usize,
                Peers::Uncounted(joined) => joined.elapsed() > WAIT_FOR_OTHERS,
            };
            if (are_all_here && !is_any_running) || began.elapsed() > WAIT_FOR_OTHERS {
                let unfinished = launchers.iter().filter(|launcher| !launcher.is_done).count();
                if has_failed && locked.roster.replaced.is_some() && !has_profiles(&self.folder) {
                    if !is_any_running {
                        locked.roster.restore(&self.folder);
                        let _ = locked.save();
                        let folder = self.folder.display();
                        say(format!(
                            "the program failed before it used NVTX or CUDA, so the earlier results in {folder} are kept"
                        ));
                    }
                    return None;
                }
                let replaced = locked.roster.replaced.take();
                let should_show =
                    !is_any_running && !std::mem::replace(&mut locked.roster.has_shown_table, true);
                let _ = locked.save();
                let survivors = locked.roster.survivors.clone();
                let turn = MergeDuty { should_show, should_write: true, unfinished, survivors };
                return Some(self.replacing(replaced, || merge(turn)));
            }
            drop(locked);
            std::thread::sleep(POLL);
        }
    }

    fn replacing<R>(
        &self,
        replaced: Option<(Replaced, Box<Roster>)>,
        merge: impl FnOnce() -> R,
    ) -> R {
        match replaced {
            Some((files, _)) => files.remove_for(&self.folder, merge),
            None => merge(),
        }
    }

    /// Returns false if the roster no longer has this launcher.
    fn mark_done(&self, survivors: Vec<Survivor>) -> io::Result<bool> {
        let mut locked = Locked::open(&self.folder)?;
        let _ = fs::remove_file(locked.path.with_file_name(&self.token));
        let launchers = &mut locked.roster.launchers;
        let Some(index) = launchers.iter().position(|launcher| launcher.token == self.token) else {
            return Ok(false);
        };
        let launcher = launchers.remove(index);
        launchers.push(RosterEntry { is_done: true, ..launcher });
        locked.roster.survivors.extend(survivors);
        locked.save().map(|()| true)
    }
}
