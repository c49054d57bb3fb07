//! Pauses recording, or suspends a budget, and waits until that has taken effect.

use crate::os::wait::wait_until;
use crate::process::{FlagRequest, RequestedFlag, Stage, Status};
use crate::profiler::Profiler;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(2);

pub fn set_paused(profiler: &Profiler, is_paused: bool) -> Status {
    let pause = &profiler.context.pause;
    let request = pause.change(is_paused);
    if profiler.cupti.get().is_none() {
        profiler.queues.grant_pause(pause, request);
    }
    wait_for_switch(profiler, pause, request)
}

pub fn suspend_budget(profiler: &Profiler, is_suspended: bool) -> Status {
    let suspension = &profiler.context.suspension;
    wait_for_switch(profiler, suspension, suspension.change(is_suspended))
}

fn wait_for_switch(profiler: &Profiler, flag: &RequestedFlag, request: FlagRequest) -> Status {
    let Some(cupti) = profiler.cupti.get() else {
        flag.confirm(request);
        return Status::Ok;
    };
    Status::in_time(flag.await_confirmation(request, |is_confirmed| {
        cupti.flushes.wake();
        wait_until(TIMEOUT, || {
            is_confirmed() || profiler.context.lifecycle.has_reached(Stage::Ending)
        });
    }))
}
