//! Turns CUPTI's callbacks for graphs, and the calls that change them, into [`GraphChange`]s.

use super::activity::kernel_name;
use super::api_calls::{ApiCalls, GraphCall, handle};
use super::client::ClientSlot;
use super::device_launches::DeviceLaunches;
use super::driver_calls::DRIVER_CALLS;
use super::kernel_names;
use super::library::Library;
use crate::queue::producer::IfFull;
use crate::queue::record::RecordKind;
use crate::thread_state::{Instantiation, ThreadState};
use cupti_sys::cupti::*;
use kerntally_collector::event::{GraphChange, GraphId, LaunchKind, NodeId};
use std::ffi::c_void;

/// The resource callbacks that [`GraphTracker::on_graph`] wants.
pub const RESOURCES: [CUpti_CallbackId; 8] = [
    CUPTI_CBID_RESOURCE_GRAPH_CREATED,
    CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING,
    CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
    CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING,
    CUPTI_CBID_RESOURCE_GRAPHNODE_DEPENDENCY_CREATED,
    CUPTI_CBID_RESOURCE_GRAPHNODE_DEPENDENCY_DESTROY_STARTING,
    CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
    CUPTI_CBID_RESOURCE_GRAPH_NODE_UPDATED,
];

fn write(state: &mut ThreadState, change: GraphChange) {
    state.write_value(RecordKind::Graph, &change, IfFull::Overflow);
}

/// The reader of those callbacks. What a thread is in the middle of is in its own state.
pub struct GraphTracker {
    pub(super) library: &'static Library,
    pub(super) calls: &'static ApiCalls,
    pub(super) client: &'static ClientSlot,
    pub(super) device_launches: &'static DeviceLaunches,
    /// Whether a graph launch gets one record, and not one for each node.
    pub(super) times_whole_graphs: bool,
}

impl GraphTracker {
    /// # Safety
    ///
    /// `data` must be null or what CUPTI passes for `id`.
    pub unsafe fn on_graph(
        &self,
        state: &mut ThreadState,
        id: CUpti_CallbackId,
        data: *const CUpti_GraphData,
    ) -> Option<()> {
        if data.is_null() {
            return None;
        }
        if state.call.graphs.instantiation.is_some() {
            // SAFETY: this function's conditions.
            return unsafe { self.while_instantiating(state, id, data) };
        }
        let graphs = &mut state.call.graphs;
        // SAFETY: each case reads only the fields that CUPTI sets for it.
        let change = unsafe {
            let node =
                || self.node_id((*data).node).filter(|node| Some(node.graph()) != graphs.destroyed);
            match id {
                CUPTI_CBID_RESOURCE_GRAPH_CREATED => {
                    let graph = self.graph_id((*data).graph)?;
                    if let Some(unheld) = &mut graphs.unheld {
                        unheld.push(graph);
                    }
                    GraphChange::Began(graph)
                }
                CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING => {
                    let graph = self.graph_id((*data).graph)?;
                    graphs.destroyed = Some(graph);
                    self.device_launches.remove_graph(graph);
                    GraphChange::Destroyed(graph)
                }
                CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED => {
                    let node = node()?;
                    add_node(state, node);
                    return Some(());
                }
                CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING => GraphChange::NodeRemoved(node()?),
                CUPTI_CBID_RESOURCE_GRAPHNODE_DEPENDENCY_CREATED => GraphChange::DependencyAdded {
                    node: node()?,
                    on: self.node_id((*data).dependency)?,
                },
                CUPTI_CBID_RESOURCE_GRAPHNODE_DEPENDENCY_DESTROY_STARTING => {
                    GraphChange::DependencyRemoved {
                        node: node()?,
                        on: self.node_id((*data).dependency)?,
                    }
                }
                CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED => {
                    let (node, original) = (node()?, self.node_id((*data).originalNode)?);
                    self.device_launches.add_clone(node.graph(), original.graph());
                    GraphChange::NodeCloned { node, original }
                }
                // Here the original is the instance's own node.
                CUPTI_CBID_RESOURCE_GRAPH_NODE_UPDATED => GraphChange::NodeUpdated {
                    node: self.node_id((*data).originalNode)?,
                    source: self.node_id((*data).node)?,
                },
                _ => return None,
            }
        };
        write(state, change);
        Some(())
    }

    /// Of all that the driver does to make an instance, only the ids of its nodes matter.
    ///
    /// # Safety
    ///
    /// `data` must be what CUPTI passes for `id`.
    unsafe fn while_instantiating(
        &self,
        state: &mut ThreadState,
        id: CUpti_CallbackId,
        data: *const CUpti_GraphData,
    ) -> Option<()> {
        let Instantiation { instance, nested } = state.call.graphs.instantiation.as_deref_mut()?;
        // SAFETY: each case reads only the fields that CUPTI sets for it.
        let (node, original) = unsafe {
            match id {
                CUPTI_CBID_RESOURCE_GRAPH_CREATED if instance.is_none() => {
                    *instance = self.graph_id((*data).graph);
                    return None;
                }
                CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED => {
                    let (node, original) =
                        (self.node_id((*data).node)?, self.node_id((*data).originalNode)?);
                    self.device_launches.add_clone((*instance)?, original.graph());
                    if Some(node.graph()) != *instance {
                        nested.insert((*data).node.expose_provenance(), original);
                        return None;
                    }
                    (node, original)
                }
                // This is the last chance to ask for its id.
                CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING => {
                    let original = nested.remove(&(*data).node.addr())?;
                    (self.node_id((*data).node)?, original)
                }
                _ => return None,
            }
        };
        write(state, GraphChange::NodeInstantiated { node, original });
        Some(())
    }

    pub fn enter_graph_call(&self, state: &mut ThreadState, call: GraphCall) {
        match call {
            GraphCall::Instantiate => state.call.graphs.instantiation = Some(Box::default()),
            GraphCall::Nest | GraphCall::AddNode(_) => state.call.graphs.unheld = Some(Vec::new()),
            _ => {}
        }
    }

    /// # Safety
    ///
    /// `parameters` must be those of a call of that kind, which is returning.
    pub unsafe fn leave_graph_call(
        &self,
        state: &mut ThreadState,
        call: GraphCall,
        parameters: *const c_void,
        has_succeeded: bool,
    ) -> Option<()> {
        state.call.graphs.unheld = None;
        let instantiation =
            state.call.graphs.instantiation.take_if(|_| call == GraphCall::Instantiate);
        if !has_succeeded {
            write(state, GraphChange::Failed);
            return None;
        }
        // SAFETY: this function's conditions. The variants of one call begin with the same fields,
        // and the driver has accepted the handles and pointers in them.
        let change = unsafe {
            match call {
                GraphCall::Instantiate => {
                    return self.finish_instantiation(state, *instantiation?, parameters);
                }
                GraphCall::Nest => return None,
                GraphCall::CaptureToGraph => {
                    let it = parameters.cast::<cuStreamBeginCaptureToGraph_params>();
                    GraphChange::Began(self.graph_id((*it).hGraph)?)
                }
                GraphCall::AddKernelNode => {
                    let it = parameters.cast::<cuGraphAddKernelNode_v2_params>();
                    self.set_kernel(state, *(*it).phGraphNode, (*it).nodeParams)?
                }
                GraphCall::AddNode(offset) => {
                    let node = *(*parameters.cast::<cuGraphAddNode_params>()).phGraphNode;
                    self.set_node(
                        state,
                        node,
                        parameters.byte_add(offset).cast::<*const CUgraphNodeParams>().read(),
                    )?
                }
                _ => {
                    write(state, GraphChange::Edited);
                    self.edit(state, call, parameters)?
                }
            }
        };
        write(state, change);
        Some(())
    }

    /// # Safety
    ///
    /// `parameters` must be those of a call of that kind, which has succeeded.
    unsafe fn edit(
        &self,
        state: &mut ThreadState,
        call: GraphCall,
        parameters: *const c_void,
    ) -> Option<GraphChange> {
        // SAFETY: this function's conditions.
        unsafe {
            let update_kernel = |state: &mut ThreadState, instance, node, kernel| {
                let (handle, function) = (handle(instance), self.function_of(state, kernel));
                Some(GraphChange::KernelUpdated { handle, node: self.node_id(node)?, function })
            };
            let update = |instance, holder: CUgraphNode, source| {
                let holder = if holder.is_null() { None } else { Some(self.node_id(holder)?) };
                let source = self.graph_id(source)?;
                Some(GraphChange::Updated {
                    handle: handle(instance),
                    holder,
                    source,
                    is_certain: true,
                })
            };
            match call {
                GraphCall::Update => {
                    let it = parameters.cast::<cuGraphExecUpdate_v2_params>();
                    update((*it).hGraphExec, std::ptr::null_mut(), (*it).hGraph)
                }
                GraphCall::SetKernelNode => {
                    let it = &*parameters.cast::<cuGraphKernelNodeSetParams_v2_params>();
                    self.set_kernel(state, it.hNode, it.nodeParams)
                }
                GraphCall::SetNode => {
                    let it = &*parameters.cast::<cuGraphNodeSetParams_params>();
                    self.set_node(state, it.hNode, it.nodeParams)
                }
                GraphCall::UpdateKernelNode => {
                    let it = &*parameters.cast::<cuGraphExecKernelNodeSetParams_v2_params>();
                    update_kernel(state, it.hGraphExec, it.hNode, it.nodeParams)
                }
                GraphCall::UpdateNode => {
                    let it = &*parameters.cast::<cuGraphExecNodeSetParams_params>();
                    let fields = &raw const (*it.nodeParams).__bindgen_anon_1;
                    match (*it.nodeParams).type_ {
                        CU_GRAPH_NODE_TYPE_KERNEL => {
                            update_kernel(state, it.hGraphExec, it.hNode, fields.cast())
                        }
                        CU_GRAPH_NODE_TYPE_GRAPH => {
                            update(it.hGraphExec, it.hNode, (*fields).graph.graph)
                        }
                        _ => None,
                    }
                }
                GraphCall::UpdateChild => {
                    let it = &*parameters.cast::<cuGraphExecChildGraphNodeSetParams_params>();
                    update(it.hGraphExec, it.hNode, it.childGraph)
                }
                GraphCall::Enable => {
                    let it = &*parameters.cast::<cuGraphNodeSetEnabled_params>();
                    let (handle, is_enabled) = (handle(it.hGraphExec), it.isEnabled != 0);
                    Some(GraphChange::Enabled { handle, node: self.node_id(it.hNode)?, is_enabled })
                }
                _ => None,
            }
        }
    }

    /// # Safety
    ///
    /// `parameters` must be those of an instantiation that has succeeded.
    unsafe fn finish_instantiation(
        &self,
        state: &mut ThreadState,
        made: Instantiation,
        parameters: *const c_void,
    ) -> Option<()> {
        /// How the parameters of every variant begin.
        #[repr(C)]
        struct Head {
            result: *const CUgraphExec,
            source: CUgraph,
        }
        // SAFETY: this function's conditions. A node that has not been announced as destroyed is
        // alive.
        let (handle, source) = unsafe {
            for (address, original) in made.nested {
                if let Some(node) = self.node_id(std::ptr::with_exposed_provenance_mut(address)) {
                    write(state, GraphChange::NodeInstantiated { node, original });
                }
            }
            let head = parameters.cast::<Head>().read();
            (handle(*head.result), self.graph_id(head.source)?)
        };
        let instance = made.instance?;
        write(state, GraphChange::Instantiated { instance, handle, source });
        // A whole graph launch is timed in another way, which does no harm and includes the
        // children.
        if !self.times_whole_graphs && self.device_launches.add_instance(instance, handle) {
            write(state, GraphChange::Untimed(handle));
        }
        Some(())
    }

    /// # Safety
    ///
    /// `node` must be alive, and have those parameters.
    unsafe fn set_node(
        &self,
        state: &mut ThreadState,
        node: CUgraphNode,
        parameters: *const CUgraphNodeParams,
    ) -> Option<GraphChange> {
        // SAFETY: this function's conditions, and the type says which member is set.
        unsafe {
            let fields = &raw const (*parameters).__bindgen_anon_1;
            match (*parameters).type_ {
                // Its parameters begin as those of the other calls do.
                CU_GRAPH_NODE_TYPE_KERNEL => self.set_kernel(state, node, fields.cast()),
                CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                    self.client.follow_waits();
                    Some(GraphChange::Conditional(self.node_id(node)?))
                }
                // Any other child graph is a clone, which has been announced.
                CU_GRAPH_NODE_TYPE_GRAPH
                    if (*fields).graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE =>
                {
                    Some(GraphChange::Nested {
                        node: self.node_id(node)?,
                        graph: self.graph_id((*fields).graph.graph)?,
                    })
                }
                _ => None,
            }
        }
    }

    /// # Safety
    ///
    /// `node` must be alive, and have those parameters.
    unsafe fn set_kernel(
        &self,
        state: &mut ThreadState,
        node: CUgraphNode,
        kernel: *const CUDA_KERNEL_NODE_PARAMS,
    ) -> Option<GraphChange> {
        // SAFETY: this function's conditions.
        let (node, function) = unsafe { (self.node_id(node)?, self.function_of(state, kernel)) };
        self.device_launches.add_kernel_node(node.graph(), function);
        Some(GraphChange::KernelSet { node, function })
    }

    /// The key of a node's kernel, or 0 where its name is not needed or cannot be had.
    ///
    /// # Safety
    ///
    /// The driver must have accepted `kernel`. The oldest variant has no `kern`, but always a
    /// `func`.
    unsafe fn function_of(
        &self,
        state: &mut ThreadState,
        kernel: *const CUDA_KERNEL_NODE_PARAMS,
    ) -> u64 {
        let Some(driver) = (self.calls.records_may_be_misnamed() || self.device_launches.exist())
            .then(|| self.library.driver())
            .flatten()
        else {
            return 0;
        };
        // SAFETY: this function's conditions.
        unsafe {
            let function = (*kernel).func;
            let handle: *mut c_void =
                if function.is_null() { (*kernel).kern.cast() } else { function.cast() };
            kernel_names::announce_handle(state, driver, handle, DRIVER_CALLS.unloads())
        }
    }

    /// A module is loaded inside the launch call that first needs it, so only at that call's exit
    /// is it known whether the kernel launches kernels.
    ///
    /// # Safety
    ///
    /// `call` must be CUPTI's for the exit of a launch.
    pub unsafe fn note_captured_kernel(&self, state: &mut ThreadState, call: &CUpti_CallbackData) {
        if let Some((correlation, graph)) = state.call.graphs.captured.take()
            && correlation == self.calls.correlations.of(call.correlationId)
            && self.device_launches.exist()
            // SAFETY: this function's conditions.
            && let Some(name) = unsafe { kernel_name(call.symbolName) }
        {
            self.device_launches.add_kernel_node(graph, kernel_names::key_of(name));
        }
    }

    /// # Safety
    ///
    /// `graph` must be null or alive.
    unsafe fn graph_id(&self, graph: CUgraph) -> Option<GraphId> {
        let mut id = 0;
        // SAFETY: the caller passes null or a live graph.
        (!graph.is_null()
            && unsafe { self.library.cupti.cuptiGetGraphId(graph, &mut id) } == CUPTI_SUCCESS)
            .then_some(GraphId(id))
    }

    /// # Safety
    ///
    /// `node` must be null or alive.
    unsafe fn node_id(&self, node: CUgraphNode) -> Option<NodeId> {
        let mut id = 0;
        // SAFETY: the caller passes null or a live node.
        (!node.is_null()
            && unsafe { self.library.cupti.cuptiGetGraphNodeId(node, &mut id) } == CUPTI_SUCCESS)
            .then_some(NodeId(id))
    }
}

fn add_node(state: &mut ThreadState, node: NodeId) {
    // A node that is made inside a launch call means that the launch is captured.
    let launch =
        state.current_launch().filter(|launch| !matches!(launch.kind, LaunchKind::Graph(_)));
    if let Some(launch) = launch.filter(|launch| launch.kind != LaunchKind::Transfer) {
        state.call.graphs.captured = Some((launch.correlation, node.graph()));
    }
    state.call.graphs.has_added_node = true;
    write(
        state,
        GraphChange::NodeAdded { node, captured: launch.map(|launch| launch.correlation) },
    );

    if let Some(unheld) = &mut state.call.graphs.unheld {
        for graph in unheld.split_off(unheld.partition_point(|graph| graph.0 <= node.graph().0)) {
            write(state, GraphChange::Nested { node, graph });
        }
    }
}
