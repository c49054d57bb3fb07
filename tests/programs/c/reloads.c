// Four threads each load, run and unload 25 modules, as a JIT compiler does. Each kernel runs in a
// range of its own name. argv[1] says how: launch, capture, node or edit.
#include "gpu.h"

static const char *how;

static void run(CUfunction function, CUstream stream) {
  uint64_t duration = 1000;
  void *arguments[] = {&duration};
  if (IS(how, "launch")) {
    REPEAT(2) CU(try_launch(function, stream, 1));
    CU(cuStreamSynchronize(stream));
    return;
  }
  CUgraph graph;
  CUgraphNode node = NULL;
  CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(function, arguments);
  if (IS(how, "capture")) {
    begin_capture(stream);
    CU(try_launch(function, stream, 1));
    graph = end_capture(stream);
  } else if (IS(how, "node")) {
    CU(cuGraphAddKernelNode(&node, graph = new_graph(), NULL, 0, &parameters));
  } else {
    node = add_spin(graph = new_graph(), NULL, 0, 1);
  }
  CUgraphExec instance = instantiate(graph);
  if (IS(how, "edit")) CU(cuGraphExecKernelNodeSetParams(instance, node, &parameters));
  REPEAT(2) CU(cuGraphLaunch(instance, stream));
  CU(cuStreamSynchronize(stream));
  CU(cuGraphExecDestroy(instance));
  CU(cuGraphDestroy(graph));
}

static void *compile(void *thread) {
  CU(cuCtxSetCurrent(context));
  CUstream stream = new_stream();
  REPEAT(25) {
    char name[32], text[256];
    snprintf(name, sizeof name, "k_%ld_%ld", (long)thread, i);
    snprintf(text, sizeof text, PTX_HEADER ".visible .entry %s(.param .u64 duration) { ret; }\n", name);
    CUmodule own;
    CUfunction function;
    CU(cuModuleLoadData(&own, text));
    CU(cuModuleGetFunction(&function, own, name));
    RANGE(name) run(function, stream);
    CU(cuModuleUnload(own));
  }
  return NULL;
}

int main(int count, char **words) {
  how = words[count - 1];
  start_gpu();
  pthread_t threads[4];
  REPEAT(4) threads[i] = start_thread(compile, (void *)i);
  REPEAT(4) pthread_join(threads[i], NULL);
}
