//! `cargo fuzz run --sanitizer none --fuzz-dir collector/fuzz profile_file`

#![no_main]

#[path = "../../tests/support/hostile.rs"]
mod hostile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = kerntally_collector::files::profile_file::decode(bytes);
    hostile::read_and_use(bytes);
});
