//! Counts the kernels of replays that were not timed, by what a timed replay of that instance ran.

use crate::attribution::graphs::{Captured, Contents, KnownContents, Label};
use crate::attribution::tally::Tally;
use crate::attribution::tree::{Node, Path, Tree};
use crate::base::time::Nanos;
use foldhash::HashMap;
use std::cell::RefCell;
use std::rc::Rc;

struct Replays {
    path: Path,
    is_inferred: bool,
    contents: KnownContents,
    first: Nanos,
    count: u64,
}

/// Replays wait here, added up by path and instance, until their contents are known.
#[derive(Default)]
pub struct MissedReplays(HashMap<(*const Node, *const RefCell<Contents>), Replays>);

impl MissedReplays {
    pub fn add(&mut self, path: &Path, is_inferred: bool, contents: KnownContents, at: Nanos) {
        let path = path.live().clone();
        let key = (Rc::as_ptr(&path), Rc::as_ptr(&contents));
        self.0
            .entry(key)
            .or_insert(Replays { path, is_inferred, contents, first: at, count: 0 })
            .count += 1;
    }

    pub fn is_full(&self) -> bool {
        self.0.len() > 1 << 16
    }

    /// Those whose contents are still unknown wait on, unless this `is_last`.
    pub fn count(&mut self, tree: &mut Tree, tally: &mut Tally, is_last: bool) {
        for (_, replays) in
            self.0.extract_if(|_, replays| is_last || !replays.contents.borrow().is_empty())
        {
            replays.count(tree, tally);
        }
    }
}

impl Replays {
    fn count(&self, tree: &mut Tree, tally: &mut Tally) {
        let (mut contents, mut paths) = (self.contents.borrow_mut(), HashMap::default());
        if contents.is_empty() {
            tally.miss_unknown_replays(&self.path, self.count);
        }
        for (label, name, runs) in contents.take_runs(self.count) {
            let path = self.path_of(tree, label, &mut paths);
            tally.miss(&path, name, runs, self.is_inferred);
        }
    }

    /// It counts the calls of each range on the way, once.
    fn path_of(
        &self,
        tree: &mut Tree,
        label: &Label,
        paths: &mut HashMap<*const Captured, Path>,
    ) -> Path {
        let Some(range) = label else { return self.path.clone() };
        if let Some(path) = paths.get(&Rc::as_ptr(range)) {
            return path.clone();
        }
        let outer = self.path_of(tree, &range.outer, paths);
        let path = tree.child(&outer, range.home.step());
        path.add_replayed_calls(range.style, Nanos(self.first.0 + range.order), self.count);
        paths.entry(Rc::as_ptr(range)).or_insert(path).clone()
    }
}
