//! Counts the marks and gauges of a path.

use super::Tally;
use crate::attribution::tree::Path;
use crate::base::limits;
use crate::base::patterns::Patterns;
use crate::base::stats::Merge;
use crate::profile::{Marks, OTHER};
use foldhash::{HashMap, HashSet};

/// One row's marks.
type MarksByName = HashMap<String, Marks>;

impl Tally {
    pub fn mark(&mut self, path: &Path, domain: &str, name: &str, payload: Option<f64>) {
        let qualified = (!domain.is_empty()).then(|| format!("{domain}:{name}"));
        let prefix = qualified.as_ref().map_or("", |qualified| &qualified[..=domain.len()]);
        let name = qualified.as_deref().unwrap_or(name);
        let marks = &mut path.totals().marks;
        let entry = match marks.get_mut(name) {
            Some(entry) => entry,
            None => {
                let key = self.key_for_new_mark(marks, prefix, name);
                marks.entry(key).or_default()
            }
        };
        entry.count += 1;
        entry.payload.add(payload);
    }

    pub fn gauge(&mut self, path: &Path, name: &str, value: f64) {
        let gauges = &mut path.totals().gauges;
        let entry = match gauges.get_mut(name) {
            Some(entry) => entry,
            None => {
                gauges.entry(if self.make_detail_row() { name } else { OTHER }.into()).or_default()
            }
        };
        entry.add(Some(value));
    }

    /// Marks of one pattern fold as ranges do, but are looked at only now and then.
    fn key_for_new_mark(&mut self, marks: &mut MarksByName, prefix: &str, name: &str) -> String {
        let patterns_of = |name: &str| {
            let Patterns { narrow, wide } = Patterns::of(name.strip_prefix(prefix)?);
            Some([narrow, wide].map(|pattern| format!("{prefix}{pattern}")))
        };
        let patterns = patterns_of(name).unwrap_or_default();
        if let Some(fold) = patterns.iter().find(|&pattern| marks.contains_key(pattern)) {
            return fold.clone();
        }
        // The number of marks stays the same only while there is no room for rows.
        let is_time_to_look =
            !marks.is_empty() && marks.len().is_multiple_of(limits::ALIKE_SIBLINGS);
        if is_time_to_look && self.detail_rows < limits::DETAIL_ROWS {
            let all: Vec<_> =
                marks.keys().filter_map(|key| Some((key.clone(), patterns_of(key)?))).collect();
            for (level, pattern) in patterns.iter().enumerate() {
                let family = all.iter().filter(|(_, theirs)| theirs[level] == *pattern);
                // A wide pattern counts each narrow one once.
                let kinds: HashSet<_> =
                    family.clone().map(|(key, theirs)| [key, &theirs[0]][level]).collect();
                if 2 * kinds.len() >= limits::ALIKE_SIBLINGS {
                    let names: Vec<_> = family.map(|member| member.0.clone()).collect();
                    self.join_marks(marks, &names, pattern);
                    return pattern.clone();
                }
            }
        }
        if marks.len() >= limits::NAMES_IN_ROW {
            let flood = flood_among(marks);
            self.counts.over_limit += flood.len() as u64;
            self.join_marks(marks, &flood, OTHER);
        }
        if self.make_detail_row() { name } else { OTHER }.into()
    }

    fn join_marks(&mut self, marks: &mut MarksByName, names: &[String], into: &str) {
        let members: Vec<_> = names.iter().filter_map(|name| marks.remove(name)).collect();
        let joined = marks.entry(into.into()).or_default();
        for member in &members {
            joined.merge(member);
        }
        self.detail_rows = self.detail_rows.saturating_sub(members.len().saturating_sub(1));
    }
}

/// The half that is most like a flood: the rarest, and of those the ones of the commonest length.
fn flood_among(marks: &MarksByName) -> Vec<String> {
    let mut of_length: HashMap<usize, usize> = HashMap::default();
    for name in marks.keys() {
        *of_length.entry(name.len()).or_default() += 1;
    }
    let mut names: Vec<_> = marks.keys().collect();
    names.sort_by_cached_key(|&name| {
        (marks[name].count, std::cmp::Reverse(of_length[&name.len()]), name)
    });
    names[..marks.len() / 2].iter().map(|&name| name.clone()).collect()
}
