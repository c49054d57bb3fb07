//! Folds siblings of one pattern, such as `step 1` and `step 2`, into one `step #`.

use super::{Node, Path, Step, Tree};
use crate::base::limits;
use crate::base::patterns::Patterns;
use crate::profile::RowKind;
use foldhash::{HashMap, HashSet};
use std::rc::Rc;

/// The siblings that have one pattern: their parent, and the hash of that pattern.
pub type Family = (*const Node, u64);

/// The hashes of a node's patterns.
#[derive(Clone, Copy, Default)]
pub struct Kinship {
    /// `None` if its name has no id in it.
    pub narrow: Option<u64>,
    /// `None` if its name has no file in it.
    pub wide: Option<u64>,
}

impl Node {
    pub(super) fn narrow_family(&self) -> Option<Family> {
        Some((self.key().0, self.kinship.narrow?))
    }

    pub(super) fn wide_family(&self) -> Option<Family> {
        Some((self.key().0, self.kinship.wide?))
    }
}

/// The siblings that share each pattern.
#[derive(Default)]
pub struct Families {
    /// How many other members each has, and whether it has the one that they fold into.
    members: HashMap<Family, (usize, bool)>,
    /// Those that must fold.
    pub crowded: HashSet<Family>,
}

impl Families {
    pub fn add(&mut self, node: &Node) {
        // A wide family counts each narrow one once, so `a.0.mlp` to `b.999.mlp` are no 2,000
        // files.
        let narrow = node.narrow_family();
        let is_new = narrow.is_none_or(|family| !self.members.contains_key(&family));
        if let Some(family) = narrow {
            self.add_to(family, node.kind == RowKind::Folded);
        }
        if let Some(family) = node.wide_family().filter(|_| is_new) {
            self.add_to(family, false);
        }
    }

    fn add_to(&mut self, family: Family, is_fold: bool) {
        let (others, has_fold) = self.members.entry(family).or_default();
        *has_fold |= is_fold;
        *others += usize::from(!is_fold);
        if *others > if *has_fold { 0 } else { limits::ALIKE_SIBLINGS } {
            self.crowded.insert(family);
        }
    }
}

impl Tree {
    /// Joining subtrees can crowd the families inside them, so this repeats.
    pub(super) fn fold_crowded(&mut self) {
        while !self.families.crowded.is_empty() {
            let crowded = std::mem::take(&mut self.families.crowded);
            let is_crowded =
                |family: Option<Family>| family.is_some_and(|it| crowded.contains(&it));
            self.rebuild(|node| {
                if is_crowded(node.wide_family()) {
                    Some((RowKind::Folded, Patterns::of(&node.name).wide))
                } else if is_crowded(node.narrow_family()) {
                    Some((RowKind::Folded, Patterns::of(&node.name).narrow))
                } else {
                    None
                }
            });
        }
    }

    /// Gives some nodes another kind and name, and joins those that are then the same.
    pub(super) fn rebuild(&mut self, rename: impl Fn(&Path) -> Option<(RowKind, String)>) {
        self.families = Families::default();
        self.by_key.clear();
        self.folds += 1;
        for node in std::mem::take(&mut self.nodes) {
            let renamed = rename(&node);
            let step = match &renamed {
                Some((RowKind::Other, _)) => Step::of_kind(RowKind::Other),
                Some((kind, name)) => Step { kind: *kind, name: name.as_bytes(), ..node.step() },
                None => node.step(),
            };
            self.reenter(&node, step);
        }
        self.by_key
            .shrink_to_fit(|node| std::hash::BuildHasher::hash_one(&self.hasher, node.key()));
    }

    /// Its parent has been through here already.
    fn reenter(&mut self, node: &Path, step: Step) {
        let Some(old_parent) = &node.parent else { return };
        let parent = old_parent.live();
        let target = match self.find(parent, step) {
            Some(twin) => twin.clone(),
            None if step != node.step() => {
                let patterns = Patterns::of(&String::from_utf8_lossy(step.name));
                self.insert(parent, step, self.kinship(step, &patterns))
            }
            None if Rc::ptr_eq(parent, old_parent) => return self.enter(node.clone()),
            None => self.insert(parent, step, node.kinship),
        };
        target.totals().absorb(&node.totals.take());
        if let Some(archived) = node.archived.take() {
            target.add_archived(&archived);
        }
        target.add_idle_calls(node.idle_calls.take());
        target.building_calls.update(|calls| calls + node.building_calls.take());
        target.has_graph_calls.update(|has| has || node.has_graph_calls.get());
        let _ = node.moved.set(target);
    }

    /// `patterns` are those of the step's name.
    pub(super) fn kinship(&self, step: Step, patterns: &Patterns) -> Kinship {
        let hash = |pattern: &str| {
            let is_range = step.kind <= RowKind::Folded;
            (is_range && pattern.contains('#'))
                .then(|| std::hash::BuildHasher::hash_one(&self.hasher, (step.domain, pattern)))
        };
        let wide = hash(&patterns.wide).filter(|_| patterns.wide != patterns.narrow);
        Kinship { narrow: hash(&patterns.narrow), wide }
    }
}
