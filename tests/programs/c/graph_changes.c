// Graphs that are nested, updated or edited. argv[1] picks the case.
#include "graph_cases.h"

static CUgraphNode add_child(CUgraph graph, CUgraphNode *after, CUgraph child) {
  CUgraphNode node;
  CU(cuGraphAddChildGraphNode(&node, graph, after, after != NULL, child));
  return node;
}

static void update(CUgraphExec instance, CUgraph graph) {
  CUgraphExecUpdateResultInfo result;
  CU(cuGraphExecUpdate(instance, graph, &result));
  CU(cuGraphDestroy(graph));
}

// Two layers in a block, each a child graph. The second is returned.
static CUgraph model(const char *last, CUgraphNode *second) {
  CUgraph layer = capture("attn", last), block = new_graph(), graph = new_graph();
  CUgraphNode first = add_child(block, NULL, layer);
  add_child(block, &first, layer);
  RANGE("block") first = add_child(graph, NULL, block);
  CUgraph head = capture("norm", "logits");
  RANGE("head") *second = add_child(graph, &first, head);
  return graph;
}

static void children(void) {
  CUgraphNode head, other;
  CUgraph graph = model("mlp", &head), clone;
  CUgraphExec instance = instantiate(graph);
  REPEAT(10) replay("step", instance);
  CU(cuGraphClone(&clone, graph));
  replay("clone", instantiate(clone));
  CU(cuGraphExecChildGraphNodeSetParams(instance, head, capture("norm", "sample")));
  replay("new head", instance);
  update(instance, model("moe", &other));
  replay("updated", instance);
}

// It is captured anew for each token, and from the 20th on the same kernel serves another phase.
static void relabel(void) {
  CUgraphExec instance = NULL;
  REPEAT(50) RANGE("token") {
    CUgraph graph = capture("attn", i < 20 ? "mlp" : "draft");
    instance ? update(instance, graph) : (void)(instance = instantiate(graph));
    CU(cuGraphLaunch(instance, stream));
  }
}

// The second graph has the same shape, with its nodes made in another order.
static void reorder(void) {
  CUgraph graph = new_graph(), other = new_graph();
  CUgraphNode inputs[2];
  RANGE("short") inputs[0] = add_spin(graph, NULL, 0, 10);
  RANGE("long") inputs[1] = add_spin(graph, NULL, 0, 2000);
  add_spin(graph, inputs, 2, 10);
  RANGE("new long") inputs[1] = add_spin(other, NULL, 0, 2000);
  RANGE("new short") inputs[0] = add_spin(other, NULL, 0, 10);
  add_spin(other, inputs, 2, 10);
  CUgraphExec instance = instantiate(graph);
  update(instance, other);
  replay("step", instance);
}

static void disable(void) {
  CUgraph graph = capture("a", "b");
  CUgraphNode nodes[2];
  size_t count = 2;
  CU(cuGraphGetNodes(graph, nodes, &count));
  CUgraphExec instance = instantiate(graph);
  REPEAT(5) replay("on", instance);
  REPEAT(2) CU(cuGraphNodeSetEnabled(instance, nodes[i], 0));
  REPEAT(5) replay("off", instance);
  REPEAT(2) CU(cuGraphNodeSetEnabled(instance, nodes[i], 1));
  replay("on", instance);
}

// As XLA does: some steps open a node's range again, only to give it new arguments.
static void edit(void) {
  CUgraphExec instance = NULL;
  CUgraphNode node = NULL;
  REPEAT(100) RANGE("step") {
    if (i == 0) {
      CUgraph graph = new_graph();
      RANGE("op") node = add_spin(graph, NULL, 0, 100);
      instance = instantiate(graph);
    } else if (i % 2) {
      uint64_t duration = 100000;
      void *arguments[] = {&duration};
      CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(spin_kernel, arguments);
      RANGE("op") CU(cuGraphExecKernelNodeSetParams(instance, node, &parameters));
      RANGE("only edits") CU(cuGraphExecKernelNodeSetParams(instance, node, &parameters));
    }
    CU(cuGraphLaunch(instance, stream));
  }
}

// 600 replays in two ranges by turns. `around` says what else there is to tell them apart by.
static void conditional(const char *around) {
  CUgraph graph = new_graph();
  CUgraphNode first = IS(around, "kernel before") ? add_spin(graph, NULL, 0, 1) : NULL, node = NULL;
  RANGE("loop") {
    CU(cuStreamBeginCaptureToGraph(stream, add_conditional(graph, first, &node), NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
    RANGE("body") CU(try_launch(kernel("other"), stream, 100));
    end_capture(stream);
  }
  if (IS(around, "kernel after")) add_spin(graph, &node, 1, 1);
  CUgraphExec instance = instantiate(graph);
  spin_on(stream, 200000);
  RANGE("all") REPEAT(600) {
    replay(i % 2 ? "odd" : "even", instance);
    if (IS(around, "kernel between")) spin_on(stream, 1);
    if (IS(around, "wait between")) CU(cuStreamSynchronize(stream));
  }
}

int main(int count, char **words) {
  start_gpu();
  stream = new_stream();
  if (IS(words[1], "children")) children();
  if (IS(words[1], "relabel")) relabel();
  if (IS(words[1], "reorder")) reorder();
  if (IS(words[1], "disable")) disable();
  if (IS(words[1], "edit")) edit();
  if (IS(words[1], "conditional")) conditional(words[count - 1]);
  wait_for_gpu();
}
