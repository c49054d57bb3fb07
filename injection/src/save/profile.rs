//! Saves the profile: now and then on a thread of its own, so that a slow disk costs no event, and
//! a last time with the CSV files.

use crate::os::clock::with_cpu_time;
use crate::os::requests::Ticket;
use crate::os::thread;
use crate::os::wait::wait_until;
use crate::process::{Context, Stage, choices};
use crossbeam::channel::{Sender, bounded};
use kerntally_collector::files::{Staged, profile_file, unsaved};
use kerntally_collector::output::{Run, write_results};
use kerntally_collector::profile::Profile;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Saving may take one part in this many of a core. Its cost is CPU time, or a process that was
/// suspended during a save would then go unsaved for this many times as long.
const COST_SHARE: u32 = 50;
/// A profile is saved this often even if nothing happened, so that its end time stays near.
const HEARTBEAT: Duration = Duration::from_secs(30);

/// A process that is still here this long after an `exec` began has come back from it.
const EXEC_TIME: Duration = Duration::from_millis(500);
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(2);

/// The folder that this process saves in, and how its last save went.
struct ProcessFolder {
    context: &'static Context,
    path: PathBuf,
    is_saving: AtomicBool,
    is_renaming: AtomicBool,
    last_save_failed: AtomicBool,
    has_warned: AtomicBool,
    /// The file that tells readers of a failed save.
    mark: Mutex<Option<PathBuf>>,
    encode_ns: AtomicU64,
}

/// Sends profiles to the thread that saves them.
pub struct ProfileWriter {
    folder: Arc<ProcessFolder>,
    /// With the number of the last request for a save that it answers.
    snapshots: Sender<(Profile, Ticket)>,
    /// That of the latest snapshot.
    request: Ticket,
    last_save: Option<Instant>,
    pause: Duration,
    /// When an `exec` or a deactivation last began, while the profile on disk is the one for that.
    checkpoint: Option<Instant>,
}

impl ProfileWriter {
    pub fn start(context: &'static Context, id: &str) -> Self {
        let folder = Arc::new(ProcessFolder {
            context,
            path: context.output.join(id),
            is_saving: false.into(),
            is_renaming: false.into(),
            last_save_failed: false.into(),
            has_warned: false.into(),
            mark: Mutex::default(),
            encode_ns: 0.into(),
        });
        let (snapshots, received) = bounded::<(Profile, Ticket)>(1);
        let theirs = folder.clone();
        let work = move || {
            for (profile, request) in received {
                theirs.save_snapshot(profile, request);
            }
        };
        if let Err(error) = thread::spawn("kerntally-write", work) {
            context
                .warnings
                .warn(format!("cannot start a thread, so results are saved only at exit: {error}"));
        }
        Self {
            folder,
            snapshots,
            request: Ticket::default(),
            last_save: None,
            pause: Duration::ZERO,
            checkpoint: None,
        }
    }

    /// `request` is the last request for a save that came before the latest events were handled.
    pub fn wants_snapshot(&mut self, has_changed: bool, request: Ticket) -> bool {
        let folder = &self.folder;
        if choices::is_unsaved() {
            return false;
        }
        if request > self.request && !folder.is_saving.load(SeqCst) {
            self.request = request;
            return true;
        }
        if let Some(checkpoint) = self.checkpoint {
            let is_final = choices::is_deactivated() && !folder.last_save_failed.load(SeqCst);
            return !is_final && checkpoint.elapsed() > EXEC_TIME && !folder.is_saving.load(SeqCst);
        }
        let encoding = Duration::from_nanos(folder.encode_ns.load(SeqCst));
        let pause = self.pause.max(encoding * COST_SHARE);
        let is_stale = has_changed || folder.last_save_failed.load(SeqCst);
        let pause = if is_stale { pause } else { pause.max(HEARTBEAT) };
        !folder.is_saving.load(SeqCst) && self.last_save.is_none_or(|last| last.elapsed() >= pause)
    }

    pub fn save(&mut self, take_snapshot: impl FnOnce() -> Profile) {
        let began = Instant::now();
        let (profile, cost) = with_cpu_time(take_snapshot);
        // A little early at random, so that a job's ranks do not all write at once.
        let jitter = std::hash::RandomState::new().hash_one((&self.folder.path, began)) % 200;
        let interval = self.folder.context.settings.flush_interval * (1000 - jitter as u32) / 1000;
        self.pause = interval.max(cost * COST_SHARE);
        (self.last_save, self.checkpoint) = (Some(began), None);
        self.folder.is_saving.store(true, SeqCst);
        // If the thread is gone, `is_saving` stays set and no more snapshots are taken.
        let _ = self.snapshots.try_send((profile, self.request));
    }

    /// Saves a profile that says it is final, with its CSV files, and waits a bounded time for
    /// that.
    pub fn checkpoint(&mut self, profile: Profile) {
        let folder = self.folder.clone();
        let is_idle = || !folder.is_saving.load(SeqCst);
        // An earlier one does not stand for this one.
        self.checkpoint = None;
        if !choices::is_unsaved() && wait_until(CHECKPOINT_TIMEOUT, is_idle) {
            self.save(|| profile);
            wait_until(CHECKPOINT_TIMEOUT, is_idle);
            self.checkpoint = Some(Instant::now());
        }
    }

    /// Returns false if the profile on disk is no longer a checkpoint, or never became one.
    pub fn renew_checkpoint(&mut self) -> bool {
        self.has_checkpoint_succeeded() != Some(false)
            && self.checkpoint.as_mut().map(|at| *at = Instant::now()).is_some()
    }

    /// `None` if the latest checkpoint has not ended in time.
    pub fn has_checkpoint_succeeded(&self) -> Option<bool> {
        if choices::is_unsaved() {
            Some(true)
        } else if self.checkpoint.is_none() || self.folder.is_saving.load(SeqCst) {
            None
        } else {
            Some(!self.folder.last_save_failed.load(SeqCst))
        }
    }

    /// Runs on the caller's thread, since the writer's may be stuck in an earlier write.
    pub fn finish(self, profile: Profile) {
        let folder = &self.folder;
        folder.context.lifecycle.advance(Stage::Writing);
        if choices::is_unsaved() {
            let _ = std::fs::remove_dir_all(&folder.context.output);
            return;
        }
        // An older snapshot that is being renamed just now must not land on top of this one.
        wait_until(Duration::from_secs(1), || !folder.is_renaming.load(SeqCst));
        let result = folder
            .stage(&profile)
            .and_then(Staged::commit)
            .and_then(|()| folder.write_results(profile));
        folder.report(result);
        // Lets a snapshot in progress remove its temporary file.
        wait_until(Duration::from_millis(50), || !folder.is_saving.load(SeqCst));
    }
}

impl ProcessFolder {
    fn stage(&self, profile: &Profile) -> io::Result<Staged> {
        let (bytes, cost) = with_cpu_time(|| profile_file::encode(profile));
        let bytes = bytes?;
        self.encode_ns.store(cost.as_nanos() as u64, SeqCst);
        // Each time, in case it was deleted.
        std::fs::create_dir_all(&self.path)?;
        Staged::write(self.path.join(profile_file::FILE_NAME), |file| file.write_all(&bytes))
    }

    fn write_results(&self, profile: Profile) -> io::Result<()> {
        let profile = Profile::from_iter([profile]);
        write_results(&self.path, &profile, &Run::of(&profile))
    }

    fn save_snapshot(&self, profile: Profile, request: Ticket) {
        let mut result = self.stage(&profile).and_then(|staged| {
            self.is_renaming.store(true, SeqCst);
            std::sync::atomic::fence(SeqCst);
            let is_outdated = self.context.lifecycle.has_reached(Stage::Writing);
            let result = if is_outdated { Ok(()) } else { staged.commit() };
            self.is_renaming.store(false, SeqCst);
            result
        });
        if result.is_ok() && profile.processes.iter().all(|process| process.finished) {
            result = self.write_results(profile);
        }
        self.context.mailbox.saves.serve(request, Some(result.is_ok()));
        self.report(result);
        self.is_saving.store(false, SeqCst);
    }

    fn report(&self, result: io::Result<()>) {
        self.last_save_failed.store(result.is_err(), SeqCst);
        if let Ok(mut mark) = self.mark.try_lock() {
            match &result {
                Ok(()) => _ = mark.take().map(std::fs::remove_file),
                Err(_) if mark.is_some() => {}
                Err(error) => {
                    let id = self.path.file_name().unwrap_or_default().to_string_lossy();
                    *mark = unsaved::mark(&self.context.output, &id, error);
                }
            }
        }
        if let Err(error) = result
            && !self.has_warned.swap(true, SeqCst)
        {
            self.context.warnings.warn(format!(
                "cannot write to {}: {error}; the last good file is kept, and each save tries again",
                self.path.display()
            ));
        }
    }
}
