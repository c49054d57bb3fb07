//! A builder that lets a test read like the timeline that it describes.

pub mod hostile;
pub mod programs;
pub mod simulation;

use kerntally_collector::Collector;
use kerntally_collector::base::kernel_names;
use kerntally_collector::base::time::{Interval, Nanos};
use kerntally_collector::event::*;
use kerntally_collector::output::{Table, kernels, ranges};
use kerntally_collector::profile::{Process, Profile};
use kerntally_collector::settings::{self, Settings};
use std::collections::BTreeMap;

/// Each host event takes 10 ns. A name such as `1:io` is `io` in domain 1, which is called `d1`.
pub struct Timeline {
    pub collector: Collector,
    pub now: u64,
    thread: u32,
    device: u32,
    stream: u64,
}

pub fn timeline() -> Timeline {
    timeline_with(&[])
}

/// Each setting is a flag's name and its value.
pub fn timeline_with(flags: &[(&str, &str)]) -> Timeline {
    let mut settings = Settings::default();
    for (name, value) in flags {
        let setting = settings::ALL.iter().find(|setting| setting.name == *name).unwrap();
        setting.apply(&mut settings, value.as_ref()).unwrap();
    }
    let mut collector = Collector::new(&settings, Nanos(0));
    for (id, name) in [(1, "d1"), (2, "d2")] {
        collector.handle(Event::Domain { id: DomainId(id), name });
    }
    Timeline { collector, now: 0, thread: 1, device: 0, stream: 0 }
}

pub fn annotation(name: &str) -> Annotation<'_> {
    let (domain, name) = name.split_once(':').unwrap_or(("0", name));
    Annotation::new(DomainId(domain.parse().unwrap()), name.as_bytes(), None)
}

impl Timeline {
    pub fn event(&mut self, event: Event) -> &mut Self {
        self.collector.handle(event);
        self
    }

    pub fn act(&mut self, action: Action) -> &mut Self {
        self.now += 10;
        self.event(Event::Host { at: Nanos(self.now), thread: ThreadId(self.thread), action })
    }

    pub fn thread(&mut self, thread: u32) -> &mut Self {
        self.thread = thread;
        self
    }

    pub fn stream(&mut self, stream: u64) -> &mut Self {
        self.stream = stream;
        self
    }

    /// Switches to a new autograd thread.
    pub fn helper(&mut self, thread: u32) -> &mut Self {
        self.thread(thread).act(Action::Began { os_id: thread, name: b"pt_autograd_0" })
    }

    pub fn graph(&mut self, change: GraphChange) -> &mut Self {
        self.act(Action::Graph(change))
    }

    pub fn device(&mut self, device: u32) -> &mut Self {
        self.device = device;
        self
    }

    pub fn push(&mut self, name: &str) -> &mut Self {
        self.act(Action::Push(annotation(name)))
    }

    pub fn pop(&mut self) -> &mut Self {
        self.pop_in(0)
    }

    pub fn pop_in(&mut self, domain: u16) -> &mut Self {
        self.act(Action::Pop(DomainId(domain)))
    }

    pub fn start(&mut self, id: u64, name: &str) -> &mut Self {
        self.act(Action::Start(StartId(id), annotation(name)))
    }

    pub fn end(&mut self, id: u64) -> &mut Self {
        self.act(Action::End(StartId(id)))
    }

    pub fn launch(&mut self, correlation: u32) -> &mut Self {
        self.launch_as(correlation, LaunchKind::Kernel)
    }

    pub fn launch_as(&mut self, correlation: u32, kind: LaunchKind) -> &mut Self {
        self.act(Action::Launch(Launch {
            correlation: Correlation(correlation),
            kind,
            context: 1,
            stream: Some(self.stream),
            function: 0,
            shape: Shape::NONE,
        }))
    }

    /// The record of a kernel called `k`.
    pub fn ran(&mut self, correlation: u32, start: u64, end: u64) -> &mut Self {
        self.ran_named(correlation, "k", start, end)
    }

    pub fn ran_named(&mut self, correlation: u32, name: &str, start: u64, end: u64) -> &mut Self {
        self.event(Event::Operation(Operation {
            correlation: Correlation(correlation),
            device: self.device,
            stream: self.stream as u32,
            time: Some(Interval { start, end }),
            work: Work::Kernel {
                name,
                config: LaunchConfig::default(),
                details: Default::default(),
            },
            node: None,
            source_node: None,
        }))
    }

    /// A launch and its record at once.
    pub fn kernel(&mut self, length: u64) -> &mut Self {
        let (correlation, start) = (u32::MAX, self.now * 1000);
        self.launch(correlation).ran(correlation, start, start + length)
    }

    pub fn settle(&mut self) -> &mut Self {
        let now = Nanos(self.now + 1);
        self.event(Event::Settled { before: now, now, gpu_floor: 0 })
    }

    pub fn feedback(&mut self) -> kerntally_collector::budget::Feedback {
        self.collector.feedback()
    }

    fn process(&self) -> Process {
        Process { end: Nanos(self.now + 10), ..Process::default() }
    }

    pub fn snapshot(&mut self) -> Profile {
        let process = self.process();
        Profile::from_iter([self.collector.snapshot(process)])
    }

    /// With a reset.
    pub fn part(&mut self) -> Profile {
        let process = self.process();
        self.collector.since_reset(process, true)
    }

    pub fn finish(&mut self) -> Profile {
        Profile::from_iter([
            std::mem::replace(&mut self.collector, timeline().collector).finish(self.process())
        ])
    }
}

pub type Record = BTreeMap<&'static str, String>;

pub fn records(table: Table) -> Vec<Record> {
    let columns = table.columns;
    let record = |row: Vec<_>| {
        assert_eq!(row.len(), columns.len());
        let cells = row.iter().map(|cell: &kerntally_collector::output::Cell| cell.plain().into());
        columns.iter().copied().zip(cells).collect()
    };
    table.rows.map(record).collect()
}

/// Each row as `path: a b c`, with `-` for an empty cell.
pub fn show(table: Table, columns: &str) -> Vec<String> {
    let line = |record: Record| {
        let cell = |column| Some(record[column].as_str()).filter(|c| !c.is_empty()).unwrap_or("-");
        let cells: Vec<_> = columns.split(' ').map(cell).collect();
        format!("{}: {}", record["path"], cells.join(" "))
    };
    records(table).into_iter().map(line).collect()
}

pub fn ranges(profile: &Profile, columns: &str) -> Vec<String> {
    show(ranges::table(profile, profile.ids()), columns)
}

pub fn kernels(profile: &Profile, columns: &str) -> Vec<String> {
    show(kernels::table(profile, &kernel_names::readable(&profile.names)), columns)
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

/// Twelve letters that no other number gives.
pub fn word(number: u64) -> String {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..12).map(|place| char::from(b'g' + (mixed >> (4 * place) & 15) as u8)).collect()
}
