//! What other threads ask of ours, and how far ours have come.

use super::status::Status;
use crate::os::requests::{FallibleRequests, RequestCounter};
use crate::os::thread::Waker;
use crossbeam::channel::{Receiver, Sender, bounded};
use crossbeam::queue::SegQueue;
use kerntally_collector::profile::Profile;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

/// A request to the control thread for a snapshot. Without a folder, the totals are only reset.
pub struct SnapshotRequest {
    pub folder: Option<PathBuf>,
    pub should_reset: bool,
    pub reply: Sender<Status>,
}

/// A request to the drain thread for the totals since the last reset.
pub struct PartRequest {
    pub should_reset: bool,
    pub reply: Sender<Profile>,
}

/// The requests to our threads. Those that are counters can be made from a signal handler.
pub struct Mailbox {
    /// The start of the drain thread's latest whole round, and the moment that has settled.
    pub drained: AtomicU64,
    pub settled: AtomicU64,
    /// For the drain thread: saves as if the process ended now, and ordinary ones.
    pub checkpoints: FallibleRequests,
    pub saves: FallibleRequests,
    /// For the flush thread, which exists once CUPTI is attached.
    pub flushes: RequestCounter,
    pub flush_thread: Waker,
    pub snapshots: (Sender<SnapshotRequest>, Receiver<SnapshotRequest>),
    pub parts: (Sender<PartRequest>, Receiver<PartRequest>),
    /// Each holds where the drain thread is to send a benchmark's operations, unless its caller has
    /// taken that back.
    pub benchmark_operations: SegQueue<Receiver<Sender<String>>>,
}

impl Mailbox {
    pub fn new() -> Self {
        Self {
            drained: 0.into(),
            settled: 0.into(),
            checkpoints: FallibleRequests::default(),
            saves: FallibleRequests::default(),
            flushes: RequestCounter::default(),
            flush_thread: Waker::default(),
            // A snapshot is handed over or not asked for, so that none is taken long after its
            // timeout.
            snapshots: bounded(0),
            parts: bounded(1),
            benchmark_operations: SegQueue::new(),
        }
    }
}
