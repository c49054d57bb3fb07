//! CUPTI's calls to us on the program's own threads: launches, graphs and other CUDA calls.

use super::Tracer;
use super::calls::{Role, handle};
use super::counters::Wanted;
use super::functions;
use crate::lane::{self, Lane};
use crate::outlet::IfFull;
use crate::record::{Header, Kind, encode_graph};
use crate::{guard, recorder, signals};
use cupti_sys::cupti::*;
use kerntally_collector::event::{Correlation, GraphChange, GraphId, Launch, LaunchKind, NodeId};
use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::Relaxed;

/// Kept with a call that went through the gate. One that began before we attached did not.
pub const IS_INSIDE: u64 = u64::from_ne_bytes(*b"kerntaly");

pub const RESOURCES: [CUpti_CallbackId; 6] = [
    CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
    CUPTI_CBID_RESOURCE_GRAPH_CREATED,
    CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING,
    CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
    CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
    CUPTI_CBID_RESOURCE_GRAPH_NODE_UPDATED,
];

/// What a thread is in the middle of.
#[derive(Default)]
pub struct CallState {
    /// Inside an instantiation: the instance, which is the first graph that it creates.
    instantiating: Option<Option<GraphId>>,
    /// How many CUDA calls enclose it, and when the outermost began.
    depth: u32,
    entered: u64,
    pub sent: functions::Sent,
    /// The launch that it is in, if that is to get counters.
    pub wanted: Option<Box<Wanted>>,
}

/// # Safety
///
/// `tracer` must be a [`Tracer`], and `data` what CUPTI documents for `domain`.
pub unsafe extern "C" fn on_callback(
    tracer: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let briefly = || {
            tracer
                .cast::<Tracer>()
                .as_ref()?
                .on_call_briefly(id, data.cast::<CUpti_CallbackData>().as_ref()?)
        };
        if domain != CUPTI_CB_DOMAIN_DRIVER_API || briefly().is_none() {
            in_full(tracer, domain, id, data);
        }
    }
}

/// # Safety
///
/// As for [`on_callback`].
#[inline(never)]
unsafe extern "C" fn in_full(
    tracer: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: CUpti_CallbackId,
    data: *const c_void,
) {
    // SAFETY: the caller's promise.
    guard::entry(None, || unsafe {
        let tracer = tracer.cast::<Tracer>().as_ref()?;
        match (domain, id) {
            (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED) => {
                tracer.flusher.cuda_is_up()
            }
            (CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) => tracer
                .loaded_counters()?
                .context_ends(data.cast::<CUpti_ResourceData>().as_ref()?.context),
            (CUPTI_CB_DOMAIN_RESOURCE, _) => {
                let graph = data
                    .cast::<CUpti_ResourceData>()
                    .as_ref()?
                    .resourceDescriptor
                    .cast::<CUpti_GraphData>();
                lane::with(|lane| tracer.on_graph(lane, id, graph));
            }
            (CUPTI_CB_DOMAIN_DRIVER_API | CUPTI_CB_DOMAIN_RUNTIME_API, _) => {
                let call = data.cast::<CUpti_CallbackData>().as_ref()?;
                if let Some(counters) = tracer.loaded_counters()
                    && domain == CUPTI_CB_DOMAIN_DRIVER_API
                {
                    counters.on_call(id, call)?;
                }
                let role = tracer.calls.role(id).filter(|_| domain == CUPTI_CB_DOMAIN_DRIVER_API);
                let is_gated = matches!(
                    role,
                    Some(Role::Launch(_) | Role::Untraced | Role::Instantiate | Role::Update)
                );
                let is_entry = call.callbackSite == CUPTI_API_ENTER;
                if is_gated && is_entry {
                    tracer.enter_gate(call, matches!(role, Some(Role::Launch(_))));
                }
                lane::with(|lane| tracer.on_call(lane, role, call));
                if is_gated && !is_entry {
                    tracer.leave_gate(call);
                }
                // A fatal signal that came during this launch call was held back until here.
                if signals::is_dying() && !is_entry && matches!(role, Some(Role::Launch(_))) {
                    recorder::finish_current();
                }
            }
            _ => {}
        }
        Some(())
    });
}

fn write_graph(lane: &mut Lane, change: GraphChange) {
    lane.write(Header::new(Kind::Graph), &encode_graph(change), IfFull::Keep);
}

impl Tracer {
    /// # Safety
    ///
    /// `call` must come from CUPTI, which keeps its `correlationData` until the exit.
    #[inline]
    pub(super) unsafe fn enter_gate(&self, call: &CUpti_CallbackData, is_launch: bool) {
        // SAFETY: the caller's promise.
        if let Some(kept) = unsafe { call.correlationData.as_mut() } {
            self.gate.enter();
            *kept = IS_INSIDE;
        }
        if is_launch && self.recorder.settings.budget.is_some() && self.switch.count_launch() {
            self.flusher.wake();
        }
    }

    /// # Safety
    ///
    /// As for [`Self::enter_gate`].
    #[inline]
    pub(super) unsafe fn leave_gate(&self, call: &CUpti_CallbackData) {
        // SAFETY: the caller's promise.
        let kept = unsafe { call.correlationData.as_mut() };
        if kept.is_some_and(|kept| std::mem::take(kept) == IS_INSIDE) && self.gate.leave() {
            self.flusher.wake();
        }
    }

    /// # Safety
    ///
    /// `call` must come from CUPTI, and `role` be that call's.
    #[inline]
    unsafe fn on_call(&self, lane: &mut Lane, role: Option<Role>, call: &CUpti_CallbackData) {
        let is_entry = call.callbackSite == CUPTI_API_ENTER;
        // SAFETY: the caller's promise.
        unsafe {
            match role {
                Some(role) if is_entry => self.on_entry(lane, role, call),
                Some(role) => _ = self.on_exit(lane, role, call),
                None => {}
            }
            if self.recorder.settings.api {
                time_call(lane, is_entry, call);
            }
        }
    }

    unsafe fn on_entry(&self, lane: &mut Lane, role: Role, call: &CUpti_CallbackData) {
        match role {
            Role::Launch(launcher) => {
                // SAFETY: as for `on_call`.
                let (kind, stream) = unsafe { launcher.read(call.functionParams) };
                let is_named = self.recorder.settings.budget.is_some()
                    && matches!(kind, LaunchKind::Kernel | LaunchKind::Kernels)
                    && !self.switch.is_timing.load(Relaxed);
                // SAFETY: as for `on_call`.
                let function = is_named.then(|| unsafe { functions::announce(lane, call) });
                lane.enter_launch(Launch {
                    correlation: Correlation(call.correlationId),
                    kind,
                    context: call.contextUid,
                    stream,
                    function: function.unwrap_or(0),
                });
                if let Some(counters) = self.loaded_counters() {
                    // SAFETY: as for `on_call`, and the exit comes below.
                    lane.call.wanted = unsafe { counters.before(kind, call) }.map(Box::new);
                }
            }
            Role::Instantiate => lane.call.instantiating = Some(None),
            Role::Profiler(is_start) => {
                _ = lane.write(
                    Header::with_word(Kind::Profiler, is_start.into()),
                    &[],
                    IfFull::Keep,
                )
            }
            Role::Untraced | Role::Update | Role::CaptureToGraph => {}
        }
    }

    unsafe fn on_exit(&self, lane: &mut Lane, role: Role, call: &CUpti_CallbackData) -> Option<()> {
        let parameters = call.functionParams;
        // SAFETY: every driver call returns a `CUresult`. The parameters are those of `role`: all
        // variants of instantiating begin with the place for the result, and both variants of
        // updating with the same two fields. The handles in them are valid if the call succeeded.
        let change = unsafe {
            let has_failed =
                call.functionReturnValue.cast::<u32>().as_ref().is_some_and(|&status| status != 0);
            match role {
                Role::Launch(_) => {
                    if let Some((wanted, counters)) =
                        lane.call.wanted.take().zip(self.loaded_counters())
                    {
                        counters.after(*wanted, call, has_failed);
                    }
                    lane.leave_launch(has_failed);
                    return None;
                }
                Role::Instantiate => {
                    let instance = lane.call.instantiating.take()?.filter(|_| !has_failed)?;
                    let result = parameters.cast::<*const CUgraphExec>().read();
                    GraphChange::Instantiated { instance, handle: handle(*result.as_ref()?) }
                }
                Role::Update if !has_failed => {
                    let update = parameters.cast::<cuGraphExecUpdate_v2_params>();
                    GraphChange::Updated {
                        handle: handle((*update).hGraphExec),
                        source: self.graph_id((*update).hGraph)?,
                    }
                }
                Role::CaptureToGraph if !has_failed => {
                    GraphChange::Began(self.graph_id(
                        (*parameters.cast::<cuStreamBeginCaptureToGraph_params>()).hGraph,
                    )?)
                }
                _ => return None,
            }
        };
        write_graph(lane, change);
        Some(())
    }

    /// # Safety
    ///
    /// `data` must be null or what CUPTI passes for `id`.
    unsafe fn on_graph(
        &self,
        lane: &mut Lane,
        id: CUpti_CallbackId,
        data: *const CUpti_GraphData,
    ) -> Option<()> {
        if data.is_null() {
            return None;
        }
        // SAFETY: each case reads only the fields that CUPTI sets for it.
        let change = unsafe {
            match id {
                CUPTI_CBID_RESOURCE_GRAPH_CREATED => {
                    let graph = self.graph_id((*data).graph)?;
                    lane.call.instantiating.as_mut().map(|instance| instance.get_or_insert(graph));
                    GraphChange::Began(graph)
                }
                CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING => {
                    GraphChange::Destroyed(self.graph_id((*data).graph)?)
                }
                // An instance's nodes take their labels from the nodes that they are cloned from.
                CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED if lane.call.instantiating.is_none() => {
                    // A node that is made inside a launch call means that the launch is captured.
                    let launch = lane
                        .current_launch()
                        .filter(|launch| !matches!(launch.kind, LaunchKind::Graph(_)));
                    lane.call.wanted.iter_mut().for_each(|wanted| wanted.is_captured = true);
                    GraphChange::NodeAdded {
                        node: self.node_id((*data).node)?,
                        captured: launch.map(|launch| launch.correlation),
                    }
                }
                CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED => GraphChange::NodeCloned {
                    node: self.node_id((*data).node)?,
                    original: self.node_id((*data).originalNode)?,
                    instance: lane.call.instantiating.flatten(),
                },
                // Here the original is the instance's own node.
                CUPTI_CBID_RESOURCE_GRAPH_NODE_UPDATED => GraphChange::NodeUpdated {
                    node: self.node_id((*data).originalNode)?,
                    source: self.node_id((*data).node)?,
                },
                _ => return None,
            }
        };
        write_graph(lane, change);
        Some(())
    }

    unsafe fn graph_id(&self, graph: CUgraph) -> Option<GraphId> {
        let mut id = 0;
        // SAFETY: the caller passes null or a live graph.
        (!graph.is_null() && unsafe { self.cupti.cuptiGetGraphId(graph, &mut id) } == CUPTI_SUCCESS)
            .then_some(GraphId(id))
    }

    unsafe fn node_id(&self, node: CUgraphNode) -> Option<NodeId> {
        let mut id = 0;
        // SAFETY: the caller passes null or a live node.
        (!node.is_null()
            && unsafe { self.cupti.cuptiGetGraphNodeId(node, &mut id) } == CUPTI_SUCCESS)
            .then_some(NodeId(id))
    }
}

/// Only the outermost call counts, so a runtime call and the driver call inside it count once.
///
/// # Safety
///
/// `call` must come from CUPTI.
unsafe fn time_call(lane: &mut Lane, is_entry: bool, call: &CUpti_CallbackData) {
    if is_entry {
        lane.call.depth += 1;
        if lane.call.depth == 1 {
            lane.call.entered = lane.ticks();
        }
    } else if let Some(depth) = lane.call.depth.checked_sub(1) {
        lane.call.depth = depth;
        if depth == 0 && !call.functionName.is_null() {
            let header =
                Header { wide: lane.ticks() - lane.call.entered, ..Header::new(Kind::Api) };
            // SAFETY: the name is a static string.
            lane.write(
                header,
                unsafe { CStr::from_ptr(call.functionName) }.to_bytes(),
                IfFull::Drop,
            );
        }
    }
}
