//! What the CUDA callbacks keep for a thread from one callback to the next.

use foldhash::HashMap;
use kerntally_collector::event::{Correlation, GraphId, NodeId};
use std::ffi::c_char;
use std::time::Instant;

/// A thread that has sent this many forgets them, and sends each again.
const MAX_SENT: usize = 16 << 10;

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
    /// Under a budget, a hash of its last launch.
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

/// The kernel names that a thread has sent since the last unload of a module.
#[derive(Default)]
pub struct SentNames {
    /// By the name's address, or by the kernel's handle.
    keys: HashMap<usize, u64>,
    unloads: u32,
}

impl SentNames {
    pub fn forget(&mut self) {
        self.keys.clear();
    }

    #[inline(always)]
    pub fn key(&self, name: *const c_char, unloads: u32) -> Option<u64> {
        self.keys.get(&name.addr()).filter(|_| self.unloads == unloads).copied()
    }

    pub fn add(&mut self, name: *const c_char, unloads: u32, key: u64) {
        if std::mem::replace(&mut self.unloads, unloads) != unloads || self.keys.len() == MAX_SENT {
            self.forget();
        }
        self.keys.insert(name.addr(), key);
    }
}
