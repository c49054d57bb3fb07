//! Seeded random programs against the reference, the merge and the file.

use crate::support::programs::{Reference, program, run};
use crate::support::*;
use kerntally_collector::files::profile_file;
use kerntally_collector::profile::Profile;
use proptest::prelude::*;
use std::collections::BTreeSet;

fn profiles() -> impl Strategy<Value = Vec<Profile>> {
    prop::collection::vec(program(), 2..5).prop_map(|programs| {
        let mut profiles: Vec<_> = programs.iter().map(|program| run(program).0).collect();
        (0..).zip(&mut profiles).for_each(|(n, profile)| profile.processes[0].id = format!("p{n}"));
        profiles
    })
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn attribution_agrees_with_the_reference(program in program()) {
        let (profile, reference) = run(&program);
        let rows = BTreeSet::from_iter(ranges(&profile, Reference::COLUMNS));
        prop_assert_eq!(rows, reference.rows());
        let rows = BTreeSet::from_iter(kernels(&profile, "kernel device count gpu_ns"));
        prop_assert_eq!(rows, reference.kernel_rows());
        prop_assert_eq!(profile.counts().unbalanced_pops, reference.unbalanced);
        prop_assert!(profile.processes[0].is_complete());
    }

    #[test]
    fn a_stream_is_charged_each_moment_once(mut kernels in prop::collection::vec((1..300u64, 1..60u64), 1..40)) {
        kernels.sort();
        let mut t = timeline();
        for (id, (start, length)) in (0..).zip(&kernels) {
            t.launch(id).ran(id, *start, start + length);
        }
        let busy = BTreeSet::from_iter(kernels.iter().flat_map(|&(start, length)| start..start + length));
        let (busy, raw) = (busy.len() as u64, kernels.iter().map(|it| it.1).sum::<u64>());
        let expected = [format!("(no range): {busy} {}", raw - busy)];
        prop_assert_eq!(ranges(&t.finish(), "gpu_ns overlap_ns"), expected);
    }

    #[test]
    fn merge_order_and_grouping_do_not_matter(
        (profiles, shuffled) in profiles().prop_flat_map(|all| (Just(all.clone()), Just(all).prop_shuffle())),
        split in any::<prop::sample::Index>(),
    ) {
        let total: u64 = profiles.iter().map(Profile::gpu_ns).sum();
        let merged = Profile::from_iter(profiles);
        let (left, right) = shuffled.split_at(split.index(shuffled.len()));
        let halves = [left, right].map(|half| Profile::from_iter(half.to_vec()));
        prop_assert_eq!(merged.gpu_ns(), total);
        prop_assert_eq!(merged, Profile::from_iter(halves));
    }

    #[test]
    fn a_file_with_true_checksums_and_false_contents_is_refused_or_harmless(
        program in program(),
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 40),
    ) {
        let plain = hostile::unwrap(&profile_file::encode(&run(&program).0).unwrap());
        prop_assert!(hostile::read_and_use(&plain), "the unedited file must pass");
        for (place, byte) in edits {
            let mut edited = plain.clone();
            *place.get_mut(&mut edited) = byte;
            hostile::read_and_use(&edited);
        }
    }

    #[test]
    fn the_file_keeps_everything(program in program()) {
        let (profile, _) = run(&program);
        prop_assert_eq!(profile_file::decode(&profile_file::encode(&profile).unwrap()).unwrap(), profile);
    }
}
