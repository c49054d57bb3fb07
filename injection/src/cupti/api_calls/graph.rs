//! The driver's calls that build or change graphs.

use cupti_sys::cupti::*;

/// A driver call that builds or changes a graph or an instance.
#[derive(Clone, Copy, PartialEq)]
pub enum GraphCall {
    Instantiate,
    Update,
    CaptureToGraph,
    /// It makes graphs that are nested in nodes, and nothing else of it matters.
    Nest,
    AddKernelNode,
    /// With the offset of its `nodeParams`.
    AddNode(usize),
    SetKernelNode,
    SetNode,
    UpdateKernelNode,
    UpdateNode,
    UpdateChild,
    Enable,
    /// It changes parameters that make no difference to us.
    Edit,
}

impl GraphCall {
    /// `name` is without `_ptsz`. Parameters are read only from variants that are known.
    pub fn of(name: &str) -> Option<Self> {
        use std::mem::offset_of;
        Some(match name {
            "cuGraphExecUpdate" | "cuGraphExecUpdate_v2" => Self::Update,
            "cuStreamBeginCaptureToGraph" => Self::CaptureToGraph,
            "cuGraphAddKernelNode" | "cuGraphAddKernelNode_v2" => Self::AddKernelNode,
            "cuGraphAddNode" => Self::AddNode(offset_of!(cuGraphAddNode_params, nodeParams)),
            "cuGraphAddNode_v2" | "cuGraphAddNode_v3" => {
                Self::AddNode(offset_of!(cuGraphAddNode_v2_params, nodeParams))
            }
            "cuGraphKernelNodeSetParams" | "cuGraphKernelNodeSetParams_v2" => Self::SetKernelNode,
            "cuGraphNodeSetParams" | "cuGraphNodeSetParams_v2" => Self::SetNode,
            "cuGraphExecKernelNodeSetParams" | "cuGraphExecKernelNodeSetParams_v2" => {
                Self::UpdateKernelNode
            }
            "cuGraphExecNodeSetParams" => Self::UpdateNode,
            "cuGraphExecChildGraphNodeSetParams" => Self::UpdateChild,
            "cuGraphNodeSetEnabled" => Self::Enable,
            _ if name.starts_with("cuGraphInstantiate") => Self::Instantiate,
            _ if ["cuGraphClone", "cuGraphAddChildGraphNode", "cuGraphAddNode"]
                .iter()
                .any(|it| name.starts_with(it)) =>
            {
                Self::Nest
            }
            _ if name.starts_with("cuGraph") && name.contains("NodeSet") => Self::Edit,
            _ => return None,
        })
    }

    /// Whether timing must not be switched while it runs.
    pub fn is_gated(self) -> bool {
        matches!(self, Self::Instantiate | Self::Update)
    }
}
