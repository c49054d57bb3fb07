//! CUPTI's calls to us on the program's own threads: launches, graphs and other CUDA calls.

use super::Tracer;
use super::calls::{Role, WaitCall, shared_stream};
use super::counters::CountedLaunch;
use super::device_launches::Suspension;
use super::functions;
use super::graphs::GraphState;
use crate::lane::{self, ThreadState};
use crate::outlet::IfFull;
use crate::record::{RecordHeader, RecordKind};
use crate::{guard, recorder, signals};
use cupti_sys::cupti::*;
use kerntally_collector::event::{Correlation, Launch, LaunchKind, Wait};
use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Kept with a call that went through the gate. One that began before we attached did not.
pub const IS_INSIDE: u64 = u64::from_ne_bytes(*b"kerntaly");

/// The resource callbacks that are wanted, besides those of graphs.
pub const RESOURCES: [CUpti_CallbackId; 3] = [
    CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
    CUPTI_CBID_RESOURCE_MODULE_LOADED,
];
pub const STATES: [CUpti_CallbackId; 2] = [CUPTI_CBID_STATE_FATAL_ERROR, CUPTI_CBID_STATE_ERROR];

/// What a thread is in the middle of.
#[derive(Default)]
pub struct CallState {
    pub graphs: GraphState,
    /// When the wait that it is in began.
    waiting_since: Option<Instant>,
    /// The replay that it is launching has timing off.
    suspension: Option<Suspension>,
    /// How many CUDA calls enclose it, and when the outermost began.
    depth: u32,
    entered: u64,
    pub sent: functions::SentNames,
    /// The launch that it is in, if that is to get counters.
    pub wanted: Option<Box<CountedLaunch>>,
}

/// # Safety
///
/// `tracer` must be a [`Tracer`], and `data` what CUPTI documents for `domain`.
pub unsafe extern "C" fn on_callback(
    tracer: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let fast = || {
            tracer
                .cast::<Tracer>()
                .as_ref()?
                .try_call_fast(id, data.cast::<CUpti_CallbackData>().as_ref()?)
        };
        if domain != CUPTI_CB_DOMAIN_DRIVER_API || fast().is_none() {
            in_full(tracer, domain, id, data);
        }
    }
}

/// # Safety
///
/// As for [`on_callback`].
#[inline(never)]
unsafe extern "C" fn in_full(
    tracer: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: the caller's promise.
    guard::catch_panic(None, || unsafe {
        let tracer = tracer.cast::<Tracer>().as_ref()?;
        match (domain, id) {
            (CUPTI_CB_DOMAIN_RESOURCE, _) => tracer.on_resource(id, data.cast())?,
            (CUPTI_CB_DOMAIN_STATE, _) => {
                tracer.on_error(id, data.cast::<CUpti_StateData>().as_ref())
            }
            (CUPTI_CB_DOMAIN_DRIVER_API | CUPTI_CB_DOMAIN_RUNTIME_API, _) => {
                let call = data.cast::<CUpti_CallbackData>().as_ref()?;
                if let Some(counters) = tracer.loaded_counters()
                    && domain == CUPTI_CB_DOMAIN_DRIVER_API
                {
                    counters.on_call(id, call)?;
                }
                let role = tracer.calls.role(id).filter(|_| domain == CUPTI_CB_DOMAIN_DRIVER_API);
                let is_gated = role.is_some_and(Role::is_gated);
                let is_entry = call.callbackSite == CUPTI_API_ENTER;
                let mut suspension = match role {
                    Some(Role::Launch(launch_call)) if is_entry => launch_call
                        .instance(call.functionParams)
                        .and_then(|it| tracer.suspend_for(it)),
                    _ => None,
                };
                if is_gated && is_entry && suspension.is_none() {
                    tracer.enter_gate(call, matches!(role, Some(Role::Launch(_))));
                }
                // A suspension is kept in the state from the entry to the exit.
                lane::with(|state| {
                    if matches!(role, Some(Role::Launch(_))) {
                        std::mem::swap(&mut suspension, &mut state.call.suspension);
                    }
                    tracer.on_call(state, role, call)
                });
                if let Some(suspension) = suspension {
                    tracer.resume_after(suspension);
                }
                if is_gated && !is_entry {
                    tracer.leave_gate(call);
                }
                // A fatal signal that came during this launch call was held back until here.
                if signals::is_dying() && !is_entry && matches!(role, Some(Role::Launch(_))) {
                    recorder::finish_current();
                }
            }
            _ => {}
        }
        Some(())
    });
}

impl Tracer {
    /// # Safety
    ///
    /// `data` must be null or what CUPTI passes for `id`.
    unsafe fn on_resource(
        &self,
        id: CUpti_CallbackId,
        data: *const CUpti_ResourceData,
    ) -> Option<()> {
        // SAFETY: the caller's promise, and `id` says what the descriptor is.
        unsafe {
            match id {
                CUPTI_CBID_RESOURCE_CONTEXT_CREATED => self.flusher.cuda_is_up(),
                CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING => {
                    self.calls.unloads.add();
                    self.loaded_counters()?.context_ends(data.as_ref()?.context);
                }
                CUPTI_CBID_RESOURCE_MODULE_LOADED => self.on_module(
                    data.as_ref()?
                        .resourceDescriptor
                        .cast::<CUpti_ModuleResourceData>()
                        .as_ref()?,
                ),
                _ => {
                    let graph = data.as_ref()?.resourceDescriptor.cast();
                    lane::with(|state| self.on_graph(state, id, graph));
                }
            }
        }
        Some(())
    }

    /// After a fatal error CUPTI detaches itself, and says so nowhere else.
    ///
    /// # Safety
    ///
    /// `data` must be what CUPTI passes for `id`.
    unsafe fn on_error(&self, id: CUpti_CallbackId, data: Option<&CUpti_StateData>) {
        let is_fatal = id == CUPTI_CBID_STATE_FATAL_ERROR;
        if is_fatal {
            self.give_up();
        }
        // SAFETY: the caller's promise. The message is null or a C string.
        let reason: String = unsafe {
            match data.map(|data| data.__bindgen_anon_1.notification) {
                Some(it) if !it.message.is_null() => {
                    CStr::from_ptr(it.message).to_string_lossy().into()
                }
                Some(it) => format!("error {}", it.result),
                None => "no reason given".into(),
            }
        };
        let reason = reason.trim_end();
        if is_fatal {
            self.recorder.warn_gravely(format!(
                "CUPTI has failed, and times nothing from now on ({reason})"
            ));
        } else {
            self.recorder.warn(format!("CUPTI reports an error ({reason})"));
        }
    }

    /// # Safety
    ///
    /// `call` must come from CUPTI, which keeps its `correlationData` until the exit.
    #[inline]
    pub(super) unsafe fn enter_gate(&self, call: &CUpti_CallbackData, is_launch: bool) {
        // SAFETY: the caller's promise.
        if let Some(kept) = unsafe { call.correlationData.as_mut() } {
            self.gate.enter();
            *kept = IS_INSIDE;
        }
        if is_launch && self.recorder.settings.budget.is_some() && self.switch.count_launch() {
            self.flusher.wake();
        }
    }

    /// # Safety
    ///
    /// As for [`Self::enter_gate`].
    #[inline]
    pub(super) unsafe fn leave_gate(&self, call: &CUpti_CallbackData) {
        // SAFETY: the caller's promise.
        let kept = unsafe { call.correlationData.as_mut() };
        if kept.is_some_and(|kept| std::mem::take(kept) == IS_INSIDE) && self.gate.leave() {
            self.flusher.wake();
        }
    }

    /// # Safety
    ///
    /// `call` must come from CUPTI, and `role` be that call's.
    #[inline]
    unsafe fn on_call(
        &self,
        state: &mut ThreadState,
        role: Option<Role>,
        call: &CUpti_CallbackData,
    ) {
        let is_entry = call.callbackSite == CUPTI_API_ENTER;
        // SAFETY: the caller's promise.
        unsafe {
            match role {
                Some(role) if is_entry => self.on_entry(state, role, call),
                Some(role) => self.on_exit(state, role, call),
                None => {}
            }
            if self.recorder.settings.api {
                time_call(state, is_entry, call);
            }
        }
    }

    unsafe fn on_entry(&self, state: &mut ThreadState, role: Role, call: &CUpti_CallbackData) {
        match role {
            Role::Launch(launch_call) => {
                // SAFETY: as for `on_call`.
                let (kind, stream) = unsafe { launch_call.read(call.functionParams) };
                let may_be_untimed =
                    self.recorder.settings.budget.is_some() && !self.switch.is_timing.load(Relaxed);
                let is_named = matches!(kind, LaunchKind::Kernel | LaunchKind::Kernels)
                    && (may_be_untimed || self.records_may_be_misnamed());
                let unloads = self.calls.unloads.count();
                // SAFETY: as for `on_call`.
                let function = is_named
                    .then(|| unsafe { functions::announce(state, call.symbolName, unloads) });
                state.enter_launch(Launch {
                    correlation: Correlation(call.correlationId),
                    kind,
                    context: call.contextUid,
                    stream,
                    function: function.unwrap_or(0),
                });
                if let Some(counters) = self.loaded_counters() {
                    // SAFETY: as for `on_call`, and the exit comes below.
                    state.call.wanted = unsafe { counters.before(kind, call) }.map(Box::new);
                }
            }
            Role::Graph(call) => self.enter_graph_call(state, call),
            // SAFETY: as for `on_call`.
            Role::Managed(kind) => unsafe { self.on_managed(state, kind, call, false) },
            Role::Unload => self.calls.unloads.add(),
            Role::Wait(_) => state.call.waiting_since = Some(Instant::now()),
            Role::Profiler(is_start) => {
                _ = state.write(
                    RecordHeader::with_word(RecordKind::Profiler, is_start.into()),
                    &[],
                    IfFull::Overflow,
                )
            }
            Role::Untraced => {}
        }
    }

    unsafe fn on_exit(&self, state: &mut ThreadState, role: Role, call: &CUpti_CallbackData) {
        // SAFETY: as for `on_call`. Every driver call returns a `CUresult`.
        unsafe {
            let has_failed =
                call.functionReturnValue.cast::<u32>().as_ref().is_some_and(|&status| status != 0);
            match role {
                Role::Launch(_) => {
                    if let Some((wanted, counters)) =
                        state.call.wanted.take().zip(self.loaded_counters())
                    {
                        counters.after(*wanted, call, has_failed);
                    }
                    self.note_captured_kernel(state, call);
                    state.leave_launch(has_failed);
                }
                Role::Graph(kind) => {
                    _ = self.leave_graph_call(state, kind, call.functionParams, !has_failed)
                }
                Role::Managed(kind) => self.on_managed(state, kind, call, !has_failed),
                Role::Wait(kind) if !has_failed => _ = write_wait(state, kind, call),
                Role::Wait(_) | Role::Untraced | Role::Unload | Role::Profiler(_) => {}
            }
        }
    }
}

/// # Safety
///
/// `call` must be CUPTI's for the exit of a wait of that kind.
unsafe fn write_wait(
    state: &mut ThreadState,
    kind: WaitCall,
    call: &CUpti_CallbackData,
) -> Option<()> {
    let duration_ns = state.call.waiting_since.take()?.elapsed().as_nanos() as u64;
    // SAFETY: the caller's promise. It is read only from the calls that have it.
    let handle = || unsafe { call.functionParams.cast::<usize>().read() };
    let (stream, is_for_context) = match kind {
        WaitCall::Stream { is_per_thread } => (shared_stream(handle(), is_per_thread), false),
        WaitCall::NamedContext if ![0, call.context.addr()].contains(&handle()) => return None,
        WaitCall::NamedContext | WaitCall::CurrentContext => (None, true),
    };
    let wait = Wait { context: call.contextUid, stream, is_for_context, duration_ns };
    state.write_value(RecordKind::Wait, &wait, IfFull::Drop);
    Some(())
}

/// Only the outermost call counts, so a runtime call and the driver call inside it count once.
///
/// # Safety
///
/// `call` must come from CUPTI.
unsafe fn time_call(state: &mut ThreadState, is_entry: bool, call: &CUpti_CallbackData) {
    if is_entry {
        state.call.depth += 1;
        if state.call.depth == 1 {
            state.call.entered = state.ticks();
        }
    } else if let Some(depth) = state.call.depth.checked_sub(1) {
        state.call.depth = depth;
        if depth == 0 && !call.functionName.is_null() {
            let header = RecordHeader {
                wide: state.ticks() - state.call.entered,
                ..RecordHeader::new(RecordKind::Api)
            };
            // SAFETY: the name is a static string.
            state.write(
                header,
                unsafe { CStr::from_ptr(call.functionName) }.to_bytes(),
                IfFull::Drop,
            );
        }
    }
}
