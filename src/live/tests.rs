//! A job whose saves, and their times, are made up.

use super::*;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::event::hardware::{HardwareMetric, Uuid};
use kerntally_collector::files::profile_file;
use kerntally_collector::profile::hardware::{Basis, Collection, Sensor, TimeMean, Usage};
use kerntally_collector::profile::*;
use std::fs::{self, File};
use tempfile::TempDir;

pub const WINDOW: Duration = Duration::from_secs(5);
/// Each range's parent and name, and its kernel's name and microseconds.
const RANGES: [(Option<u32>, &str, &str, u64); 5] = [
    (None, "step", "adam_update", 900),
    (Some(0), "forward", "embedding", 400),
    (Some(1), "attention \x1b[2J注意", "flash_attention_forward_kernel_with_a_long_name", 12_000),
    (Some(0), "backward", "gemm", 30_000),
    (None, "evaluate", "argmax", 2_000),
];

pub fn at(second: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(second)
}

pub struct Job {
    folder: TempDir,
    attempt: u32,
    pub watcher: Watcher,
}

impl Job {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { watcher: Watcher::new(vec![folder.path().into()], WINDOW, true), folder, attempt: 1 }
    }

    fn remove(&self, rank: u32) {
        fs::remove_dir_all(self.folder.path().join(format!("rank-{rank}"))).unwrap();
    }

    /// Its first ten steps are evaluated too, and it draws 10 W more in each second.
    pub fn save(&mut self, rank: u32, second: u64, steps: u64) -> Now {
        let uuid = format!("GPU-00000000-0000-0000-0000-{rank:012}");
        let gpu = kerntally_collector::profile::hardware::Gpu {
            id: rank,
            board_uuid: uuid.clone(),
            uuid,
            ..Default::default()
        };
        let ns = second * 1_000_000_000;
        let mean =
            |value: u64| TimeMean { sum: u128::from(value) * u128::from(ns), ns, peak: value };
        let means = [
            (HardwareMetric::Power, 300_000 + 5000 * second),
            (HardwareMetric::MemoryUsed, 40 << 30),
        ];
        let usage = Usage {
            ns,
            means: means.map(|(it, value)| (it, mean(value))).into(),
            ..Usage::default()
        };
        let mut profile = Profile::default();
        profile
            .whole_run
            .usage
            .insert(Sensor::Gpu(Uuid::parse(&gpu.uuid).unwrap(), Basis::Host), usage);
        for (name, (parent, range, kernel, microseconds)) in (0..).zip(RANGES) {
            let mut totals = Totals::default();
            totals.calls.count = if range == "evaluate" { steps.min(10) } else { steps };
            let key = KernelKey { name: NameId(name), device: 0, thread: 0, config: None };
            let durations = totals.kernels.entry(key).or_default();
            for _ in 0..totals.calls.count {
                durations.add(1000 * microseconds);
            }
            let label = Label { kind: RowKind::Range, domain: String::new(), name: range.into() };
            profile.rows.push(Row { parent: parent.map(RangeId), label, totals });
            profile.names.push(kernel.into());
        }
        profile.processes.push(Process {
            id: format!("rank-{rank}"),
            host: "node".into(),
            rank: Some(rank),
            attempt: Some(self.attempt),
            end: Nanos(ns),
            hardware: Some(Collection { gpus: vec![gpu], ..Collection::default() }),
            ..Process::default()
        });
        let path = self.folder.path().join(format!("rank-{rank}")).join(profile_file::FILE_NAME);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, profile_file::encode(&profile).unwrap()).unwrap();
        File::open(path).unwrap().set_modified(at(second)).unwrap();
        self.watcher.look(at(second))
    }
}

fn step(now: &Now) -> (u64, f64) {
    let (figures, rates) = now.rows[&(0, None)];
    (figures.calls, rates.calls.round())
}

#[test]
fn rates_cover_the_window_and_end_when_the_saves_do() {
    let mut job = Job::new();
    assert_eq!(step(&job.save(0, 1, 100)), (100, 0.0));
    assert_eq!(step(&job.save(0, 2, 200)), (200, 100.0));
    let last = (3..=9).map(|second| job.save(0, second, 180 + 10 * second)).last().unwrap();
    assert_eq!(step(&last), (270, 10.0));
    assert_eq!(last.gpus[0].recent[&HardwareMetric::Power], 385.0);

    let (idle, silent) = (job.watcher.look(at(20)), job.watcher.look(at(60)));
    assert_eq!((step(&idle), idle.processes[0].1), ((270, 0.0), State::Running));
    assert_eq!(silent.processes[0].1, State::Stale(Duration::from_secs(51)));
    assert!(silent.gpus[0].recent.is_empty());
}

#[test]
fn a_process_counts_once_however_long_its_file_is_away() {
    let mut job = Job::new();
    job.save(0, 1, 10);
    job.remove(0);
    assert_eq!(step(&job.watcher.look(at(100_000))).0, 10);
    assert_eq!(step(&job.save(0, 100_001, 30)).0, 30);
}

#[test]
fn a_retired_process_keeps_its_totals_and_its_gpu_and_is_never_counted_again() {
    let mut job = Job::new();
    job.watcher.most_gone_rows = 100;
    for rank in 0..2 {
        job.save(rank, u64::from(rank) + 1, 10);
        job.remove(rank);
    }
    let now = job.watcher.look(at(3));
    assert_eq!(Vec::from_iter(job.watcher.processes.keys()), ["rank-1"]);
    assert_eq!((step(&now).0, now.gpus.len()), (20, 2));

    let same = job.save(0, 1, 10);
    assert_eq!((step(&same).0, same.unreadable.len()), (20, 0));
    let later = job.save(0, 5, 50);
    assert_eq!((step(&later).0, later.unreadable.len()), (20, 1));
}

#[test]
fn a_restart_supersedes_only_what_is_stale() {
    let mut job = Job::new();
    job.save(0, 1, 10);
    job.attempt = 2;
    let states = |now: Now| Vec::from_iter(now.processes.iter().map(|it| it.1.name()));
    assert_eq!(states(job.save(1, 2, 10)), ["running", "running"]);
    assert_eq!(states(job.watcher.look(at(100))), ["superseded", "stale"]);
}

#[test]
fn kernels_are_told_apart_as_they_appear() {
    let mut names = KernelNumbers::default();
    let mut add = |name: &str| {
        let profile = Profile { names: vec![name.into()], ..Profile::default() };
        figures::of(&profile, &mut PathIndex::default(), Some(&mut names));
        names.short()
    };
    assert_eq!(add("_Z4gemmILi64EEvv"), ["gemm"]);
    assert_eq!(add("_Z4gemmILi128EEvv"), ["gemm<64>", "gemm<128>"]);
}
