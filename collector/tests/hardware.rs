//! Hardware readings and the parts of a run, on a clock that the test sets.

use crate::support::*;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::event::hardware::{HardwareMetric, SamplerEvent, Uuid, WHOLE};
use kerntally_collector::event::*;
use kerntally_collector::files::profile_file;
use kerntally_collector::output::hardware::table;
use kerntally_collector::output::hardware_lines;
use kerntally_collector::profile::hardware::{Collection, Gpu};
use kerntally_collector::profile::{Profile, SnapshotParts};

const MS: u64 = 1_000_000;
const UUID: &str = "GPU-00000000-0000-0000-0000-000000000123";

/// Samples every 100 ms a GPU that draws 600 W during `busy`, and otherwise 100 W.
struct Sampled {
    timeline: Timeline,
    busy: std::ops::Range<u64>,
    sampled_ms: u64,
}

fn sampled(busy: std::ops::Range<u64>) -> Sampled {
    let (mut timeline, uuid) = (timeline(), Uuid::parse(UUID).unwrap());
    timeline.event(Event::Hardware(SamplerEvent::Started { at: Nanos(0), interval_ns: 100 * MS }));
    timeline.event(Event::Hardware(SamplerEvent::Gpu { device: 0, uuid, board: uuid }));
    Sampled { timeline, busy, sampled_ms: 0 }
}

impl Sampled {
    /// The next host event is at exactly that millisecond.
    fn at(&mut self, ms: u64) -> &mut Timeline {
        while self.sampled_ms + 100 <= ms {
            let is_busy = u64::from(self.busy.contains(&self.sampled_ms));
            self.sampled_ms += 100;
            let at = Nanos(self.sampled_ms * MS);
            for (metric, value) in [
                (HardwareMetric::Power, 100_000 + 500_000 * is_busy),
                (HardwareMetric::Utilization, WHOLE * is_busy),
            ] {
                self.timeline.event(Event::Hardware(SamplerEvent::Reading {
                    device: Some(0),
                    metric,
                    at,
                    value,
                }));
            }
            self.timeline.event(Event::Hardware(SamplerEvent::Sampled { at }));
        }
        self.timeline.now = (ms * MS).saturating_sub(10);
        &mut self.timeline
    }

    fn finish(&mut self, ms: u64) -> Profile {
        let mut profile = self.at(ms).finish();
        let gpu = Gpu { uuid: UUID.into(), board_uuid: UUID.into(), ..Gpu::default() };
        profile.processes[0].hardware =
            Some(Collection { gpus: vec![gpu], ..Collection::default() });
        profile
    }
}

fn figures(profile: &Profile, columns: &str) -> Vec<String> {
    show(table(profile, hardware_lines::lines(profile).into_iter()), columns)
}

/// One kernel for each of those stretches, launched at the start in a range of that name.
fn queued(busy: std::ops::Range<u64>, kernels: &[(&str, u64, u64)], end_ms: u64) -> Profile {
    let mut run = sampled(busy);
    run.at(1).push("step");
    (0..).zip(kernels).for_each(|(id, kernel)| _ = run.timeline.push(kernel.0).launch(id).pop());
    let timeline = run.timeline.pop();
    for (id, kernel) in (0..).zip(kernels) {
        timeline.stream(id.into()).ran(id, kernel.1 * MS, kernel.2 * MS);
    }
    run.finish(end_ms)
}

#[test]
fn a_record_that_comes_long_after_its_samples_still_gets_them() {
    let mut run = sampled(1000..9000);
    run.at(500).push("queued").launch(1).pop();
    run.at(9500).push("idle").ran(1, 1000 * MS, 9000 * MS).settle();
    run.at(11_500).pop();

    assert_eq!(
        figures(&run.finish(12_000), "basis samples energy_j power_peak_w"),
        [
            "(whole run): host 120 5200.000000 600.0",
            "queued: kernels 80 4800.000000 600.0",
            "idle: host 20 200.000000 100.0"
        ]
    );
}

#[test]
fn kernels_that_run_at_once_share_the_energy_and_a_parent_counts_each_sample_once() {
    let profile =
        queued(1000..3000, &[("a", 1000, 3000), ("b", 2000, 3000), ("c", 3050, 3051)], 4000);

    assert_eq!(
        figures(&profile, "samples energy_j power_mean_w few_samples mixed")[1..],
        [
            "step: 21 1200.100000 599.8 false false",
            "step > a: 20 900.000000 600.0 false false",
            "step > b: 10 300.000000 600.0 false false",
            "step > c: 1 0.100000 100.0 true true",
        ]
    );
}

#[test]
fn processes_on_one_gpu_count_its_energy_once_however_far_they_overlap() {
    let joules = |busy: std::ops::Range<u64>, stretches: [(u64, u64); 2]| {
        // Over two hours a bucket is 17 s, far longer than the work.
        let ranks = stretches.map(|(from, to)| queued(busy.clone(), &[("a", from, to)], 7_200_000));
        let rows = figures(&Profile::from_iter(ranks), "energy_j");
        [0, 2].map(|row| rows[row].rsplit(' ').next().unwrap().parse::<f64>().unwrap().round())
    };

    assert_eq!(joules(1000..3000, [(1000, 3000), (1000, 3000)]), [721_000.0, 1200.0]);
    assert_eq!(joules(1000..4000, [(1000, 3000), (2000, 4000)]), [721_500.0, 1800.0]);
    assert_eq!(joules(1000..5000, [(1000, 3000), (3000, 5000)]), [722_000.0, 2400.0]);
}

#[test]
fn a_range_that_had_the_gpu_to_itself_keeps_its_energy_around_one_that_shared_it() {
    let alone = [("alone", 1000, 3000), ("both", 4000, 16_000), ("alone", 17_000, 19_000)];
    let ranks = [&alone[..], &alone[1..2]].map(|kernels| queued(1000..19_000, kernels, 20_000));

    let rows = figures(&Profile::from_iter(ranks), "estimated energy_j");
    assert_eq!(rows[2], "step > alone: false 2400.000000");
    let shared: f64 = rows[3].strip_prefix("step > both: true ").unwrap().parse().unwrap();
    assert!((shared / 7200.0 - 1.0).abs() < 0.01, "{shared}");
}

#[test]
fn a_kernel_that_outlasts_the_history_is_counted_as_short_of_readings() {
    let mut run = sampled(0..1_000_000);
    run.at(1).push("long").launch(1).pop();
    run.at(1_000_000).ran(1, MS, 1_000_000 * MS);
    let profile = run.finish(1_000_000);

    assert_eq!(profile.counts().without_readings, 1);
    assert_eq!(figures(&profile, "power_mean_w")[1], "long: 600.0");
}

#[test]
fn readings_merge_in_any_order_and_survive_the_file_and_its_damage() {
    let profiles = [2000, 90_000, 700_000].map(|end| queued(0..900, &[("a", 100, 900)], end));
    let [a, b, c] = profiles.clone();
    let merged = Profile::from_iter(profiles);
    let regrouped = Profile::from_iter([Profile::from_iter([c, a.clone()]), b]);
    assert_eq!((&merged.rows, &merged.whole_run), (&regrouped.rows, &regrouped.whole_run));
    assert_eq!(profile_file::decode(&profile_file::encode(&merged).unwrap()).unwrap(), merged);

    let plain = hostile::unwrap(&profile_file::encode(&a).unwrap());
    let first = plain.windows(4).position(|tag| tag == b"HWRD").unwrap();
    let damaged = |(place, byte)| {
        let mut edited = plain.clone();
        edited[place] = byte;
        hostile::read_and_use(&edited)
    };
    let edits = (first..plain.len()).flat_map(|place| [0, 0x7f, 0xff].map(|byte| (place, byte)));
    assert!(edits.filter(|&edit| damaged(edit)).count() > 100);
}

#[test]
fn parts_add_up_to_the_run_across_a_fold_and_a_failed_save() {
    let (mut timeline, mut parts, mut saved) = (timeline(), SnapshotParts::default(), Vec::new());
    timeline.push("train");
    for step in 0..3000 {
        timeline.push(&format!("step {step}")).kernel(100 + step).pop().settle();
        if step == 2999 {
            timeline.pop();
        }
        if step % 600 == 599 {
            let write = |part: &Profile| (step != 1799).then(|| saved.push(part.clone())).ok_or(());
            let _ = parts.save(timeline.part(), true, write);
        }
    }

    let kernels: Vec<_> = saved.iter().map(|part| part.counts().kernels).collect();
    assert_eq!(kernels, [600, 600, 1200, 600]);
    let columns = "calls host_ns kernels gpu_ns busy_ns gpu_min_ns gpu_p50_ns gpu_max_ns";
    let whole = ranges(&timeline.finish(), columns);
    assert!(whole.len() == 2 && whole[1].starts_with("train > step #: 3000 "));
    assert_eq!(ranges(&Profile::from_iter(saved), columns), whole);
}
