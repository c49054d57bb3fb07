//! A host and a device whose every moment is known.

use crate::support::{Timeline, show, timeline_with};
use kerntally_collector::base::time::Interval;
use kerntally_collector::event::*;
use kerntally_collector::output::idle;
use kerntally_collector::profile::{Profile, Steps};

pub const US: u64 = 1000;
pub const MS: u64 = 1000 * US;

/// A host that takes 10 µs for a launch, and a device that runs each stream in order.
pub struct Program {
    pub timeline: Timeline,
    pub streams: [u64; 2],
    pub stream: usize,
    pub launches: u32,
}

pub fn program(flags: &[(&str, &str)]) -> Program {
    let mut program = live_program(flags);
    program.timeline.act(Action::Timing(Timing::ByAnotherTool));
    program
}

/// Our timing has its cost in this one.
pub fn live_program(flags: &[(&str, &str)]) -> Program {
    let mut timeline = timeline_with(flags);
    timeline.now = 10 * MS;
    Program { timeline, streams: [0; 2], stream: 0, launches: 0 }
}

impl Program {
    pub fn work(&mut self, ns: u64) -> &mut Self {
        self.timeline.now += ns;
        self
    }

    pub fn range(&mut self, name: &str, body: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.timeline.push(name);
        body(self).timeline.pop();
        self
    }

    pub fn run(&mut self, kind: LaunchKind, work: Work, latency_ns: u64, ns: u64) -> &mut Self {
        self.launches += 1;
        self.timeline.launch_as(self.launches, kind);
        let start = self.streams[self.stream].max(self.timeline.now + latency_ns);
        self.streams[self.stream] = start + ns;
        self.timeline.event(Event::Operation(Operation {
            correlation: Correlation(self.launches),
            device: 0,
            stream: self.stream as u32,
            time: Some(Interval { start, end: start + ns }),
            work,
            node: None,
            source_node: None,
        }));
        if self.launches.is_multiple_of(7) {
            self.timeline.settle();
        }
        self.work(10 * US)
    }

    pub fn named(&mut self, name: &str, latency_ns: u64, ns: u64) -> &mut Self {
        let work = Work::Kernel { name, config: Default::default(), details: Default::default() };
        self.run(LaunchKind::Kernel, work, latency_ns, ns)
    }

    pub fn kernel(&mut self, ns: u64) -> &mut Self {
        self.named("k", 0, ns)
    }

    pub fn copy(&mut self, to: Memory, memory: HostMemory, bytes: u64, ns: u64) -> &mut Self {
        let from = if to == Memory::Host { Memory::Device } else { Memory::Host };
        let work =
            Work::Transfer { kind: Transfer::Copy(from, to), bytes, host_memory: Some(memory) };
        self.run(LaunchKind::Transfer, work, 0, ns);
        if memory == HostMemory::Pageable {
            self.timeline.now = self.timeline.now.max(self.streams[self.stream]);
        }
        self
    }

    pub fn call(&mut self, on: HostCall, duration_ns: u64) -> &mut Self {
        self.work(duration_ns).timeline.act(Action::Spent(Spent {
            on,
            duration_ns,
            is_over: true,
        }));
        self
    }

    pub fn wait(&mut self) -> &mut Self {
        let ns = self.streams[0].max(self.streams[1]).saturating_sub(self.timeline.now);
        self.call(HostCall::Wait, ns)
    }

    pub fn collect_garbage(&mut self, thread: u32, ns: u64) -> &mut Self {
        self.timeline.thread(thread);
        self.call(HostCall::Collection, ns).timeline.thread(1);
        self
    }

    pub fn finish(&mut self) -> Profile {
        self.timeline.finish()
    }
}

pub fn steps(profile: &Profile) -> &Steps {
    profile.diagnosis().unwrap().steps
}

/// 40 steps of 10 ms on the device and 3 ms on the host, after `first` in each.
pub fn train(first: impl Fn(&mut Program, u64) -> &mut Program) -> Profile {
    let mut program = program(&[]);
    for step in 0..40 {
        program.range("step", |program| {
            first(program, step)
                .range("model", |it| (0..30).fold(it, |it, _| it.work(90 * US).kernel(5 * US)));
            program.range("loss", |it| it.kernel(9850 * US))
        });
    }
    program.finish()
}

/// The rows of `idle.csv` from 1 ms up, in whole milliseconds.
pub fn idle_ms(profile: &Profile) -> Vec<String> {
    let rows = idle::rows(profile).filter(|row| row.sum.ns >= MS / 2);
    let rounded = |line: String| {
        let (start, ns) = line.rsplit_once(' ').unwrap();
        format!("{start} {}", (ns.parse::<u64>().unwrap() + MS / 2) / MS)
    };
    show(idle::table(profile, rows), "cause gaps idle_ns").into_iter().map(rounded).collect()
}
