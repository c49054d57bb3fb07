// The stand-in libcuda's graphs, with the ids and the order of callbacks that real ones have.

#include "driver.h"

#include <atomic>
#include <vector>

struct CUgraphNode_st : Identified {
  Work work;
  // A child graph, or the body of a conditional node.
  CUgraph nested = nullptr;
  bool is_conditional = false;
};

struct CUgraph_st : Identified {
  std::vector<CUgraphNode> nodes;
  uint32_t next_index = 0;

  uint64_t new_node_id() { return id << 32 | next_index++; }
};

struct CUgraphExec_st : Identified {
  CUgraph graph;
  std::vector<Work> steps;
};

namespace {

void tell(CUpti_CallbackIdResource id, CUgraph graph, CUgraphNode node = nullptr, CUgraphNode original = nullptr) {
  CUpti_GraphData data{};
  data.graph = graph, data.node = node, data.originalNode = original;
  announce(id, &data);
}

CUgraph create() {
  static std::atomic<uint64_t> next_id = 1;
  CUgraph graph = new CUgraph_st{{next_id++}, {}};
  tell(CUPTI_CBID_RESOURCE_GRAPH_CREATED, graph);
  return graph;
}

CUgraphNode add(CUgraph graph, CUgraphNode_st contents) {
  contents.id = graph->new_node_id();
  CUgraphNode node = graph->nodes.emplace_back(new CUgraphNode_st(contents));
  tell(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, graph, node);
  return node;
}

CUgraph clone(CUgraph source) {
  CUgraph copy = create();
  for (CUgraphNode original : source->nodes) {
    CUgraphNode_st contents = *original;
    contents.work.source_node = original->id;
    if (original->nested) contents.nested = clone(original->nested);
    tell(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, copy, add(copy, contents), original);
  }
  return copy;
}

void destroy(CUgraph graph) {
  tell(CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING, graph);
  for (CUgraphNode node : graph->nodes) {
    tell(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING, graph, node);
    if (node->nested) destroy(node->nested);
    delete node;
  }
  delete graph;
}

// Nodes of nested graphs get ids in the instance that no callback announces.
void flatten(CUgraphExec instance, CUgraph graph, bool is_conditional) {
  for (CUgraphNode node : graph->nodes) {
    if (node->nested) {
      flatten(instance, node->nested, is_conditional || node->is_conditional);
      destroy(node->nested);
      node->nested = nullptr;
    } else {
      Work &step = instance->steps.emplace_back(node->work);
      step.node = graph == instance->graph ? node->id : instance->graph->new_node_id();
      step.is_conditional = is_conditional;
    }
  }
}

}  // namespace

CUgraphNode add_work_node(CUgraph graph, const Work &work) { return add(graph, {{}, work}); }

CUresult cuGraphCreate(CUgraph *graph, unsigned) { return *graph = create(), CUDA_SUCCESS; }
CUresult cuGraphClone(CUgraph *copy, CUgraph source) { return *copy = clone(source), CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph), CUDA_SUCCESS; }

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  CALL(cuStreamBeginCapture_v2, stream, mode);
  return stream->capture = create(), CUDA_SUCCESS;
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode) {
  CALL(cuStreamBeginCaptureToGraph, stream, graph, after, edges, count, mode);
  return stream->capture = graph, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  CALL(cuStreamEndCapture, stream, graph);
  *graph = stream->capture;
  return stream->capture = nullptr, CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t,
                              const CUDA_KERNEL_NODE_PARAMS *kernel) {
  return *node = add_work_node(graph, kernel_work(kernel->func, kernel->kernelParams)), CUDA_SUCCESS;
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t, CUgraph child) {
  return *node = add(graph, {{}, {}, clone(child)}), CUDA_SUCCESS;
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph, CUcontext, unsigned, unsigned) {
  return *handle = 1, CUDA_SUCCESS;
}

// Only conditional nodes, whose bodies always run once.
CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, const CUgraphEdgeData *, size_t,
                        CUgraphNodeParams *parameters) {
  *node = add(graph, {{}, {}, create(), true});
  return parameters->conditional.phGraph_out = &(*node)->nested, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph source, unsigned long long flags) {
  CALL(cuGraphInstantiateWithFlags, result, source, flags);
  CUgraph graph = clone(source);
  *result = new CUgraphExec_st{{graph->id}, graph, {}};
  flatten(*result, graph, false);
  // The real driver, too, destroys some nodes here whose ids the records still carry.
  tell(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING, graph, graph->nodes.back());
  return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec instance, CUgraph source, CUgraphExecUpdateResultInfo *info) {
  CALL(cuGraphExecUpdate_v2, instance, source, info);
  if (source->nodes.size() != instance->steps.size()) return call.result = CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  for (size_t i = 0; i < source->nodes.size(); i++) {
    CUgraphNode old = instance->graph->nodes[i], fresh = source->nodes[i];
    bool has_changed = instance->steps[i].duration != fresh->work.duration;
    instance->steps[i] = fresh->work;
    instance->steps[i].node = old->id, instance->steps[i].source_node = fresh->id;
    if (has_changed && sim_cupti_version() >= 130000) tell(CUPTI_CBID_RESOURCE_GRAPH_NODE_UPDATED, nullptr, fresh, old);
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  destroy(instance->graph);
  delete instance;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  CALL(cuGraphLaunch, instance, stream);
  if (uintptr_t(stream) > uintptr_t(CU_STREAM_PER_THREAD) && stream->capture)
    return call.result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (sim_tool && sim_tool->wants_whole_graphs()) {
    Work whole;
    whole.kind = CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
    for (const Work &step : instance->steps) whole.duration += step.duration;
    return submit(call, stream, whole), CUDA_SUCCESS;
  }
  for (Work step : instance->steps) step.instance = instance, submit(call, stream, step);
  return CUDA_SUCCESS;
}
