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

/// Has each range that belongs to the steps compared per step. `steps` is each run's number.
pub fn compare_per_step(runs: &mut [ComparedRun], steps: &[u64]) {
    for path in 0..runs[0].ranges.len() {
        let counts = Vec::from_iter(
            runs.iter().map(|run| run.ranges[path].count).zip(steps.iter().copied()),
        );
        for (run, calls) in runs.iter_mut().zip(calls_per_step(&counts).unwrap_or_default()) {
            run.ranges[path].calls_per_step = Some(calls);
        }
    }
}

/// From each run's calls and steps. `None` for a range that most steps do not call.
fn calls_per_step(counts: &[(u64, u64)]) -> Option<Vec<f64>> {
    let ratios =
        Vec::from_iter(counts.iter().map(|&(calls, steps)| calls as f64 / steps.max(1) as f64));
    let (calls, steps) = *counts.first()?;
    // Calls outside the steps, as in a warm-up, weigh more in a shorter run. They show where each
    // further step brings one whole number of calls.
    let slope = |&(other_calls, other_steps): &(u64, u64)| {
        (other_calls as f64 - calls as f64) / (other_steps as f64 - steps as f64)
    };
    let other_runs = || counts.iter().filter(|&&it| it != (calls, steps)).map(slope);
    let is_whole =
        |each: f64| each >= 0.0 && each.fract() == 0.0 && each * steps as f64 <= calls as f64;
    match other_runs().next() {
        Some(each) if is_whole(each) && other_runs().all(|it| it == each) => {
            (each > 0.0).then(|| vec![each; counts.len()])
        }
        _ => ratios.iter().any(|&it| it >= 0.5).then_some(ratios),
    }
}

#[cfg(test)]
mod tests {
    use super::calls_per_step;

    #[test]
    fn calls_outside_the_steps_are_no_change() {
        assert_eq!(calls_per_step(&[(63, 30), (123, 60)]), Some(vec![2.0; 2]));
        assert_eq!(calls_per_step(&[(100, 30), (100, 60)]), None);
        assert_eq!(calls_per_step(&[(3, 30), (6, 60)]), None);
        assert_eq!(calls_per_step(&[(30, 30), (60, 30)]), Some(vec![1.0, 2.0]));
        assert_eq!(calls_per_step(&[(30, 30), (3, 30)]), Some(vec![1.0, 0.1]));
        assert_eq!(calls_per_step(&[(30, 30), (120, 60)]), Some(vec![1.0, 2.0]));
    }
}
