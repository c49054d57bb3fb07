//! The commonest callback, that of a plain kernel launch, as a short straight path.
//!
//! Between two callbacks the driver runs enough code to push ours out of the nearest caches, so what
//! a hook costs there is mostly the number of lines that it touches. This cannot panic, and
//! leaves whatever is unusual to the full path.

use super::Tracer;
use super::callbacks::IS_INSIDE;
use crate::{guard, lane, signals};
use cupti_sys::cupti::*;
use kerntally_collector::event::{Correlation, Launch, LaunchKind};

impl Tracer {
    /// # Safety
    ///
    /// `call` must be what CUPTI passes for the driver's callback `id`.
    #[inline(always)]
    pub(super) unsafe fn try_call_fast(
        &self,
        id: CUpti_CallbackId,
        call: &CUpti_CallbackData,
    ) -> Option<()> {
        let launch_call = self.calls.fast(id).filter(|_| !guard::has_panicked())?;
        // SAFETY: the caller's promise. Every driver call returns a `CUresult`.
        unsafe {
            let kept = call.correlationData.as_mut()?;
            if call.callbackSite == CUPTI_API_ENTER {
                let mut launch = Launch {
                    correlation: Correlation(call.correlationId),
                    kind: LaunchKind::Kernel,
                    context: call.contextUid,
                    stream: launch_call.stream(call.functionParams),
                    function: 0,
                };
                let unloads = self.calls.unloads.count();
                self.gate.try_enter().then_some(())?;
                if lane::with_either_shortcut(
                    #[inline(always)]
                    |state| {
                        if unloads != 0 && self.calls.names_after_unload {
                            launch.function = state.call.sent.key(call.symbolName, unloads)?;
                        }
                        state.try_enter_launch_fast(launch)
                    },
                )
                .is_none()
                {
                    self.leave_open_gate();
                    return None;
                }
                *kept = IS_INSIDE;
            } else {
                let status = *call.functionReturnValue.cast::<u32>().as_ref()?;
                (status == 0 && *kept == IS_INSIDE).then_some(())?;
                lane::with_either_shortcut(lane::ThreadState::try_leave_launch_fast)?;
                *kept = 0;
                self.leave_open_gate();
                // The full path finds no launch left to end, and carries out the signal.
                (!signals::is_dying()).then_some(())?;
            }
        }
        Some(())
    }

    #[inline(always)]
    fn leave_open_gate(&self) {
        if self.gate.leave() {
            self.wake_switcher();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake_switcher(&self) {
        self.flusher.wake();
    }
}
