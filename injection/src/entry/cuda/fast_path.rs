//! The commonest callback, that of a plain kernel launch, as a short straight path.
//!
//! Between two callbacks the driver runs enough code to push ours out of the nearest caches, so
//! what a hook costs there is mostly the number of lines that it touches. This cannot panic, and
//! leaves whatever is unusual to the full path.

use crate::cupti::CuptiParts;
use crate::cupti::driver_calls::{DRIVER_CALLS, context_number};
use crate::cupti::gated_call::IS_INSIDE;
use crate::os::panics;
use crate::shutdown::fatal_signal;
use crate::{python, thread_state};
use cupti_sys::cupti::*;
use kerntally_collector::event::{Launch, LaunchKind, Shape};

/// Returns `None` if the call must take the full path.
///
/// # Safety
///
/// `call` must be what CUPTI passes for the driver's callback `id`.
#[inline(always)]
pub unsafe fn try_call(
    parts: &CuptiParts,
    id: CUpti_CallbackId,
    call: &CUpti_CallbackData,
) -> Option<()> {
    let CuptiParts { calls, gate, .. } = *parts;
    let launch_call = calls.fast(id).filter(|_| !panics::has_panicked())?;
    // SAFETY: `call` is CUPTI's, for a launch. Every driver call returns a `CUresult`.
    unsafe {
        let kept = call.correlationData.as_mut()?;
        if call.callbackSite == CUPTI_API_ENTER {
            let mut launch = Launch {
                correlation: calls.correlations.of(call.correlationId),
                kind: LaunchKind::Kernel,
                context: context_number(call.context.addr()),
                stream: launch_call.stream(call.functionParams),
                function: 0,
                shape: Shape::NONE,
            };
            DRIVER_CALLS.check_wrapped();
            if python::is_on() && !DRIVER_CALLS.is_inside() {
                return None;
            }
            let unloads = DRIVER_CALLS.unloads();
            if !gate.try_enter() {
                return None;
            }
            let written = thread_state::with_either_shortcut(
                #[inline(always)]
                |state| {
                    if unloads != 0 && calls.names_after_unload {
                        launch.function = state.call.sent.key(call.symbolName, unloads)?;
                    }
                    state.try_enter_launch_fast(launch)
                },
            );
            if written.is_none() {
                leave_gate(parts);
                return None;
            }
            *kept = IS_INSIDE;
        } else {
            let status = *call.functionReturnValue.cast::<u32>().as_ref()?;
            if status != 0 || *kept != IS_INSIDE {
                return None;
            }
            thread_state::with_either_shortcut(thread_state::ThreadState::try_leave_launch_fast)?;
            *kept = 0;
            leave_gate(parts);
            // The full path finds no launch left to end, and carries out the signal.
            if fatal_signal::is_dying() {
                return None;
            }
        }
    }
    Some(())
}

#[inline(always)]
fn leave_gate(parts: &CuptiParts) {
    if parts.gate.leave() {
        parts.flushes.wake();
    }
}
