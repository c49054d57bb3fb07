//! Appends the raw samples to their CSV file, on a thread of its own so that a slow disk costs
//! neither events nor readings.

use super::output::SamplerOutput;
use crate::os::{stderr, thread};
use crate::process::Context;
use crossbeam::channel::{Sender, bounded};
use kerntally_collector::files::replace::Destination;
use kerntally_collector::output::Table;
use kerntally_collector::output::hardware::{has_samples, sample_heading};
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const QUEUED_SAMPLES: usize = 1024;
const SYNC_TIMEOUT: Duration = Duration::from_millis(500);
const COPY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_NAMESAKES: u32 = 10_000;

/// Work for the thread that writes raw samples.
type AppenderJob = Box<dyn FnOnce(&mut Appender) + Send>;

/// The sending end of that thread.
#[derive(Default)]
pub struct SampleFile {
    jobs: OnceLock<Sender<AppenderJob>>,
    offered: AtomicU64,
    written: AtomicU64,
    /// Of `offered`, those that were neither written nor given up.
    queued: AtomicU64,
}

impl SampleFile {
    pub(super) fn start(
        &self,
        context: &'static Context,
        output: &'static SamplerOutput,
    ) -> io::Result<()> {
        let (jobs, received) = bounded::<AppenderJob>(QUEUED_SAMPLES);
        let mut appender =
            Appender { context, output, wanted: PathBuf::new(), path: None, copied: 0 };
        thread::spawn("kerntally-csv", move || {
            for job in received {
                job(&mut appender);
            }
        })?;
        let _ = self.jobs.set(jobs);
        Ok(())
    }

    fn send(&self, job: impl FnOnce(&mut Appender) + Send + 'static) -> bool {
        self.jobs.get().is_some_and(|jobs| jobs.try_send(Box::new(job)).is_ok())
    }

    /// Later rows go to a new file.
    pub fn begin(&self, wanted: PathBuf) {
        self.send(|appender| {
            *appender = Appender { wanted, path: None, copied: 0, ..*appender };
            appender.append(&[]);
        });
    }

    pub fn append(&'static self, rows: Table) {
        let mut bytes = Vec::new();
        self.offered.fetch_add(1, SeqCst);
        self.queued.fetch_add(1, SeqCst);
        let is_queued = rows.append_csv(&mut bytes).is_ok()
            && self.send(move |appender| {
                self.written.fetch_add(appender.append(&bytes).into(), SeqCst);
                self.queued.fetch_sub(1, SeqCst);
            });
        self.queued.fetch_sub((!is_queued).into(), SeqCst);
    }

    /// At the end, those that are still queued count too.
    pub fn unwritten(&self, is_last: bool) -> u64 {
        let offered = self.offered.load(SeqCst);
        let queued = if is_last { 0 } else { self.queued.load(SeqCst) };
        offered.saturating_sub(queued + self.written.load(SeqCst))
    }

    fn ask<T: Default + Send + 'static>(
        &self,
        timeout: Duration,
        job: impl FnOnce(&mut Appender) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (reply, outcome) = bounded(1);
        self.send(move |appender| drop(reply.send(job(appender))));
        let is_idle = self.jobs.get().is_none();
        if is_idle {
            Ok(T::default())
        } else {
            crate::os::wait::receive(&outcome, timeout).ok_or(ErrorKind::TimedOut)?
        }
    }

    /// Returns whether all rows so far were dealt with in time.
    pub fn sync(&self) -> bool {
        self.ask(SYNC_TIMEOUT, |_| Ok(())).is_ok()
    }

    /// Copies the rows since the last reset, and returns where they end.
    pub fn copy(&self, to: Option<PathBuf>) -> io::Result<u64> {
        self.ask(COPY_TIMEOUT, move |appender| appender.copy(to))
    }

    pub fn reset_to(&self, end: u64) {
        self.send(move |appender| appender.copied = end);
    }
}

/// That thread's file and state.
struct Appender {
    context: &'static Context,
    output: &'static SamplerOutput,
    wanted: PathBuf,
    /// Once the file has been made.
    path: Option<PathBuf>,
    /// How much of it was before the last reset.
    copied: u64,
}

/// A file that exists is never replaced: `name.2.csv` is tried next, and so on.
fn create_beside(wanted: &Path) -> io::Result<PathBuf> {
    let extension = wanted.extension().map(|it| format!(".{}", it.display())).unwrap_or_default();
    let numbered =
        (2..MAX_NAMESAKES).map(|number| wanted.with_extension(format!("{number}{extension}")));
    for path in [wanted.into()].into_iter().chain(numbered) {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => return other.map(|_| path),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

impl Appender {
    fn append(&mut self, rows: &[u8]) -> bool {
        let outcome = self.write(rows);
        let path = self.wanted.display();
        let warning = |error| format!("cannot write {path}: {error}; each sample tries again");
        outcome.map_err(|error| self.context.warnings.warn(warning(error))).is_ok()
    }

    fn write(&mut self, rows: &[u8]) -> io::Result<()> {
        // Each time, in case the folder was deleted or the program closed our descriptor.
        self.wanted.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let path = match &self.path {
            Some(path) => path,
            None => {
                let path = create_beside(&self.wanted)?;
                self.announce(&path);
                self.path.insert(path)
            }
        };
        let mut file = File::options().create(true).append(true).open(path)?;
        let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
        if length == 0 {
            sample_heading().write_csv(&mut bytes)?;
        }
        bytes.extend(rows);
        // Half a row would spoil the next one.
        file.write_all(&bytes).inspect_err(|_| drop(file.set_len(length)))
    }

    fn announce(&self, path: &Path) {
        if path != self.wanted && self.context.settings.hardware_path.is_some() {
            stderr::eprint_line(&format!(
                "{} exists, so samples go to {}",
                self.wanted.display(),
                path.display()
            ));
        }
        if let Some(collection) = &mut *self.output.collection() {
            collection.samples_file = Some(path.display().to_string());
        }
    }

    fn copy(&self, to: Option<PathBuf>) -> io::Result<u64> {
        let Some(Ok(mut file)) = self.path.as_ref().map(File::open) else { return Ok(0) };
        if let Some(to) = to.filter(|to| Some(to) != self.path.as_ref()) {
            let has_heading = file.seek(SeekFrom::Start(self.copied))? == 0;
            let fill = |out: &mut io::BufWriter<File>| {
                if !has_heading {
                    sample_heading().write_csv(&mut *out)?;
                }
                io::copy(&mut file, out).map(drop)
            };
            Destination::check_file(&to, &has_samples)?.write(fill)?;
        }
        Ok(file.metadata()?.len())
    }
}
