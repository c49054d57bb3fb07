//! The settings, in the order that `--help` lists them.

use super::parse::*;
use super::{Form, Setting};

pub const ALL: &[Setting] = &[
    Setting {
        name: "output",
        form: Form::One("DIR"),
        help: "Folder for the results [default for run: a new kerntally-<time> or kerntally-<job>]",
        apply: |settings, value| set(&mut settings.output, Ok(Some(value.into()))),
    },
    Setting {
        name: "job",
        form: Form::One("NAME"),
        help: "Launchers with one name share a folder and a table [default: the scheduler's job]",
        apply: |settings, value| set(&mut settings.job, name(value).map(Some)),
    },
    Setting {
        name: "append",
        form: Form::Switch,
        help: "Add to the results in the folder, as a new attempt",
        apply: |settings, value| set(&mut settings.append, boolean(value)),
    },
    Setting {
        name: "force",
        form: Form::Switch,
        help: "Replace the results in the folder",
        apply: |settings, value| set(&mut settings.force, boolean(value)),
    },
    Setting {
        name: "no-preload",
        form: Form::Switch,
        help: "Do not preload the library; _exit and exec then lose the last second",
        apply: |settings, value| set(&mut settings.no_preload, boolean(value)),
    },
    Setting {
        name: "cupti",
        form: Form::One("FILE"),
        help: "The libcupti to use [default: the program's own, else the toolkit's]",
        apply: |settings, value| set(&mut settings.cupti, existing_file(value).map(Some)),
    },
    Setting {
        name: "exit-timeout",
        form: Form::One("TIME"),
        help: "How long to wait at exit for kernels that are still running [default: 2s]",
        apply: |settings, value| set(&mut settings.exit_timeout, duration(value)),
    },
    Setting {
        name: "flush-interval",
        form: Form::One("TIME"),
        help: "How often each process saves its profile [default: 1s]",
        apply: |settings, value| set(&mut settings.flush_interval, duration(value)),
    },
    Setting {
        name: "inherit",
        form: Form::One("WHO"),
        help: "Threads that take another thread's ranges: auto, all or none [default: auto]",
        apply: |settings, value| set(&mut settings.inherit, inherit(value)),
    },
    Setting {
        name: "no-memory",
        form: Form::Switch,
        help: "Leave out copies and memsets",
        apply: |settings, value| set(&mut settings.no_memory, boolean(value)),
    },
    Setting {
        name: "api",
        form: Form::Switch,
        help: "Also time CUDA runtime and driver calls, in api.csv",
        apply: |settings, value| set(&mut settings.api, boolean(value)),
    },
    Setting {
        name: "by-launch-config",
        form: Form::Switch,
        help: "Split a kernel's rows by grid, block, shared memory and registers",
        apply: |settings, value| set(&mut settings.by_launch_config, boolean(value)),
    },
    Setting {
        name: "keep-counters",
        form: Form::Switch,
        help: "Keep `, seq = N` and `, op_id = N` in range names",
        apply: |settings, value| set(&mut settings.keep_counters, boolean(value)),
    },
    Setting {
        name: "fold",
        form: Form::Many("REGEX=NAME"),
        help: "Rename each range or mark that matches to NAME, which may use $1; repeatable",
        apply: |settings, value| set(&mut settings.folds, each_line(value, fold)),
    },
    Setting {
        name: "domains",
        form: Form::One("LIST"),
        help: "Keep only these NVTX domains, with commas between; `default` is the default one",
        apply: |settings, value| set(&mut settings.domains, list(value)),
    },
    Setting {
        name: "exclude-domains",
        form: Form::One("LIST"),
        help: "Leave out these NVTX domains",
        apply: |settings, value| set(&mut settings.excluded_domains, list(value)),
    },
    Setting {
        name: "ignore-kernel",
        form: Form::Many("REGEX"),
        help: "Leave out, and count, the kernels whose full name matches; repeatable",
        apply: |settings, value| set(&mut settings.ignored_kernels, each_line(value, regex)),
    },
    Setting {
        name: "skip",
        form: Form::One("RANGE=N"),
        help: "Leave out everything until RANGE has ended N times",
        apply: |settings, value| set(&mut settings.skip, skip(value).map(Some)),
    },
    Setting {
        name: "delay",
        form: Form::One("TIME"),
        help: "Leave out everything until the process has run this long",
        apply: |settings, value| set(&mut settings.delay, duration(value)),
    },
    Setting {
        name: "duration",
        form: Form::One("TIME"),
        help: "Leave out everything after recording for this long",
        apply: |settings, value| set(&mut settings.duration, duration(value).map(Some)),
    },
    Setting {
        name: "capture-range",
        form: Form::One("WHEN"),
        help: "cuda-profiler records only between cuProfilerStart and cuProfilerStop [default: none]",
        apply: |settings, value| set(&mut settings.obeys_profiler_calls, capture_range(value)),
    },
    Setting {
        name: "budget",
        form: Form::One("PERCENT"),
        help: "Time kernels only so often that this slows the program by no more; the rest are estimated",
        apply: |settings, value| set(&mut settings.budget, percent(value).map(Some)),
    },
    Setting {
        name: "graphs",
        form: Form::One("HOW"),
        help: "nodes times each kernel of a CUDA graph; whole, each replay as one [default: nodes]",
        apply: |settings, value| set(&mut settings.whole_graphs, whole_graphs(value)),
    },
    Setting {
        name: "start-paused",
        form: Form::Switch,
        help: "Time and record nothing until kerntally_resume, or `kerntally ctl DIR resume`",
        apply: |settings, value| set(&mut settings.start_paused, boolean(value)),
    },
    Setting {
        name: "hardware",
        form: Form::Switch,
        help: "Also sample memory, power and energy, for each range in hardware.csv",
        apply: |settings, value| set(&mut settings.hardware, boolean(value)),
    },
    Setting {
        name: "hardware-interval",
        form: Form::One("TIME"),
        help: "How often the hardware is sampled [default: 100ms]",
        apply: |settings, value| set(&mut settings.hardware_interval, sampling_interval(value)),
    },
    Setting {
        name: "hardware-path",
        form: Form::One("FILE"),
        help: "Where the raw samples go [default: hardware_metrics_<time>.csv in the process's folder]",
        apply: |settings, value| set(&mut settings.hardware_path, new_file(value).map(Some)),
    },
    Setting {
        name: "timeline",
        form: Form::Switch,
        help: "Also store each range, kernel and copy, for `kerntally timeline`",
        apply: |settings, value| set(&mut settings.timeline, boolean(value)),
    },
    Setting {
        name: "timeline-size",
        form: Form::One("SIZE"),
        help: "Where each process's timeline ends [default: 1GB]",
        apply: |settings, value| set(&mut settings.timeline_bytes, size(value)),
    },
    Setting {
        name: "nsys",
        form: Form::Switch,
        help: "Run under Nsight Systems, keep its report, and make the tables from that",
        apply: |settings, value| set(&mut settings.nsys, boolean(value)),
    },
    Setting {
        name: "nsys-args",
        form: Form::One("WORDS"),
        help: "More options for `nsys profile`, split as a shell would",
        apply: |settings, value| set(&mut settings.nsys_arguments, words(value)),
    },
    Setting {
        name: "nsys-path",
        form: Form::One("FILE"),
        help: "The nsys to use [default: the one on the PATH, else in the usual places]",
        apply: |settings, value| set(&mut settings.nsys_path, existing_file(value).map(Some)),
    },
];
