//! Frees paths when the tree is full, so that a flood of names costs no other name its row.

use super::fold::Family;
use super::{Node, Path, Tree};
use crate::base::limits;
use crate::profile::RowKind;
use foldhash::{HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;

/// Fewer siblings than this are no flood.
const MIN_FLOOD: usize = 16;
/// Freeing fewer paths than this is not worth rebuilding the tree.
const MIN_SAVING: usize = limits::PATHS / 100;

/// Each rebuilds the tree.
const MAX_REMEDIES: usize = 4;

/// A node, and how many paths it holds, its own included.
type Sibling<'a> = (&'a Path, usize);

/// Sets of siblings that could each become one row.
struct Groups<'a, K>(HashMap<K, Vec<Sibling<'a>>>);

impl<'a, K: Hash + Eq> Groups<'a, K> {
    fn new(members: &[Sibling<'a>], key: impl Fn(&Node) -> Option<K>) -> Self {
        let mut groups: HashMap<K, Vec<Sibling>> = HashMap::default();
        for &member in members {
            if let Some(key) = key(member.0) {
                groups.entry(key).or_default().push(member);
            }
        }
        Self(groups)
    }

    /// Keeps the groups that would free the most paths: steps, then, and not the layers inside
    /// them. Returns how many paths that is at best.
    fn keep_largest(&mut self) -> usize {
        let saving = |members: &Vec<Sibling>| {
            let sizes = || members.iter().map(|member| member.1);
            sizes().sum::<usize>() - sizes().max().unwrap_or(0)
        };
        let best = self.0.values().map(saving).max().unwrap_or(0);
        self.0.retain(|_, members| 2 * saving(members) > best);
        self.0.values().map(saving).sum()
    }

    fn is_flood(&self, key: Option<K>) -> bool {
        key.and_then(|key| self.0.get(&key)).is_some_and(|members| members.len() >= MIN_FLOOD)
    }
}

/// What the tree can do to free paths.
enum Remedy {
    Fold(HashSet<Family>),
    /// These have no pattern in common, and go to `(other)`.
    Evict(HashSet<*const Node>),
}

impl Tree {
    /// Returns false if too few paths could be freed.
    pub fn make_room(&mut self) -> bool {
        let before = self.nodes.len();
        // The members' subtrees may have had little in common. Joined, they may be the next flood.
        for _ in 0..MAX_REMEDIES {
            match self.best_remedy() {
                None => break,
                Some(Remedy::Fold(families)) => self.families.crowded = families,
                Some(Remedy::Evict(nodes)) => {
                    self.over_limit += nodes.len() as u64;
                    let other = || (RowKind::Other, String::new());
                    self.rebuild(|node| nodes.contains(&Rc::as_ptr(node)).then(other));
                }
            }
            self.fold_crowded();
            if before - self.nodes.len() >= MIN_SAVING {
                return true;
            }
        }
        false
    }

    fn best_remedy(&self) -> Option<Remedy> {
        let members = self.members();
        let mut narrow = Groups::new(&members, Node::narrow_family);
        let mut wide = Groups::new(&members, |node| {
            node.wide_family().filter(|_| !narrow.is_flood(node.narrow_family()))
        });
        // With no pattern to go by, a name's length is what tells most others from a flood.
        let mut unlike = Groups::new(&members, |node| {
            let has_family =
                narrow.is_flood(node.narrow_family()) || wide.is_flood(node.wide_family());
            (node.kind == RowKind::Range && !has_family).then(|| (node.key().0, node.name.len()))
        });
        unlike.0.retain(|_, members| members.len() >= MIN_FLOOD);

        let savings = [narrow.keep_largest(), wide.keep_largest(), unlike.keep_largest()];
        let best = savings.into_iter().max().filter(|&best| best >= MIN_SAVING)?;
        Some(if best == savings[0] {
            Remedy::Fold(narrow.0.into_keys().collect())
        } else if best == savings[1] {
            Remedy::Fold(wide.0.into_keys().collect())
        } else {
            Remedy::Evict(unlike.0.values().flat_map(|members| typical(members)).collect())
        })
    }

    fn members(&self) -> Vec<Sibling<'_>> {
        let mut descendants: HashMap<*const Node, usize> = HashMap::default();
        let mut members = Vec::with_capacity(self.nodes.len());
        for node in self.nodes.iter().rev() {
            let size = 1 + descendants.remove(&Rc::as_ptr(node)).unwrap_or(0);
            *descendants.entry(node.key().0).or_default() += size;
            members.push((node, size));
        }
        members
    }
}

/// Leaves out those that stand out from a flood, by their calls or by the paths inside them.
fn typical(members: &[Sibling]) -> Vec<*const Node> {
    let calls = |node: &Node| {
        let archived = node.archived.borrow().as_ref().map_or(0, |totals| totals.calls.count);
        (node.totals.borrow().calls.count + archived) as usize
    };
    let median = |mut values: Vec<usize>| *values.select_nth_unstable(members.len() / 2).1;
    let usual_calls = median(members.iter().map(|member| calls(member.0)).collect());
    let usual_size = median(members.iter().map(|member| member.1).collect());
    let typical =
        members.iter().filter(|(node, size)| calls(node) <= usual_calls && *size <= 2 * usual_size);
    typical.map(|member| Rc::as_ptr(member.0)).collect()
}
