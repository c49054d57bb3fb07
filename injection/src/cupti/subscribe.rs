//! Makes a client, and turns on the callbacks and records that the settings need.

use super::backlog;
use super::client::{CuptiClient, Party, Refusal};
use super::library::Library;
use super::parts::CuptiParts;
use crate::process::Context;
use cupti_sys::cupti::*;
use kerntally_collector::event::Timing;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

/// The functions that CUPTI is to call, and which of its events they want besides the driver's
/// calls.
pub struct Callbacks {
    pub on_callback: CUpti_CallbackFunc,
    pub data: *mut c_void,
    pub resources: Vec<CUpti_CallbackId>,
    pub states: &'static [CUpti_CallbackId],
    pub on_buffer_requested: CUpti_BuffersCallbackRequestFunc,
    pub on_buffer_completed: CUpti_BuffersCallbackCompleteFunc,
}

// SAFETY: `data` is shared with every thread that CUPTI calls back on.
unsafe impl Send for Callbacks {}

/// Puts a new client in `parts.client`, and has `enable_records` turn its records on. After a
/// failure there is none.
///
/// # Safety
///
/// As for [`CuptiClient::subscribe`], and the buffer callbacks must keep CUPTI's contract.
pub unsafe fn subscribe(
    parts: &CuptiParts,
    callbacks: &Callbacks,
    enable_records: impl FnOnce() -> Result<(), String>,
) -> Result<(), Refusal> {
    let cupti = &parts.library.cupti;
    // SAFETY: the conditions above.
    let client =
        unsafe { CuptiClient::subscribe(parts.library, callbacks.on_callback, callbacks.data) }?;
    parts.client.set(Some(client));
    let outcome = share_buffers(parts.library).and_then(|()| {
        let Callbacks { on_buffer_requested, on_buffer_completed, .. } = *callbacks;
        // SAFETY: the conditions above.
        cupti.check(unsafe {
            cupti.cuptiActivityRegisterCallbacks(on_buffer_requested, on_buffer_completed)
        })?;
        limit_timestamp_buffers(parts.library);
        enable_callbacks(parts, callbacks)?;
        enable_records()
    });
    if outcome.is_err() {
        parts.client.set(None);
    }
    outcome.map_err(Refusal::Unusable)
}

/// With a buffer for each thread, a flush can take it from under a launch, which then crashes.
fn share_buffers(Library { cupti, version, .. }: &Library) -> Result<(), String> {
    if !version.gives_each_thread_a_buffer() {
        return Ok(());
    }
    let (mut size, mut is_on) = (1, 0u8);
    let attribute = CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER;
    // SAFETY: that attribute is a byte.
    let status =
        unsafe { cupti.cuptiActivitySetAttribute(attribute, &mut size, (&raw mut is_on).cast()) };
    cupti.check(status).map_err(|reason| format!("its threads cannot share a buffer ({reason})"))
}

fn limit_timestamp_buffers(Library { cupti, warnings, .. }: &Library) {
    let (mut size, mut limit) = (size_of::<usize>(), backlog::TIMESTAMP_BUFFERS);
    let attribute = CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT;
    // SAFETY: that attribute is a `size_t`.
    let status =
        unsafe { cupti.cuptiActivitySetAttribute(attribute, &mut size, (&raw mut limit).cast()) };
    if let Err(reason) = cupti.check(status) {
        warnings.warn(format!(
            "CUPTI refused to limit its timestamp buffers ({reason}), so behind a kernel that \
             never ends it may take a gigabyte of the host's memory and of the GPU's"
        ));
    }
}

/// CUPTI refuses callbacks that are newer than itself or than the driver, and those can do no work
/// here. Only what every version has is required.
fn enable_callbacks(parts: &CuptiParts, callbacks: &Callbacks) -> Result<(), String> {
    let enable = |domain, id| parts.client.enable_callback(domain, id, true) == CUPTI_SUCCESS;
    let calls = parts.calls.wanted().filter(|&id| parts.client.follow_call(id)).count();
    let resources =
        callbacks.resources.iter().filter(|&&id| enable(CUPTI_CB_DOMAIN_RESOURCE, id)).count();
    if calls == 0 || resources == 0 {
        return Err("it enabled no callback".into());
    }
    parts.client.restore_waits();
    parts.client.restore_guest();
    for &id in callbacks.states {
        enable(CUPTI_CB_DOMAIN_STATE, id);
    }
    if parts.context.settings.api {
        for domain in [CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API] {
            parts.library.cupti.check(parts.client.set_domain_for(Party::Us, domain, true))?;
        }
    }
    Ok(())
}

/// For the process's first client.
pub fn enable_first_records(parts: &CuptiParts) -> Result<(), String> {
    let Library { cupti, version, .. } = parts.library;
    let Context { settings, warnings, pause, .. } = parts.context;
    let can_switch = parts.timing.can_switch();
    if !can_switch && (settings.budget.is_some() || settings.start_paused) {
        warnings.warn(format!(
            "--budget and pausing are not known to be safe with CUPTI {}, so every kernel is \
                 timed; use 12.8, 12.9, or 13.0 update 1 or later",
            cupti.release()
        ));
    }
    if !version.times_conditional_bodies() {
        parts.queues.emit_timing_event(Timing::NoBodies);
    }
    if settings.whole_graphs && !parts.graphs.times_whole_graphs {
        warnings.warn(format!(
            "--graphs whole is not known to be safe with CUPTI {}, so each node is timed; 12.8 \
                 loses launches of whole graphs, so use 13.0 or later",
            cupti.release()
        ));
    } else if settings.whole_graphs {
        // It must be chosen at the start: enabling it later crashes CUPTI.
        parts.client.set_record_kind(CUPTI_ACTIVITY_KIND_GRAPH_TRACE, true)?;
        parts.queues.emit_timing_event(Timing::WholeGraphs);
        let enable = cupti.cuptiActivityEnableDeviceGraph.as_ref();
        // SAFETY: takes no pointer.
        if enable.is_ok_and(|enable| unsafe { enable(1) } == CUPTI_SUCCESS) {
            parts.queues.emit_timing_event(Timing::DeviceGraphs);
        }
    }
    // Where it can, a pause waits with timing on until start-up is over, and then detaches.
    if can_switch && pause.request().is_on() && parts.timing.obstacle().is_some() {
        parts.queues.emit_timing_event(Timing::Off { is_detached: false });
        parts.timing.has_stayed_attached.store(true, Relaxed);
        return Ok(());
    }
    parts.timing.set_timing(true)
}
