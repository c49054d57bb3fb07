//! Counts the marks and gauges of a path.

use super::Tally;
use crate::attribution::tree::Path;
use crate::limits;
use crate::profile::{Marks, OTHER};
use crate::stats::Merge;
use crate::text::without_numbers;
use foldhash::HashMap;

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

    /// Marks that differ only in digits fold as ranges do, but are looked at only now and then.
    fn key_for_new_mark(
        &mut self,
        marks: &mut HashMap<String, Marks>,
        prefix: &str,
        name: &str,
    ) -> String {
        let pattern_of =
            |name: &str| Some(format!("{prefix}{}", without_numbers(name.strip_prefix(prefix)?)));
        let pattern = pattern_of(name).unwrap_or_default();
        if !marks.is_empty()
            && marks.len().is_multiple_of(limits::NUMBERED_SIBLINGS)
            && !marks.contains_key(&pattern)
        {
            let family: Vec<_> = marks
                .keys()
                .filter(|key| pattern_of(key).as_ref() == Some(&pattern))
                .cloned()
                .collect();
            if 2 * family.len() >= limits::NUMBERED_SIBLINGS {
                let members: Vec<_> = family.iter().filter_map(|key| marks.remove(key)).collect();
                let folded = marks.entry(pattern.clone()).or_default();
                members.iter().for_each(|member| folded.merge(member));
            }
        }
        if marks.contains_key(&pattern) {
            pattern
        } else if marks.len() >= limits::NAMES_IN_ROW {
            self.counts.over_limit += 1;
            OTHER.into()
        } else {
            if self.make_detail_row() { name } else { OTHER }.into()
        }
    }
}
