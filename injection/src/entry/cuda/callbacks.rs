//! CUPTI's calls to us on the program's own threads: launches, graphs and other CUDA calls.

use super::fast_path;
use crate::counters::CountersSlot;
use crate::cupti::api_calls::{Role, WaitCall, shared_stream};
use crate::cupti::driver_calls::{DRIVER_CALLS, context_number};
use crate::cupti::shapes::Form;
use crate::cupti::{CuptiParts, gated_call, kernel_names};
use crate::os::{panics, thread};
use crate::queue::producer::IfFull;
use crate::queue::record::{RecordHeader, RecordKind};
use crate::shutdown::{exit, fatal_signal};
use crate::thread_state::{self, ThreadState};
use crate::{python, start};
use cupti_sys::cupti::*;
use kerntally_collector::event::{Launch, LaunchKind, Shape, Wait};
use std::ffi::{CStr, c_void};
use std::time::Instant;

/// The resource callbacks that are wanted, besides those of graphs.
pub const RESOURCES: [CUpti_CallbackId; 3] = [
    CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
    CUPTI_CBID_RESOURCE_MODULE_LOADED,
];
pub const STATES: [CUpti_CallbackId; 2] = [CUPTI_CBID_STATE_FATAL_ERROR, CUPTI_CBID_STATE_ERROR];

/// What CUPTI hands to each callback.
pub struct CallbackData {
    pub cupti: CuptiParts,
    pub counters: &'static CountersSlot,
}

/// # Safety
///
/// `ours` must be a [`CallbackData`], and `data` what CUPTI documents for `domain`.
pub unsafe extern "C" fn on_callback(
    ours: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: the conditions above.
    unsafe {
        let fast = || {
            let parts = &ours.cast::<CallbackData>().as_ref()?.cupti;
            fast_path::try_call(parts, id, data.cast::<CUpti_CallbackData>().as_ref()?)
        };
        if domain != CUPTI_CB_DOMAIN_DRIVER_API || fast().is_none() {
            in_full(ours, domain, id, data);
        }
    }
}

/// # Safety
///
/// As for [`on_callback`].
#[inline(never)]
unsafe extern "C" fn in_full(
    ours: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: the conditions above.
    unsafe {
        let Some(ours) = ours.cast::<CallbackData>().as_ref() else { return };
        let handle = || _ = panics::catch_panic(None, || ours.handle(domain, id, data));
        let guest = ours.cupti.guest;
        if guest.has_come() {
            panics::catch_panic_always(|| guest.share_callback(domain, id, data, handle));
        } else {
            handle();
        }
    }
}

impl CallbackData {
    /// # Safety
    ///
    /// `data` must be what CUPTI documents for `domain`.
    unsafe fn handle(
        &self,
        domain: CUpti_CallbackDomain,
        id: CUpti_CallbackId,
        data: *const c_void,
    ) -> Option<()> {
        // SAFETY: this function's conditions.
        unsafe {
            let call = || data.cast::<CUpti_CallbackData>().as_ref();
            match domain {
                CUPTI_CB_DOMAIN_RESOURCE => self.on_resource(id, data.cast())?,
                CUPTI_CB_DOMAIN_STATE => self.on_error(id, data.cast::<CUpti_StateData>().as_ref()),
                CUPTI_CB_DOMAIN_DRIVER_API => self.on_driver_call(id, call()?),
                CUPTI_CB_DOMAIN_RUNTIME_API => self.on_call(None, call()?),
                _ => {}
            }
        }
        Some(())
    }

    /// # Safety
    ///
    /// `call` must be what CUPTI passes for the driver's callback `id`.
    #[inline]
    unsafe fn on_driver_call(&self, id: CUpti_CallbackId, call: &CUpti_CallbackData) {
        let CuptiParts { calls, gate, flushes, timing, device_launches, .. } = self.cupti;
        let role = calls.role(id);
        let is_gated = role.is_some_and(Role::is_gated);
        let launch = if let Some(Role::Launch(launch)) = role { Some(launch) } else { None };
        // SAFETY: `call` is CUPTI's, and `role` is that call's.
        unsafe {
            if let Some(counters) = self.counters.get() {
                // The calls that replay a kernel are not the program's.
                if thread::is_ours() {
                    return;
                }
                counters.on_call(id, call);
            }
            if call.callbackSite == CUPTI_API_ENTER {
                let instance = launch.and_then(|launch| launch.instance(call.functionParams));
                let is_suspended = instance.is_some_and(|it| device_launches.suspend_for(it));
                if is_gated && !is_suspended {
                    gated_call::enter(gate, call);
                }
                if is_gated {
                    DRIVER_CALLS.check_wrapped();
                }
                if launch.is_some() {
                    timing.count_launch(instance.is_some());
                    // Otherwise our wrapper has done this.
                    if python::is_on() && !DRIVER_CALLS.is_inside() {
                        python::before_launch(start::connect_thread, true);
                    }
                }
                return self.on_call(role, call);
            }
            self.on_call(role, call);
            if launch.is_some() {
                device_launches.resume();
            }
            if is_gated {
                gated_call::leave(gate, flushes, call);
            }
        }
        // A fatal signal that came during this launch call was held back until here.
        if launch.is_some() && fatal_signal::is_dying() {
            exit::finish_current();
        }
    }

    /// # Safety
    ///
    /// `data` must be null or what CUPTI passes for `id`.
    unsafe fn on_resource(
        &self,
        id: CUpti_CallbackId,
        data: *const CUpti_ResourceData,
    ) -> Option<()> {
        // SAFETY: this function's conditions, and `id` says what the descriptor is.
        unsafe {
            match id {
                CUPTI_CBID_RESOURCE_CONTEXT_CREATED => self.cupti.flushes.cuda_is_up(),
                CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING => {
                    DRIVER_CALLS.note_unload();
                    self.counters.get()?.context_ends(data.as_ref()?.context);
                }
                CUPTI_CBID_RESOURCE_MODULE_LOADED => {
                    let module =
                        data.as_ref()?.resourceDescriptor.cast::<CUpti_ModuleResourceData>();
                    for (kernel, call) in self.cupti.device_launches.on_module(module.as_ref()?) {
                        let header = RecordHeader::with_word(RecordKind::DeviceCall, call as u32);
                        thread_state::with(start::connect_thread, |state| {
                            state.write(header, kernel, IfFull::Overflow)
                        });
                    }
                }
                _ => {
                    let graph = data.as_ref()?.resourceDescriptor.cast();
                    let is_new = id == CUPTI_CBID_RESOURCE_GRAPH_CREATED;
                    if is_new && python::is_on() && !DRIVER_CALLS.is_inside() {
                        python::before_capture(start::connect_thread);
                    }
                    thread_state::with(start::connect_thread, |state| {
                        self.cupti.graphs.on_graph(state, id, graph)
                    });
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
            self.cupti.library.give_up();
        }
        // SAFETY: this function's conditions. The message is null or a C string.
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
            self.cupti.context.warnings.warn_gravely(format!(
                "CUPTI has failed, and times nothing from now on ({reason})"
            ));
        } else {
            self.cupti.context.warnings.warn(format!("CUPTI reports an error ({reason})"));
        }
    }

    /// # Safety
    ///
    /// `call` must come from CUPTI, and `role` be that call's.
    #[inline]
    unsafe fn on_call(&self, role: Option<Role>, call: &CUpti_CallbackData) {
        let is_entry = call.callbackSite == CUPTI_API_ENTER;
        // SAFETY: the conditions above.
        thread_state::with(start::connect_thread, |state| unsafe {
            match role {
                Some(role) if is_entry => self.on_entry(state, role, call),
                Some(role) => self.on_exit(state, role, call),
                None => {}
            }
            if self.cupti.context.settings.api {
                time_call(state, is_entry, call);
            }
        });
    }

    /// # Safety
    ///
    /// As for [`Self::on_call`], at a call's entry.
    unsafe fn on_entry(&self, state: &mut ThreadState, role: Role, call: &CUpti_CallbackData) {
        match role {
            Role::Launch(launch_call) => {
                // SAFETY: as for `on_call`.
                let (kind, stream) = unsafe { launch_call.read(call.functionParams) };
                let CuptiParts { context, calls, buffers, guest, .. } = self.cupti;
                let has_budget = context.settings.budget.is_some();
                let is_named = matches!(kind, LaunchKind::Kernel | LaunchKind::Kernels)
                    && (has_budget || calls.records_may_be_misnamed() || guest.is_watching());
                let unloads = DRIVER_CALLS.unloads();
                // SAFETY: as for `on_call`.
                let function = is_named
                    .then(|| unsafe { kernel_names::announce(state, call.symbolName, unloads) });
                let function = function.unwrap_or(0);
                let mut shape = Shape::NONE;
                if has_budget {
                    // SAFETY: as for `on_call`.
                    let dimensions = unsafe { launch_call.dimensions(call.functionParams) };
                    shape = Form::of(kind, function, dimensions).launch(state);
                }
                let correlation = calls.correlations.of(call.correlationId);
                if matches!(kind, LaunchKind::Graph(_)) {
                    buffers.unanswered_graphs.add(correlation);
                }
                state.call.graphs.has_added_node = false;
                state.enter_launch(Launch {
                    correlation,
                    kind,
                    context: context_number(call.context.addr()),
                    stream,
                    function,
                    shape,
                });
                if let Some(counters) = self.counters.get() {
                    // SAFETY: as for `on_call`, and the exit comes below.
                    unsafe { counters.before(kind, call) };
                }
            }
            Role::Graph(call) => self.cupti.graphs.enter_graph_call(state, call),
            // SAFETY: as for `on_call`.
            Role::Managed(kind) => unsafe {
                self.cupti.managed_memory.on_call(state, kind, call, false)
            },
            Role::Unload => DRIVER_CALLS.note_unload(),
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

    /// # Safety
    ///
    /// As for [`Self::on_call`], at a call's exit.
    unsafe fn on_exit(&self, state: &mut ThreadState, role: Role, call: &CUpti_CallbackData) {
        // SAFETY: as for `on_call`. Every driver call returns a `CUresult`.
        unsafe {
            let has_failed =
                call.functionReturnValue.cast::<u32>().as_ref().is_some_and(|&status| status != 0);
            match role {
                Role::Launch(_) => {
                    if let Some(counters) = self.counters.get() {
                        counters.after(call, has_failed, state.call.graphs.has_added_node);
                    }
                    if let Some(Launch { kind: LaunchKind::Graph(_), correlation, .. }) = state
                        .current_launch()
                        .filter(|_| has_failed || state.call.graphs.has_added_node)
                    {
                        self.cupti.buffers.unanswered_graphs.cancel(correlation);
                    }
                    self.cupti.graphs.note_captured_kernel(state, call);
                    state.leave_launch(has_failed);
                }
                Role::Graph(kind) => {
                    _ = self.cupti.graphs.leave_graph_call(
                        state,
                        kind,
                        call.functionParams,
                        !has_failed,
                    )
                }
                Role::Managed(kind) => {
                    self.cupti.managed_memory.on_call(state, kind, call, !has_failed)
                }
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
    // SAFETY: this function's conditions. It is read only from the calls that have it.
    let handle = || unsafe { call.functionParams.cast::<usize>().read() };
    let (stream, is_for_context) = match kind {
        WaitCall::Stream { is_per_thread } => (shared_stream(handle(), is_per_thread), false),
        WaitCall::NamedContext if ![0, call.context.addr()].contains(&handle()) => return None,
        WaitCall::NamedContext | WaitCall::CurrentContext => (None, true),
    };
    let wait =
        Wait { context: context_number(call.context.addr()), stream, is_for_context, duration_ns };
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
