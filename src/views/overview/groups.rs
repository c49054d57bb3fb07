//! Makes one row of a chain of ranges, and one of like siblings.

use kerntally_collector::base::patterns::without_ids;
use kerntally_collector::base::stats::Merge;
use kerntally_collector::profile::path_texts::SEPARATOR;
use kerntally_collector::profile::{FAR_SLOWER, KernelSum, MIN_SIBLINGS, Profile, RangeId};
use std::collections::BTreeMap;

const MAX_OUTLIERS: usize = 3;
/// A range only wraps another that has this share of its time.
const WRAPPED_SHARE: f64 = 0.99;

/// Among kernels, idle time is mostly that of a warm-up or a passing stall, and the findings have the
/// rest.
const IDLE_DISCOUNT: f64 = 4.0;

/// Ranges that are shown as one row.
#[derive(Clone, Default)]
pub struct Group {
    pub name: String,
    /// Those whose figures it has.
    pub members: Vec<RangeId>,
    /// The innermost ones of a chain, whose children are its own. Otherwise the members.
    pub ends: Vec<RangeId>,
    /// With those between.
    pub all: Vec<RangeId>,
    pub is_of_siblings: bool,
    pub sum: KernelSum,
    pub idle_ns: u64,
    pub host_ns: u64,
    calls: u64,
    /// A slow outlier is shown whenever its siblings are.
    least_weight: f64,
}

/// A profile's rows, ready to be grouped.
pub struct Groups<'a> {
    profile: &'a Profile,
    children: BTreeMap<Option<RangeId>, Vec<RangeId>>,
    inclusive: Vec<KernelSum>,
    idle_ns: Vec<u64>,
    /// All the top-level ranges together.
    whole: Group,
}

impl<'a> Groups<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for id in profile.ids() {
            children.entry(profile.row(id).parent).or_default().push(id);
        }
        let (inclusive, idle_ns) = (profile.inclusive(), profile.inclusive_idle_ns());
        let groups = Self { profile, children, inclusive, idle_ns, whole: Group::default() };
        let top = groups.children.get(&None).cloned().unwrap_or_default();
        Self { whole: groups.of(String::new(), top), ..groups }
    }

    fn of(&self, name: String, members: Vec<RangeId>) -> Group {
        let mut group =
            Group { name, ends: members.clone(), all: members.clone(), ..Group::default() };
        for &id in &members {
            let calls = &self.profile.row(id).totals.calls;
            group.sum.merge(&self.inclusive[id.index()]);
            group.idle_ns.merge(&self.idle_ns[id.index()]);
            group.host_ns.merge(&calls.host.sum());
            group.calls.merge(&calls.count);
        }
        Group { members, ..group }
    }

    /// The share of the run that it explains: of the kernels' time, and of the GPUs' for its idle
    /// time. With no kernel it may be of the host's. A long start-up thus hides no slow layer.
    pub fn weight(&self, group: &Group) -> f64 {
        let whole = &self.whole;
        let share = |ns: u64, all_ns: u64| ns as f64 / all_ns.max(1) as f64;
        let idle = share(group.idle_ns, whole.sum.gpu_ns.saturating_add(whole.idle_ns));
        group.least_weight.max(match group.sum.gpu_ns {
            0 => idle.max(share(group.host_ns, whole.host_ns)),
            ns => share(ns, whole.sum.gpu_ns) + idle / IDLE_DISCOUNT,
        })
    }

    /// Those inside `parent`, or at the top. Chains are not joined yet.
    pub fn inside(&self, parent: Option<&Group>) -> Vec<Group> {
        let parents = parent.map_or(vec![None], |it| it.ends.iter().copied().map(Some).collect());
        let mut by_label = BTreeMap::<_, Vec<_>>::new();
        for &id in parents.iter().filter_map(|it| self.children.get(it)).flatten() {
            by_label.entry(&self.profile.row(id).label).or_default().push(id);
        }
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for (label, members) in by_label {
            let name = label.qualified().into_owned();
            families.entry(without_ids(&name)).or_default().push(self.of(name, members));
        }
        families.into_values().flat_map(|family| self.join_siblings(family)).collect()
    }

    /// A layer that is slow enough for a finding keeps a row of its own.
    fn join_siblings(&self, mut family: Vec<Group>) -> Vec<Group> {
        let has_kernels = family.iter().any(|it| it.sum.gpu_ns > 0);
        let time = |it: &Group| if has_kernels { it.sum.gpu_ns } else { it.host_ns };
        family.sort_by_key(time);
        let median = time(&family[family.len() / 2]) as f64;
        let is_alike = |it: &Group| {
            let ns = time(it) as f64;
            ns == median || (median / FAR_SLOWER..median * FAR_SLOWER).contains(&ns)
        };
        let count = family.iter().filter(|it| is_alike(it)).count();
        if family.len() < MIN_SIBLINGS || count < MIN_SIBLINGS - 1 {
            return family;
        }
        let (alike, mut outliers): (Vec<_>, Vec<_>) = family.into_iter().partition(is_alike);
        let name = format!("{} ×{count}", pattern(&alike));
        let members = alike.into_iter().flat_map(|it| it.members).collect();
        let siblings = Group { is_of_siblings: true, ..self.of(name, members) };
        for slow in
            outliers.iter_mut().filter(|it| time(it) as f64 > median).rev().take(MAX_OUTLIERS)
        {
            slow.least_weight = self.weight(&siblings);
        }
        outliers.push(siblings);
        outliers
    }

    /// Takes in the ranges that it only wraps, and returns the rows inside the last of those.
    pub fn join_chain(&self, group: &mut Group) -> Vec<Group> {
        loop {
            let inside = self.inside(Some(group));
            let is_wrapped = |inner: &&Group| {
                let others = inside.iter().filter(|it| !std::ptr::eq(*it, *inner));
                let others_weight: f64 = others.map(|it| self.weight(it)).sum();
                let [own_ns, inner_ns] = match group.sum.gpu_ns {
                    0 => [group.host_ns, inner.host_ns],
                    ns => [ns, inner.sum.gpu_ns],
                };
                (inner.calls, inner.is_of_siblings) == (group.calls, false)
                    && inner_ns as f64 >= WRAPPED_SHARE * own_ns as f64
                    && others_weight <= (1.0 - WRAPPED_SHARE) * self.weight(group)
            };
            let longest = inside.iter().max_by_key(|it| (it.sum.gpu_ns, it.host_ns));
            let Some(inner) = longest.filter(is_wrapped) else { return inside };
            group.name.extend([SEPARATOR, &inner.name]);
            group.ends.clone_from(&inner.members);
            group.all.extend(&inner.members);
        }
    }
}

/// The names with a star for what they differ in, as in `layers.*` or `conv2d_*`.
fn pattern(siblings: &[Group]) -> String {
    let first = &siblings[0].name;
    let is_shared = |test: &dyn Fn(&str) -> bool| siblings.iter().all(|it| test(&it.name));
    let edges = || first.char_indices().map(|it| it.0).chain([first.len()]);
    let start = edges().rfind(|&at| is_shared(&|name| name.starts_with(&first[..at]))).unwrap_or(0);
    let end = edges().find(|&at| at >= start && is_shared(&|name| name.ends_with(&first[at..])));
    let digits = |c: char| c.is_ascii_digit();
    let end = first[end.unwrap_or(first.len())..].trim_start_matches(digits);
    format!("{}*{end}", first[..start].trim_end_matches(digits))
}
