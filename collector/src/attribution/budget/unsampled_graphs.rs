//! Counts the kernels of graph launches that were not timed, by what a timed launch of that
//! instance ran.

use crate::attribution::graphs::{Captured, Contents, KnownContents, NodeLabel};
use crate::attribution::launches::origin::Origin;
use crate::attribution::tally::Tally;
use crate::attribution::tree::{Node, Path, Tree};
use crate::base::time::Nanos;
use crate::event::Shape;
use foldhash::HashMap;
use std::cell::RefCell;
use std::rc::Rc;

/// Unsampled launches of one instance from one path.
struct WaitingLaunches {
    path: Path,
    is_inferred: bool,
    contents: KnownContents,
    shape: Shape,
    first: Nanos,
    count: u64,
}

/// Unsampled graph launches, added up by path and instance, that wait until their contents are
/// known.
#[derive(Default)]
pub struct UnsampledGraphs(HashMap<(*const Node, *const RefCell<Contents>), WaitingLaunches>);

impl UnsampledGraphs {
    pub fn add(&mut self, origin: &Origin, contents: KnownContents) {
        let Origin { shape, launched: first, .. } = *origin;
        let (path, is_inferred) = (origin.ranges.path.live().clone(), origin.ranges.is_inferred);
        let key = (Rc::as_ptr(&path), Rc::as_ptr(&contents));
        let none = WaitingLaunches { path, is_inferred, contents, shape, first, count: 0 };
        self.0.entry(key).or_insert(none).count += 1;
    }

    /// Those of the graphs that have never been timed, with their launches.
    pub fn unknown_shapes(&self) -> impl Iterator<Item = (Shape, u64)> {
        let unknown = self.0.values().filter(|launches| launches.contents.borrow().is_empty());
        unknown.map(|launches| (launches.shape, launches.count))
    }

    pub fn is_full(&self) -> bool {
        self.0.len() > 1 << 16
    }

    /// Those whose contents are still unknown wait on, unless this `is_last`.
    pub fn count(&mut self, tree: &mut Tree, tally: &mut Tally, is_last: bool) {
        for (_, graph_launches) in self
            .0
            .extract_if(|_, graph_launches| is_last || !graph_launches.contents.borrow().is_empty())
        {
            graph_launches.count(tree, tally);
        }
    }
}

impl WaitingLaunches {
    fn count(&self, tree: &mut Tree, tally: &mut Tally) {
        let (mut contents, mut paths) = (self.contents.borrow_mut(), HashMap::default());
        if contents.is_empty() {
            tally.add_unknown_graph_launches(&self.path, self.shape, self.count);
        }
        for (label, name, runs) in contents.take_runs(self.count) {
            let path = self.path_of(tree, label, &mut paths);
            tally.add_unsampled(&path, name, self.shape, runs, self.is_inferred);
        }
    }

    /// It counts the calls of each range on the way, once.
    fn path_of(
        &self,
        tree: &mut Tree,
        label: &NodeLabel,
        paths: &mut HashMap<*const Captured, Path>,
    ) -> Path {
        let Some(range) = label else { return self.path.clone() };
        if let Some(path) = paths.get(&Rc::as_ptr(range)) {
            return path.clone();
        }
        let outer = self.path_of(tree, &range.outer, paths);
        let path = tree.child(&outer, range.opened_in.step());
        path.add_graph_calls(range.style, Nanos(self.first.0 + range.order), self.count);
        paths.entry(Rc::as_ptr(range)).or_insert(path).clone()
    }
}
