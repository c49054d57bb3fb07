//! What profiling cost the program, and which flag would lower that.

use kerntally_collector::profile::{Process, Profile};

/// Above this the report names a flag.
const WORTH_LOWERING: f64 = 0.05;
/// A budget counts as met within this factor, since the figure is an estimate.
const TOLERANCE: f64 = 1.1;

/// The largest estimated slowdown, which a job's other processes mostly wait for.
pub fn worst(profile: &Profile) -> Option<(f64, &Process)> {
    let of = |process| Some((Process::slowdown(process, |overhead| overhead.total_ns)?, process));
    profile.processes.iter().filter_map(of).max_by(|a, b| a.0.total_cmp(&b.0))
}

fn percent(share: f64) -> String {
    if share < 0.0005 { "under 0.1%".into() } else { format!("{:.1}%", 100.0 * share) }
}

pub fn line(profile: &Profile) -> Option<String> {
    let (total, process) = worst(profile)?;
    let overhead = process.overhead.as_ref()?;
    let timing = process.slowdown(|overhead| overhead.timing_ns)?;
    let mut line = format!("Estimated slowdown {}", percent(total));
    if let Some(budget) = overhead.budget {
        let verdict = if timing > TOLERANCE * budget { "OVER" } else { "within" };
        let budget = super::units::real(100.0 * budget);
        line += &format!(
            ", of which timing kernels {}: {verdict} the budget of {budget}%",
            percent(timing)
        );
    }
    if total > WORTH_LOWERING {
        let is_of_graphs = overhead.graph_ns > overhead.total_ns / 2;
        line += match (overhead.budget, timing > total / 2.0) {
            _ if overhead.annotation_ns > overhead.total_ns / 2 => {
                "; most of it is --annotate torch, so a few ranges of your own would cost less"
            }
            (None, true) if is_of_graphs => "; --budget 1% or --graphs whole lowers it",
            (None, true) => "; --budget 1% lowers it",
            (Some(budget), true) if timing <= TOLERANCE * budget => {
                "; a smaller --budget lowers it"
            }
            _ => "; the rest is the cost of attaching, and of the ranges, which no flag removes",
        };
    }
    Some(line)
}
