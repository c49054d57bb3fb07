//! The ranges that a graph's nodes were captured in.

use crate::attribution::tree::Path;
use crate::event::NodeId;
use crate::profile::Style;
use foldhash::HashMap;
use std::rc::Rc;

/// One run of a range during a capture. Each graph launch runs it again.
pub struct Captured {
    pub outer: NodeLabel,
    /// Only its last step matters.
    pub opened_in: Path,
    pub style: Style,
    /// How many ranges had opened since the capture began.
    pub order: u64,
}

/// The innermost range that a node was captured in, or `None` if it has no range of its own.
pub type NodeLabel = Option<Rc<Captured>>;

/// The label of each node. A graph launch shares its instance's, so a later update or destruction
/// does not touch it.
pub type NodeLabels = Rc<HashMap<NodeId, NodeLabel>>;

/// Whether they name the same ranges, opened in the same order.
pub fn are_alike(a: &NodeLabel, b: &NodeLabel) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => {
            (a.opened_in.step(), a.order) == (b.opened_in.step(), b.order)
                && are_alike(&a.outer, &b.outer)
        }
        _ => a.is_none() && b.is_none(),
    }
}

/// Puts the labels of one nested graph inside that of the node that holds it. They are copies, so a
/// graph that is nested twice runs each of its ranges twice.
pub struct Nesting {
    holder: NodeLabel,
    copies: HashMap<*const Captured, NodeLabel>,
}

impl Nesting {
    pub fn inside(holder: NodeLabel) -> Self {
        Self { holder, copies: HashMap::default() }
    }

    pub fn apply(&mut self, label: &NodeLabel) -> NodeLabel {
        let Some(range) = label else { return self.holder.clone() };
        if let Some(copy) = self.copies.get(&Rc::as_ptr(range)) {
            return copy.clone();
        }
        let order = range.order + self.holder.as_ref().map_or(0, |holder| holder.order);
        let (outer, opened_in) = (self.apply(&range.outer), range.opened_in.clone());
        let copy = Some(Rc::new(Captured { outer, opened_in, style: range.style, order }));
        self.copies.insert(Rc::as_ptr(range), copy.clone());
        copy
    }
}
