//! The profile file's framing, and the text of the CSV files.

use crate::support::*;
use kerntally_collector::base::kernel_names;
use kerntally_collector::files::profile_file::{self, ReadError};
use kerntally_collector::files::timeline::TimelineEntry;
use kerntally_collector::files::timeline_file;
use kerntally_collector::output::{Run, details, metrics, write_results};
use kerntally_collector::profile::{Profile, Tracing};

fn sample() -> Profile {
    timeline().push("a").kernel(1500).push("1:b").kernel(20).finish()
}

#[test]
fn every_truncation_and_every_flipped_bit_is_refused() {
    let bytes = profile_file::encode(&sample()).unwrap();
    for length in 0..bytes.len() {
        assert!(
            matches!(profile_file::decode(&bytes[..length]), Err(ReadError::CutShort)),
            "{length}"
        );
    }
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(profile_file::decode(&damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn a_newer_version_is_named() {
    let mut bytes = profile_file::encode(&sample()).unwrap();
    bytes[8] = 9;
    assert!(matches!(profile_file::decode(&bytes), Err(ReadError::Newer(9))));
}

#[test]
fn a_section_from_a_later_release_is_skipped() {
    let mut bytes = profile_file::encode(&sample()).unwrap();
    let block = lz4_flex::block::compress(b"news");
    let header = [*b"NEW!", (block.len() as u32).to_le_bytes(), 4u32.to_le_bytes()].concat();
    let crc = crc32fast::hash(&[header.clone(), block.clone()].concat());
    bytes.splice(12..12, [header, crc.to_le_bytes().into(), block].concat());
    assert_eq!(profile_file::decode(&bytes).unwrap(), sample());
}

#[test]
fn csv_quotes_text_and_disarms_formulas() {
    let profile =
        timeline().push("=SUM(1,\"x\")\nnext").launch(1).ran_named(1, "-k", 5, 7).finish();
    let folder = tempfile::tempdir().unwrap();
    write_results(folder.path(), &profile, &Run::of(&profile)).unwrap();

    let kernels = std::fs::read_to_string(folder.path().join("kernels.csv")).unwrap();
    assert_eq!(
        kernels,
        "range_id,path,kernel,full_name,device,count,gpu_ns,mean_ns,stddev_ns,min_ns,p50_ns,\
         p99_ns,max_ns,grid,block,shared_bytes,registers,estimated,timed_kernels,unknown_kernels,\
         gpu_low_ns,gpu_high_ns,overlap_ns\r\n\
         0,\"'=SUM(1,\"\"x\"\")\nnext\",'-k,'-k,0,1,2,2.0,,2,2,2,2,,,,,false,1,0,,,0\r\n"
    );
}

#[test]
fn gpu_figures_that_could_not_be_measured_are_empty() {
    let mut profile = timeline().push("a").pop().finish();
    assert_eq!(ranges(&profile, "calls kernels gpu_ns gpu_max_ns"), ["a: 1 0 0 0"]);
    profile.processes[0].tracing = Tracing::Unavailable;
    assert_eq!(ranges(&profile, "calls kernels gpu_ns gpu_max_ns"), ["a: 1 - - -"]);
}

#[test]
fn a_small_file_that_would_expand_without_end_is_refused() {
    let mut bytes = profile_file::encode(&sample()).unwrap();
    let header = [*b"ROWS", 0u32.to_le_bytes(), u32::MAX.to_le_bytes()].concat();
    bytes.splice(12..12, [header.clone(), crc32fast::hash(&header).to_le_bytes().into()].concat());
    assert!(matches!(profile_file::decode(&bytes), Err(ReadError::TooLarge)));
}

/// Recorded on an H200. Never replace this file: every later release must open it.
#[test]
fn a_version_1_file_opens_whole() {
    let profile =
        Profile::from_iter([
            profile_file::decode(include_bytes!("fixtures/version-1.tally")).unwrap()
        ]);
    assert_eq!(profile.processes[0].devices[0].name.as_deref(), Some("NVIDIA H200"));
    assert!(profile.processes[0].is_complete());
    assert_eq!(
        ranges(&profile, "calls kernels")[..3],
        ["step: 50 2050", "step > load batch: 50 0", "step > forward: 50 1200"]
    );
    assert_eq!(profile.gpu_ns(), profile.processes[0].devices[0].totals.gpu_ns);
    assert_eq!(
        kernels(&profile, "kernel count").last().unwrap(),
        "step > optimizer: adam_update 50"
    );
}

/// Recorded on an H100 with `--api --by-launch-config`, so that it has every section. Keep it too.
#[test]
fn a_version_1_file_keeps_its_details() {
    let bytes = include_bytes!("fixtures/version-1-details.tally");
    let profile = Profile::from_iter([profile_file::decode(bytes).unwrap()]);
    assert_eq!(
        show(details::MEMORY.table(&profile), "count bytes gpu_ns"),
        ["upload: 3 3145728 76192", "download: 1 4096 1888"]
    );
    assert_eq!(
        show(details::MARKS.table(&profile), "mark count payload_min"),
        ["batch: token 4 -4"]
    );
    let api = show(details::API.table(&profile), "function count");
    assert!(api.contains(&"upload: cuMemcpyHtoD 3".into()), "{api:?}");
    assert_eq!(kernels(&profile, "block count")[1..], ["tune: 64x1x1 2", "tune: 32x1x1 1"]);
}

/// Recorded on an H100, from one process with migrations and one with dependent launches. Keep them
/// too.
#[test]
fn version_1_files_keep_their_migrations_and_overlap() {
    let files: [&[u8]; 2] = [
        include_bytes!("fixtures/version-1-migrations.tally"),
        include_bytes!("fixtures/version-1-overlap.tally"),
    ];
    let profile = Profile::from_iter(files.map(|bytes| profile_file::decode(bytes).unwrap()));
    let moved = show(details::MEMORY.table(&profile), "operation bytes");
    assert_eq!(moved[0], "prefetch: memcpy Unified Host-to-Device 33554432");
    let times = ranges(&profile, "gpu_ns overlap_ns");
    assert!(times.contains(&"eager > norm: 1000664 9994260".into()), "{times:?}");
}

/// Recorded on the stand-in with `--metrics roofline --metrics-calls 2`. Keep it too.
#[test]
fn a_version_1_file_keeps_its_counters() {
    let bytes = include_bytes!("fixtures/version-1-counters.tally");
    let profile = Profile::from_iter([profile_file::decode(bytes).unwrap()]);
    let names = kernel_names::readable(&profile.names);
    let table = metrics::table(&profile, metrics::kernels(&profile, &names));
    let rows = show(table, "metric unit count mean min total");
    assert_eq!(rows[6], "step > inner: dram__bytes.sum byte 2 786432 524288 1572864");
    assert_eq!(rows[10], "step > inner: operations_per_byte.ratio op/byte 2 0.25 0.25 -");
}

/// Imported from a run on an H100. Keep it too.
#[test]
fn a_version_1_timeline_opens_whole() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1-timeline.tally");
    let mut reader = timeline_file::Reader::open(path.as_ref()).unwrap();
    let (entries, _) = reader.next_section().unwrap().unwrap();
    let count = |is_it: fn(&&TimelineEntry) -> bool| entries.iter().filter(is_it).count();
    assert!(entries.contains(&TimelineEntry::Text("upload")));
    assert_eq!(
        count(|entry| matches!(entry, TimelineEntry::Begin { .. } | TimelineEntry::End { .. })),
        16
    );
    assert_eq!(count(|entry| matches!(entry, TimelineEntry::Mark { .. })), 4);
    assert_eq!(count(|entry| matches!(entry, TimelineEntry::Operation { launch: Some(_), .. })), 8);
    assert_eq!(count(|entry| matches!(entry, TimelineEntry::Projection { depth: 0, .. })), 4);
    assert!(reader.next_section().unwrap().is_none());
}

/// Recorded by the first release under `--budget`, before launches had shapes. Keep it too.
#[test]
fn a_version_1_file_keeps_its_estimates() {
    let stored = profile_file::decode(include_bytes!("fixtures/version-1-budget.tally")).unwrap();
    let written_again = profile_file::decode(&profile_file::encode(&stored).unwrap()).unwrap();
    for profile in [stored, written_again] {
        assert_eq!(
            ranges(&Profile::from_iter([profile]), "kernels timed_kernels gpu_ns gpu_low_ns"),
            ["a: 60000 28606 434633884 362775744", "b: 60000 28606 181879959 157396292"]
        );
    }
}
