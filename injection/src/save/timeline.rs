//! Carries the timeline, or the samples for an import, to its file on a thread of its own, so that
//! a slow disk costs no event.

use crate::os::thread;
use crate::os::wait::wait_until;
use crate::process::Context;
use crossbeam::channel::{Sender, bounded};
use kerntally_collector::files::timeline::Chunk;
use kerntally_collector::files::timeline_file;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// At most 64 MiB, or most of a minute of a quiet program.
const QUEUED_CHUNKS: usize = 512;
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

/// How much of the timeline has reached its file.
#[derive(Default)]
struct Written {
    chunks: AtomicU64,
    written_slices: AtomicU64,
}

/// Sends chunks to the thread that appends them to a file.
pub struct TimelineWriter {
    context: &'static Context,
    consequence: &'static str,
    /// `None` once a chunk has been lost, since later ones would make no sense.
    queue: Option<Sender<Chunk>>,
    sent_chunks: u64,
    slices: u64,
    done: Arc<Written>,
}

impl TimelineWriter {
    pub fn start(context: &'static Context, mut writer: timeline_file::Writer) -> Self {
        let (queue, received) = bounded::<Chunk>(QUEUED_CHUNKS);
        let consequence = writer.consequence;
        let done = Arc::<Written>::default();
        let progress = done.clone();
        let work = move || {
            for chunk in received {
                writer.append(&chunk).unwrap_or_else(|warning| context.warnings.warn(warning));
                progress.written_slices.store(writer.written_slices, SeqCst);
                progress.chunks.fetch_add(1, SeqCst);
            }
        };
        // Without the thread the first chunk is refused, and that is said.
        let _ = thread::spawn("kerntally-tline", work);
        Self { context, consequence, queue: Some(queue), sent_chunks: 0, slices: 0, done }
    }

    pub fn send(&mut self, chunks: Vec<Chunk>) {
        for chunk in chunks {
            self.slices += chunk.slices;
            match self.queue.as_ref().map(|queue| queue.try_send(chunk)) {
                Some(Ok(())) => self.sent_chunks += 1,
                Some(Err(_)) => {
                    self.queue = None;
                    self.context
                        .warnings
                        .warn(format!("{}: writing fell too far behind", self.consequence));
                }
                None => {}
            }
        }
    }

    /// Waits a bounded time, and returns how many slices are then not on disk.
    pub fn catch_up(&self) -> u64 {
        wait_until(CATCH_UP_TIMEOUT, || self.done.chunks.load(SeqCst) == self.sent_chunks);
        self.slices - self.done.written_slices.load(SeqCst)
    }
}
