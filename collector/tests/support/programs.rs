//! Random programs, and a slow, obvious account of what each should give.

use super::*;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::event::Event;
use kerntally_collector::profile::Profile;
use proptest::prelude::*;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug)]
pub enum Step {
    Push {
        domain: u16,
        name: u8,
    },
    Pop {
        domain: u16,
    },
    Start {
        name: u8,
    },
    End {
        pick: usize,
    },
    Launch {
        device: u32,
        name: u8,
        delay: u64,
        length: u64,
    },
    /// Delivers the record of one earlier launch.
    Deliver {
        pick: usize,
    },
    Settle,
}

pub type Program = Vec<(u32, Step)>;

pub fn program() -> impl Strategy<Value = Program> {
    let launch = (0..2u32, 0..3u8, 0..200u64, 1..60u64);
    let step = prop_oneof![
        3 => (0..2u16, 0..3u8).prop_map(|(domain, name)| Step::Push { domain, name }),
        3 => (0..2u16).prop_map(|domain| Step::Pop { domain }),
        2 => (0..3u8).prop_map(|name| Step::Start { name }),
        2 => any::<usize>().prop_map(|pick| Step::End { pick }),
        8 => launch.prop_map(|(device, name, delay, length)| Step::Launch { device, name, delay, length }),
        7 => any::<usize>().prop_map(|pick| Step::Deliver { pick }),
        1 => Just(Step::Settle),
    ];
    prop::collection::vec((1..4u32, step), 0..600)
}

#[derive(Clone)]
struct Kernel {
    launched: u64,
    path: String,
    device: u32,
    name: String,
    start: u64,
    end: u64,
}

struct Range {
    thread: u32,
    /// `None` for a start/end range.
    domain: Option<u16>,
    label: String,
    home: String,
    opened: u64,
    closed: Option<u64>,
    kernels: Vec<Kernel>,
}

/// Every range and kernel, kept whole.
#[derive(Default)]
pub struct Reference {
    ranges: Vec<Range>,
    kernels: Vec<Kernel>,
    pub unbalanced: u64,
    end: u64,
}

impl Reference {
    fn open(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.ranges.len()).filter(|&i| self.ranges[i].closed.is_none())
    }

    fn in_path(&self, thread: u32) -> Vec<usize> {
        let own = self.open().filter(move |&i| self.ranges[i].thread == thread);
        let hides = |newer: usize, older: usize| {
            let (a, b) = (&self.ranges[newer], &self.ranges[older]);
            newer > older && a.domain.is_none() && b.domain.is_none() && a.label == b.label
        };
        own.clone().filter(|&i| !own.clone().any(|j| hides(j, i))).collect()
    }

    fn path(&self, thread: u32) -> String {
        let labels: Vec<_> = self.in_path(thread).iter().map(|&i| &*self.ranges[i].label).collect();
        if labels.is_empty() { "(no range)".into() } else { labels.join(" > ") }
    }

    fn begin(&mut self, thread: u32, domain: Option<u16>, label: String, opened: u64) {
        let (home, kernels) = (String::new(), Vec::new());
        self.ranges.push(Range { thread, domain, label, home, opened, closed: None, kernels });
        self.ranges.last_mut().unwrap().home = self.path(thread);
    }

    fn close(&mut self, range: Option<usize>, at: u64) {
        match range {
            Some(range) => self.ranges[range].closed = Some(at),
            None => self.unbalanced += 1,
        }
    }

    pub const COLUMNS: &str =
        "calls host_ns kernels gpu_ns self_gpu_ns busy_ns span_ns gpu_min_ns gpu_max_ns";

    pub fn rows(&self) -> BTreeSet<String> {
        let leaves =
            self.ranges.iter().map(|r| &r.home).chain(self.kernels.iter().map(|k| &k.path));
        let prefixes = leaves.flat_map(|path| {
            path.match_indices(" > ").map(|(at, _)| &path[..at]).chain([path.as_str()])
        });
        prefixes.collect::<BTreeSet<_>>().into_iter().map(|path| self.row(path)).collect()
    }

    fn row(&self, path: &str) -> String {
        let time = |kernels: &mut dyn Iterator<Item = &Kernel>| {
            kernels.map(|k| k.end - k.start).sum::<u64>()
        };
        let below = format!("{path} > ");
        let inside = self.kernels.iter().filter(|k| k.path == path || k.path.starts_with(&below));
        let calls: Vec<_> = self.ranges.iter().filter(|range| range.home == path).collect();
        let (mut busy, mut span) = (0, 0);
        for (call, device) in calls.iter().flat_map(|call| [(call, 0), (call, 1)]) {
            let here = call.kernels.iter().filter(|kernel| kernel.device == device);
            let moments: BTreeSet<u64> = here.flat_map(|k| k.start..k.end).collect();
            busy += moments.len() as u64;
            span += moments.last().map_or(0, |last| last + 1 - moments.first().unwrap());
        }
        let per_call = calls.iter().map(|call| time(&mut call.kernels.iter()));
        let host = calls.iter().map(|call| call.closed.unwrap_or(self.end) - call.opened).sum();
        let if_called = |value: u64| (!calls.is_empty()).then_some(value);
        let cells = [
            Some(calls.len() as u64),
            if_called(host),
            Some(inside.clone().count() as u64),
            Some(time(&mut inside.clone())),
            Some(time(&mut inside.filter(|k| k.path == path))),
            if_called(busy),
            if_called(span),
            per_call.clone().min(),
            per_call.max(),
        ];
        format!("{path}: {}", cells.map(|c| c.map_or("-".into(), |n| n.to_string())).join(" "))
    }

    /// As `kernel device count gpu_ns`.
    pub fn kernel_rows(&self) -> BTreeSet<String> {
        let mut sums: BTreeMap<String, (u64, u64)> = BTreeMap::new();
        for k in &self.kernels {
            let sum = sums.entry(format!("{}: {} {}", k.path, k.name, k.device)).or_default();
            *sum = (sum.0 + 1, sum.1 + k.end - k.start);
        }
        sums.into_iter().map(|(key, (count, ns))| format!("{key} {count} {ns}")).collect()
    }
}

/// Feeds `program` to both the collector and the reference.
pub fn run(program: &Program) -> (Profile, Reference) {
    let (mut t, mut reference) = (timeline_with(&[("inherit", "none")]), Reference::default());
    let mut undelivered: Vec<usize> = Vec::new();
    let deliver = |t: &mut Timeline, id: usize, k: &Kernel| {
        // A stream runs one kernel at a time, so each has its own.
        t.device(k.device).stream(id as u64).ran_named(id as u32, &k.name, k.start, k.end);
        t.stream(0);
    };
    for (thread, step) in program {
        let (thread, t) = (*thread, t.thread(*thread));
        match *step {
            Step::Push { domain, name } => {
                t.push(&format!("{domain}:r{name}"));
                let label =
                    if domain == 0 { format!("r{name}") } else { format!("d{domain}:r{name}") };
                reference.begin(thread, Some(domain), label, t.now);
            }
            Step::Pop { domain } => {
                let is_it = |r: &Range| r.thread == thread && r.domain == Some(domain);
                let top = reference.open().rfind(|&i| is_it(&reference.ranges[i]));
                reference.close(top, t.pop_in(domain).now);
            }
            Step::Start { name } => {
                t.start(reference.ranges.len() as u64, &format!("r{name}"));
                reference.begin(thread, None, format!("r{name}"), t.now);
            }
            Step::End { pick } => {
                let open: Vec<_> =
                    reference.open().filter(|&i| reference.ranges[i].domain.is_none()).collect();
                let range = open.get(pick % (open.len() + 1)).copied();
                reference.close(range, t.end(range.map_or(u64::MAX, |id| id as u64)).now);
            }
            Step::Launch { device, name, delay, length } => {
                undelivered.push(reference.kernels.len());
                let launched = t.launch(reference.kernels.len() as u32).now;
                let (path, name, start) =
                    (reference.path(thread), format!("k{name}"), launched + delay);
                let kernel = Kernel { launched, path, device, name, start, end: start + length };
                for range in reference.in_path(thread) {
                    reference.ranges[range].kernels.push(kernel.clone());
                }
                reference.kernels.push(kernel);
            }
            Step::Deliver { pick } if !undelivered.is_empty() => {
                let id = undelivered.remove(pick % undelivered.len());
                deliver(t, id, &reference.kernels[id]);
            }
            Step::Deliver { .. } => {}
            Step::Settle => {
                let before =
                    undelivered.first().map_or(t.now, |&id| reference.kernels[id].launched);
                t.event(Event::Settled {
                    before: Nanos(before),
                    now: Nanos(t.now),
                    gpu_floor: before,
                });
            }
        }
    }
    undelivered.iter().rev().for_each(|&id| deliver(&mut t, id, &reference.kernels[id]));
    reference.end = t.now + 10;
    (t.finish(), reference)
}
