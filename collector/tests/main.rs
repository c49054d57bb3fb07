//! The tests of the collector. They are one program, so that what they share is compiled once.

mod attribution;
mod budget;
mod formats;
mod hardware;
mod helpers;
mod idle;
mod large_merges;
mod naming;
mod properties;
mod python;
mod repeats;
mod support;

/// Cargo would pass over a file that is not listed above, and its tests would never run.
#[test]
fn every_file_of_tests_is_listed() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_string_lossy();
        let is_module = path.extension() == Some("rs".as_ref()) || path.join("mod.rs").exists();
        if is_module && name != "main" {
            let line = format!("mod {name};");
            assert!(include_str!("main.rs").lines().any(|it| it == line), "main.rs lacks `{line}`");
        }
    }
}
