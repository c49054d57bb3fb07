//! The tree of paths, with the running totals of each.

mod fold;
mod room;

use crate::base::limits;
use crate::base::patterns::{Patterns, without_ids};
use crate::base::stats::Merge;
use crate::base::time::Nanos;
use crate::event::DomainId;
use crate::profile::path_texts::{SEPARATOR, escaped};
use crate::profile::{Cause, IdleTimes, Label, RangeId, Row, RowKind, Style, Totals};
use fold::{Families, Kinship};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use foldhash::quality::FixedState;
use hashbrown::HashTable;
use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::hash::BuildHasher;
use std::rc::Rc;

/// One step of a path, borrowed from an event or from a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Step<'a> {
    pub kind: RowKind,
    pub domain: DomainId,
    pub name: &'a [u8],
}

impl Step<'_> {
    pub fn of_kind(kind: RowKind) -> Self {
        Self { kind, domain: DomainId::default(), name: kind.fixed_name().as_bytes() }
    }
}

/// A row, which also stands for the ranges that lead to it.
pub type Path = Rc<Node>;

/// One row of running totals.
pub struct Node {
    parent: Option<Path>,
    kind: RowKind,
    domain: DomainId,
    name: Box<str>,
    depth: u32,
    lineage: u64,
    /// What its name, or that of a range around it, says that the host does in it.
    cause: Option<Cause>,
    kinship: Kinship,
    /// Where its totals went, if it or an ancestor was folded. Open ranges and pending launches may
    /// still hold it.
    moved: OnceCell<Path>,
    /// Calls that launched nothing. Most are such, and a counter is cheaper than a sample.
    idle_calls: Cell<u64>,
    /// Calls that only built or edited a graph. Where that graph's launches count as calls of the
    /// same row, as they do in JAX, these would count each run of the range a second time.
    building_calls: Cell<u64>,
    has_graph_calls: Cell<bool>,
    /// Since the last reset, and before it.
    totals: RefCell<Totals>,
    archived: RefCell<Option<Box<Totals>>>,
    /// Its place in the snapshot being taken.
    row: Cell<Option<RangeId>>,
}

impl Node {
    fn new(parent: Option<&Path>, step: Step, kinship: Kinship) -> Path {
        let name = String::from_utf8_lossy(step.name);
        Rc::new(Self {
            parent: parent.cloned(),
            kind: step.kind,
            domain: step.domain,
            depth: parent.filter(|it| !it.is_root()).map_or(0, |it| it.depth + 1),
            lineage: FixedState::default()
                .hash_one((parent.map(|it| it.lineage), without_ids(&name))),
            cause: Cause::of_range(&name).or(parent.and_then(|it| it.cause)),
            name: name.into(),
            kinship,
            moved: OnceCell::new(),
            idle_calls: Cell::default(),
            building_calls: Cell::default(),
            has_graph_calls: Cell::default(),
            totals: RefCell::default(),
            archived: RefCell::default(),
            row: Cell::default(),
        })
    }

    pub fn step(&self) -> Step<'_> {
        Step { kind: self.kind, domain: self.domain, name: self.name.as_bytes() }
    }

    /// The node that stands for this one now.
    pub fn live(self: &Rc<Self>) -> &Path {
        let mut node = self;
        while let Some(target) = node.moved.get() {
            node = target;
        }
        node
    }

    pub fn totals(self: &Rc<Self>) -> RefMut<'_, Totals> {
        self.live().totals.borrow_mut()
    }

    pub fn add_idle_calls(self: &Rc<Self>, count: u64) {
        self.live().idle_calls.update(|calls| calls + count);
    }

    /// Sets aside a call that has just been counted. Returns false if a reset has taken it already.
    pub fn set_aside_building_call(self: &Rc<Self>) -> bool {
        let calls = &mut self.totals().calls;
        let is_counted = calls.count > 0;
        calls.count -= u64::from(is_counted);
        self.live().building_calls.update(|count| count + u64::from(is_counted));
        is_counted
    }

    /// Counts runs of a range that a graph has captured. `first` is when the first was launched.
    pub fn add_graph_calls(self: &Rc<Self>, style: Style, first: Nanos, count: u64) {
        self.totals().calls.add_many(style, first, count);
        self.live().has_graph_calls.set(true);
    }

    /// Adds the calls that are kept apart from the totals.
    fn add_calls_to(&self, totals: &mut Totals) {
        let building = if self.has_graph_calls.get() { 0 } else { self.building_calls.get() };
        totals.calls.count += building;
        totals.calls.add_idle(self.idle_calls.get() + building);
    }

    fn add_archived(&self, totals: &Totals) {
        self.archived.borrow_mut().get_or_insert_default().absorb(totals);
    }

    pub fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    /// Itself, the ranges around it, and the root.
    pub fn ancestry(self: &Rc<Self>) -> impl Iterator<Item = &Path> {
        std::iter::successors(Some(self.live()), |node| node.parent.as_ref())
    }

    /// The longest path that both start with.
    pub fn shared_with(self: &Rc<Self>, other: &Path) -> Path {
        let is_shared = |ours: &&Path| other.ancestry().any(|theirs| Rc::ptr_eq(ours, theirs));
        self.ancestry().find(is_shared).unwrap_or(self).clone()
    }

    /// 0 at the top level.
    pub fn depth(&self) -> u32 {
        self.depth
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A hash of the path without its ids, so the same for `step 1`, `step 2` and `step #`.
    pub fn lineage(&self) -> u64 {
        self.lineage
    }

    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Its row in the latest result of [`Tree::rows`].
    pub fn row(self: &Rc<Self>) -> Option<RangeId> {
        self.live().row.get()
    }

    fn key(&self) -> (*const Node, Step<'_>) {
        (self.parent.as_ref().map_or(std::ptr::null(), Rc::as_ptr), self.step())
    }
}

/// All of a process's rows.
pub struct Tree {
    /// The parent of the top-level ranges. Its own totals are the row `(no range)`.
    root: Path,
    /// Parents before children, without the root.
    nodes: Vec<Path>,
    by_key: HashTable<Path>,
    hasher: RandomState,
    families: Families,
    /// How often it has been folded.
    pub folds: u64,
    /// That number when folding last failed to make room.
    tried_folding: Option<u64>,
    domains: HashMap<DomainId, String>,
    /// How often a path went to `(other)`.
    pub over_limit: u64,
}

impl Tree {
    pub fn new() -> Self {
        Self {
            root: Node::new(None, Step::of_kind(RowKind::NoRange), Kinship::default()),
            nodes: Vec::new(),
            by_key: HashTable::new(),
            hasher: RandomState::default(),
            families: Families::default(),
            folds: 0,
            tried_folding: None,
            domains: HashMap::default(),
            over_limit: 0,
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn name_domain(&mut self, id: DomainId, name: &str) {
        self.domains.insert(id, name.into());
    }

    /// Empty for the default domain.
    pub fn domain(&self, id: DomainId) -> &str {
        self.domains.get(&id).map_or("", String::as_str)
    }

    fn label_of(&self, node: &Node) -> Label {
        let domain = self.domain(node.domain).into();
        Label { kind: node.kind, domain, name: node.name.to_string() }
    }

    /// As `ranges.csv` writes it.
    pub fn text_of(&self, path: &Path) -> String {
        let node = path.live();
        let label = self.label_of(node);
        let step = escaped(label.qualified());
        match node.parent.as_ref().filter(|parent| parent.parent.is_some()) {
            Some(parent) => self.text_of(parent) + SEPARATOR + &step,
            None => step.into(),
        }
    }

    /// The path that `step` leads to from `parent`.
    pub fn child(&mut self, parent: &Path, step: Step) -> Path {
        let parent = parent.live();
        match self.find(parent, step) {
            Some(child) => child.clone(),
            None => self.new_child(parent, step),
        }
    }

    fn find(&self, parent: &Path, step: Step) -> Option<&Path> {
        let key = (Rc::as_ptr(parent), step);
        self.by_key.find(self.hasher.hash_one(key), |node| node.key() == key)
    }

    #[cold]
    fn new_child(&mut self, parent: &Path, step: Step) -> Path {
        let name = String::from_utf8_lossy(step.name);
        let step = Step { name: name.as_bytes(), ..step };
        let patterns = Patterns::of(&name);
        let fold_of = |pattern: &String| {
            let folded = Step { kind: RowKind::Folded, name: pattern.as_bytes(), ..step };
            self.find(parent, folded).filter(|_| step.kind <= RowKind::Folded)
        };
        let existing = self.find(parent, step);
        if let Some(child) =
            existing.or_else(|| fold_of(&patterns.narrow)).or_else(|| fold_of(&patterns.wide))
        {
            return child.clone();
        }
        if self.nodes.len() < limits::PATHS {
            let child = self.insert(parent, step, self.kinship(step, &patterns));
            self.fold_crowded();
            return child.live().clone();
        }
        if self.tried_folding != Some(self.folds) {
            let has_helped = self.make_room();
            self.tried_folding = (!has_helped).then_some(self.folds);
            return self.child(parent, step);
        }
        self.over_limit += 1;
        if parent.kind == RowKind::Other {
            return parent.clone();
        }
        let other = Step::of_kind(RowKind::Other);
        self.find(parent, other)
            .cloned()
            .unwrap_or_else(|| self.insert(parent, other, Kinship::default()))
    }

    fn insert(&mut self, parent: &Path, step: Step, kinship: Kinship) -> Path {
        let node = Node::new(Some(parent), step, kinship);
        self.enter(node.clone());
        node
    }

    fn enter(&mut self, node: Path) {
        let hash = |node: &Path| self.hasher.hash_one(node.key());
        self.by_key.insert_unique(hash(&node), node.clone(), hash);
        self.families.add(&node);
        self.nodes.push(node);
    }

    /// The entries of all rows' maps that count towards [`limits::DETAIL_ROWS`].
    pub fn detail_rows(&self) -> usize {
        let count = |totals: &Totals| {
            let others = totals.api.len() + totals.marks.len() + totals.gauges.len();
            let others = others + totals.counters.len() + totals.lines.len();
            let others = others + totals.idle.keys().filter(|key| key.line.is_some()).count();
            totals.kernels.len().max(totals.sampled.len()) + others
        };
        let of = |node: &Path| {
            count(&node.totals()) + node.archived.borrow().as_deref().map_or(0, count)
        };
        self.all().map(of).sum()
    }

    pub fn all(&self) -> impl Iterator<Item = &Path> {
        self.nodes.iter().chain([&self.root])
    }

    /// Sets the totals so far aside, so that later rows can be had without them.
    pub fn archive(&self) {
        for node in self.all() {
            let mut totals = node.totals.take();
            // The next window may be far off, so later launches are estimated from the earlier ones.
            let mut sampled = std::mem::take(&mut totals.sampled);
            let counts = sampled.iter_mut().map(|(&name, it)| (name, it.take_unsampled()));
            totals.sampled = counts.filter(|(_, counts)| counts.unsampled() > 0).collect();
            node.totals().sampled = sampled;
            node.add_calls_to(&mut totals);
            node.idle_calls.set(0);
            node.building_calls.set(0);
            if totals != Totals::default() {
                node.add_archived(&totals);
            }
        }
    }

    pub fn forget_hardware(&self) {
        for node in self.all() {
            node.totals().hardware.clear();
            if let Some(totals) = &mut *node.archived.borrow_mut() {
                totals.hardware.clear();
            }
        }
    }

    /// A copy of the totals as they stand.
    pub fn rows(&self, with_archived: bool) -> Vec<Row> {
        let row = |(index, node): (u32, &Path)| {
            node.row.set(Some(RangeId(index)));
            self.row_of(node, with_archived)
        };
        (0..).zip(&self.nodes).map(row).chain([self.row_of(&self.root, with_archived)]).collect()
    }

    fn row_of(&self, node: &Path, with_archived: bool) -> Row {
        let mut totals = node.totals().clone();
        for archived in node.archived.borrow().iter().filter(|_| with_archived) {
            totals.absorb(archived);
        }
        totals.sampled.retain(|_, sampled| sampled.unsampled() > 0);
        node.add_calls_to(&mut totals);
        Row {
            parent: node.parent.as_ref().and_then(|parent| parent.row()),
            label: self.label_of(node),
            totals,
        }
    }
}

/// Drops the rows that have nothing in or below them, such as those of a skipped warm-up. Their idle
/// time goes to their parents. Returns the idle time that is outside every range.
pub fn prune(rows: &mut Vec<Row>) -> IdleTimes {
    let mut is_kept: Vec<bool> = rows.iter().map(|row| !row.totals.is_empty()).collect();
    let mut outside = IdleTimes::default();
    for index in (0..rows.len()).rev() {
        let parent = rows[index].parent;
        if let Some(parent) = parent {
            is_kept[parent.index()] |= is_kept[index];
        }
        if !is_kept[index] || rows[index].label.kind == RowKind::NoRange {
            for (key, sum) in std::mem::take(&mut rows[index].totals.idle) {
                let heir = parent.map_or(&mut outside, |it| &mut rows[it.index()].totals.idle);
                heir.entry(key).or_default().merge(&sum);
            }
        }
    }
    let (mut new_ids, mut kept) = (Vec::with_capacity(rows.len()), 0);
    rows.retain_mut(|row| {
        row.parent = row.parent.map(|parent| new_ids[parent.index()]);
        let keep = is_kept[new_ids.len()];
        new_ids.push(RangeId(kept));
        kept += u32::from(keep);
        keep
    });
    outside
}
