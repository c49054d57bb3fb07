//! Keeps a longer run from looking like a slower one.

use super::noise::MIN_SAMPLES;
use super::side::ComparedRun;
use crate::path_index::PathIndex;
use foldhash::{HashMap, HashSet};
use kerntally_collector::base::patterns::without_ids;
use kerntally_collector::profile::RowKind;

/// Takes `step 1`, `step 2` and so on, each called once, as the calls of one `step #`. Returns
/// whether it found any. Only the outermost fold, since that repeats the ranges inside them.
pub fn fold_numbered(paths: &mut PathIndex, runs: &[ComparedRun]) -> bool {
    let mut families: HashMap<_, Vec<usize>> = HashMap::default();
    for path in (0..paths.len()).filter(|&it| runs.iter().any(|run| run.ranges[it].count > 0)) {
        let label = paths.label(path);
        let pattern = without_ids(&label.name);
        if label.kind == RowKind::Range && pattern != label.name {
            families
                .entry((paths.parent(path), label.domain.clone(), pattern))
                .or_default()
                .push(path);
        }
    }
    let are_steps = |members: &Vec<usize>| {
        members.len() as u64 >= MIN_SAMPLES
            && runs.iter().all(|run| members.iter().all(|&path| run.calls_once(path)))
    };
    let steps: HashSet<_> = families.into_values().filter(are_steps).flatten().collect();
    for path in (0..paths.len()).filter(|path| steps.contains(path)) {
        if !paths.ancestry(path).skip(1).any(|outer| steps.contains(&outer)) {
            paths.fold(path);
        }
    }
    !steps.is_empty()
}
