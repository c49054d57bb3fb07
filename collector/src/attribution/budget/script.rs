//! What a recorded unit ran, which stands for its repeats.

use crate::attribution::tally::Tally;
use crate::attribution::tree::{Node, Path, Tree};
use crate::base::time::Nanos;
use crate::event::Shape;
use crate::profile::NameId;
use foldhash::HashMap;
use std::rc::Rc;

/// The most launches and calls of one.
const MAX_LEN: usize = 1 << 16;

/// One kernel's launch.
pub struct Scripted {
    pub path: Path,
    pub name: NameId,
    pub shape: Shape,
    pub is_inferred: bool,
}

/// A unit's launches, and the calls of modules inside it with their starts and host times.
#[derive(Default)]
pub struct Script {
    pub launches: Vec<Scripted>,
    pub calls: Vec<(Path, Nanos, u64)>,
    pub host_ns: u64,
    /// The time in which the program launched meanwhile.
    pub active_ns: u64,
}

pub fn is_same(ours: &Path, theirs: &Path) -> bool {
    Rc::ptr_eq(ours.live(), theirs.live())
}

/// `known` has where the paths so far have gone. One that is outside those stays.
fn moved(tree: &mut Tree, path: &Path, known: &mut HashMap<*const Node, Path>) -> Path {
    let (path, parent) = (path.live(), path.ancestry().nth(1));
    if let Some(found) = known.get(&Rc::as_ptr(path)) {
        return found.clone();
    }
    let parent = parent.map(|parent| moved(tree, parent, known));
    let found = parent.map_or_else(|| path.clone(), |parent| tree.child(&parent, path.step()));
    known.entry(Rc::as_ptr(path)).or_insert(found).clone()
}

impl Script {
    pub fn len(&self) -> usize {
        self.launches.len() + self.calls.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_LEN
    }

    pub fn has_paths_of(&self, other: &Self) -> bool {
        let mut launches = self.launches.iter().zip(&other.launches);
        self.len() == other.len()
            && launches.all(|(a, b)| a.name == b.name && is_same(&a.path, &b.path))
            && self.calls.iter().zip(&other.calls).all(|(a, b)| is_same(&a.0, &b.0))
    }

    /// For a unit at another path, as in the next numbered epoch.
    pub fn move_to(&mut self, tree: &mut Tree, from: &Path, to: &Path) {
        let mut known = HashMap::from_iter([(Rc::as_ptr(from.live()), to.clone())]);
        let launches = self.launches.iter_mut().map(|launch| &mut launch.path);
        for path in launches.chain(self.calls.iter_mut().map(|call| &mut call.0)) {
            *path = moved(tree, path, &mut known);
        }
    }

    /// Counts its first `launches`, and all its calls, so many times. They share `host_ns` as they
    /// did in the script.
    pub fn count(&self, tally: &mut Tally, launches: usize, times: u64, host_ns: u64) {
        for Scripted { path, name, shape, is_inferred } in &self.launches[..launches] {
            tally.add_unsampled(path, Some(*name), *shape, times, *is_inferred);
        }
        let scale = host_ns as f64 / times as f64 / self.host_ns.max(1) as f64;
        for (path, opened, ns) in &self.calls {
            path.totals().calls.add_estimated(*opened, times, (scale * *ns as f64) as u64);
        }
    }
}
