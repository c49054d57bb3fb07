//! Finds the launches whose estimates most need a window, so that the next can open at one.

use super::unsampled_graphs::UnsampledGraphs;
use crate::attribution::tree::Tree;
use crate::budget::Wanted;
use crate::event::Shape;
use crate::profile::TimingWindow;
use foldhash::HashSet;

/// Work that was never timed gets an early window once it may be this share of all.
const UNTIMED_SHARE: f64 = 0.002;
/// The estimates have settled once their windows disagree by no more than this share.
const SETTLED_SHARE: f64 = 0.02;
/// A graph that was never timed is taken to be as long as this many kernels.
const KERNELS_IN_GRAPH: f64 = 100.0;

/// `window` is the last, and `kernel_ns` the mean of all timed kernels.
pub fn find(
    tree: &Tree,
    graphs: &UnsampledGraphs,
    window: TimingWindow,
    kernel_ns: f64,
    kernels: u64,
) -> Wanted {
    let graph_ns = |(shape, count)| (shape, count as f64 * KERNELS_IN_GRAPH * kernel_ns);
    let mut untimed: Vec<(Shape, f64)> = graphs.unknown_shapes().map(graph_ns).collect();
    let (mut doubted, mut estimated_ns, mut disputed_ns) = (Vec::new(), 0.0, 0.0);
    for path in tree.all() {
        let totals = path.totals();
        let strata = totals.sampled.values().flat_map(|sampled| sampled.strata());
        for stratum in strata.filter(|it| it.shape != Shape::NONE && it.was_seen_since(window)) {
            let [ns, disagreement_ns] = stratum.disagreement_ns();
            (estimated_ns, disputed_ns) = (estimated_ns + ns, disputed_ns + disagreement_ns);
            match stratum.doubt_ns() {
                Some(doubt_ns) => doubted.push((stratum.shape, doubt_ns)),
                None => untimed.push((stratum.shape, stratum.guess_ns(kernel_ns))),
            }
        }
    }
    let is_much = |needs: &[(Shape, f64)]| {
        needs.iter().map(|entry| entry.1).sum::<f64>() > UNTIMED_SHARE * kernels as f64 * kernel_ns
    };
    let was_never_timed = is_much(&untimed);
    // A shape that another path has too could open one window after another there.
    let timed: HashSet<Shape> = doubted.iter().map(|entry| entry.0).collect();
    let mut unique = untimed.clone();
    unique.retain(|entry| !timed.contains(&entry.0));
    let needs = [unique, untimed].into_iter().find(|needs| is_much(needs)).unwrap_or(doubted);
    Wanted {
        shapes: largest(needs),
        was_never_timed,
        is_unsettled: disputed_ns > SETTLED_SHARE * estimated_ns,
    }
}

/// A window opens at the first of them to come, so none is far smaller than the largest.
fn largest<const N: usize>(mut needs: Vec<(Shape, f64)>) -> [Shape; N] {
    let most = needs.iter().map(|entry| entry.1).fold(0.0, f64::max);
    needs.retain(|entry| entry.1 >= most / 2.0);
    needs.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.0.cmp(&b.0.0)));
    std::array::from_fn(|index| needs.get(index).map_or(Shape::NONE, |entry| entry.0))
}
