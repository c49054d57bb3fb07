//! Merges of processes that have too many different names to keep.

use crate::support::*;
use kerntally_collector::profile::Profile;

const RANKS: u64 = 3;
const NAMES: u64 = 50_000;

/// Each rank also has one `train > step` that takes the most time.
fn job(add: impl Fn(&mut Timeline, u64)) -> Profile {
    Profile::from_iter((0..RANKS).map(|rank| {
        let mut t = timeline();
        t.push("train").push("step").kernel(1000).pop();
        (0..NAMES).for_each(|n| add(&mut t, rank * NAMES + n));
        t.pop().finish()
    }))
}

fn check_totals(profile: &Profile) -> Vec<String> {
    let rows = ranges(profile, "calls kernels");
    assert_eq!(rows[..2], ["train: 3 150003", "train > step: 3 3"]);
    assert_eq!(profile.gpu_ns(), RANKS * (1000 + NAMES));
    rows
}

#[test]
fn the_lightest_paths_go_to_other() {
    let profile = job(|t, n| _ = t.push(&word(n)).kernel(1).pop());
    let rows = check_totals(&profile);

    assert!(rows.len() < 100_000);
    let evicted = RANKS * NAMES - (rows.len() as u64 - 3);
    assert_eq!(rows[rows.len() - 1], format!("train > (other): {evicted} {evicted}"));
    assert_eq!(profile.counts().over_limit, evicted);
}

#[test]
fn families_that_no_one_process_folded_fold_first() {
    let profile = job(|t, n| {
        _ = t.push(&format!("request {}", n / 100)).push(&word(n % 100)).kernel(1).pop().pop()
    });

    assert!(check_totals(&profile)[2].starts_with("train > request #: 150000 "));
    assert_eq!((profile.rows.len(), profile.counts().over_limit), (103, 0));
}

#[test]
fn so_many_kernels_go_to_other_too() {
    // Each rank has 25 MB of names.
    let long = "k".repeat(10_000);
    let profile = Profile::from_iter((0..12).map(|rank| {
        let mut t = timeline();
        t.push("train");
        (0..2500).for_each(|n| {
            _ = t.launch(1).ran_named(1, &format!("{long}{rank}_{n}"), 2 * n, 2 * n + 1)
        });
        t.pop().finish()
    }));
    let moved = profile.counts().over_limit;

    assert_eq!(ranges(&profile, "calls kernels gpu_ns"), ["train: 12 30000 30000"]);
    assert!(moved > 0 && profile.names.len() as u64 == 30_001 - moved);
}
