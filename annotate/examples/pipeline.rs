//! cargo build -p kerntally-annotate --example pipeline --features observability
//! kerntally run -- target/debug/examples/pipeline
//!
//! It needs no GPU, so its ranges have host times only. Kernels launched inside would count in
//! them.

use kerntally_annotate::{profile_mark, profile_scope};
use std::thread::sleep;
use std::time::Duration;

fn stage(name: &str, milliseconds: u64) {
    profile_scope!(name);
    sleep(Duration::from_millis(milliseconds));
}

fn main() {
    for _ in 0..10 {
        profile_scope!("batch");
        stage("load", 2);
        profile_mark!("loaded");
        stage("encode", 5);
    }
}
