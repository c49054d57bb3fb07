//! What the CUDA callbacks keep for a thread from one callback to the next.

use super::sent_names::SentNames;
use foldhash::HashMap;
use kerntally_collector::event::{Correlation, GraphId, NodeId};
use std::time::Instant;

/// The CUDA calls that a thread is in the middle of.
#[derive(Default)]
pub struct CallState {
    pub graphs: GraphState,
    /// When the wait that it is in began.
    pub waiting_since: Option<Instant>,
    /// How many CUDA calls enclose it, and the ticks at which the outermost began.
    pub depth: u32,
    pub entered: u64,
    pub sent: SentNames,
    /// Under a budget, a hash of its last kernel.
    pub last_form: u64,
}

/// What a thread is doing to graphs.
#[derive(Default)]
pub struct GraphState {
    pub instantiation: Option<Box<Instantiation>>,
    /// Inside a call that nests graphs, those that it has made and that no node holds yet. The node
    /// that holds a graph is announced right after that graph's own nodes.
    pub unheld: Option<Vec<GraphId>>,
    /// The graph that it destroyed last, whose nodes then need no mention.
    pub destroyed: Option<GraphId>,
    /// The last launch that was captured, and its graph.
    pub captured: Option<(Correlation, GraphId)>,
    /// Whether a node has been made since this was cleared.
    pub has_added_node: bool,
}

/// A call that is making an instance of a graph.
#[derive(Default)]
pub struct Instantiation {
    /// The first graph that it creates.
    pub instance: Option<GraphId>,
    /// The originals of the clones of nested nodes, by the clones' handles. The driver then moves
    /// those into the instance, where they get new ids that no callback announces.
    pub nested: HashMap<usize, NodeId>,
}
