//! Gives a path the same number in any number of profiles, without merging their figures.

use foldhash::HashMap;
use kerntally_collector::profile::path_texts::{SEPARATOR, escaped};
use kerntally_collector::profile::{Label, Profile};

/// The paths of several profiles, numbered. Parents have lower numbers than their children.
#[derive(Clone, Default)]
pub struct PathIndex {
    steps: Vec<(Option<usize>, Label)>,
    numbers: HashMap<(Option<usize>, Label), usize>,
}

impl PathIndex {
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    fn number(&mut self, parent: Option<usize>, label: Label) -> usize {
        *self.numbers.entry((parent, label)).or_insert_with_key(|step| {
            self.steps.push(step.clone());
            self.steps.len() - 1
        })
    }

    /// The number of each of its rows.
    pub fn add(&mut self, profile: &Profile) -> Vec<usize> {
        let mut numbers = Vec::with_capacity(profile.rows.len());
        for row in &profile.rows {
            let parent = row.parent.map(|parent| numbers[parent.index()]);
            numbers.push(self.number(parent, row.label.clone()));
        }
        numbers
    }

    /// From now on, it counts as one with its siblings that differ from it only in ids.
    pub fn fold(&mut self, path: usize) {
        let narrowest = self.label(path).folds().next_back();
        if let Some(fold) = narrowest {
            self.number(self.parent(path), fold);
        }
    }

    /// The path that each one counts as. As in a merge, what one profile folded is folded in all.
    pub fn folds(&mut self) -> Vec<usize> {
        loop {
            let (count, mut targets) = (self.len(), Vec::with_capacity(self.len()));
            for index in 0..count {
                let (parent, label) = self.steps[index].clone();
                let parent = parent.map(|parent| targets[parent]);
                let fold = label.folds().find_map(|it| self.numbers.get(&(parent, it)).copied());
                targets.push(fold.unwrap_or_else(|| self.number(parent, label)));
            }
            if self.len() == count {
                return targets;
            }
        }
    }

    pub fn parent(&self, path: usize) -> Option<usize> {
        self.steps[path].0
    }

    pub fn label(&self, path: usize) -> &Label {
        &self.steps[path].1
    }

    /// The path itself, then its parent, and so on.
    pub fn ancestry(&self, path: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(path), |&path| self.parent(path))
    }

    pub fn text(&self, path: usize) -> String {
        let mut steps: Vec<_> =
            self.ancestry(path).map(|it| escaped(self.label(it).qualified())).collect();
        steps.reverse();
        steps.join(SEPARATOR)
    }
}
