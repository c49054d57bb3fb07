//! The thread that writes snapshots and follows `kerntally ctl`. It keeps slow disks away from the
//! drain thread, and deep recursion off the program's stacks.

use super::remote::Remote;
use super::{Status, wait_for_kernels};
use crate::deadline::{self, wait_until};
use crate::guard;
use crate::hardware::{Sampler, Ticket};
use crate::recorder::{Recorder, Stage};
use crossbeam::channel::{Receiver, Sender, bounded};
use crossbeam::queue::SegQueue;
use kerntally_collector::output::{remove_if_there, snapshot};
use kerntally_collector::profile::{Parts, Profile};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(250);
/// How long a caller waits for the disk, on top of the time for its kernels.
const DISK_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// With the kernels in, only the clock must settle past the last sample.
const SAMPLE_TIMEOUT: Duration = Duration::from_millis(200);

pub type Problem = (Status, String);

/// Without a folder, the part is only ended.
struct Snapshot {
    folder: Option<PathBuf>,
    should_reset: bool,
    reply: Sender<Status>,
}

/// For the drain thread.
pub struct PartRequest {
    pub should_reset: bool,
    pub reply: Sender<Profile>,
}

pub struct Control {
    /// The start of the drain thread's latest whole round, and the moment that has settled.
    pub drained: AtomicU64,
    pub settled: AtomicU64,
    /// Saves that were asked for, and the last of those that was tried and that succeeded.
    pub saves_asked: AtomicU64,
    pub save_tried: AtomicU64,
    pub save_done: AtomicU64,
    snapshots: (Sender<Snapshot>, Receiver<Snapshot>),
    parts: (Sender<PartRequest>, Receiver<PartRequest>),
    /// Each holds where the drain thread is to send a benchmark's operations, unless its caller has
    /// taken that back.
    pub probes: SegQueue<Receiver<Sender<String>>>,
}

impl Control {
    pub fn new() -> Self {
        let [drained, settled, saves_asked, save_tried, save_done] = [0; 5].map(AtomicU64::new);
        // A snapshot is handed over or not asked for, so that none is taken long after its timeout.
        let (snapshots, parts) = (bounded(0), bounded(1));
        Self {
            drained,
            settled,
            saves_asked,
            save_tried,
            save_done,
            snapshots,
            parts,
            probes: SegQueue::new(),
        }
    }

    pub fn part_request(&self) -> Option<PartRequest> {
        self.parts.1.try_recv().ok()
    }
}

impl Recorder {
    pub(super) fn save_now(&self) -> Status {
        if super::is_unsaved() {
            return Status::Ok;
        }
        let number = self.control.saves_asked.fetch_add(1, SeqCst) + 1;
        let was_tried = || self.control.save_tried.load(SeqCst) >= number;
        wait_until(DISK_TIMEOUT, || {
            self.wake_drain();
            was_tried() || self.has_reached(Stage::Ending)
        });
        match was_tried() {
            true if self.control.save_done.load(SeqCst) < number => Status::Failed,
            was_tried => Status::in_time(was_tried),
        }
    }

    pub(super) fn snapshot(&self, folder: Option<PathBuf>, should_reset: bool) -> Status {
        if self.has_reached(Stage::Ending) {
            return Status::Off;
        }
        let (timeout, (reply, status)) = (self.settings.exit_timeout + DISK_TIMEOUT, bounded(1));
        let request = Snapshot { folder, should_reset, reply };
        if !deadline::send(&self.control.snapshots.0, request, timeout) {
            return Status::TimedOut;
        }
        deadline::receive(&status, timeout).unwrap_or(Status::TimedOut)
    }

    /// A benchmark's operations since the last time, as JSON. If the drain thread does not get to it
    /// in time, they stay where they are.
    pub(super) fn take_probes(&self) -> Option<String> {
        let ((offer, request), (reply, json)) = (bounded(1), bounded(1));
        offer.send(reply).ok()?;
        self.control.probes.push(request.clone());
        self.wake_drain();
        deadline::receive(&json, DRAIN_TIMEOUT).or_else(|| match request.try_recv() {
            Ok(_withdrawn) => None,
            Err(_) => self.await_drain(&json),
        })
    }

    /// For what the drain thread takes out of the totals. That would be lost if nobody received it, so
    /// this waits for as long as that thread runs.
    fn await_drain<T>(&self, reply: &Receiver<T>) -> Option<T> {
        while !self.has_reached(Stage::Writing) && !guard::has_panicked() {
            if let Ok(taken) = reply.recv_timeout(POLL) {
                return Some(taken);
            }
        }
        None
    }

    /// `how` stops or suspends it. Returns whether the last sample reached the totals and the disk
    /// in time.
    pub(super) fn stop_sampling(&self, how: fn(&Sampler) -> Ticket<'_>) -> bool {
        !self.sampler.is_on() || {
            let has_stopped = how(&self.sampler).wait();
            wait_for_kernels(self, SAMPLE_TIMEOUT);
            self.sampler.file.sync() && has_stopped
        }
    }
}

pub struct Service {
    pub recorder: &'static Recorder,
    parts: Parts,
    /// Where the last snapshot was begun, since one that failed can leave some of its files.
    last_folder: Option<PathBuf>,
}

/// `id` is the process's.
pub fn start(recorder: &'static Recorder, id: &str) {
    let mut remote = Remote::new(&recorder.output, id);
    let work = move || {
        let mut service = Service { recorder, parts: Parts::default(), last_folder: None };
        while !recorder.has_reached(Stage::Ending) && !guard::has_panicked() {
            if !super::is_unsaved() {
                remote.follow(&mut service);
            }
            if let Ok(asked) = recorder.control.snapshots.1.recv_timeout(POLL) {
                let outcome = service.snapshot(asked.folder.as_deref(), asked.should_reset);
                outcome.iter().for_each(|(_, message)| guard::eprint_line(message));
                let _ = asked.reply.send(outcome.map_or(Status::Ok, |(status, _)| status));
            }
        }
    };
    if let Err(error) = guard::spawn("kerntally-ctl", work) {
        recorder
            .warn(format!("cannot start a thread, so there are no snapshots and no ctl: {error}"));
    }
}

impl Service {
    pub fn snapshot(&mut self, folder: Option<&Path>, should_reset: bool) -> Option<Problem> {
        let recorder = self.recorder;
        let failed = |error: io::Error| {
            let folder = folder.unwrap_or(Path::new("")).display();
            let message =
                format!("cannot write a snapshot in {folder}: {error}; the next one has it all");
            (Status::Failed, message)
        };
        if let Some(Err(error)) = folder.map(|folder| self.prepare(folder)) {
            return Some(failed(error));
        }
        let has_all = wait_for_kernels(recorder, recorder.settings.exit_timeout);
        if recorder.sampler.is_on() {
            recorder.sampler.sample().wait();
            wait_for_kernels(recorder, SAMPLE_TIMEOUT);
        }
        let Some(mut part) = self.part(should_reset) else {
            return Some((
                Status::Off,
                "no snapshot was taken, since the program is ending".into(),
            ));
        };
        part.processes.iter_mut().for_each(|process| process.finished = has_all);
        if folder.zip(part.processes.first()).is_some_and(|(at, us)| snapshot::has_rival(at, us)) {
            recorder.warn(
                "a snapshot replaced another running process's; give each process its own folder"
                    .into(),
            );
        }
        let saved = self.parts.save(part, should_reset, |profile| {
            let samples = folder.map(snapshot::samples_path);
            let samples_end = recorder.sampler.file.copy(samples.clone())?;
            samples.filter(|_| samples_end == 0).map_or(Ok(()), |it| remove_if_there(&it))?;
            folder.map_or(Ok(()), |folder| snapshot::write(folder, profile))?;
            if should_reset {
                recorder.sampler.file.reset_to(samples_end);
            }
            Ok(())
        });
        let late = "kernels were still running after --exit-timeout, so this snapshot lacks them";
        saved.err().map(failed).or((!has_all).then(|| (Status::TimedOut, late.into())))
    }

    fn prepare(&mut self, folder: &Path) -> io::Result<()> {
        let is_ours = self.last_folder.as_deref() == Some(folder);
        if let Some(file) = snapshot::foreign_file(folder).filter(|_| !is_ours) {
            return Err(io::Error::other(format!("{} is not from a snapshot", file.display())));
        }
        self.last_folder = Some(folder.into());
        std::fs::create_dir_all(folder)
    }

    fn part(&self, should_reset: bool) -> Option<Profile> {
        let (recorder, (reply, part)) = (self.recorder, bounded(1));
        recorder.control.parts.0.try_send(PartRequest { should_reset, reply }).ok()?;
        recorder.wake_drain();
        recorder.await_drain(&part)
    }
}
