// The stand-in libcuda's graphs, with the ids and the order of callbacks that real ones have.

#include "driver.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <set>
#include <vector>

struct CUgraphNode_st : Identified {
  Work work;
  // A child graph, or the body of a conditional node.
  CUgraph nested = nullptr;
  bool is_conditional = false;
  std::vector<CUgraphNode> dependencies = {};
  // In a clone, the node that it was made from.
  CUgraphNode original = nullptr;
  bool is_enabled = true;
};

struct CUgraph_st : Identified {
  std::vector<CUgraphNode> nodes;
  uint32_t next_index = 0;
  // What the next captured node depends on.
  std::vector<CUgraphNode> last_captured = {};

  uint64_t new_node_id() { return id << 32 | next_index++; }
};

struct CUgraphExec_st : Identified {
  CUgraph graph;
};

namespace {

void tell(CUpti_CallbackIdResource id, CUgraph graph, CUgraphNode node = nullptr, CUgraphNode other = nullptr) {
  CUpti_GraphData data{};
  data.graph = graph, data.node = node, data.originalNode = data.dependency = other;
  announce(id, &data);
}

CUgraph create() {
  static std::atomic<uint64_t> next_id = 1;
  CUgraph graph = new CUgraph_st{{next_id++}, {}};
  tell(CUPTI_CBID_RESOURCE_GRAPH_CREATED, graph);
  return graph;
}

void depend(CUgraph graph, CUgraphNode node, CUgraphNode on) {
  node->dependencies.push_back(on);
  tell(CUPTI_CBID_RESOURCE_GRAPHNODE_DEPENDENCY_CREATED, graph, node, on);
}

// A node is announced after its dependencies, and after the graph that `nest` makes for it.
template <class Nest = CUgraph (*)()>
CUgraphNode add(CUgraph graph, const Work &work, const CUgraphNode *after, size_t count, Nest nest = [] { return CUgraph(); }) {
  CUgraphNode node = graph->nodes.emplace_back(new CUgraphNode_st{{graph->new_node_id()}, work});
  for (size_t i = 0; i < count; i++) depend(graph, node, after[i]);
  node->nested = nest();
  tell(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, graph, node);
  return node;
}

CUgraph clone(CUgraph source) {
  CUgraph copy = create();
  std::map<CUgraphNode, CUgraphNode> clones;
  for (CUgraphNode original : source->nodes) {
    CUgraphNode node = add(copy, original->work, nullptr, 0, [&] { return original->nested ? clone(original->nested) : nullptr; });
    node->is_conditional = original->is_conditional, node->original = original, node->work.source_node = original->id;
    tell(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, copy, clones[original] = node, original);
  }
  for (CUgraphNode original : source->nodes)
    for (CUgraphNode on : original->dependencies) depend(copy, clones[original], clones[on]);
  return copy;
}

void destroy(CUgraph graph, bool is_announced = true) {
  if (is_announced) tell(CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING, graph);
  for (CUgraphNode node : graph->nodes) {
    tell(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING, graph, node);
    if (node->nested) destroy(node->nested, is_announced);
    delete node;
  }
  delete graph;
}

// The nodes of nested graphs move into the instance, and get ids there that no callback announces.
// With SIM_SOURCE_NODE_IDS they are copied instead, so that only their sources' ids tell them.
void move_nested(CUgraph instance, CUgraph graph) {
  for (CUgraphNode holder : graph->nodes) {
    if (!holder->nested) continue;
    tell(CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING, holder->nested);
    for (CUgraphNode node : holder->nested->nodes) {
      if (sim_setting("SIM_SOURCE_NODE_IDS", 0)) tell(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING, holder->nested, node);
      node->id = instance->new_node_id();
    }
    move_nested(instance, holder->nested);
  }
}

// Each after its dependencies, from the sinks in order. That is how an update pairs nodes.
std::vector<CUgraphNode> in_order(CUgraph graph) {
  std::set<CUgraphNode> needed, seen;
  std::vector<CUgraphNode> order;
  for (CUgraphNode node : graph->nodes) needed.insert(node->dependencies.begin(), node->dependencies.end());
  auto visit = [&](auto &visit, CUgraphNode node) -> void {
    if (!seen.insert(node).second) return;
    for (CUgraphNode on : node->dependencies) visit(visit, on);
    order.push_back(node);
  };
  for (CUgraphNode node : graph->nodes)
    if (!needed.count(node)) visit(visit, node);
  return order;
}

// CUPTI 13 announces the nodes whose parameters have changed, and CUPTI 12 none.
bool update(CUgraph own, CUgraph source) {
  auto olds = in_order(own), news = in_order(source);
  if (olds.size() != news.size()) return false;
  for (size_t i = 0; i < olds.size(); i++) {
    CUgraphNode old = olds[i], fresh = news[i];
    if (old->nested && !update(old->nested, fresh->nested)) return false;
    bool has_changed = old->work.duration != fresh->work.duration;
    old->work = fresh->work, old->work.source_node = fresh->id;
    if (has_changed && sim_cupti_version() >= 130000) tell(CUPTI_CBID_RESOURCE_GRAPH_NODE_UPDATED, nullptr, fresh, old);
  }
  return true;
}

CUgraphNode own_node(CUgraphExec instance, CUgraphNode original) {
  auto &nodes = instance->graph->nodes;
  return *std::find_if(nodes.begin(), nodes.end(), [&](CUgraphNode node) { return node->original == original; });
}

// A conditional node's body always runs once.
void list_steps(CUgraph graph, bool is_conditional, std::vector<Work> &steps) {
  for (CUgraphNode node : in_order(graph)) {
    if (node->nested) list_steps(node->nested, is_conditional || node->is_conditional, steps);
    if (node->nested || !node->is_enabled) continue;
    Work &step = steps.emplace_back(node->work);
    step.node = node->id, step.is_late = is_conditional;
  }
}

std::vector<Work> steps_of(CUgraphExec instance) {
  std::vector<Work> steps;
  return list_steps(instance->graph, false, steps), steps;
}

Work whole(CUgraphExec instance, CUpti_ActivityKind kind) {
  Work work;
  work.kind = kind, work.graph = instance->id;
  for (const Work &step : steps_of(instance)) work.duration += step.duration;
  return work;
}

}  // namespace

void capture_work(CUgraph graph, const Work &work) {
  graph->last_captured = {add(graph, work, graph->last_captured.data(), graph->last_captured.size())};
}

CUresult cuGraphCreate(CUgraph *graph, unsigned) { return *graph = create(), CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph), CUDA_SUCCESS; }
CUresult cuGraphUpload(CUgraphExec, CUstream) { return CUDA_SUCCESS; }

CUresult cuGraphClone(CUgraph *copy, CUgraph source) {
  CALL(cuGraphClone, copy, source);
  return *copy = clone(source), CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  return std::copy_n(graph->nodes.begin(), *count = std::min(*count, graph->nodes.size()), nodes), CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  CALL(cuStreamBeginCapture_v2, stream, mode);
  return capturing_streams++, stream->capture = create(), CUDA_SUCCESS;
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode) {
  CALL(cuStreamBeginCaptureToGraph, stream, graph, after, edges, count, mode);
  graph->last_captured.assign(after, after + count);
  return capturing_streams++, stream->capture = graph, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  CALL(cuStreamEndCapture, stream, graph);
  *graph = stream->capture;
  capturing_streams--, stream->capture = nullptr;
  return call.result = spoiled_captures.exchange(0) ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *kernel) {
  CALL(cuGraphAddKernelNode_v2, node, graph, after, count, kernel);
  return *node = add(graph, kernel_work(kernel->func, kernel->kernelParams), after, count), CUDA_SUCCESS;
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count, CUgraph child) {
  CALL(cuGraphAddChildGraphNode, node, graph, after, count, child);
  return *node = add(graph, {}, after, count, [&] { return clone(child); }), CUDA_SUCCESS;
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph, CUcontext, unsigned, unsigned) {
  return *handle = 1, CUDA_SUCCESS;
}

// Only conditional nodes.
CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count,
                        CUgraphNodeParams *conditional) {
  CALL(cuGraphAddNode_v2, node, graph, after, edges, count, conditional);
  *node = add(graph, {}, after, count, create);
  (*node)->is_conditional = true;
  return conditional->conditional.phGraph_out = &(*node)->nested, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph source, unsigned long long flags) {
  CALL(cuGraphInstantiateWithFlags, result, source, flags);
  CUgraph graph = clone(source);
  *result = new CUgraphExec_st{{graph->id}, graph};
  move_nested(graph, graph);
  // The real driver, too, destroys some nodes here whose ids the records still carry.
  tell(CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING, graph, graph->nodes.back());
  return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec instance, CUgraph source, CUgraphExecUpdateResultInfo *info) {
  CALL(cuGraphExecUpdate_v2, instance, source, info);
  return call.result = update(instance->graph, source) ? CUDA_SUCCESS : CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec instance, CUgraphNode node, CUgraph child) {
  CALL(cuGraphExecChildGraphNodeSetParams, instance, node, child);
  return call.result = update(own_node(instance, node)->nested, child) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel) {
  CALL(cuGraphExecKernelNodeSetParams_v2, instance, node, kernel);
  return own_node(instance, node)->work = kernel_work(kernel->func, kernel->kernelParams), CUDA_SUCCESS;
}

CUresult cuGraphNodeSetEnabled(CUgraphExec instance, CUgraphNode node, unsigned is_enabled) {
  CALL(cuGraphNodeSetEnabled, instance, node, is_enabled);
  return own_node(instance, node)->is_enabled = is_enabled, CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  tell(CUPTI_CBID_RESOURCE_GRAPH_DESTROY_STARTING, instance->graph);
  destroy(instance->graph, false);
  delete instance;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  CALL(cuGraphLaunch, instance, stream);
  if (uintptr_t(stream) > uintptr_t(CU_STREAM_PER_THREAD) && stream->capture)
    return call.result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  bool is_whole = sim_tool && sim_tool->records(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
  if (is_whole) submit(call, stream, whole(instance, CUPTI_ACTIVITY_KIND_GRAPH_TRACE));
  for (Work step : steps_of(instance)) {
    bool is_timed = !is_whole && sim_tool && sim_tool->records(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    if (is_timed && step.name && strcmp(step.name, "parent") == 0) return call.result = CUDA_ERROR_ILLEGAL_INSTRUCTION;
    if (!is_whole) step.instance = instance, submit(call, stream, step);
    if (!step.launched_graph) continue;
    Work launched = whole(step.launched_graph, CUPTI_ACTIVITY_KIND_DEVICE_GRAPH_TRACE);
    launched.launcher = instance->id, launched.is_late = true;
    submit(call, stream, launched);
  }
  return CUDA_SUCCESS;
}
