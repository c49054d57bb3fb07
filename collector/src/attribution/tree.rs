//! The tree of paths, with the running totals of each.

use crate::event::DomainId;
use crate::limits;
use crate::profile::{Label, RangeId, Row, RowKind, Totals};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::cell::{Cell, RefCell, RefMut};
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

pub type Path = Rc<Node>;

pub struct Node {
    parent: Option<Path>,
    kind: RowKind,
    domain: DomainId,
    name: Box<str>,
    /// Calls that launched nothing. Most are such, and a counter is cheaper than a sample.
    idle_calls: Cell<u64>,
    totals: RefCell<Totals>,
    /// Its place in the snapshot being taken.
    row: Cell<Option<RangeId>>,
}

impl Node {
    fn new(parent: Option<&Path>, step: Step) -> Path {
        Rc::new(Self {
            parent: parent.cloned(),
            kind: step.kind,
            domain: step.domain,
            name: String::from_utf8_lossy(step.name).into(),
            idle_calls: Cell::default(),
            totals: RefCell::default(),
            row: Cell::default(),
        })
    }

    pub fn step(&self) -> Step<'_> {
        Step { kind: self.kind, domain: self.domain, name: self.name.as_bytes() }
    }

    pub fn totals(&self) -> RefMut<'_, Totals> {
        self.totals.borrow_mut()
    }

    pub fn add_idle_call(&self) {
        self.idle_calls.set(self.idle_calls.get() + 1);
    }

    /// Its row in the latest result of [`Tree::rows`].
    pub fn row(&self) -> Option<RangeId> {
        self.row.get()
    }

    fn key(&self) -> (*const Node, Step<'_>) {
        (self.parent.as_ref().map_or(std::ptr::null(), Rc::as_ptr), self.step())
    }
}

pub struct Tree {
    /// The parent of the top-level ranges. Its own totals are the row `(no range)`.
    root: Path,
    /// Parents before children, without the root.
    nodes: Vec<Path>,
    by_key: HashTable<Path>,
    hasher: RandomState,
    domains: HashMap<DomainId, String>,
    /// How often a new path went to `(other)`.
    pub over_limit: u64,
}

impl Tree {
    pub fn new() -> Self {
        Self {
            root: Node::new(None, Step::of_kind(RowKind::NoRange)),
            nodes: Vec::new(),
            by_key: HashTable::new(),
            hasher: RandomState::default(),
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

    /// The path that `step` leads to from `parent`.
    pub fn child(&mut self, parent: &Path, step: Step) -> Path {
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
        if let Some(child) = self.find(parent, step) {
            return child.clone();
        }
        if self.nodes.len() < limits::PATHS && parent.kind != RowKind::Other {
            return self.insert(parent, step);
        }
        self.over_limit += 1;
        if parent.kind == RowKind::Other {
            return parent.clone();
        }
        let other = Step::of_kind(RowKind::Other);
        self.find(parent, other).cloned().unwrap_or_else(|| self.insert(parent, other))
    }

    fn insert(&mut self, parent: &Path, step: Step) -> Path {
        let node = Node::new(Some(parent), step);
        let hash = |node: &Path| self.hasher.hash_one(node.key());
        self.by_key.insert_unique(hash(&node), node.clone(), hash);
        self.nodes.push(node.clone());
        node
    }

    /// A copy of the totals as they stand.
    pub fn rows(&self) -> Vec<Row> {
        let no_range = Some(&self.root).filter(|root| root.totals().has_work());
        let mut rows = Vec::with_capacity(self.nodes.len() + 1);
        for node in &self.nodes {
            node.row.set(Some(RangeId(rows.len() as u32)));
            rows.push(self.row_of(node));
        }
        rows.extend(no_range.map(|root| self.row_of(root)));
        rows
    }

    fn row_of(&self, node: &Node) -> Row {
        let mut totals = node.totals().clone();
        totals.calls.gpu.add_zeros(node.idle_calls.get());
        totals.calls.span.add_zeros(node.idle_calls.get());
        let domain = self.domains.get(&node.domain).cloned().unwrap_or_default();
        Row {
            parent: node.parent.as_ref().and_then(|parent| parent.row()),
            label: Label { kind: node.kind, domain, name: node.name.to_string() },
            totals,
        }
    }
}
