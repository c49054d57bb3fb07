//! Starts profiling, at the program's first use of NVTX or CUDA.

use crate::control::service;
use crate::drain;
use crate::os::{leak, panics, thread};
use crate::process::{self, Context, Stage, choices};
use crate::profiler::{self, Profiler};
use crate::queue::producer::EventProducer;
use crate::shutdown::{exit, signals};
use kerntally_collector::environment::ranks;
use kerntally_collector::settings::{self, Settings};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// This can run inside `dlopen` or `cuInit`, so it never waits for another thread.
pub fn get_or_start() -> &'static Profiler {
    if let Some(profiler) = profiler::current() {
        return profiler;
    }
    let (mut settings, mut problems) = Settings::from_variables(|name| std::env::var_os(name));
    choices::apply(&mut settings);
    if let Some(parent) = process::parent() {
        settings.start_paused = parent.pause.request().is_on();
    }
    problems.extend(settings::is_enabled().err());

    let profiler = leak(Profiler::new(settings));
    if let Err(winner) = profiler.make_current() {
        return winner;
    }
    let warnings = &profiler.context.warnings;
    for problem in problems {
        warnings.warn(format!("{problem}; using the default"));
    }
    // A launcher has said these already.
    if ranks::attempt().is_none() {
        for warning in settings::mistyped_variables() {
            warnings.warn(warning);
        }
    }
    if let Err(problem) = profiler.context.settings.check_metrics() {
        warnings.warn(format!("no kernel gets counters: {problem}"));
    }
    start_threads(profiler);
    profiler
}

/// For a thread's first record.
pub fn connect_thread() -> EventProducer {
    EventProducer::new(get_or_start().queues)
}

fn start_threads(profiler: &'static Profiler) {
    // A forked child inherits these.
    static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
    if !HAS_HANDLERS.swap(true, Relaxed) {
        panics::report_panics();
        exit::finish_at_exit();
    }
    let Context { settings, lifecycle, warnings, .. } = profiler.context;
    let run = move || drain::run(profiler, |id| service::start(profiler, id));
    match thread::spawn("kerntally-drain", run) {
        Ok(thread) => {
            lifecycle.drain.set(thread);
            // Such a process has no preload to hide a handler, and so far nothing to clean up.
            if !choices::is_unsaved() || settings.timeline {
                signals::install();
            }
            if settings.hardware {
                profiler.sampler.start();
            }
        }
        Err(error) => {
            warnings
                .warn(format!("cannot start a thread, so this process is not profiled: {error}"));
            lifecycle.advance(Stage::Done);
        }
    }
}
