//! Whether kernels are being timed, and the calls that turn that on and off.

use super::buffers::Buffers;
use super::client::ClientSlot;
use super::library::Library;
use crate::queue::host_queues::HostQueues;
use cupti_sys::cupti::*;
use kerntally_collector::budget::Feedback;
use kerntally_collector::event::Timing;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};

const TRANSFER_RECORDS: [CUpti_ActivityKind; 3] =
    [CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET];

/// The state of kernel timing, which the hooks and the other threads share with the switcher.
pub struct TimingState {
    library: &'static Library,
    client: &'static ClientSlot,
    queues: &'static HostQueues,
    buffers: &'static Buffers,
    has_transfers: bool,
    /// Counted only under a budget, which is looked at again when they reach `due`.
    pub(super) launches: AtomicU64,
    pub(super) due: AtomicU64,
    feedback: Mutex<Feedback>,
    pub is_timing: AtomicBool,
    pub switches: AtomicU64,
    can_switch: AtomicBool,
}

impl TimingState {
    pub fn new(
        library: &'static Library,
        client: &'static ClientSlot,
        queues: &'static HostQueues,
        buffers: &'static Buffers,
        has_transfers: bool,
    ) -> Self {
        Self {
            library,
            client,
            queues,
            buffers,
            has_transfers,
            launches: 0.into(),
            due: 0.into(),
            feedback: Mutex::default(),
            is_timing: false.into(),
            switches: 0.into(),
            can_switch: library.version.can_switch_timing().into(),
        }
    }

    pub(super) fn can_switch(&self) -> bool {
        self.can_switch.load(SeqCst) && !self.library.has_failed()
    }

    pub(super) fn stop_switching(&self) {
        self.can_switch.store(false, SeqCst);
    }

    /// Returns whether the switcher must be woken.
    #[inline]
    pub fn count_launch(&self) -> bool {
        self.launches.fetch_add(1, Relaxed) + 1 == self.due.load(Relaxed)
    }

    pub fn tell(&self, feedback: Feedback) {
        *self.feedback.lock().unwrap_or_else(PoisonError::into_inner) = feedback;
    }

    pub(super) fn feedback(&self) -> Feedback {
        *self.feedback.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Marks the moment among both the host events and the GPU's records.
    pub(super) fn announce_off(&self) {
        let corrupts_graph_launches = self.library.version.corrupts_graph_launches();
        self.queues.emit_timing_event(Timing::Off { corrupts_graph_launches });
        self.buffers.mark_switch();
    }

    /// No thread may be inside a launch call.
    pub(super) fn set_timing(&self, is_on: bool) -> Result<(), String> {
        self.set_records(is_on).map(|()| self.is_timing.store(is_on, SeqCst))
    }

    /// The same, unknown to the switcher, which must be kept waiting until it is undone.
    pub fn set_records(&self, is_on: bool) -> Result<(), String> {
        if !is_on && self.library.version.may_deadlock_in_disabling() {
            return Err(
                "the first release of CUPTI 13.0 can deadlock in that; use 13.0 update 1 or later"
                    .into(),
            );
        }
        let set = |kind| self.client.set_record_kind(kind, is_on);
        set(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)?;
        for kind in TRANSFER_RECORDS.into_iter().filter(|_| self.has_transfers) {
            if let (Err(reason), true) = (set(kind), is_on) {
                self.library.warnings.warn(format!(
                    "some copies cannot be timed: CUPTI refused record kind {kind} ({reason})"
                ));
            }
        }
        Ok(())
    }
}
