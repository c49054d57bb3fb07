//! What limits a run's steps, and what to fix first.

use super::{
    Cause, Finding, MIN_FINDING_SHARE, PathTexts, Process, Profile, RangeId, RowKind, Steps,
};
use crate::base::limits;
use crate::base::patterns::without_ids;
use crate::base::stats::total;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The host or communication limits a step of which it takes this share.
const LIMITING_SHARE: f64 = 0.1;
/// A layer stands out among this many siblings if it takes that many times their median.
pub const MIN_SIBLINGS: usize = 4;
pub const FAR_SLOWER: f64 = 1.5;
/// It is a finding only if few are that slow, and most of the others are within this share of the
/// median. The first layer's backward pass is often lighter, since its input needs no gradient.
const ALIKE_SHARE: f64 = 0.15;

/// What a step waits for most.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Gpu,
    Host,
    Communication,
}

/// The steps that stand for a run.
pub struct Diagnosis<'a> {
    pub process: &'a Process,
    pub steps: &'a Steps,
    pub limit: Limit,
    /// Largest first.
    pub findings: Vec<Finding>,
}

impl Profile {
    fn with_steps(&self) -> impl Iterator<Item = (&Process, &Steps)> + Clone {
        self.processes.iter().filter_map(|process| Some((process, process.steps.as_ref()?)))
    }

    /// The ranks of the last attempt that have steps.
    pub fn ranks_with_steps(&self) -> impl Iterator<Item = (&Process, &Steps)> + Clone {
        let ranks = self.with_steps().filter(|(process, _)| process.rank.is_some());
        let last = ranks.clone().map(|(process, _)| process.attempt).max();
        ranks.filter(move |(process, _)| Some(process.attempt) == last)
    }

    /// Of ranks, the one that the others wait for. Else the process whose steps took longest.
    fn main_steps(&self) -> Option<(&Process, &Steps)> {
        let all_ns = |steps: &Steps| steps.wall_mean_ns.saturating_mul(steps.count);
        let straggler = self.ranks_with_steps().max_by_key(|(_, steps)| steps.own_ns());
        straggler.or_else(|| self.with_steps().max_by_key(|(_, steps)| all_ns(steps)))
    }

    pub fn diagnosis(&self) -> Option<Diagnosis<'_>> {
        let (process, steps) = self.main_steps()?;
        let (host_ns, communication_ns) = (steps.host_mean_ns, steps.communication_mean_ns);
        let limit = match host_ns.max(communication_ns) as f64 / steps.wall_mean_ns.max(1) as f64 {
            ..LIMITING_SHARE => Limit::Gpu,
            _ if host_ns >= communication_ns => Limit::Host,
            _ => Limit::Communication,
        };
        let mut findings = steps.findings.clone();
        findings.extend(self.slow_layers(steps));
        findings.sort_by_key(|finding| Reverse(finding.ns_per_step));
        findings.truncate(limits::FINDINGS);
        Some(Diagnosis { process, steps, limit, findings })
    }

    /// Each range whose GPU time is far above that of its like siblings, and by how much.
    fn outliers(&self) -> Vec<(RangeId, u64)> {
        let (inclusive, mut families) = (self.inclusive(), BTreeMap::<_, Vec<_>>::new());
        for id in self.ids().filter(|&id| self.row(id).label.kind == RowKind::Range) {
            let (row, gpu_ns) = (self.row(id), inclusive[id.index()].gpu_ns);
            // Numbered steps and requests are called once, and compiled layers never.
            if row.totals.calls.count != 1 && gpu_ns > 0 {
                let family = (row.parent, without_ids(&row.label.name), row.totals.calls.count);
                families.entry(family).or_default().push((gpu_ns, id));
            }
        }
        let mut outliers = Vec::new();
        for mut members in families.into_values().filter(|it| it.len() >= MIN_SIBLINGS) {
            members.sort_unstable();
            let median = members[members.len() / 2].0;
            let ratio = |ns: u64| ns as f64 / median as f64;
            let alike = members.iter().filter(|it| (ratio(it.0) - 1.0).abs() <= ALIKE_SHARE);
            let (others, slow) =
                members.split_at(members.partition_point(|it| ratio(it.0) < FAR_SLOWER));
            if 4 * slow.len() <= members.len() && 4 * alike.count() >= 3 * others.len() {
                outliers.extend(slow.iter().map(|&(ns, id)| (id, ns - median)));
            }
        }
        outliers
    }

    /// A layer's forward and backward ranges have one name, and make one finding.
    fn slow_layers(&self, steps: &Steps) -> Vec<Finding> {
        let (outliers, mut by_name) = (self.outliers(), BTreeMap::<_, Vec<_>>::new());
        let ids = foldhash::HashSet::from_iter(outliers.iter().map(|it| it.0));
        let is_outermost = |id| !self.ancestry(id).skip(1).any(|outer| ids.contains(&outer));
        for &(id, ns) in outliers.iter().filter(|it| is_outermost(it.0)) {
            by_name.entry(&self.row(id).label).or_default().push((id, ns));
        }
        let (paths, gpu_ns) = (PathTexts::new(self), self.gpu_ns());
        let finding = |places: Vec<(RangeId, u64)>| {
            let ns = total(places.iter().map(|it| it.1));
            // The first place that is more than a warm-up.
            let (id, _) =
                places.iter().copied().filter(|it| it.1 >= ns / 4 / places.len() as u64).min()?;
            let ns_per_step = ns as f64 / gpu_ns as f64 * steps.busy_mean_ns as f64;
            let share = ns_per_step / steps.wall_mean_ns.max(1) as f64;
            (share >= MIN_FINDING_SHARE).then(|| Finding {
                cause: Cause::SlowLayer,
                path: Some(paths.of(id)),
                scattered: false,
                location: None,
                library_location: None,
                ns_per_step: ns_per_step as u64,
                share,
            })
        };
        by_name.into_values().filter_map(finding).collect()
    }
}
