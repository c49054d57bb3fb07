//! Adds profiles up. Within [`limits::MERGED_BYTES`], the result depends only on which profiles
//! went in, not on their order or grouping.

mod shrink;

use super::hardware::WholeRun;
use super::totals::merge_map;
use super::{IdleTimes, Label, NameId, Process, Profile, RangeId, Row, RowKind, Totals};
use crate::base::limits;
use crate::base::patterns::{Fold, fold};
use crate::base::stats::Merge;
use foldhash::fast::RandomState;
use indexmap::map::Entry;
use indexmap::{IndexMap, IndexSet};

use shrink::{name_bytes, row_bytes};

/// A row's parent and label.
type RowKey = (Option<RangeId>, Label);

/// The sum of the profiles that have been added so far.
#[derive(Default)]
pub struct Merger {
    /// A row's position here is its id, so parents come first.
    rows: IndexMap<RowKey, Box<Totals>, RandomState>,
    names: IndexSet<String, RandomState>,
    processes: Vec<Process>,
    whole_run: WholeRun,
    idle_outside: IdleTimes,
    /// At least the memory that it takes, and that of the largest profile that it was given.
    bytes: usize,
    largest_bytes: usize,
}

impl Merger {
    pub fn add(&mut self, profile: Profile) {
        let rows = profile.rows.iter().map(|row| row_bytes(&row.label, &row.totals));
        let bytes = rows.chain(profile.names.iter().map(|name| name_bytes(name))).sum();
        (self.bytes, self.largest_bytes) = (self.bytes + bytes, self.largest_bytes.max(bytes));

        let names = profile.names.into_iter();
        let names: Vec<_> =
            names.map(|name| NameId(self.names.insert_full(name).0 as u32)).collect();
        let mut ids: Vec<RangeId> = Vec::with_capacity(profile.rows.len());
        for row in profile.rows {
            let entry = self.rows.entry((row.parent.map(|parent| ids[parent.index()]), row.label));
            ids.push(RangeId(entry.index() as u32));
            entry.or_default().absorb_foreign(&row.totals, |name| names[name.index()]);
        }
        self.processes.extend(profile.processes);
        self.whole_run.merge(&profile.whole_run);
        merge_map(&mut self.idle_outside, &profile.idle_outside, Clone::clone);

        // Ranks that all have the names of the largest lose none.
        let limit = limits::MERGED_BYTES.max(self.largest_bytes + self.largest_bytes / 4);
        if self.bytes > limit {
            self.measure();
        }
        if self.bytes > limit {
            self.shrink(limit / 2);
        }
    }

    /// For a row whose kernels have this merge's names.
    fn add_row(&mut self, key: RowKey, totals: Box<Totals>) -> RangeId {
        let entry = self.rows.entry(key);
        let id = RangeId(entry.index() as u32);
        match entry {
            Entry::Occupied(mut twin) => twin.get_mut().absorb(&totals),
            Entry::Vacant(place) => _ = place.insert(totals),
        }
        id
    }

    /// What one profile folded is folded in all. Returns false when there was nothing left to do;
    /// joining rows can bring more folds and their siblings together.
    fn apply_folds(&mut self) -> bool {
        let folded = |(parent, label): &RowKey| {
            label.folds().find(|fold| self.rows.contains_key(&(*parent, fold.clone())))
        };
        let labels: Vec<_> = self.rows.keys().map(folded).collect();
        if labels.iter().all(Option::is_none) {
            return false;
        }
        let mut ids: Vec<RangeId> = Vec::with_capacity(labels.len());
        for (((parent, label), totals), folded) in
            std::mem::take(&mut self.rows).into_iter().zip(labels)
        {
            let key = (parent.map(|parent| ids[parent.index()]), folded.unwrap_or(label));
            ids.push(self.add_row(key, totals));
        }
        true
    }

    /// The sum, in its one canonical order: names sorted, and rows depth-first with siblings as
    /// the program first ran them.
    pub fn finish(mut self) -> Profile {
        while self.apply_folds() {}

        let mut names: Vec<_> = self.names.into_iter().zip(0..).collect();
        names.sort_unstable();
        let mut renamed = vec![NameId(0); names.len()];
        for (new, (_, old)) in (0..).zip(&names) {
            renamed[*old] = NameId(new);
        }

        // The last list holds the top-level rows.
        let mut children = vec![Vec::new(); self.rows.len() + 1];
        for (index, (parent, _)) in self.rows.keys().enumerate() {
            children[parent.map_or(self.rows.len(), RangeId::index)].push(index);
        }
        let order = |&index: &usize| {
            self.rows.get_index(index).map(|((_, label), totals)| {
                let first_seen = totals.calls.first_seen;
                (label.kind > RowKind::Folded, first_seen.is_none(), first_seen, label)
            })
        };
        for siblings in &mut children {
            siblings.sort_by_key(order);
        }

        let mut rows = Vec::with_capacity(self.rows.len());
        let top = children[self.rows.len()].iter().rev();
        let mut unplaced: Vec<_> = self.rows.into_iter().map(Some).collect();
        let mut stack: Vec<_> = top.map(|&index| (index, None)).collect();
        while let Some((index, parent)) = stack.pop() {
            let id = RangeId(rows.len() as u32);
            stack.extend(children[index].iter().rev().map(|&child| (child, Some(id))));
            if let Some(((_, label), merged)) = unplaced[index].take() {
                let mut totals = Totals::default();
                totals.absorb_foreign(&merged, |name| renamed[name.index()]);
                rows.push(Row { parent, label, totals });
            }
        }

        self.processes.sort_by(|a, b| (a.rank, a.start, &a.id).cmp(&(b.rank, b.start, &b.id)));
        let names = names.into_iter().map(|(name, _)| name).collect();
        let Self { processes, whole_run, idle_outside, .. } = self;
        Profile { rows, names, processes, whole_run, idle_outside }
    }
}

impl FromIterator<Profile> for Profile {
    fn from_iter<I: IntoIterator<Item = Self>>(profiles: I) -> Self {
        let mut merger = Merger::default();
        for profile in profiles {
            merger.add(profile);
        }
        merger.finish()
    }
}

impl Profile {
    /// Renames ranges as `--fold` would have in the run, and adds up those that then have one path.
    pub fn fold(&mut self, rules: &[Fold]) {
        if rules.is_empty() {
            return;
        }
        let ranges = self.rows.iter_mut().map(|row| &mut row.label);
        for label in ranges.filter(|it| matches!(it.kind, RowKind::Range | RowKind::Folded)) {
            if let Some(name) = fold(rules, &label.name) {
                (label.kind, label.name) = (RowKind::Range, name);
            }
        }
        *self = Self::from_iter([std::mem::take(self)]);
    }
}
