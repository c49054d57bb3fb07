//! Gets false contents past the profile file's checksums, for the property tests and the fuzzer.
//!
//! The plain form of a file is each section's tag, its length as two bytes, and its entries.

use kerntally_collector::base::kernel_names;
use kerntally_collector::files::profile_file;
use kerntally_collector::output::{Run, details, hardware, kernels, ranges};
use kerntally_collector::profile::Profile;
use std::io::sink;

#[allow(dead_code, reason = "the fuzzer makes its own")]
pub fn unwrap(file: &[u8]) -> Vec<u8> {
    let (mut rest, mut plain) = (&file[12..], Vec::new());
    while let Some((header, after)) = rest.split_first_chunk::<16>() {
        let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]) as usize;
        let entries = lz4_flex::block::decompress(&after[..word(1)], word(2)).unwrap();
        plain.extend(
            [&header[..4], &u16::try_from(entries.len()).unwrap().to_le_bytes(), &entries].concat(),
        );
        rest = &after[word(1)..];
    }
    plain
}

fn wrap(mut plain: &[u8]) -> Vec<u8> {
    let mut file = b"KRNTALLY\x01\0\0\0".to_vec();
    while let Some((&[a, b, c, d, low, high], rest)) = plain.split_first_chunk() {
        let entries;
        (entries, plain) = rest.split_at(rest.len().min(u16::from_le_bytes([low, high]).into()));
        let block = lz4_flex::block::compress(entries);
        let header = [
            [a, b, c, d],
            (block.len() as u32).to_le_bytes(),
            (entries.len() as u32).to_le_bytes(),
        ]
        .concat();
        let crc = crc32fast::hash(&[&header[..], &block].concat());
        file.extend([header, crc.to_le_bytes().into(), block].concat());
    }
    file
}

/// Returns whether the file was accepted. If so, merging and writing it must not panic.
pub fn read_and_use(plain: &[u8]) -> bool {
    let Ok(profile) = profile_file::decode(&wrap(plain)) else { return false };
    let profile = Profile::from_iter([profile.clone(), profile]);
    let names = kernel_names::readable(&profile.names);
    let tables = [
        ranges::table(&profile, profile.ids()),
        kernels::table(&profile, &names),
        details::MEMORY.table(&profile),
        details::API.table(&profile),
        details::MARKS.table(&profile),
        details::GAUGES.table(&profile),
        hardware::table(
            &profile,
            kerntally_collector::output::hardware_lines::lines(&profile).into_iter(),
        ),
    ];
    tables.into_iter().for_each(|table| table.write_csv(sink()).unwrap());
    Run { missing: profile.missing_ranks(), ..Run::of(&profile) }
        .write_json(&profile, sink())
        .unwrap();
    true
}
