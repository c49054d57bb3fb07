//! What the program has chosen through the control API. It holds before profiling starts, and a
//! forked child inherits it.

use kerntally_collector::base::unique::unique_suffix;
use kerntally_collector::environment::other_tools::ACTIVATED_VARIABLE;
use kerntally_collector::environment::variable;
use kerntally_collector::settings::{self, Settings};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

static WAS_ACTIVATED: AtomicBool = AtomicBool::new(false);
static IS_DEACTIVATED: AtomicBool = AtomicBool::new(false);
/// Whether the program has called pause or resume, and which.
static HAS_CHOSEN_PAUSED: AtomicBool = AtomicBool::new(false);
static STARTS_PAUSED: AtomicBool = AtomicBool::new(false);
/// Whether the Python package started profiling, and whether that was with no output folder.
static IS_PYTHONS: AtomicBool = AtomicBool::new(false);
static IS_UNSAVED: AtomicBool = AtomicBool::new(false);
static OUTPUT: OnceLock<PathBuf> = OnceLock::new();

/// Puts what the program has chosen so far in place of the environment's settings.
pub fn apply(settings: &mut Settings) {
    settings.output = OUTPUT.get().cloned().or(settings.output.take());
    if HAS_CHOSEN_PAUSED.load(SeqCst) {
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

/// Whether the library is to work in this process. A bad `KERNTALLY` gets a warning at the start.
pub fn is_enabled() -> bool {
    settings::is_enabled() != Ok(false) && !is_left_to_parent()
}

/// Whether the variables that load us are only left over from a parent's activation.
pub fn is_left_to_parent() -> bool {
    !WAS_ACTIVATED.load(SeqCst) && variable(ACTIVATED_VARIABLE).is_some()
}

/// Whether results leave the process only as snapshots. The output folder is then this process's
/// own, is made only for raw samples or a timeline, and is removed at the end.
pub fn is_unsaved() -> bool {
    IS_UNSAVED.load(SeqCst)
}

pub fn is_deactivated() -> bool {
    IS_DEACTIVATED.load(SeqCst)
}

/// Returns whether it was deactivated before.
pub fn set_deactivated(is_deactivated: bool) -> bool {
    IS_DEACTIVATED.swap(is_deactivated, SeqCst)
}

pub fn note_activation() {
    WAS_ACTIVATED.store(true, SeqCst);
}

pub fn note_start_by_python() {
    IS_PYTHONS.store(true, SeqCst);
    choose_paused(true);
}

pub fn choose_paused(is_paused: bool) {
    STARTS_PAUSED.store(is_paused, SeqCst);
    HAS_CHOSEN_PAUSED.store(true, SeqCst);
}

/// The first choice is kept.
pub fn choose_output(folder: PathBuf) {
    let _ = OUTPUT.set(folder);
}
