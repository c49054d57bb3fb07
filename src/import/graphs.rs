//! Works out one process's graphs from the calls that it made and the nodes that appeared in them.
//!
//! An export names no graph in a call. So a new graph or capture begins under a placeholder, and
//! the first node that fits it tells its id.

use foldhash::{HashMap, HashSet};
use kerntally_collector::event::{Correlation, GraphChange, GraphId, InstanceHandle, NodeId};

/// A CUDA call that builds or changes a graph.
#[derive(Clone, Copy, PartialEq)]
pub enum GraphBuildCall {
    Create,
    AddNode,
    Clone,
    BeginCapture,
    EndCapture,
    Instantiate,
    Update,
    /// It changes some node's parameters.
    Edit,
}

impl GraphBuildCall {
    /// `name` is without its `cu` or `cuda`.
    pub fn of(name: &str) -> Option<Self> {
        let prefixes = [
            ("GraphCreate", Self::Create),
            ("GraphAdd", Self::AddNode),
            ("GraphClone", Self::Clone),
            ("StreamBeginCapture", Self::BeginCapture),
            ("StreamEndCapture", Self::EndCapture),
            ("GraphInstantiate", Self::Instantiate),
            ("GraphExecUpdate", Self::Update),
        ];
        let call = prefixes.into_iter().find(|(prefix, _)| name.starts_with(prefix));
        let is_edit = name.starts_with("Graph") && name.contains("NodeSet");
        call.map(|entry| entry.1).or(is_edit.then_some(Self::Edit))
    }
}

/// A clone appears twice: first with no original, then with it.
#[derive(Clone, Copy)]
pub struct NewNode {
    pub node: NodeId,
    pub original: Option<NodeId>,
}

/// A graph that was made, or a capture that is going on.
struct Begun {
    thread: i64,
    placeholder: GraphId,
    graph: Option<GraphId>,
}

/// What an export has told so far of one process's graphs.
#[derive(Default)]
pub struct ImportedGraphs {
    placeholders: u32,
    /// Those that have no node yet, oldest first.
    created: Vec<Begun>,
    captures: Vec<Begun>,
    /// How many nodes each graph has.
    sizes: HashMap<GraphId, u32>,
    /// How many instances have each size.
    instances: HashMap<u32, u32>,
    /// The nested graphs that are no bodies of conditional nodes.
    children: HashSet<GraphId>,
    /// By thread, the graph that it built last, and the one that it has updated some instance from.
    built: HashMap<i64, GraphId>,
    updates: HashMap<i64, GraphId>,
}

impl ImportedGraphs {
    pub fn is_capturing(&self) -> bool {
        !self.captures.is_empty()
    }

    /// The thread that began the capture in which `thread` has made `node`.
    pub fn capturer(&self, thread: i64, node: NodeId) -> Option<i64> {
        let fit = |capture: &&Begun| {
            (capture.graph == Some(node.graph()), capture.graph.is_none(), capture.thread == thread)
        };
        self.captures.iter().max_by_key(fit).map(|capture| capture.thread)
    }

    /// An update does not name its instance, which is taken to be the next of that size that the
    /// thread launches. Where there are several of that size, a wrong guess only costs
    /// labels.
    pub fn graph_launched(&mut self, thread: i64, instance: GraphId) -> Option<GraphChange> {
        let source = *self.updates.get(&thread)?;
        let size =
            self.sizes.get(&source).filter(|&size| self.sizes.get(&instance) == Some(size))?;
        self.updates.remove(&thread);
        let (handle, is_certain) =
            (InstanceHandle(instance.0.into()), self.instances.get(size) == Some(&1));
        Some(GraphChange::Updated { handle, holder: None, source, is_certain })
    }

    /// `captured` is the launch that the call would have been outside a capture.
    pub fn follow(
        &mut self,
        thread: i64,
        call: Option<GraphBuildCall>,
        captured: Option<Correlation>,
        nodes: &[NewNode],
        changes: &mut Vec<GraphChange>,
    ) {
        match call {
            Some(call @ (GraphBuildCall::Create | GraphBuildCall::BeginCapture)) => {
                self.placeholders += 1;
                let placeholder = GraphId(u32::MAX - self.placeholders);
                let list = if call == GraphBuildCall::Create {
                    &mut self.created
                } else {
                    &mut self.captures
                };
                list.push(Begun { thread, placeholder, graph: None });
                changes.push(GraphChange::Began(placeholder));
            }
            Some(GraphBuildCall::EndCapture) => {
                let own = self.captures.iter().rposition(|capture| capture.thread == thread);
                if let Some(index) = own.or(self.captures.len().checked_sub(1)) {
                    let ended = self.captures.remove(index);
                    self.built.extend(ended.graph.map(|graph| (thread, graph)));
                    changes.push(GraphChange::Destroyed(ended.placeholder));
                }
            }
            Some(GraphBuildCall::Update) => {
                self.updates.extend(self.built.get(&thread).map(|&source| (thread, source)));
                changes.push(GraphChange::Edited);
            }
            Some(GraphBuildCall::Edit) => changes.push(GraphChange::Edited),
            Some(GraphBuildCall::Instantiate) => return self.instantiate(nodes, changes),
            _ => {}
        }

        // The graphs that this call has cloned and that no node holds yet, with their originals.
        // The node that holds a graph comes right after that graph's own nodes.
        let mut unheld: Vec<(GraphId, GraphId)> = Vec::new();
        for (index, &NewNode { node, original }) in nodes.iter().enumerate() {
            if nodes.get(index + 1).is_some_and(|next| next.node == node) {
                continue;
            }
            let held = unheld.split_off(unheld.partition_point(|it| it.0.0 <= node.graph().0));
            if let Some(original) = original {
                if self.count(node) {
                    changes.push(GraphChange::Began(node.graph()));
                    unheld.push((node.graph(), original.graph()));
                }
                changes.push(GraphChange::NodeCloned { node, original });
            } else {
                changes.extend(self.identify(thread, node, call == Some(GraphBuildCall::AddNode)));
                changes.push(GraphChange::NodeAdded { node, captured });
            }
            for (graph, its_original) in held {
                if original.is_none() || self.children.contains(&its_original) {
                    self.children.insert(graph);
                }
                changes.push(GraphChange::Nested { node, graph });
            }
        }
    }

    /// An instantiation clones every node, and then moves those of nested graphs into the instance.
    /// There they are numbered after its own, graph by graph.
    fn instantiate(&mut self, nodes: &[NewNode], changes: &mut Vec<GraphChange>) {
        let mut clones: Vec<_> =
            nodes.iter().filter_map(|it| Some((it.node, it.original?))).collect();
        let mut unheld: Vec<(GraphId, GraphId)> = Vec::new();
        for &(node, original) in &clones {
            for (_, graph) in
                unheld.split_off(unheld.partition_point(|it| it.0.0 <= node.graph().0))
            {
                changes.push(GraphChange::Nested { node: original, graph });
                if !self.children.contains(&graph) {
                    changes.push(GraphChange::Conditional(original));
                }
            }
            if unheld.last().is_none_or(|last| last.0 != node.graph()) {
                unheld.push((node.graph(), original.graph()));
            }
        }

        clones.sort_unstable();
        let Some(&(first, original)) = clones.first() else { return };
        let (instance, source) = (first.graph(), original.graph());
        let size = clones.partition_point(|clone| clone.0.graph() == instance) as u32;
        self.sizes.insert(instance, size);
        *self.instances.entry(size).or_default() += 1;
        for (number, (node, original)) in (0..).zip(clones) {
            let node =
                if node.graph() == instance { node } else { NodeId(number).in_graph(instance) };
            changes.push(GraphChange::NodeInstantiated { node, original });
        }
        changes.push(GraphChange::Instantiated {
            instance,
            handle: InstanceHandle(instance.0.into()),
            source,
        });
    }

    /// Returns whether it is its graph's first.
    fn count(&mut self, node: NodeId) -> bool {
        let size = self.sizes.entry(node.graph()).or_default();
        *size += 1;
        *size == 1
    }

    fn identify(&mut self, thread: i64, node: NodeId, is_explicit: bool) -> Option<GraphChange> {
        let (graph, is_first) = (node.graph(), self.count(node));
        if is_explicit {
            self.built.insert(thread, graph);
        }
        if self.captures.iter().any(|capture| capture.graph == Some(graph)) {
            return None;
        }
        let placeholder = if is_explicit {
            let own = self.created.iter().position(|created| created.thread == thread);
            own.filter(|_| is_first).map(|index| self.created.remove(index).placeholder)
        } else {
            // A helper thread may capture the first node.
            let waiting = self.captures.iter_mut().filter(|capture| capture.graph.is_none());
            waiting.max_by_key(|capture| capture.thread == thread).map(|capture| {
                capture.graph = Some(graph);
                capture.placeholder
            })
        };
        let identified =
            placeholder.map(|placeholder| GraphChange::Identified { placeholder, graph });
        identified.or(is_first.then_some(GraphChange::Began(graph)))
    }
}
