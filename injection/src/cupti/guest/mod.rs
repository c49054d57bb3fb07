//! Shares CUPTI with a profiler that the program starts itself, its *guest*.
//!
//! CUPTI serves one client. So the guest's calls come to us, and we are its CUPTI: it gets its
//! callbacks from ours, and copies of the records that it has asked for. It never turns our timing
//! off or finalises CUPTI, so the order that faults the GPU cannot come from it.

mod clock;
mod outbox;
mod records;
mod spans;
mod subscriber;
mod traffic;
mod visits;
mod whole_graphs;
mod wishes;

pub use clock::ReadClock;
pub use outbox::{Complete, Request};
pub use wishes::Need;

use super::api_calls::{ApiCalls, FastPathBlock};
use super::buffers::Buffers;
use super::client::{ClientSlot, Party};
use super::flush_requests::FlushRequests;
use super::library::Library;
use super::timing::TimingState;
use crate::os::thread;
use crate::process::Context;
use clock::GuestClock;
use cupti_sys::cupti::*;
use outbox::Outbox;
use records::LastingNames;
use spans::{Audience, Spans};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use subscriber::Subscriber;
use visits::Visits;
use whole_graphs::WholeGraphs;
use wishes::{ALL_WORK, KERNELS, KERNELS_AND_GRAPHS, Kinds, Wishes};

/// Its lock is never held across a call to CUPTI or to the guest.
#[derive(Default)]
struct State {
    wishes: Wishes,
    spans: Spans,
    clock: Option<GuestClock>,
    /// To whom timing is left, and since when.
    yielding: Option<(String, Instant)>,
    yielded_ns: BTreeMap<String, u64>,
}

/// All that a guest believes CUPTI to hold. One guest may follow another.
pub struct Guest {
    library: &'static Library,
    calls: &'static ApiCalls,
    client: &'static ClientSlot,
    flushes: &'static FlushRequests,
    buffers: &'static Buffers,
    timing: &'static TimingState,
    /// The kinds that our timing gives.
    timed: Kinds,
    pub visits: Visits,
    pub subscriber: Subscriber,
    pub outbox: Outbox,
    names: LastingNames,
    whole_graphs: WholeGraphs,
    state: Mutex<State>,
    has_come: AtomicBool,
    /// Launches take the full path, and are noted in the spans.
    is_watching: AtomicBool,
    flushing: AtomicU32,
}

impl Guest {
    pub fn new(
        library: &'static Library,
        calls: &'static ApiCalls,
        client: &'static ClientSlot,
        flushes: &'static FlushRequests,
        buffers: &'static Buffers,
        timing: &'static TimingState,
        context: &'static Context,
    ) -> Self {
        Self {
            library,
            calls,
            client,
            flushes,
            buffers,
            timing,
            timed: if context.settings.no_memory { KERNELS_AND_GRAPHS } else { ALL_WORK },
            visits: Visits::new(flushes, &context.lifecycle),
            subscriber: Subscriber::new(client),
            outbox: Outbox::default(),
            names: LastingNames::default(),
            whole_graphs: WholeGraphs::default(),
            state: Mutex::default(),
            has_come: false.into(),
            is_watching: false.into(),
            flushing: 0.into(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether there has ever been a guest.
    #[inline]
    pub fn has_come(&self) -> bool {
        self.has_come.load(SeqCst)
    }

    #[inline]
    pub fn is_watching(&self) -> bool {
        self.is_watching.load(SeqCst)
    }

    pub fn need(&self) -> Need {
        match self.state().wishes.need(self.timed) {
            Need::Nothing if self.subscriber.is_listening() => Need::Attached,
            need => need,
        }
    }

    pub fn wants_nvtx(&self) -> bool {
        self.state().wishes.wants_nvtx
    }

    /// How long our timing has been off for each guest, by the name of its library.
    pub fn yielded_ns(&self) -> BTreeMap<String, u64> {
        let state = self.state();
        let mut all = state.yielded_ns.clone();
        if let Some((name, since)) = state.yielding.clone() {
            *all.entry(name).or_default() += since.elapsed().as_nanos() as u64;
        }
        all
    }

    /// Call before a change of its callbacks, and again after.
    pub fn watch(&self) {
        self.has_come.store(true, SeqCst);
        let mut state = self.state();
        state.wishes.wants_nvtx |= self.subscriber.has_any_in(CUPTI_CB_DOMAIN_NVTX);
        self.set_watching(&state, true);
    }

    /// The lock keeps one thread from undoing what another has just done.
    fn set_watching(&self, _: &MutexGuard<State>, is_on: bool) {
        self.is_watching.store(is_on, SeqCst);
        self.calls.block_fast_path(FastPathBlock::Guest, is_on);
    }

    /// Call inside the gate, where timing stays as it is.
    fn note_launch(&self, id: u32) {
        let mut state = self.state();
        let guests_kinds = state.wishes.kinds;
        let is_guests_alone = !guests_kinds.is_empty() && !self.timing.is_timing.load(SeqCst);
        let audience = Audience { guests_kinds, is_guests_alone };
        state.spans.note(thread::pointer(), self.calls.correlations.of(id), audience);
        state.wishes.is_unflushed |= state.wishes.wants_records();
        if !state.wishes.wants_records() && !self.subscriber.is_listening() {
            state.spans.stop_noting();
            self.set_watching(&state, false);
        }
    }

    /// Changes the guest's wishes, and returns once CUPTI follows them or has refused one.
    fn change(&self, edit: impl FnOnce(&mut Wishes)) -> CUptiResult {
        let mut state = self.state();
        let before = state.wishes.clone();
        edit(&mut state.wishes);
        let after = state.wishes.clone();
        let is_new_period = after.wants_records() && !before.wants_records();
        state.wishes.is_unflushed |= is_new_period;
        drop(state);
        self.watch();
        if is_new_period {
            self.restart_clock();
        }

        // Its own kinds go off before our timing comes back, and on after that has gone off.
        let (was, need) = (before.need(self.timed), after.need(self.timed));
        let is_left = |kind| need == Need::NoTiming && kind != CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
        let is_direct = |kind| after.kinds.has(kind) && (is_left(kind) || !self.timed.has(kind));
        let direct = &self.client.interests(Party::Guest).kinds;
        for kind in direct.iter().filter(|&kind| !is_direct(kind)) {
            self.client.set_kind_for(Party::Guest, kind, false);
        }
        if need != was && (was == Need::NoTiming || matches!(need, Need::Timing | Need::NoTiming)) {
            self.visits.wait_for_switcher();
            self.note_yielding(need == Need::NoTiming && !self.timing.is_timing.load(SeqCst));
        }
        let new = (0..Kinds::LIMIT).filter(|&kind| is_direct(kind) && !direct.has(kind));
        let statuses: Vec<_> =
            new.map(|kind| self.client.set_kind_for(Party::Guest, kind, true)).collect();
        statuses.into_iter().find(|&status| status != CUPTI_SUCCESS).unwrap_or(CUPTI_SUCCESS)
    }

    fn note_yielding(&self, is_yielding: bool) {
        let functions = [
            self.outbox.owner().map(|function| function as *const c_void),
            self.subscriber.callback().map(|function| function as *const c_void),
        ];
        // SAFETY: the guest is in a call to us, so its library is loaded.
        let file = |function| unsafe { cupti_sys::locate::file_of(function) };
        let file = functions.into_iter().flatten().find_map(file);
        let name = file.as_deref().and_then(|file| file.file_name()?.to_str());
        let yielded_ns = self.yielded_ns();
        let mut state = self.state();
        state.yielded_ns = yielded_ns;
        state.yielding =
            is_yielding.then(|| (name.unwrap_or("another profiler").into(), Instant::now()));
    }

    pub fn set_kind(&self, kind: CUpti_ActivityKind, is_on: bool) -> CUptiResult {
        if !(1..Kinds::LIMIT).contains(&kind) {
            return CUPTI_ERROR_INVALID_KIND;
        }
        if !is_on {
            self.borrow_if_unflushed();
            self.end_calls(kind);
        } else if KERNELS.has(kind)
            && self.client.interests(Party::Us).kinds.has(CUPTI_ACTIVITY_KIND_GRAPH_TRACE)
        {
            self.library.warnings.warn(WHOLE_GRAPHS.into());
        }
        let used_kinds = self.state().wishes.used_kinds;
        let status = self.change(|wishes| wishes.set_kind(kind, is_on));
        if status != CUPTI_SUCCESS {
            self.change(|wishes| {
                wishes.set_kind(kind, false);
                wishes.used_kinds = used_kinds;
            });
        }
        status
    }

    /// Whether CUPTI has that kind on for the guest's sake.
    pub fn has_direct(&self, kind: CUpti_ActivityKind) -> bool {
        self.client.interests(Party::Guest).kinds.has(kind)
    }

    /// Records of calls alone come with no launch to borrow a buffer at.
    fn borrow_if_unflushed(&self) {
        let is_unflushed = self.state().wishes.is_unflushed;
        if is_unflushed {
            self.outbox.borrow();
        }
    }

    /// Turns off the records that the guest has turned on for single calls.
    fn end_calls(&self, kind: CUpti_ActivityKind) {
        let has_any = self.state().wishes.calls.iter().any(|call| call.0 == kind);
        if has_any {
            self.client.set_kind_for(Party::Guest, kind, false);
        }
    }

    /// Call once CUPTI has turned the records of one CUDA call on or off.
    pub fn set_call(&self, kind: CUpti_ActivityKind, id: CUpti_CallbackId, is_on: bool) {
        self.change(|wishes| {
            if is_on {
                wishes.calls.insert((kind, id));
                wishes.used_kinds.set(kind, true);
            } else {
                wishes.calls.remove(&(kind, id));
            }
        });
    }

    pub fn keep_settings(&self) {
        self.change(|wishes| wishes.has_settings = true);
    }

    /// For a guest that has pointed NVTX at CUPTI.
    pub fn ask_for_nvtx(&self) {
        self.change(|wishes| wishes.wants_nvtx = true);
    }

    pub fn begin_session(&self) {
        self.change(|wishes| (wishes.sessions, wishes.has_settings) = (wishes.sessions + 1, true));
    }

    pub fn end_session(&self) {
        self.change(|wishes| wishes.sessions = wishes.sessions.saturating_sub(1));
    }

    /// # Safety
    ///
    /// `read` must be fit to call until the guest finalises CUPTI.
    pub unsafe fn set_clock(&self, read: ReadClock) {
        // SAFETY: this function's conditions.
        let clock = unsafe { GuestClock::new(&self.library.cupti, read) };
        self.state().clock = Some(clock);
    }

    pub fn clock(&self) -> Option<ReadClock> {
        self.state().clock.map(|clock| clock.read)
    }

    /// The two clocks drift apart between profiling periods.
    fn restart_clock(&self) {
        if let Some(read) = self.clock() {
            // SAFETY: see `set_clock`.
            unsafe { self.set_clock(read) };
        }
    }

    /// Ends all that the guest has, and nothing of ours.
    pub fn finalize(&self) -> CUptiResult {
        self.subscriber.unsubscribe();
        self.end_calls(CUPTI_ACTIVITY_KIND_DRIVER);
        self.end_calls(CUPTI_ACTIVITY_KIND_RUNTIME);
        self.change(|wishes| *wishes = Wishes::default());
        self.outbox.close();
        self.whole_graphs.take_ended(u64::MAX);
        self.state().clock = None;
        CUPTI_SUCCESS
    }
}

const WHOLE_GRAPHS: &str =
    "with --graphs whole, the program's own profiler sees no kernel in a graph";
