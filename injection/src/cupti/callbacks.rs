//! CUPTI's calls to us on the program's own threads: launches and resources.

use super::Tracer;
use crate::record::{Header, Kind};
use crate::rings::IfFull;
use crate::{guard, lane};
use cupti_sys::cupti::*;
use kerntally_collector::event::{Correlation, Launch, LaunchKind};
use std::ffi::{CStr, c_void};

/// Well above the ids of today's driver calls.
const MOST_IDS: u32 = 2048;
const RESOURCES: [CUpti_CallbackId; 2] =
    [CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED];

/// What each driver call is to us, by callback id.
pub struct Calls(Vec<Option<LaunchKind>>);

impl Calls {
    /// Goes by the names that the loaded CUPTI gives, so that it asks only for calls that this
    /// version has, and finds variants that are newer than kerntally.
    pub fn classify(cupti: &Cupti) -> Self {
        let kind_of = |id| {
            let mut name = std::ptr::null();
            // SAFETY: CUPTI stores a static string for an id that it knows.
            let name = unsafe {
                let status = cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &mut name);
                (status == CUPTI_SUCCESS && !name.is_null()).then(|| CStr::from_ptr(name))
            };
            launch_kind(name?.to_str().ok()?)
        };
        Self((0..MOST_IDS).map(kind_of).collect())
    }

    pub fn wanted(&self) -> impl Iterator<Item = (CUpti_CallbackDomain, CUpti_CallbackId)> {
        let launches = (0..).zip(&self.0).filter(|(_, kind)| kind.is_some());
        let launches = launches.map(|(id, _)| (CUPTI_CB_DOMAIN_DRIVER_API, id));
        launches.chain(RESOURCES.map(|id| (CUPTI_CB_DOMAIN_RESOURCE, id)))
    }
}

fn launch_kind(name: &str) -> Option<LaunchKind> {
    // Suffixes such as `_v2` and `_ptsz` do not matter.
    match name.split('_').next()? {
        "cuGraphLaunch" => Some(LaunchKind::Graph),
        "cuLaunchCooperativeKernelMultiDevice" => Some(LaunchKind::Kernels),
        "cuLaunchHostFunc" => None,
        name => name.starts_with("cuLaunch").then_some(LaunchKind::Kernel),
    }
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
    guard::entry(None, || unsafe {
        let tracer = tracer.cast::<Tracer>().as_ref()?;
        match domain {
            CUPTI_CB_DOMAIN_DRIVER_API => {
                on_driver_call(tracer, id, data.cast::<CUpti_CallbackData>().as_ref()?)
            }
            CUPTI_CB_DOMAIN_RESOURCE => on_resource(tracer, id),
            _ => None,
        }
    });
}

/// # Safety
///
/// `call` must come from CUPTI.
unsafe fn on_driver_call(
    tracer: &Tracer,
    id: CUpti_CallbackId,
    call: &CUpti_CallbackData,
) -> Option<()> {
    let kind = (*tracer.calls.0.get(id as usize)?)?;
    if call.callbackSite == CUPTI_API_ENTER {
        lane::with(|lane| {
            lane.enter_launch(Launch { correlation: Correlation(call.correlationId), kind })
        })
    } else {
        // SAFETY: every driver call returns a `CUresult`.
        let status = unsafe { call.functionReturnValue.cast::<u32>().as_ref() };
        lane::with(|lane| lane.leave_launch(status.is_some_and(|&status| status != 0)))
    }
}

fn on_resource(tracer: &Tracer, id: CUpti_CallbackId) -> Option<()> {
    match id {
        CUPTI_CBID_RESOURCE_CONTEXT_CREATED => tracer.flusher.cuda_is_up(),
        // A node that is made inside a launch call means that the launch is being captured.
        CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED => lane::with(|lane| {
            if let Some(launch) = lane.current_launch().filter(|l| l.kind != LaunchKind::Graph) {
                lane.write(
                    Header::with_word(Kind::Captured, launch.correlation.0),
                    &[],
                    IfFull::Keep,
                );
            }
        })?,
        _ => {}
    }
    Some(())
}
