//! Starts profiling in a process that no launcher prepared, and stops it. A forked child inherits
//! all of this.

use super::{Status, wait_for_kernels};
use crate::hardware::Sampler;
use crate::recorder::{self, Recorder};
use crate::{cupti, is_enabled, preload, variables};
use cupti_sys::driver::Driver;
use kerntally_collector::other_tools::*;
use kerntally_collector::output::unique_suffix;
use kerntally_collector::settings::{self, Settings, variable};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static WAS_ACTIVATED: AtomicBool = AtomicBool::new(false);
static IS_DEACTIVATED: AtomicBool = AtomicBool::new(false);
static WAS_PAUSED: AtomicBool = AtomicBool::new(false);
/// Whether the program called pause or resume before anything had started, and which.
static HAS_EARLY_REQUEST: AtomicBool = AtomicBool::new(false);
static STARTS_PAUSED: AtomicBool = AtomicBool::new(false);
/// Whether the Python package started profiling, and whether that was with no output folder.
static IS_PYTHONS: AtomicBool = AtomicBool::new(false);
static IS_UNSAVED: AtomicBool = AtomicBool::new(false);
static OUTPUT: OnceLock<PathBuf> = OnceLock::new();

/// Puts what the program has chosen so far in place of the environment's settings.
pub fn apply_choices(settings: &mut Settings) {
    settings.output = OUTPUT.get().cloned().or(settings.output.take());
    if HAS_EARLY_REQUEST.load(SeqCst) {
        settings.start_paused = STARTS_PAUSED.load(SeqCst);
    }
    // The package follows these two itself.
    if IS_PYTHONS.load(SeqCst) {
        (settings.hardware, settings.hardware_path) = (false, None);
        IS_UNSAVED.store(settings.output.is_none(), SeqCst);
    }
    if is_unsaved() {
        settings.output = Some(std::env::temp_dir().join(format!("kerntally-{}", unique_suffix())));
    }
}

/// Whether results leave the process only as snapshots. The output folder is then this process's own,
/// is made only for raw samples or a timeline, and is removed at the end.
pub fn is_unsaved() -> bool {
    IS_UNSAVED.load(SeqCst)
}

pub fn is_deactivated() -> bool {
    IS_DEACTIVATED.load(SeqCst)
}

/// Whether the variables that load us are only left over from a parent's activation.
pub fn is_left_to_parent() -> bool {
    !WAS_ACTIVATED.load(SeqCst) && variable(ACTIVATED_VARIABLE).is_some()
}

fn is_injected() -> bool {
    let is_ours = |ours: PathBuf| other_tool(NVTX_VARIABLE, &ours).is_none();
    variable(NVTX_VARIABLE).is_some() && preload::own_path().is_some_and(is_ours)
}

/// Under a launcher, profiling is on before the first use of NVTX or CUDA too.
pub fn active() -> Option<&'static Recorder> {
    let starts = || (is_enabled() && is_injected()).then(recorder::get_or_start);
    recorder::current().or_else(starts).filter(|_| !is_deactivated())
}

/// Before activation it starts nothing, and says how recording is to begin.
pub fn set_paused(is_paused: bool) -> Status {
    if !is_enabled() || is_deactivated() {
        return Status::Off;
    }
    STARTS_PAUSED.store(is_paused, SeqCst);
    HAS_EARLY_REQUEST.store(true, SeqCst);
    active().map_or(Status::Ok, |recorder| recorder.set_paused(is_paused))
}

pub fn activate(output: Option<PathBuf>) -> Status {
    let Some(library) = preload::own_path().filter(|_| settings::is_enabled() != Ok(false)) else {
        return Status::Off;
    };
    if let Some(output) = output.filter(|_| is_first()) {
        if let Err(error) = std::fs::create_dir_all(&output) {
            crate::guard::eprint_line(&format!(
                "cannot use the output folder {}: {error}",
                output.display()
            ));
            return Status::Failed;
        }
        let _ = OUTPUT.set(output);
    }
    WAS_ACTIVATED.store(true, SeqCst);
    if !is_injected() {
        variables::set(ACTIVATED_VARIABLE, "1");
        preload::point_at(&library);
    }

    let recorder = recorder::get_or_start();
    // Otherwise the driver calls us when it starts.
    if !nsys_has_cuda() && Driver::if_started().is_some() {
        cupti::attach(recorder);
        recorder.tracer().into_iter().for_each(|tracer| tracer.flusher.cuda_is_up());
    }
    let status = if IS_DEACTIVATED.swap(false, SeqCst) { reactivate(recorder) } else { Status::Ok };
    if matches!(recorder.tracer.get(), Some(None)) { Status::Failed } else { status }
}

pub fn activate_for_python() -> Status {
    if is_first() {
        for flag in [&IS_PYTHONS, &STARTS_PAUSED, &HAS_EARLY_REQUEST] {
            flag.store(true, SeqCst);
        }
    }
    activate(None)
}

fn is_first() -> bool {
    recorder::current().is_none() && (!is_injected() || is_left_to_parent())
}

fn reactivate(recorder: &'static Recorder) -> Status {
    recorder.snapshot(None, true);
    // The profile on disk says that it is final.
    let saved = recorder.save_now();
    recorder.sampler.go_on().wait();
    saved.and(recorder.set_paused(WAS_PAUSED.load(SeqCst)))
}

pub fn deactivate(recorder: &'static Recorder) -> Status {
    // First, since a replay that is running at a pause is not timed.
    let has_all = wait_for_kernels(recorder, recorder.settings.exit_timeout);
    WAS_PAUSED.store(recorder.pause.request().is_on(), SeqCst);
    IS_DEACTIVATED.store(true, SeqCst);
    let is_paused = recorder.set_paused(true) == Status::Ok;
    let has_stopped = recorder.stop_sampling(Sampler::suspend);
    recorder.checkpoint().and(Status::in_time(has_all && is_paused && has_stopped))
}
