// The life of a graph, one case for each top-level range.
#include "graph_cases.h"

static CUgraphNode add_kernel(CUgraph graph) { return add_spin(graph, NULL, 0, 10); }

static void explicit_nodes(void) {
  CUgraph graph = new_graph();
  RANGE("a") add_kernel(graph);
  add_kernel(graph);
  replay("explicit", instantiate(graph));
}

static void clones_and_destruction(void) {
  CUgraph source = capture("a", "b"), clone;
  CU(cuGraphClone(&clone, source));
  CUgraphExec instances[] = {instantiate(source), instantiate(source), instantiate(clone)};
  CU(cuGraphDestroy(source));
  CU(cuGraphDestroy(clone));
  replay("instances", instances[0]);
  replay("instances", instances[1]);
  // The instance is gone long before its records arrive.
  spin_on(stream, 300000);
  replay("clone", instances[2]);
  CU(cuGraphExecDestroy(instances[2]));
}

static void updates(void) {
  CUgraphExec instance = instantiate(capture("a", "b"));
  CUgraphExecUpdateResultInfo result;
  replay("before update", instance);
  begin_capture(stream);
  RANGE("a") spin_on(stream, 10);
  RANGE("c") spin_on(stream, 20);
  CU(cuGraphExecUpdate(instance, end_capture(stream), &result));
  replay("after update", instance);
}

static void child_graph(void) {
  CUgraph graph = new_graph();
  CUgraphNode first = NULL, child;
  RANGE("a") first = add_kernel(graph);
  CU(cuGraphAddChildGraphNode(&child, graph, &first, 1, capture("b", "c")));
  replay("child", instantiate(graph));
}

static void conditional_node(void) {
  CUgraph graph = new_graph();
  CUgraphNode first = NULL, node;
  RANGE("a") first = add_kernel(graph);
  CUgraph body = add_conditional(graph, first, &node);
  CU(cuStreamBeginCaptureToGraph(stream, body, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
  RANGE("b") spin_on(stream, 10);
  end_capture(stream);
  CUgraphExec instance = instantiate(graph);
  REPEAT(3) replay("conditional", instance);
}

int main(void) {
  start_gpu();
  stream = new_stream();
  explicit_nodes();
  clones_and_destruction();
  updates();
  child_graph();
  conditional_node();
  wait_for_gpu();
}
